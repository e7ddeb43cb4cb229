{{- $name := include "laneway.name" . }}
{{- $fleet := dict }}
{{- if .Values.remote.enabled }}
{{- $lane := merge (dict "name" "lane") (include "laneway.confined" false | fromYaml) }}
{{- $pod := dict "spec" (merge (dict "containers" (list $lane)) (include "laneway.pod" . | fromYaml)) }}
{{- $image := .Values.worker.image | default .Values.image }}
{{- $cluster := dict "kind" "kubernetes" "image" $image "namespace" (.Values.remote.namespace | default .Release.Namespace) "pod" $pod }}
{{- $fleet = dict "providers" (dict "cluster" $cluster) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "laneway.metadata" (list . "fleet") | nindent 2 }}
data:
  fleet.yaml: | {{- mergeOverwrite $fleet (deepCopy .Values.fleet) | toYaml | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "laneway.metadata" (list . "apply") | nindent 2 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  template:
    spec:
      {{- include "laneway.pod" . | nindent 6 }}
      restartPolicy: Never
      automountServiceAccountToken: false
      nodeSelector: {{ toJson .Values.coordinator.nodeSelector }}
      tolerations: {{ toJson .Values.coordinator.tolerations }}
      containers:
        - name: apply
          image: {{ quote .Values.image }}
          {{- include "laneway.confined" true | nindent 10 }}
          args: [apply, /etc/laneway/fleet/fleet.yaml, --patience=4m]
          env: {{- include "laneway.client" (list . "LANEWAY_TOKEN" "admin") | nindent 12 }}
          volumeMounts: [{ name: fleet, mountPath: /etc/laneway/fleet }]
      volumes: [{ name: fleet, configMap: { name: {{ $name }}-fleet } }]
