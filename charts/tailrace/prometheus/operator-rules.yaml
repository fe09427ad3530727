# Alerts for the operator. Load them only where its pods are scraped, as scrape.yaml does.
groups:
  - name: tailrace.operator
    rules:
      - alert: TailraceOperatorDown
        expr: absent(tailrace_operator_leader == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            No Tailrace operator is at work.
      - alert: TailraceResourceNotReady
        expr: max by (kind, resource_namespace, name) (last_over_time(tailrace_operator_resource_ready[2m])) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.kind }} {{ $labels.resource_namespace }}/{{ $labels.name }} is not Ready.
      - alert: TailraceClusterNotScraped
        expr: |
          group by (namespace, cluster) (label_replace(label_replace(
            last_over_time(tailrace_operator_resource_ready{kind="Cluster"}[2m]),
            "namespace", "$1", "resource_namespace", "(.*)"), "cluster", "$1", "name", "(.*)"))
          unless on (namespace, cluster) up{job=~"tailrace-broker|tailrace-cluster"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            Prometheus has no target in {{ $labels.namespace }}/{{ $labels.cluster }}.
      - alert: TailraceVolumesTerminating
        expr: group by (resource_namespace, name) (last_over_time(tailrace_operator_cluster_condition{reason="VolumesTerminating"}[1m]))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            Volume claims of Cluster {{ $labels.resource_namespace }}/{{ $labels.name }} have been deleted, and their records go with the pods.
      - alert: TailraceBrokersNotSpread
        expr: group by (resource_namespace, name) (last_over_time(tailrace_operator_cluster_condition{reason=~"SharedNode|SharedRack"}[2m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Brokers of Cluster {{ $labels.resource_namespace }}/{{ $labels.name }} share a node or a rack whose loss would stop writes.
      - alert: TailraceTenantsNotConfined
        expr: group by (resource_namespace, name, reason) (last_over_time(tailrace_operator_cluster_condition{condition="Confined"}[2m]) == 0)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            A namespace of Cluster {{ $labels.resource_namespace }}/{{ $labels.name }} is not kept to its own names and limits ({{ $labels.reason }}).
