{{- if ne .Values.scaling.mode "none" }}
{{- if gt (int .Values.scaling.min) (int .Values.scaling.max) }}{{ fail "scaling.min is above scaling.max" }}{{ end }}
{{- $name := include "laneway.name" . }}
{{- $part := list . "scaler" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "laneway.metadata" $part | nindent 2 }}
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: {{- include "laneway.labels" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "laneway.labels" $part | nindent 8 }}
    spec:
      {{- include "laneway.pod" . | nindent 6 }}
      serviceAccountName: {{ $name }}-scaler
      nodeSelector: {{ toJson .Values.coordinator.nodeSelector }}
      tolerations: {{ toJson .Values.coordinator.tolerations }}
      containers:
        - name: scaler
          image: {{ quote .Values.image }}
          {{- include "laneway.confined" true | nindent 10 }}
          args:
            - scaler
            - {{ $name }}-worker
            - --slots={{ .Values.worker.slots }}
            - --min={{ .Values.scaling.min }}
            - --max={{ .Values.scaling.max }}
            - --down-after={{ int .Values.scaling.downAfterSeconds }}s
            {{- range .Values.worker.labels }}
            - {{ printf "--label=%s" . | quote }}
            {{- end }}
            {{- if eq .Values.scaling.mode "keda" }}
            - --only-mark
            {{- end }}
          env: {{- include "laneway.client" (list . "LANEWAY_TOKEN" "viewer") | nindent 12 }}
          resources: { requests: { cpu: 10m, memory: 32Mi } }
{{- if eq .Values.scaling.mode "keda" }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "laneway.metadata" (list . "worker") | nindent 2 }}
spec:
  scaleTargetRef: { name: {{ $name }}-worker }
  minReplicaCount: {{ .Values.scaling.min }}
  maxReplicaCount: {{ .Values.scaling.max }}
  cooldownPeriod: {{ int .Values.scaling.downAfterSeconds }}
  triggers:
    - type: external-push
      metadata:
        scalerAddress: {{ $name }}-coordinator.{{ .Release.Namespace }}.svc:7434
        slots: {{ quote .Values.worker.slots }}
        labels: {{ join "," .Values.worker.labels | quote }}
{{- end }}
{{- end }}
