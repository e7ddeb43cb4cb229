{{- $name := include "laneway.name" . }}
{{- $part := list . "coordinator" }}
{{- $etcdTls := ternary (printf "%s-etcd-tls" $name) .Values.etcd.tlsSecret (empty .Values.etcd.endpoints) }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "laneway.metadata" $part | nindent 2 }}
spec:
  replicas: {{ .Values.coordinator.replicas }}
  serviceName: {{ $name }}-coordinator
  podManagementPolicy: Parallel
  # In an upgrade, each stands by before the next stops.
  minReadySeconds: 3
  selector:
    matchLabels: {{- include "laneway.labels" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "laneway.labels" $part | nindent 8 }}
    spec:
      {{- include "laneway.pod" . | nindent 6 }}
      serviceAccountName: {{ $name }}-coordinator
      automountServiceAccountToken: {{ .Values.remote.enabled }}
      nodeSelector: {{ toJson .Values.coordinator.nodeSelector }}
      tolerations: {{ toJson .Values.coordinator.tolerations }}
      affinity:
        {{- if and (not .Values.blobs.url) (eq .Values.blobs.accessMode "ReadWriteOnce") }}
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "laneway.labels" $part | nindent 18 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "laneway.labels" $part | nindent 20 }}
        {{- end }}
      containers:
        - name: coordinator
          image: {{ quote .Values.image }}
          {{- include "laneway.confined" true | nindent 10 }}
          args:
            - coordinator
            - --listen=0.0.0.0:7433
            - --probe=0.0.0.0:7434
            - --http=0.0.0.0:7435
            - --advertise=https://$(POD).{{ .Release.Namespace }}.svc:7433
            - --tls-cert=/etc/laneway/tls/tls.crt
            - --tls-key=/etc/laneway/tls/tls.key
            - {{ printf "--blobs=%s" (.Values.blobs.url | default "/var/lib/blobs") | quote }}
            - {{ printf "--prefix=%s" .Values.etcd.prefix | quote }}
            {{- if .Values.etcd.endpoints }}
            - {{ printf "--etcd=%s" (join "," .Values.etcd.endpoints) | quote }}
            {{- else }}
            - --etcd=https://{{ $name }}-etcd.{{ .Release.Namespace }}.svc:2379
            - --etcd-owned
            {{- end }}
            {{- if $etcdTls }}
            - --etcd-ca=/etc/laneway/etcd/ca.crt
            - --etcd-cert=/etc/laneway/etcd/tls.crt
            - --etcd-key=/etc/laneway/etcd/tls.key
            {{- end }}
            {{- range .Values.coordinator.args }}
            - {{ quote . }}
            {{- end }}
          env:
            - { name: POD, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            {{- include "laneway.client" (list . "LANEWAY_TOKEN" "admin") | nindent 12 }}
            {{- include "laneway.token" (list . "LANEWAY_WORKER_TOKEN" "worker") | nindent 12 }}
            {{- include "laneway.token" (list . "LANEWAY_VIEWER_TOKEN" "viewer") | nindent 12 }}
          envFrom: {{ toJson .Values.coordinator.envFrom }}
          ports:
            - { name: grpc, containerPort: 7433 }
            - { name: probe, containerPort: 7434 }
            - { name: https, containerPort: 7435 }
          startupProbe: { grpc: { port: 7434 }, periodSeconds: 1, failureThreshold: 300 }
          readinessProbe: { grpc: { port: 7434 }, periodSeconds: 2, timeoutSeconds: 5 }
          livenessProbe: { grpc: { port: 7434 }, timeoutSeconds: 5, failureThreshold: 6 }
          resources: {{ toJson .Values.coordinator.resources }}
          volumeMounts:
            - { name: state, mountPath: /var/lib/laneway }
            - { name: tmp, mountPath: /tmp }
            - { name: tls, mountPath: /etc/laneway/tls }
            {{- if $etcdTls }}
            - { name: etcd, mountPath: /etc/laneway/etcd }
            {{- end }}
            {{- if not .Values.blobs.url }}
            - { name: blobs, mountPath: /var/lib/blobs }
            {{- end }}
      volumes:
        - { name: state, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        - { name: tls, secret: { secretName: {{ include "laneway.tls" . }} } }
        {{- if $etcdTls }}
        - { name: etcd, secret: { secretName: {{ $etcdTls }} } }
        {{- end }}
        {{- if not .Values.blobs.url }}
        - { name: blobs, persistentVolumeClaim: { claimName: {{ $name }}-blobs } }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "laneway.metadata" (list . "blobs") | nindent 2 }}
  annotations: { helm.sh/resource-policy: keep }
spec: {{- include "laneway.claim" .Values.blobs | nindent 2 }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "laneway.metadata" $part | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "laneway.labels" $part | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "laneway.metadata" $part | nindent 2 }}
spec:
  selector: {{- include "laneway.labels" $part | nindent 4 }}
  ports:
    - { name: grpc, port: 7433 }
    - { name: probe, port: 7434 }
    - { name: https, port: 7435 }
{{- range until (int .Values.coordinator.replicas) }}
---
# An address of its own, which stays when the pod is replaced, so nobody waits for DNS in a failover.
apiVersion: v1
kind: Service
metadata: {{- include "laneway.metadata" (list $ (printf "coordinator-%d" .)) | nindent 2 }}
spec:
  publishNotReadyAddresses: true
  selector: { statefulset.kubernetes.io/pod-name: {{ $name }}-coordinator-{{ . }} }
  ports: [{ name: grpc, port: 7433 }, { name: https, port: 7435 }]
{{- end }}
