image:
  # Required: where you pushed the image that deploy/Dockerfile builds.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 3

# The names of Secrets that you make. The chart never holds a secret itself.
secrets:
  # `url`: the PostgreSQL URL.
  store: spanseal-store
  # `signing.pem`, `intake.pem` and, to disclose from the gateway, `vault.pem`.
  keys: spanseal-keys
  # `tokens`: the senders' bearer tokens, one on each line.
  senders: spanseal-senders
  # Optional. `tokens`: the bearer tokens for the API's routes that need one, which are closed without it.
  api: ""
  # Optional. `tls.crt` and `tls.key`, for all three ports.
  tls: ""

# `token`, or `none` to let anyone who can connect send spans.
auth: token

# The address that the ports are opened on; "[::]" in an IPv6 cluster.
listen: 0.0.0.0

# How long a pod keeps receiving after SIGTERM, while senders move to the others.
drainSeconds: 10

# spanseal's own settings, such as issuer, policies, exporters, delivery and retention. They are merged over
# the chart's. They end up in a ConfigMap, so write a secret as ${env:NAME} and supply it with `env`.
config: {}

env: []
envFrom: []
volumes: []
volumeMounts: []

resources:
  requests: {cpu: 250m, memory: 128Mi}
  limits: {cpu: "2", memory: 1Gi}

service:
  type: ClusterIP
  annotations: {}

serviceAccount:
  # For a workload identity that may write to the delivery bucket.
  annotations: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

maxUnavailable: 1
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
