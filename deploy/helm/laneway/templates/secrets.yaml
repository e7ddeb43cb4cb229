{{- /* Each is made once. An upgrade reads it back, and it outlasts an uninstall, as the data does. */}}
{{- $name := include "laneway.name" . }}
{{- $wanted := dict "tokens" (not .Values.tokensSecret) "tls" (not .Values.tlsSecret) "etcd-tls" (not .Values.etcd.endpoints) }}
{{- range $kind, $isWanted := $wanted }}
{{- if $isWanted }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "laneway.metadata" (list $ $kind) | nindent 2 }}
  annotations: { helm.sh/resource-policy: keep }
data:
  {{- $kept := (lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s" $name $kind)).data }}
  {{- if $kept }}
  {{- toYaml $kept | nindent 2 }}
  {{- else if eq $kind "tokens" }}
  {{- range list "admin" "worker" "viewer" }}
  {{ . }}: {{ randAlphaNum 40 | b64enc }}
  {{- end }}
  {{- else }}
  {{- $authority := genCA (printf "%s-%s authority" $name $kind) 3650 }}
  {{- $own := genSignedCert $name (list "127.0.0.1") (list (printf "*.%s.svc" $.Release.Namespace) "localhost") 3650 $authority }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $own.Cert }}
  tls.key: {{ b64enc $own.Key }}
  {{- end }}
{{- end }}
{{- end }}
