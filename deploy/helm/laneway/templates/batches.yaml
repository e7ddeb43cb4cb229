{{- if .Values.batches }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "laneway.metadata" (list . "batches") | nindent 2 }}
data:
  {{- range $name, $file := .Values.batches }}
  {{ $name }}.yaml: | {{- toYaml $file | nindent 4 }}
  {{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "laneway.metadata" (list . "submit") | nindent 2 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    # After the fleet file, whose accounts and secrets the batches may name.
    helm.sh/hook-weight: "1"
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
        {{- range $name, $_ := .Values.batches }}
        - name: {{ quote $name }}
          image: {{ quote $.Values.image }}
          {{- include "laneway.confined" true | nindent 10 }}
          args: [submit, /etc/laneway/batches/{{ $name }}.yaml, --name={{ $name }}, --update, --patience=4m]
          env: {{- include "laneway.client" (list $ "LANEWAY_TOKEN" "admin") | nindent 12 }}
          volumeMounts: [{ name: batches, mountPath: /etc/laneway/batches }]
        {{- end }}
      volumes: [{ name: batches, configMap: { name: {{ include "laneway.name" . }}-batches } }]
{{- end }}
