# For `promtool test rules`.
rule_files: [../../charts/tailrace/prometheus/operator-rules.yaml]
evaluation_interval: 15s
tests:
  - name: an operator that restarts is quiet, and one that stays away is not
    interval: 15s
    input_series:
      - series: 'tailrace_operator_leader{instance="a"}'
        values: 1x10 stale _x8 1x10 stale
    promql_expr_test:
      - expr: max_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 15m
        exp_samples: []
      - expr: &firing group by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples:
          - {labels: '{alertname="TailraceOperatorDown"}', value: 1}

  - name: a Cluster that is not ready, and loses its targets
    interval: 15s
    input_series:
      - series: 'tailrace_operator_leader{instance="a"}'
        values: 1x140
      - series: 'tailrace_operator_resource_ready{kind="Cluster",resource_namespace="n",name="c"}'
        values: 0x140
      - series: 'up{namespace="n",cluster="c",job="tailrace-cluster"}'
        values: 1x80 stale
    promql_expr_test:
      - expr: *firing
        eval_time: 19m
        exp_samples: []
      - expr: *firing
        eval_time: 31m
        exp_samples:
          - {labels: '{alertname="TailraceResourceNotReady"}', value: 1}
          - {labels: '{alertname="TailraceClusterNotScraped"}', value: 1}

  - name: deleted claims, shared nodes and open tenants are told, and a Cluster without them is quiet
    interval: 15s
    input_series:
      - series: 'tailrace_operator_leader{instance="a"}'
        values: 1x140
      - series: 'tailrace_operator_cluster_condition{resource_namespace="n",name="c",condition="Ready",reason="VolumesTerminating"}'
        values: 0x140
      - series: 'tailrace_operator_cluster_condition{resource_namespace="n",name="c",condition="Spread",reason="SharedNode"}'
        values: 0x140
      - series: 'tailrace_operator_cluster_condition{resource_namespace="n",name="c",condition="Confined",reason="NoPrefix"}'
        values: 0x140
      - series: 'tailrace_operator_cluster_condition{resource_namespace="n",name="sound",condition="Confined",reason="Confined"}'
        values: 1x140
      - series: 'tailrace_operator_cluster_condition{resource_namespace="n",name="sound",condition="Spread",reason="NoController"}'
        values: 0x140
    promql_expr_test:
      - expr: &named group by (alertname, name) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="TailraceVolumesTerminating",name="c"}', value: 1}
      - expr: *named
        eval_time: 31m
        exp_samples:
          - {labels: '{alertname="TailraceVolumesTerminating",name="c"}', value: 1}
          - {labels: '{alertname="TailraceBrokersNotSpread",name="c"}', value: 1}
          - {labels: '{alertname="TailraceTenantsNotConfined",name="c"}', value: 1}
