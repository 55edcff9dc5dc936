{{- if .Values.openshift.scc }}
{{- $privileged := eq .Values.fuse.access "privileged" }}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  {{- /* It is the whole cluster's, and no namespace has a dot in its name. */}}
  name: {{ .Release.Namespace }}.{{ include "workfs.name" . }}
  labels:
    {{- include "workfs.labels" . | nindent 4 }}
users: ["system:serviceaccount:{{ .Release.Namespace }}:{{ include "workfs.name" . }}"]
allowPrivilegedContainer: {{ $privileged }}
allowPrivilegeEscalation: {{ $privileged }}
allowedCapabilities: {{ ternary "[]" (include "workfs.capabilities" .) .Values.userNamespace }}
allowHostDirVolumePlugin: false
allowHostIPC: false
allowHostNetwork: false
allowHostPID: false
allowHostPorts: false
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
# With any other rule OpenShift adds an fsGroup, and the kubelet then changes the group of every file on the volume.
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
{{- with include "workfs.seccompProfile" . | fromJson }}
seccompProfiles: [{{ get (dict "RuntimeDefault" "runtime/default" "Unconfined" "unconfined" "Localhost" (print "localhost/" .localhostProfile)) .type | quote }}]
{{- end }}
volumes: [configMap, downwardAPI, emptyDir, persistentVolumeClaim, projected, secret]
{{- end }}
