{{- define "laneway.name" -}}
{{- ternary .Release.Name (printf "%s-laneway" .Release.Name) (contains "laneway" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{/* These take a list of the root and a component. */}}
{{- define "laneway.labels" -}}
app.kubernetes.io/name: laneway
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "laneway.metadata" -}}
name: {{ include "laneway.name" (first .) }}-{{ last . }}
labels: {{- include "laneway.labels" . | nindent 2 }}
{{- end }}

{{/* How a container finds and trusts the coordinators. Takes the root, a variable, and the token to put there. */}}
{{- define "laneway.client" -}}
{{- $root := first . }}
{{- $name := include "laneway.name" $root }}
{{- $urls := list }}
{{- range until (int $root.Values.coordinator.replicas) }}
{{- $urls = append $urls (printf "https://%s-coordinator-%d.%s.svc:7433" $name . $root.Release.Namespace) }}
{{- end -}}
- { name: LANEWAY_COORDINATOR, value: {{ join "," $urls | quote }} }
- name: LANEWAY_TLS_CA_PEM
  valueFrom: { secretKeyRef: { name: {{ include "laneway.tls" $root }}, key: ca.crt } }
{{ include "laneway.token" . }}
{{- end }}

{{- define "laneway.token" -}}
- name: {{ index . 1 }}
  valueFrom: { secretKeyRef: { name: {{ include "laneway.tokens" (first .) }}, key: {{ last . }} } }
{{- end }}

{{- define "laneway.tokens" -}}
{{ .Values.tokensSecret | default (printf "%s-tokens" (include "laneway.name" .)) }}
{{- end }}

{{- define "laneway.tls" -}}
{{ .Values.tlsSecret | default (printf "%s-tls" (include "laneway.name" .)) }}
{{- end }}

{{- define "laneway.pod" -}}
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{/* Takes whether its root file system is read-only. */}}
{{- define "laneway.confined" -}}
securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: {{ . }}, capabilities: { drop: [ALL] } }
{{- end }}

{{- define "laneway.claim" -}}
accessModes: [{{ .accessMode | default "ReadWriteOnce" }}]
resources: { requests: { storage: {{ .size }} } }
{{- with .storageClass }}
storageClassName: {{ quote . }}
{{- end }}
{{- end }}
