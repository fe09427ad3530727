# The operator's image, which is also that of brokers whose Cluster names none.
image:
  repository: tailrace
  tag: dev
  # Left out, it is IfNotPresent; or Never for tailrace:dev, which is loaded onto the nodes from an archive.
  # pullPolicy: Always

# The namespaces whose resources the operator manages. Empty means all.
watchNamespaces: []

crds:
  # The operator upgrades the CRDs when it starts. Turn this off if something else owns them.
  manage: true

rbac:
  # Lets Kubernetes' view role read Tailrace's resources, and its edit and admin roles write them.
  aggregate: true

# Kubernetes' DNS domain, such as cluster.local. Any domain works without it; set it if clients must be
# told fully qualified names.
clusterDomain: ""

logging:
  level: info
  # text or json
  format: text

monitoring:
  # Monitors and rules for the Prometheus Operator. They are left out where its CRDs are missing.
  enabled: true
  # kube-prometheus-stack takes only those with its own release's name.
  labels:
    release: kube-prometheus-stack
  interval: 15s
  rules:
    enabled: true
    # The names of alerts to leave out.
    disabled: []
    # Each alert carries its runbook as its description. With the address of docs/runbooks.md, it links there too.
    runbookUrl: ""
  # A ConfigMap for Grafana's sidecar.
  dashboards:
    enabled: true
    # Empty means the release's.
    namespace: ""
    labels:
      grafana_dashboard: "1"

# The rest concerns the operator's pods. Brokers have spec.resources and spec.podTemplate.

# One acts, and the others wait for its Lease. With only one, statuses stand still for over a minute when its node dies.
replicas: 2
imagePullSecrets: []
resources:
  requests:
    # With less, a busy node can starve the operator until it loses its Lease.
    cpu: 100m
    memory: 64Mi
  limits:
    memory: 256Mi
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
affinity: {}
# Kubernetes would wait five minutes before it moves the operator off a dead node.
tolerations:
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
