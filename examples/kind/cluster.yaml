# For `cargo xtask kind`, which maps these node ports to the laptop's loopback.
# Clients there connect to 127.0.0.1:30092; broker N takes 30093 + N. Ports up to 30101 are mapped,
# so those clients can reach up to nine brokers.
apiVersion: tailrace.dev/v1alpha1
kind: Cluster
metadata:
  name: demo
spec:
  brokers: 3
  storage:
    size: 10Gi
  external:
    type: NodePort
    host: 127.0.0.1
    firstPort: 30092
    insecure: true
