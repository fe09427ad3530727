# Three brokers that also serve RocketMQ 5's clients, at demo.<namespace>.svc:8081.
apiVersion: tailrace.dev/v1alpha1
kind: Cluster
metadata:
  name: demo
spec:
  brokers: 3
  rocketmq: {}
  security:
    tls: {}
    authentication: {}
    allowPlaintext: false
---
# Its Secret, payments-tailrace, holds accessKey, secretKey and endpoints.
apiVersion: tailrace.dev/v1alpha1
kind: User
metadata:
  name: payments
spec:
  cluster: demo
  rocketmq: {}
  access:
    - {topic: orders, allow: [Read, Write]}
    - {group: payments, allow: [Read]}
    # The brokers make this topic for the group's dead letters.
    - {topic: dlq.payments, allow: [Read]}
