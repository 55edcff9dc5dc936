{{- with .Values.serviceMonitor }}
{{- if .enabled }}
{{- $scheme := include "workfs.scheme" $ }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- mergeOverwrite (include "workfs.metadata" $ | fromYaml) (dict "labels" .labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "workfs.selector" $ | nindent 6 }}
  endpoints:
    - port: {{ $scheme }}
      scheme: {{ $scheme }}
      path: /metrics
      interval: {{ quote .interval }}
      # The series have a label "namespace" of their own.
      honorLabels: true
      authorization:
        credentials:
          name: {{ required "/metrics needs a viewer's token: name its Secret in serviceMonitor.secret.name" .secret.name | quote }}
          key: {{ quote .secret.key }}
      {{- with .tlsConfig }}
      tlsConfig: {{ toJson . }}
      {{- end }}
{{- end }}
{{- end }}
