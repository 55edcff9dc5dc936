{{- if not .Values.storage.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "workfs.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteMany]
  storageClassName: {{ .Values.storage.rwxStorageClass | quote }}
  resources:
    requests:
      storage: {{ .Values.storage.size | quote }}
{{- end }}
