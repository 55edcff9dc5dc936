image:
  repository: ""
storage:
  rwxStorageClass: ""
  existingClaim: ""
  size: 20Gi
  maxSize: ""
recovery: true
