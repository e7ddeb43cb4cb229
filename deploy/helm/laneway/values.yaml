# Built from deploy/Containerfile, with whatever your lanes run added.
image: ""
imagePullSecrets: []

# The fleet file. It is applied at each install and upgrade, over any that `laneway apply` gave.
fleet: {}

# Batch files by name, such as one with a `source` for each repository. Each install and upgrade submits them with --update.
batches: {}

# A Secret of your own with the keys `admin`, `worker` and `viewer`. Default: made once, and kept.
tokensSecret: ""
# A Secret of your own with `ca.crt`, `tls.crt` and `tls.key`, good for *.NAMESPACE.svc. Default: made once, and kept.
tlsSecret: ""

coordinator:
  replicas: 2
  # Further flags, such as --lease-ttl=1m.
  args: []
  # For the variables that the fleet file's keys and secrets refer to, and AWS_* for S3.
  envFrom: []
  resources:
    requests: { cpu: 100m, memory: 128Mi }
  nodeSelector: {}
  tolerations: []

etcd:
  # Your own cluster. Default: one bundled member, which keeps its data but pauses the fleet while it restarts.
  endpoints: []
  # For your own: a Secret with `ca.crt`, `tls.crt` and `tls.key`.
  tlsSecret: ""
  prefix: /laneway
  size: 8Gi
  storageClass: ""

blobs:
  # s3://BUCKET/PREFIX. Default: a volume.
  url: ""
  size: 20Gi
  storageClass: ""
  # With ReadWriteOnce, the coordinators share a node.
  accessMode: ReadWriteOnce

worker:
  # Default: `image`.
  image: ""
  slots: 4
  # For lanes' `runs_on`, each KEY=VALUE.
  labels: []
  args: []
  envFrom: []
  # How long a worker that is told to stop may take to finish its lanes.
  graceSeconds: 86400
  resources:
    requests: { cpu: 500m, memory: 512Mi }
  nodeSelector: {}
  tolerations: []

scaling:
  # builtin, keda, or none, which keeps `min` workers.
  mode: builtin
  min: 0
  max: 10
  downAfterSeconds: 120

# The provider `cluster`, which gives each remote lane a pod. `fleet.providers.cluster` sets its other fields.
remote:
  enabled: true
  # Default: the release's. One of their own keeps the right to make pods away from the fleet's Secrets.
  namespace: ""
