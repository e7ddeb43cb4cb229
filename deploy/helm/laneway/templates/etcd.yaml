{{- if not .Values.etcd.endpoints }}
{{- $name := include "laneway.name" . }}
{{- $part := list . "etcd" }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "laneway.metadata" $part | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ $name }}-etcd
  # An upgrade of Laneway leaves it running. It takes the new image when its pod is next deleted.
  updateStrategy: { type: OnDelete }
  selector:
    matchLabels: {{- include "laneway.labels" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "laneway.labels" $part | nindent 8 }}
    spec:
      {{- include "laneway.pod" . | nindent 6 }}
      automountServiceAccountToken: false
      nodeSelector: {{ toJson .Values.coordinator.nodeSelector }}
      tolerations: {{ toJson .Values.coordinator.tolerations }}
      containers:
        - name: etcd
          image: {{ quote .Values.image }}
          {{- include "laneway.confined" true | nindent 10 }}
          command:
            - etcd
            - --data-dir=/var/lib/laneway/etcd
            - --listen-client-urls=https://0.0.0.0:2379
            - --advertise-client-urls=https://{{ $name }}-etcd.{{ .Release.Namespace }}.svc:2379
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --client-cert-auth
            - --trusted-ca-file=/etc/laneway/etcd/ca.crt
            - --cert-file=/etc/laneway/etcd/tls.crt
            - --key-file=/etc/laneway/etcd/tls.key
          # Not /health, which fails while etcd is full: that is when the leader must reach it.
          readinessProbe: { httpGet: { port: 2381, path: /metrics }, periodSeconds: 2, timeoutSeconds: 5 }
          resources: { requests: { cpu: 100m, memory: 128Mi } }
          volumeMounts:
            - { name: data, mountPath: /var/lib/laneway }
            - { name: tls, mountPath: /etc/laneway/etcd }
      volumes:
        - { name: tls, secret: { secretName: {{ $name }}-etcd-tls } }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec: {{- include "laneway.claim" .Values.etcd | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "laneway.metadata" $part | nindent 2 }}
spec:
  selector: {{- include "laneway.labels" $part | nindent 4 }}
  ports: [{ name: client, port: 2379 }]
{{- end }}
