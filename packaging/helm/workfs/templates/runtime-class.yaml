{{- with .Values.runtimeClass }}
{{- if .handler }}
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: {{ required "runtimeClass.handler creates a class: name it in runtimeClass.name" .name | quote }}
  labels:
    {{- include "workfs.labels" $ | nindent 4 }}
handler: {{ quote .handler }}
{{- end }}
{{- end }}
