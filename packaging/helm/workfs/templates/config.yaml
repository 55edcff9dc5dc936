{{- $policy := .Values.policy }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "workfs.metadata" . | nindent 2 }}
data:
  workfs.json: |
    {{- include "workfs.config" . | nindent 4 }}
  {{- range $name := list "settings" "sources" }}
  {{- $file := index $policy $name }}
  {{- if not (kindIs "invalid" $file) }}
  {{- if $policy.existingConfigMap }}
  {{- fail (printf "policy.%s and policy.existingConfigMap are both set: keep one" $name) }}
  {{- end }}
  {{- if kindIs "string" $file }}
  {{- with get (trimPrefix "\ufeff" $file | fromJson) "Error" }}
  {{- fail (printf "policy.%s is not a JSON object: %s (pass a file with --set-file)" $name .) }}
  {{- end }}
  {{ $name }}.json: {{ trimPrefix "\ufeff" $file | quote }}
  {{- else }}
  {{ $name }}.json: |
    {{- toPrettyJson $file | nindent 4 }}
  {{- end }}
  {{- end }}
  {{- end }}
