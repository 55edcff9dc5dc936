{{/* The name of every object of the release. It leaves room for a suffix. */}}
{{- define "workfs.name" -}}
{{- if contains "workfs" .Release.Name -}}
{{- .Release.Name -}}
{{- else -}}
{{- printf "%s-workfs" .Release.Name -}}
{{- end -}}
{{- end -}}

{{- define "workfs.claim" -}}
{{- .Values.storage.existingClaim | default (include "workfs.name" .) -}}
{{- end -}}

{{- define "workfs.selector" -}}
app.kubernetes.io/name: workfs
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "workfs.metadata" -}}
name: {{ include "workfs.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "workfs.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}
