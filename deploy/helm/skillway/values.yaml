# Built from deploy/Dockerfile, and pushed to a registry of yours.
image: skillway:0.1.0
imagePullSecrets: []

# A Secret that you create. Routers get all its keys as variables: SKILLWAY_WORKER_TOKEN, and each one
# that router.config names. Workers get only the token.
secret: skillway

# Keeps this fleet apart from others in the same etcd or PostgreSQL. It is not a Kubernetes namespace.
# Changing it starts an empty fleet: releases, idempotency keys and history stay under the old one.
fleetNamespace: ""

etcd:
  # Required: every member's URL.
  urls: []
  # A Secret with ca.crt, and also tls.crt and tls.key if clientCertificate is set.
  tlsSecret: ""
  clientCertificate: false
  # A Secret with username and password. A group of workers may name its own, as etcdUserSecret.
  userSecret: ""

# A PostgreSQL of yours, 14 or later, for idempotency keys, history and usage. Without one, keys stay in etcd.
# After changing it on a fleet that has run, use `skillway store switch`.
store:
  # A Secret with url: postgres://USER:PASSWORD@HOST/DATABASE
  urlSecret: ""
  # The same, for a PostgreSQL that the fleet is leaving. Leaving etcd needs none.
  previousUrlSecret: ""
  # A Secret with ca.crt. It takes effect through a URL that ends in
  # ?sslmode=verify-full&sslrootcert=/etc/skillway/store/ca.crt
  tlsSecret: ""

# A PodMonitor for the routers. It needs the Prometheus Operator.
podMonitor:
  enabled: false
  # Those by which your Prometheus selects PodMonitors, such as release: kube-prometheus-stack.
  labels: {}
  # By default, Prometheus's own.
  interval: ""
  # The entry of `secret` that holds the key of a caller with the scope metrics.
  secretKey: METRICS_KEY
  # Used with router.tlsSecret. serverName is RELEASE-router.NAMESPACE.svc unless you set it. For a private CA:
  #   ca: { secret: { name: router-tls, key: ca.crt } }
  tlsConfig: {}

# A NetworkPolicy for each Deployment. Only routers can then reach workers.
networkPolicy:
  enabled: false
  # The peers that may reach the routers, Prometheus included. With none listed, anyone may.
  clients: []
  # The peers that may reach the workers besides this release's routers.
  otherRouters: []
  # Egress rules for every pod, which must include one that reaches etcd. With none, egress is not restricted.
  # The chart adds DNS, and routers to workers. router.egress and workers.NAME.egress add rules for those pods.
  egress: []

router:
  # Ignored with autoscaling.
  replicas: 2
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    # Of resources.requests.cpu. With 0, only `metrics` count.
    targetCPUUtilizationPercentage: 70
    # Further metrics, and the scaling behavior, as a HorizontalPodAutoscaler takes them.
    metrics: []
    behavior: {}
  port: 7400
  serviceType: ClusterIP
  # How long a stopping router serves on, while the Service learns to avoid it.
  stopDelaySeconds: 5
  drainSeconds: 35
  maxUnavailable: 1
  # A Secret with tls.crt and tls.key, and also ca.crt if clientCertificates is set.
  tlsSecret: ""
  clientCertificates: false
  # Routers read a change to this without a restart.
  config: |
    [[callers]]
    name = "admin"
    key_env = "ADMIN_KEY"
    skills = ["*"]
    admin = true

    [[callers]]
    name = "agent"
    key_env = "AGENT_KEY"
    skills = ["*"]

    [[callers]]
    name = "prometheus"
    key_env = "METRICS_KEY"
    skills = []
    scopes = ["metrics"]
  resources:
    requests: { cpu: 500m, memory: 512Mi }
  # Added to networkPolicy.egress: rules for PostgreSQL, JWT issuers, webhooks, embeddings and a trace collector.
  egress: []
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

# A Deployment for each entry. One needs a folder, and may set image, canary and any key of workerDefaults:
#   orders:
#     folder: /usr/share/skillway/orders
#     image: registry.example.com/orders:1.4.0
#     # A second Deployment, whose build takes no calls until `skillway rollout start`. It needs an image or
#     # a build, has one replica unless it says otherwise, and may override the group's other keys.
#     canary:
#       image: registry.example.com/orders:1.5.0
#       replicas: 1
workers: {}

workerDefaults:
  # With true, each group is a Skillway deployment named by its key, and with false it is none.
  # A group may give another name instead.
  deployment: true
  # By default the image's tag or digest. With false, a moving tag such as latest, or a folder in a volume,
  # it is a digest of the folder's files. Quote a build that looks like a number.
  build: ""
  # Refuse to start if skills.lock would change.
  locked: false
  # Ignored with autoscaling.
  replicas: 2
  # As router.autoscaling. A group sets only the keys that differ. A canary inherits all of them but `enabled`.
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    targetCPUUtilizationPercentage: 70
    metrics: []
    behavior: {}
  drainSeconds: 30
  maxUnavailable: 1
  etcdUserSecret: ""
  resources:
    requests: { cpu: 250m, memory: 256Mi }
  # Added to networkPolicy.egress: rules for what the skills call.
  egress: []
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
