{{/* A quantity such as 5Gi in bytes. The API server may give back any of these units, or none. */}}
{{- define "workfs.bytes" -}}
{{- $units := dict "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 "Pi" 1125899906842624 "m" 0.001 -}}
{{- $unit := regexFind "[A-Za-z]*$" . -}}
{{- mulf (trimSuffix $unit . | float64) (get $units $unit | default 1) | int64 -}}
{{- end -}}

{{- define "workfs.credentialFolder" -}}
/run/secrets/workfs/credentials/{{ . }}
{{- end -}}

{{/* Refuses the keys of "config" that other values decide. */}}
{{- define "workfs.checkConfig" -}}
{{- $config := .Values.config -}}
{{- $owners := dict "view" "set fuse.access" "credentials" "use the value \"credentials\"" "node" "each pod has its own name" "advertise_address" "each pod has its own address" "http.listen" "set listenAddress and service.port" "http.tls_cert" "set tls.secretName" "http.tls_key" "set tls.secretName" "kubernetes.claim" "set storage.existingClaim" "kubernetes.max_size" "set storage.maxSize" "kubernetes.recover" "set recovery" -}}
{{- range $key, $remedy := $owners -}}
{{- $path := splitList "." $key -}}
{{- if hasKey (ternary $config (get $config (first $path) | default dict) (eq (len $path) 1)) (last $path) -}}
{{- fail (printf "config.%s is the chart's to set: %s" $key $remedy) -}}
{{- end -}}
{{- end -}}
{{- range $key := list "quota_bytes" "quota_inodes" -}}
{{- if and (eq $.Values.fuse.access "none") (get $config $key) -}}
{{- fail (printf "config.%s needs FUSE: remove it, or choose another fuse.access" $key) -}}
{{- end -}}
{{- end -}}
{{- if and $config.single_node (gt (int .Values.replicas) 1) -}}
{{- fail "config.single_node says that one node uses the volume: set replicas to 1" -}}
{{- end -}}
{{- end -}}

{{/* workfs.json. The port and TLS are flags, so that the examples' pods can share this file. */}}
{{- define "workfs.config" -}}
{{- include "workfs.checkConfig" . -}}
{{- $config := mergeOverwrite (dict "agent" .Release.Name "namespace" .Release.Namespace) (deepCopy .Values.config) -}}
{{- if eq .Values.fuse.access "none" -}}
{{- $_ := set $config "view" "bind" -}}
{{- end -}}
{{- if include "workfs.usesApi" . -}}
{{- $cluster := set ($config.kubernetes | default dict) "recover" .Values.recovery -}}
{{- with .Values.storage.maxSize -}}
{{- $_ := set $cluster "claim" (include "workfs.claim" $) -}}
{{- $_ := set $cluster "max_size" (include "workfs.bytes" . | int64) -}}
{{- end -}}
{{- $_ := set $config "kubernetes" $cluster -}}
{{- else -}}
{{- $_ := unset $config "kubernetes" -}}
{{- end -}}
{{- $credentials := dict -}}
{{- range $name, $credential := .Values.credentials -}}
{{- $file := printf "%s/secret" (include "workfs.credentialFolder" $name) -}}
{{- $_ := set $credentials $name (set (omit $credential "secret") "file" $file) -}}
{{- end -}}
{{- if $credentials -}}
{{- $_ := set $config "credentials" $credentials -}}
{{- end -}}
{{- toPrettyJson $config -}}
{{- end -}}
