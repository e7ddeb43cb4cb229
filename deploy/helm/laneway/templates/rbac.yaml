{{- $name := include "laneway.name" . }}
{{- $namespaces := dict "coordinator" (.Values.remote.namespace | default .Release.Namespace) "scaler" .Release.Namespace }}
{{- $hasRights := dict "coordinator" .Values.remote.enabled "scaler" (ne .Values.scaling.mode "none") }}
{{- range $component, $namespace := $namespaces }}
{{- $part := list $ $component }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "laneway.metadata" $part | nindent 2 }}
{{- if get $hasRights $component }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "laneway.metadata" $part | nindent 2 }}
  namespace: {{ quote $namespace }}
rules:
  {{- if eq $component "coordinator" }}
  - { apiGroups: [batch], resources: [jobs], verbs: [create, get, list, patch, delete] }
  - { apiGroups: [""], resources: [pods], verbs: [list, deletecollection] }
  - { apiGroups: [""], resources: [events], verbs: [list] }
  {{- else }}
  - { apiGroups: [""], resources: [pods], verbs: [list, patch] }
  - { apiGroups: [apps], resources: [deployments], resourceNames: [{{ $name }}-worker], verbs: [get] }
  {{- if eq $.Values.scaling.mode "builtin" }}
  - { apiGroups: [apps], resources: [deployments/scale], resourceNames: [{{ $name }}-worker], verbs: [patch] }
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "laneway.metadata" $part | nindent 2 }}
  namespace: {{ quote $namespace }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-{{ $component }} }
subjects: [{ kind: ServiceAccount, name: {{ $name }}-{{ $component }}, namespace: {{ quote $.Release.Namespace }} }]
{{- end }}
{{- end }}
