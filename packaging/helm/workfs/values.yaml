# docs/reference/deployment.md explains these, and values.schema.json checks them.

image:
  # There is no public image. Build packaging/Containerfile, push it, and name it here.
  repository: workfs
  # Empty: the chart's appVersion. A digest, "sha256:...", takes the tag's place.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

replicas: 2

storage:
  # A class that gives ReadWriteMany. Empty: the cluster's default class, which seldom does.
  rwxStorageClass: ""
  # A claim of your own, in place of the chart's.
  existingClaim: ""
  size: 5Gi
  # The claim doubles up to this when it is 80% full. Empty: it never grows.
  maxSize: ""

# Whether to free a reserved context once the API shows that the container which held it has terminated.
recovery: true

fuse:
  # How pods get /dev/fuse: device-plugin, cri-o, privileged, or none, which gives up some promises.
  access: device-plugin
  # What your device plugin calls it.
  resource: devic.es/fuse

# With fuse.access: none, runs the pods in a user namespace, as user 1000 with no capability. NFS can't be mounted there.
userNamespace: false

# Keys of workfs.json. A change replaces the pods.
config: {}

# Edits reach the running pods. Each file is an object, or JSON text from --set-file.
policy:
  settings: null
  sources: null
  # A ConfigMap of your own with settings.json, sources.json or both, in place of those two.
  existingConfigMap: ""

# As in workfs.json, with a Secret in place of "file":
#   git:
#     secret: {name: git-token, key: token}
#     endpoints: [https://git.example.com/team]
#     basic_user: x-access-token
credentials: {}

tls:
  # A Secret with tls.crt and tls.key. Empty: plain HTTP.
  secretName: ""

service:
  type: ClusterIP
  port: 8080
  annotations: {}

# "[::]" where pods have IPv6 addresses.
listenAddress: 0.0.0.0

networkPolicy:
  enabled: true
  # Who may call: by default, the pods of this namespace.
  from:
    - podSelector: {}
  # Where jobs' proxies and git may connect. DNS, the other replicas and the API server are added.
  egress:
    - ports: [{port: 443}]

serviceMonitor:
  enabled: false
  # A Secret with a viewer's token.
  secret: {name: "", key: token}
  interval: 60s
  labels: {}
  tlsConfig: {}

runtimeClass:
  name: ""
  # With a handler, the chart also creates the class.
  handler: ""

openshift:
  # Creates SecurityContextConstraints that admit this release's pods.
  scc: false

securityContext:
  # Empty: RuntimeDefault, or Unconfined with userNamespace.
  seccompProfile: {}
  # The runtimes' default profile forbids every mount.
  appArmorProfile: {type: Unconfined}
  seLinuxOptions: {}

# Jobs run inside the container, so these cover them too. A limit on ephemeral-storage must leave room for the
# stage, which takes up to config.node_stage_max_bytes (1Gi).
resources:
  requests: {cpu: 250m, memory: 512Mi}
  limits: {memory: 8Gi}

# A pod that is told to stop serves for drainSeconds more, while the Service forgets it, and then cancels its jobs.
drainSeconds: 5
terminationGracePeriodSeconds: 60

podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
