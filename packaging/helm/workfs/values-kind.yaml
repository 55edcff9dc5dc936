# Kind, with nfs-ganesha-server-and-external-provisioner. Give its class the mount option vers=4.1.
storage:
  rwxStorageClass: nfs
# Kind has no device plugin.
fuse:
  access: privileged
