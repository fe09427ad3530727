# The cluster that `cargo xtask kind` creates: one worker in each of three zones.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
    # The bootstrap port of examples/kind/cluster.yaml, then one port for each of nine brokers.
    extraPortMappings:
      - {containerPort: 30092, hostPort: 30092, listenAddress: 127.0.0.1}
      - {containerPort: 30093, hostPort: 30093, listenAddress: 127.0.0.1}
      - {containerPort: 30094, hostPort: 30094, listenAddress: 127.0.0.1}
      - {containerPort: 30095, hostPort: 30095, listenAddress: 127.0.0.1}
      - {containerPort: 30096, hostPort: 30096, listenAddress: 127.0.0.1}
      - {containerPort: 30097, hostPort: 30097, listenAddress: 127.0.0.1}
      - {containerPort: 30098, hostPort: 30098, listenAddress: 127.0.0.1}
      - {containerPort: 30099, hostPort: 30099, listenAddress: 127.0.0.1}
      - {containerPort: 30100, hostPort: 30100, listenAddress: 127.0.0.1}
      - {containerPort: 30101, hostPort: 30101, listenAddress: 127.0.0.1}
  - role: worker
    labels: {topology.kubernetes.io/zone: zone-1}
  - role: worker
    labels: {topology.kubernetes.io/zone: zone-2}
  - role: worker
    labels: {topology.kubernetes.io/zone: zone-3}
