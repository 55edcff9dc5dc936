{{/* docs/reference/deployment.md says what each is for. tests/cluster/test_pod.py shows what fails without it. */}}
{{- define "workfs.capabilities" -}}
[CHOWN, DAC_OVERRIDE, FOWNER, SETGID, SETUID, SYS_ADMIN]
{{- end -}}

{{/* Without SYS_ADMIN, the runtimes' default profile refuses the namespaces of jobs. */}}
{{- define "workfs.seccompProfile" -}}
{{- .Values.securityContext.seccompProfile | default (dict "type" (ternary "Unconfined" "RuntimeDefault" .Values.userNamespace)) | toJson -}}
{{- end -}}

{{- define "workfs.securityContext" -}}
runAsNonRoot: {{ .Values.userNamespace }}
runAsUser: {{ ternary 1000 0 .Values.userNamespace }}
runAsGroup: {{ ternary 1000 0 .Values.userNamespace }}
readOnlyRootFilesystem: true
{{- if eq .Values.fuse.access "privileged" }}
privileged: true
{{- else }}
allowPrivilegeEscalation: false
capabilities:
  drop: [ALL]
  {{- if not .Values.userNamespace }}
  add: {{ include "workfs.capabilities" . }}
  {{- end }}
{{- if .Values.userNamespace }}
procMount: Unmasked
{{- end }}
seccompProfile: {{ include "workfs.seccompProfile" . }}
appArmorProfile: {{ toJson .Values.securityContext.appArmorProfile }}
{{- with .Values.securityContext.seLinuxOptions }}
seLinuxOptions: {{ toJson . }}
{{- end }}
{{- end }}
{{- end -}}
