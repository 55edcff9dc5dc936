# OpenShift 4.17 or later, with OpenShift Data Foundation's CephFS. Only a cluster administrator can create the SCC.
storage:
  rwxStorageClass: ocs-storagecluster-cephfs
  maxSize: 160Gi
fuse:
  access: cri-o
openshift:
  scc: true
# The usual type, container_t, is not meant for a container that mounts filesystems.
securityContext:
  seLinuxOptions: {type: spc_t}
