{{- $scheme := include "workfs.scheme" . }}
apiVersion: v1
kind: Service
metadata:
  {{- include "workfs.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "workfs.selector" . | nindent 4 }}
  ports:
    - {name: {{ $scheme }}, port: {{ int .Values.service.port }}, targetPort: {{ $scheme }}}
