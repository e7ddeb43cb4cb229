{{- $part := list . "worker" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "laneway.metadata" $part | nindent 2 }}
spec:
  {{- if eq .Values.scaling.mode "none" }}
  replicas: {{ .Values.scaling.min }}
  {{- end }}
  selector:
    matchLabels: {{- include "laneway.labels" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "laneway.labels" $part | nindent 8 }}
    spec:
      {{- include "laneway.pod" . | nindent 6 }}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ int .Values.worker.graceSeconds }}
      nodeSelector: {{ toJson .Values.worker.nodeSelector }}
      tolerations: {{ toJson .Values.worker.tolerations }}
      containers:
        - name: worker
          image: {{ .Values.worker.image | default .Values.image | quote }}
          {{- include "laneway.confined" false | nindent 10 }}
          args:
            - worker
            - --name=$(POD)
            - --slots={{ .Values.worker.slots }}
            {{- range .Values.worker.labels }}
            - {{ printf "--label=%s" . | quote }}
            {{- end }}
            {{- range .Values.worker.args }}
            - {{ quote . }}
            {{- end }}
          env:
            - { name: POD, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            {{- include "laneway.client" (list . "LANEWAY_WORKER_TOKEN" "worker") | nindent 12 }}
          envFrom: {{ toJson .Values.worker.envFrom }}
          resources: {{ toJson .Values.worker.resources }}
          volumeMounts: [{ name: state, mountPath: /var/lib/laneway }]
      volumes: [{ name: state, emptyDir: {} }]
