apiVersion: tailrace.dev/v1alpha1
kind: Topic
metadata:
  name: expired-orders
spec:
  cluster: demo
---
apiVersion: tailrace.dev/v1alpha1
kind: Topic
metadata:
  name: order-timeouts
spec:
  cluster: demo
  schedule:
    target: expired-orders
    delay: 30m
