# Three brokers that back everything up to a bucket. docs/kubernetes-backups.md makes the Secret.
apiVersion: tailrace.dev/v1alpha1
kind: Cluster
metadata:
  name: demo
spec:
  objectStorage:
    url: s3://backups/demo
    # Leave it out for Amazon S3, and give the bucket's region instead.
    endpoint: https://minio.storage.svc:9000
    secretName: s3-keys
