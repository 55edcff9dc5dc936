{{/* The name of the release's objects. A Service's must start with a letter and have no dot. */}}
{{- define "workfs.name" -}}
{{- $name := ternary .Release.Name (printf "%s-workfs" .Release.Name) (contains "workfs" .Release.Name) -}}
{{- if not (regexMatch "^[a-z][-a-z0-9]*$" $name) -}}
{{- fail (printf "the release's name, %q, also names a Service: start it with a letter, and use no dot" .Release.Name) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "workfs.claim" -}}
{{- .Values.storage.existingClaim | default (include "workfs.name" .) -}}
{{- end -}}

{{- define "workfs.scheme" -}}
{{- if .Values.tls.secretName }}https{{ else }}http{{ end -}}
{{- end -}}

{{/* Not empty if the daemon calls the Kubernetes API. */}}
{{- define "workfs.usesApi" -}}
{{- if or .Values.storage.maxSize .Values.recovery }}true{{ end -}}
{{- end -}}

{{- define "workfs.selector" -}}
app.kubernetes.io/name: workfs
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "workfs.labels" -}}
{{ include "workfs.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "workfs.metadata" -}}
name: {{ include "workfs.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "workfs.labels" . | nindent 2 }}
{{- end -}}
