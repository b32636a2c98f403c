image:
  # Required: where you pushed the image built from deploy/Dockerfile.
  repository: ""
  # The chart's appVersion by default.
  tag: ""
  pullSecrets: []

# Required: a Secret in the release's namespace with DATABASE_URL (PostgreSQL), REDIS_URL,
# GPUPLANE_SECRET_KEY, GPUPLANE_ENCRYPTION_KEYS and GPUPLANE_METRICS_TOKEN.
# EMAIL_URL and GPUPLANE_OIDC_CLIENT_SECRET go there too, if you use mail or single sign-on.
existingSecret: ""

# Where people reach the admin and the API. The default suits `kubectl port-forward`.
url: http://127.0.0.1:8000

# Other settings, such as GPUPLANE_CURRENCY: EUR. See docs/settings.md.
settings: {}

admission:
  # Where API servers reach admission. By default the Service, which only this cluster can reach.
  url: ""
  serviceType: ClusterIP
  serviceAnnotations: {}
  # The addresses that API servers call from. If set, a NetworkPolicy keeps everyone else out. See docs/security.md.
  allowedCIDRs: []

rbac:
  # Lets gpuplane manage the cluster it runs in, after `gpuplane cluster add NAME --in-cluster`.
  create: true

ingress:
  # For the host in `url`. It must set X-Forwarded-Proto.
  enabled: false
  className: ""
  annotations: {}
  tlsSecretName: ""

serviceMonitor:
  # Needs the Prometheus operator's CRDs.
  enabled: false
  interval: 30s
  labels: {}

# These replicas fit a default PostgreSQL through a rolling update. docs/operations.md has the sum for more.
web:
  replicas: 2
  resources: {requests: {cpu: 250m, memory: 512Mi}}
watch:
  replicas: 1
  resources: {requests: {cpu: 100m, memory: 256Mi}}
beat:
  replicas: 1
  resources: {requests: {cpu: 10m, memory: 128Mi}}
placement:
  replicas: 2
  resources: {requests: {cpu: 250m, memory: 256Mi}}
worker:
  replicas: 2
  resources: {requests: {cpu: 100m, memory: 384Mi}}

# For every pod.
priorityClassName: ""
nodeSelector: {}
tolerations: []
podAnnotations: {}
