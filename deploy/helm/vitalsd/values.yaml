# Build deploy/Dockerfile, and push the image to where your nodes can pull it.
image:
  repository: vitalsd
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

port: 9480

# Any of the daemon's settings, by name, but for those that the chart sets: host, port, dir,
# state_dir, token_file, tls_cert and tls_key.
settings:
  # No automatic probes: Kubernetes may give a GPU that looks idle to a pod at any moment.
  probe_interval: 0
  # With dcgm-exporter running, these would double each of its series.
  dcgm_names: false

# A Secret with the key `token`. Without one, each daemon makes a token of its own.
tokenSecret: ""
# A Secret of type kubernetes.io/tls, to serve HTTPS.
tlsSecret: ""

# On the node. Jobs mount the first one too.
segmentDir: /run/vitalsd
stateDir: /var/lib/vitalsd

# NVML gives the host's PIDs. Without this, GPU processes have no name, user or workload.
hostPID: true
# Leave it empty where NVIDIA's runtime is the default.
runtimeClassName: nvidia
priorityClassName: ""

nodeSelector:
  nvidia.com/gpu.present: "true"
tolerations:
  - key: nvidia.com/gpu
    operator: Exists
    effect: NoSchedule

# The daemon asks for no nvidia.com/gpu, which would take one from the jobs.
# Raise the memory limit before you run probes: each GPU's runs in a process of its own.
resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    cpu: "2"
    memory: 2Gi

serviceMonitor:
  enabled: false
  interval: 15s
  labels: {} # those by which your Prometheus selects ServiceMonitors
  tlsConfig: {} # with tlsSecret: the `ca` and `serverName` to check the certificate by
