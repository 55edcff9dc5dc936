{{- if .Values.networkPolicy.enabled }}
{{- $replicas := dict "podSelector" (dict "matchLabels" (include "workfs.selector" . | fromYaml)) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "workfs.metadata" . | nindent 2 }}
spec:
  {{- toYaml $replicas | nindent 2 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 8080}]
      from:
        {{- prepend (.Values.networkPolicy.from | default list) $replicas | toYaml | nindent 8 }}
  egress:
    - ports: [{port: 8080}]
      to:
        {{- list $replicas | toYaml | nindent 8 }}
    # OpenShift's DNS pods listen on 5353.
    - ports: [{port: 53, protocol: UDP}, {port: 53}, {port: 5353, protocol: UDP}, {port: 5353}]
    {{- if include "workfs.usesApi" . }}
    # The API server, which no selector can name.
    - ports: [{port: 443}, {port: 6443}]
    {{- end }}
    {{- range .Values.networkPolicy.egress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
