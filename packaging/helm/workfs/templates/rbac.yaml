apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "workfs.metadata" . | nindent 2 }}
automountServiceAccountToken: false
{{- if include "workfs.usesApi" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "workfs.metadata" . | nindent 2 }}
rules:
  {{- if .Values.storage.maxSize }}
  # To grow this one claim.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    resourceNames: [{{ include "workfs.claim" . | quote }}]
    verbs: [get, patch]
  {{- end }}
  {{- if .Values.recovery }}
  # To see whether the container that held a context has terminated. Pods' names are not known in advance.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "workfs.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "workfs.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "workfs.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
