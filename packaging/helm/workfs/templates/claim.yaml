{{- $storage := .Values.storage }}
{{- if not $storage.existingClaim }}
{{- $size := $storage.size }}
{{- if and $storage.maxSize (lt (include "workfs.bytes" $storage.maxSize | int64) (include "workfs.bytes" $size | int64)) }}
{{- fail (printf "storage.maxSize, %s, is less than storage.size, %s" $storage.maxSize $size) }}
{{- end }}
{{- /* A claim can't shrink, so one that has grown keeps its size. */}}
{{- with lookup "v1" "PersistentVolumeClaim" .Release.Namespace (include "workfs.claim" .) }}
{{- $now := .spec.resources.requests.storage }}
{{- if ge (include "workfs.bytes" $now | int64) (include "workfs.bytes" $size | int64) }}
{{- $size = $now }}
{{- end }}
{{- end }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "workfs.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteMany]
  {{- with $storage.rwxStorageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote $size }}
{{- end }}
