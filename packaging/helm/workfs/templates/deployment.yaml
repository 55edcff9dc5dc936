{{- $values := .Values }}
{{- $access := $values.fuse.access }}
{{- $scheme := include "workfs.scheme" . }}
{{- $credentials := keys $values.credentials | sortAlpha }}
{{- if ge (int $values.drainSeconds) (int $values.terminationGracePeriodSeconds) }}
{{- fail "drainSeconds leaves the daemon no time to stop: raise terminationGracePeriodSeconds" }}
{{- end }}
{{- if and $values.userNamespace (ne $access "none") }}
{{- fail "with userNamespace the daemon has no capability to mount FUSE: set fuse.access to none" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "workfs.metadata" . | nindent 2 }}
spec:
  replicas: {{ int $values.replicas }}
  strategy:
    {{- if $values.config.single_node }}
    type: Recreate
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "workfs.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "workfs.labels" . | fromYaml) $values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* The daemon reads workfs.json once. It follows the policy's files, so they are not in the sum. */}}
        {{- $annotations := dict "checksum/workfs.json" (include "workfs.config" . | sha256sum) }}
        {{- if eq $access "cri-o" }}
        {{- $_ := set $annotations "io.kubernetes.cri-o.Devices" "/dev/fuse" }}
        {{- end }}
        {{- merge $annotations $values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "workfs.name" . }}
      automountServiceAccountToken: {{ include "workfs.usesApi" . | default "false" }}
      # A Service named workfs would otherwise add WORKFS_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ int $values.terminationGracePeriodSeconds }}
      {{- if $values.userNamespace }}
      hostUsers: false
      securityContext: {fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      {{- end }}
      {{- with $values.runtimeClass.name }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- with $values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") $values.nodeSelector | toYaml | nindent 8 }}
      {{- range $key := list "affinity" "tolerations" }}
      {{- with index $values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "workfs.selector" . | nindent 14 }}
      containers:
        - name: workfs
          {{- with $values.image }}
          {{- $tag := toString .tag | default $.Chart.AppVersion }}
          image: {{ print .repository (ternary (print ":" $tag) (print "@" .digest) (empty .digest)) | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          {{- if not (or (eq $access "privileged") $values.userNamespace) }}
          # Linux gives a job its own /proc only if the container has a whole one, and the runtime masks parts.
          command:
            - /bin/sh
            - -ec
            - |
              mkdir -p -m 700 /run/workfs/private
              mkdir -p /run/workfs/private/proc
              mount -n -t proc -o nosuid,nodev,noexec proc /run/workfs/private/proc
              exec workfs "$@"
            - start
          {{- end }}
          args:
            - serve
            - {{ printf "--listen=%s:8080" $values.listenAddress | quote }}
            {{- if $values.tls.secretName }}
            - --tls-cert=/run/secrets/workfs/tls/tls.crt
            - --tls-key=/run/secrets/workfs/tls/tls.key
            {{- end }}
          env:
            - {name: WORKFS_VOLUME, value: /workspace}
            - {name: WORKFS_CONFIG, value: /etc/workfs}
            # Anyone may write to an emptyDir, so the daemon makes a folder in it.
            - {name: WORKFS_RUNTIME_DIR, value: /run/workfs/node}
            - {name: WORKFS_ADVERTISE_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: WORKFS_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: WORKFS_POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: WORKFS_POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: WORKFS_CONTAINER_NAME, value: workfs}
            {{- range $values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: {{ $scheme }}, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: {{ $scheme }}, scheme: {{ upper $scheme }}}
            periodSeconds: 2
            failureThreshold: 90
          # A restart would not mend a volume that hangs, so only readiness depends on the volume.
          livenessProbe:
            httpGet: {path: /healthz, port: {{ $scheme }}, scheme: {{ upper $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: {{ $scheme }}, scheme: {{ upper $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 4
          {{- with int $values.drainSeconds }}
          lifecycle:
            preStop:
              sleep: {seconds: {{ . }}}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            {{- include "workfs.securityContext" . | nindent 12 }}
          resources:
            {{- $device := ternary (dict "limits" (dict $values.fuse.resource 1)) dict (eq $access "device-plugin") }}
            {{- merge $device ($values.resources | default dict) | toYaml | nindent 12 }}
          volumeMounts:
            - {name: volume, mountPath: /workspace}
            - {name: config, mountPath: /etc/workfs, readOnly: true}
            - {name: runtime, mountPath: /run/workfs}
            - {name: tmp, mountPath: /tmp}
            {{- if $values.tls.secretName }}
            - {name: tls, mountPath: /run/secrets/workfs/tls, readOnly: true}
            {{- end }}
            {{- /* A job's proxy may read the whole folder of a secret that it holds, so each has its own. */}}
            {{- range $index, $name := $credentials }}
            - {name: credential-{{ $index }}, mountPath: {{ include "workfs.credentialFolder" $name }}, readOnly: true}
            {{- end }}
            {{- range $values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: volume
          persistentVolumeClaim: {claimName: {{ include "workfs.claim" . | quote }}}
        - name: config
          projected:
            sources:
              {{- with $values.policy.existingConfigMap }}
              - configMap: {name: {{ quote . }}}
              {{- end }}
              - configMap: {name: {{ include "workfs.name" . }}}
        # It holds the stage, so it is on disk and has no size limit: passing one would evict the pod.
        - {name: runtime, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- with $values.tls.secretName }}
        - name: tls
          secret: {secretName: {{ quote . }}, defaultMode: 256}
        {{- end }}
        {{- range $index, $name := $credentials }}
        {{- $secret := (get $values.credentials $name).secret }}
        - name: credential-{{ $index }}
          secret:
            secretName: {{ quote $secret.name }}
            items: [{key: {{ quote $secret.key }}, path: secret}]
            defaultMode: 256
        {{- end }}
        {{- range $values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
