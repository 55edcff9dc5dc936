# Amazon EFS, through its CSI driver. Set fuse.resource for your device plugin; on ROSA, put this file after
# values-openshift.yaml.
storage:
  rwxStorageClass: efs-sc
  # EFS is elastic: it ignores the size, and has nothing to grow.
  maxSize: ""
