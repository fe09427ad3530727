# For `promtool test rules`. Samples are 15 s apart, so `x40` is ten minutes. ALERTS shows what fires, and so
# also that nothing else does.
rule_files: [../../charts/tailrace/prometheus/rules.yaml]
evaluation_interval: 15s
tests:
  - name: a backlog alerts by its age, against the group's own limit or else ten minutes
    interval: 15s
    input_series:
      - series: 'tailrace_consumergroup_max_lag_seconds{namespace="n",cluster="c",consumergroup="old",topic="t"}'
        values: 700x40
      - series: 'tailrace_consumergroup_max_lag_seconds{namespace="n",cluster="c",consumergroup="young",topic="t"}'
        values: 500x40
      - series: 'kafka_consumergroup_lag_sum{namespace="n",cluster="c",consumergroup="young",topic="t"}'
        values: 1000000000x40
      - series: 'tailrace_consumergroup_max_lag_seconds{namespace="n",cluster="c",consumergroup="strict",topic="t"}'
        values: 90x40
      - series: 'tailrace_consumergroup_backlog_max_age_seconds{namespace="n",cluster="c",consumergroup="strict"}'
        values: 60x40
      - series: 'tailrace_consumergroup_max_lag_seconds{namespace="n",cluster="c",consumergroup="nightly",topic="t"}'
        values: 7000x40
      - series: 'tailrace_consumergroup_backlog_max_age_seconds{namespace="n",cluster="c",consumergroup="nightly"}'
        values: 86400x40
    promql_expr_test:
      - expr: &firing group by (alertname, consumergroup) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="TailraceBacklogTooOld",consumergroup="old"}', value: 1}
          - {labels: '{alertname="TailraceBacklogTooOld",consumergroup="strict"}', value: 1}

  - name: alerts keep firing while the death of a broker or the controller costs three scrapes
    interval: 15s
    input_series:
      - series: 'tailrace_consumergroup_max_lag_seconds{namespace="n",cluster="c",consumergroup="g",topic="t"}'
        values: 3000x59 stale _x2 3000x60
      - series: 'tailrace_consumergroup_retention_headroom_seconds{namespace="n",cluster="c",consumergroup="g",topic="t"}'
        values: 600x59 stale _x2 600x60
      - series: 'tailrace_consumergroup_stalled_seconds{namespace="n",cluster="c",consumergroup="g",topic="t"}'
        values: 3000x59 stale _x2 3000x60
      - series: 'kafka_consumergroup_members{namespace="n",cluster="c",consumergroup="g"}'
        values: 2x59 stale _x2 2x60
      - series: 'tailrace_cluster_offline_partitions{namespace="n",cluster="c"}'
        values: 1x59 stale _x2 1x60
      - series: 'kafka_brokers{namespace="n",cluster="c"}'
        values: 3x59 stale _x2 3x60
      - series: 'up{namespace="n",cluster="c",job="tailrace-cluster"}'
        values: 1x59 0x2 1x60
    promql_expr_test:
      - expr: *firing
        eval_time: 15m30s
        exp_samples:
          - {labels: '{alertname="TailraceBacklogTooOld",consumergroup="g"}', value: 1}
          - {labels: '{alertname="TailraceUnreadRecordsExpiring",consumergroup="g"}', value: 1}
          - {labels: '{alertname="TailraceConsumerStalled",consumergroup="g"}', value: 1}
          - {labels: '{alertname="TailracePartitionsOffline"}', value: 1}
      - expr: count(count_over_time(ALERTS{alertstate="firing"}[10m]) >= 40)
        eval_time: 20m
        exp_samples: [{value: 4}]

  - name: an alert ends with its group
    interval: 15s
    input_series:
      - series: 'tailrace_consumergroup_max_lag_seconds{namespace="n",cluster="c",consumergroup="g",topic="t"}'
        values: 700x20 stale
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="TailraceBacklogTooOld",consumergroup="g"}', value: 1}
      - expr: *firing
        eval_time: 8m
        exp_samples: []

  - name: a rolling restart of twenty minutes is quiet
    interval: 15s
    input_series:
      - series: 'tailrace_scrape_broker_up{namespace="n",cluster="c",id="0"}'
        values: 0x15 1x90
      - series: 'tailrace_scrape_broker_up{namespace="n",cluster="c",id="1"}'
        values: 1x20 0x15 1x70
      - series: 'tailrace_scrape_broker_up{namespace="n",cluster="c",id="2"}'
        values: 1x60 0x15 1x30
      - series: 'kafka_topic_partition_under_replicated_partition{namespace="n",cluster="c",topic="t",partition="0"}'
        values: 1x19 0x20 1x19 0x45
      - series: 'kafka_topic_partition_under_replicated_partition{namespace="n",cluster="c",topic="t",partition="1"}'
        values: 0x19 1x20 0x19 1x20 0x25
      - series: 'tailrace_quorum_has_leader{namespace="n",cluster="c",instance="a"}'
        values: 1x60 0 1x45
      - series: 'tailrace_cluster_offline_partitions{namespace="n",cluster="c"}'
        values: 0x60 1 0x45
      - series: 'tailrace_cluster_under_min_isr_partitions{namespace="n",cluster="c"}'
        values: 0x20 2x3 0x82
      - series: 'tailrace_scrape_missing_partitions{namespace="n",cluster="c"}'
        values: 0x20 9 0x85
      - series: 'tailrace_scrape_missing_group_shards{namespace="n",cluster="c"}'
        values: 0x20 3 0x85
      - series: 'tailrace_scrape_dropped_series{namespace="n",cluster="c"}'
        values: 0x107
      - series: 'up{namespace="n",cluster="c",job="tailrace-cluster"}'
        values: 1x20 0 1x85
      - series: 'kafka_brokers{namespace="n",cluster="c"}'
        values: 3x20 stale 3x85
      - series: 'tailrace_consumergroup_max_lag_seconds{namespace="n",cluster="c",consumergroup="g",topic="t"}'
        values: 1x20 stale 20 1x84
      - series: 'tailrace_consumergroup_rebalances_total{namespace="n",cluster="c",consumergroup="g"}'
        values: 4x20 stale 5x85
    promql_expr_test:
      - expr: max_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 26m
        exp_samples: []

  - name: retention is announced before it takes unread records, but not merely for being short
    interval: 15s
    input_series:
      - series: 'tailrace_consumergroup_max_lag_seconds{namespace="n",cluster="c",consumergroup="late",topic="t"}'
        values: 500x40
      - series: 'tailrace_consumergroup_retention_headroom_seconds{namespace="n",cluster="c",consumergroup="late",topic="t"}'
        values: 400x40
      - series: 'tailrace_consumergroup_max_lag_seconds{namespace="n",cluster="c",consumergroup="prompt",topic="t"}'
        values: 5x40
      - series: 'tailrace_consumergroup_retention_headroom_seconds{namespace="n",cluster="c",consumergroup="prompt",topic="t"}'
        values: 895x40
      - series: 'tailrace_consumergroup_expired_records{namespace="n",cluster="c",consumergroup="lost",topic="t"}'
        values: 12x40
      - series: 'tailrace_consumergroup_expired_records{namespace="n",cluster="c",consumergroup="late",topic="t"}'
        values: 0x40
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="TailraceUnreadRecordsExpiring",consumergroup="late"}', value: 1}
          - {labels: '{alertname="TailraceUnreadRecordsExpired",consumergroup="lost"}', value: 1}

  - name: missed records alert when their count rises, and not while it stands
    interval: 15s
    input_series:
      - series: 'tailrace_consumergroup_missed_records_total{namespace="n",cluster="c",consumergroup="slow",topic="t",reason="expired"}'
        values: 0x10 4610x30
      - series: 'tailrace_consumergroup_missed_records_total{namespace="n",cluster="c",consumergroup="viewer",topic="t",reason="unreadable"}'
        values: 3x10 _x4 4x26
      - series: 'tailrace_consumergroup_missed_records_total{namespace="n",cluster="c",consumergroup="skipper",topic="t",reason="skipped"}'
        values: 0x10 42x30
      - series: 'tailrace_consumergroup_missed_records_total{namespace="n",cluster="c",consumergroup="old",topic="t",reason="expired"}'
        values: 7x40
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="TailraceMissedRecords",consumergroup="slow"}', value: 1}
          - {labels: '{alertname="TailraceMissedRecords",consumergroup="viewer"}', value: 1}
          - {labels: '{alertname="TailraceRecordsGivenUp",consumergroup="skipper"}', value: 1}

  - name: a group that is stalled, restless, silent or holding producers back
    interval: 15s
    input_series:
      - series: 'tailrace_consumergroup_stalled_seconds{namespace="n",cluster="c",consumergroup="stuck",topic="t"}'
        values: 400x100
      - series: 'kafka_consumergroup_members{namespace="n",cluster="c",consumergroup="stuck"}'
        values: 1x100
      - series: 'tailrace_consumergroup_stalled_seconds{namespace="n",cluster="c",consumergroup="empty",topic="t"}'
        values: 400x100
      - series: 'kafka_consumergroup_members{namespace="n",cluster="c",consumergroup="empty"}'
        values: 0x100
      - series: 'tailrace_consumergroup_rebalances_total{namespace="n",cluster="c",consumergroup="restless"}'
        values: 0+1x100
      - series: 'tailrace_consumergroup_rebalances_total{namespace="n",cluster="c",consumergroup="deployed"}'
        values: 0+3x20 60x80
      - series: 'tailrace_consumergroup_assigned_uncommitted_partitions{namespace="n",cluster="c",consumergroup="silent",topic="t"}'
        values: 2x100
      - series: 'tailrace_topic_backpressure{namespace="n",cluster="c",consumergroup="slow",topic="t"}'
        values: 1x100
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TailraceConsumerStalled",consumergroup="stuck"}', value: 1}
          - {labels: '{alertname="TailraceConstantRebalancing",consumergroup="restless"}', value: 1}
          - {labels: '{alertname="TailraceNeverCommitted",consumergroup="silent"}', value: 1}
          - {labels: '{alertname="TailraceProducersSlowed",consumergroup="slow"}', value: 1}

  - name: brokers that stay away
    interval: 15s
    input_series:
      - series: 'tailrace_scrape_broker_up{namespace="n",cluster="c",id="1"}'
        values: 0x60
      - series: 'kafka_topic_partition_under_replicated_partition{namespace="n",cluster="c",topic="t",partition="0"}'
        values: 1x60
      - series: 'tailrace_cluster_under_min_isr_partitions{namespace="n",cluster="c"}'
        values: 3x60
      - series: 'tailrace_quorum_has_leader{namespace="n",cluster="c",instance="a"}'
        values: 0x60
      - series: 'tailrace_quorum_has_leader{namespace="n",cluster="c",instance="b"}'
        values: 1 stale
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="TailraceBrokerDown"}', value: 1}
          - {labels: '{alertname="TailracePartitionsUnderReplicated"}', value: 1}
          - {labels: '{alertname="TailracePartitionsBelowMinInSync"}', value: 1}
          - {labels: '{alertname="TailraceNoController"}', value: 1}

  - name: a fork alerts at once, and a restored disk only if it cannot refill
    interval: 15s
    input_series:
      - series: 'tailrace_metadata_forked{namespace="n",cluster="c",instance="a"}'
        values: 0x20 1x20
      - series: 'tailrace_disk_behind{namespace="n",cluster="c",instance="b"}'
        values: 1x4 0x15 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="TailraceMetadataForked"}', value: 1}
      - expr: *firing
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="TailraceMetadataForked"}', value: 1}
          - {labels: '{alertname="TailraceDiskWentBack"}', value: 1}

  - name: a disk that fills, and then is full
    interval: 15s
    input_series:
      - series: 'tailrace_disk_size_bytes{namespace="n",cluster="c"}'
        values: 1000x80
      - series: 'tailrace_disk_free_bytes{namespace="n",cluster="c"}'
        values: 390-1x80
      - series: 'tailrace_disk_full{namespace="n",cluster="c"}'
        values: 0x60 1x20
      - series: 'tailrace_disk_stalled{namespace="n",cluster="c"}'
        values: 0x80
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="TailraceDiskFilling"}', value: 1}
      - expr: *firing
        eval_time: 18m
        exp_samples:
          - {labels: '{alertname="TailraceDiskFilling"}', value: 1}
          - {labels: '{alertname="TailraceDiskUnusable"}', value: 1}

  - name: connections and coordinators alert before they reach their limits
    interval: 15s
    input_series:
      - series: 'tailrace_client_connections{namespace="n",cluster="c"}'
        values: 200x40 315x40
      - series: 'tailrace_client_connections_limit{namespace="n",cluster="c"}'
        values: 350x80
      - series: 'tailrace_coordinator_memory_ratio{namespace="n",cluster="c",kind="groups"}'
        values: 0.5x40 0.9x40
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 17m
        exp_samples:
          - {labels: '{alertname="TailraceConnectionsNearLimit"}', value: 1}
          - {labels: '{alertname="TailraceCoordinatorMemory"}', value: 1}

  - name: damage and a possible loss are told for an hour
    interval: 15s
    input_series:
      - series: 'tailrace_damage_found_total{namespace="n",cluster="c"}'
        values: 0x4 1x300
      - series: 'tailrace_partition_possible_loss_epoch{namespace="n",cluster="c",topic="t",partition="0"}'
        values: _x4 7x300
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="TailraceDiskDamage"}', value: 1}
          - {labels: '{alertname="TailracePossibleLoss"}', value: 1}
      - expr: *firing
        eval_time: 70m
        exp_samples: []

  - name: a wait for the schema registry is told once it has outlasted a restart
    interval: 15s
    input_series:
      - series: 'tailrace_schema_wait_seconds{namespace="n",cluster="c"}'
        values: 0+15x20 0x20
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="TailraceSchemaRegistryFailing"}', value: 1}
      - expr: *firing
        eval_time: 7m
        exp_samples: []

  - name: the API's failures are told once they last, and its users' mistakes never
    interval: 15s
    input_series:
      - series: 'tailrace_http_request_errors_total{namespace="n",cluster="c",status="503"}'
        values: 0+15x60 900x40
      - series: 'tailrace_http_request_errors_total{namespace="n",cluster="c",status="404"}'
        values: 0+15x100
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples: []
      - expr: *firing
        eval_time: 14m
        exp_samples:
          - {labels: '{alertname="TailraceApiFailing"}', value: 1}
      - expr: *firing
        eval_time: 24m
        exp_samples: []

  - name: a refill counts as damage
    interval: 15s
    input_series:
      - series: 'tailrace_damage_refills_total{namespace="n",cluster="c"}'
        values: 0x4 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="TailraceDiskDamage"}', value: 1}

  - name: what is set aside is told until it is gone
    interval: 15s
    input_series:
      - series: 'tailrace_set_aside_entries{namespace="n",cluster="c"}'
        values: 0x4 3x40 0x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="TailraceDataSetAside"}', value: 1}
      - expr: *firing
        eval_time: 15m
        exp_samples: []

  - name: missing data is noticed
    interval: 15s
    input_series:
      - series: 'up{namespace="n",cluster="c",job="tailrace-broker"}'
        values: 1x80
      - series: 'kafka_brokers{namespace="n",cluster="c"}'
        values: 3x50 stale
      - series: 'tailrace_scrape_missing_partitions{namespace="n",cluster="c"}'
        values: 0x50 stale
      - series: 'tailrace_scrape_missing_group_shards{namespace="n",cluster="c"}'
        values: 1x50 stale
      - series: 'tailrace_scrape_dropped_series{namespace="n",cluster="c"}'
        values: 0x50 stale
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="TailraceMetricsIncomplete"}', value: 1}
      - expr: *firing
        eval_time: 18m
        exp_samples:
          - {labels: '{alertname="TailraceMetricsMissing"}', value: 1}

  - name: a queue alerts when it gives records up, cannot, or retries a great many
    interval: 15s
    input_series:
      - series: 'tailrace_queue_dead_letters_total{namespace="n",cluster="c",consumergroup="new",topic="t"}'
        values: 0x20 1x40
      - series: 'tailrace_queue_dead_letters_total{namespace="n",cluster="c",consumergroup="old",topic="t"}'
        values: 7x60
      - series: 'tailrace_queue_awaiting_dead_letter_records{namespace="n",cluster="c",consumergroup="old",topic="t"}'
        values: 2x60
      - series: 'tailrace_queue_dead_letters_total{namespace="n",cluster="c",consumergroup="busy",topic="t"}'
        values: 0+1x60
      - series: 'tailrace_queue_awaiting_dead_letter_records{namespace="n",cluster="c",consumergroup="busy",topic="t"}'
        values: 2x60
      - series: 'tailrace_queue_dropped_records_total{namespace="n",cluster="c",consumergroup="lossy",topic="t"}'
        values: 3x20 4x40
      - series: 'tailrace_queue_waiting_records{namespace="n",cluster="c",consumergroup="failing",topic="t"}'
        values: 20000x60
      - series: 'tailrace_queue_waiting_records{namespace="n",cluster="c",consumergroup="usual",topic="t"}'
        values: 50x60
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="TailraceDeadLetters",consumergroup="new"}', value: 1}
          - {labels: '{alertname="TailraceDeadLetters",consumergroup="busy"}', value: 1}
          - {labels: '{alertname="TailraceDeadLettersStuck",consumergroup="old"}', value: 1}
          - {labels: '{alertname="TailraceQueueDropsRecords",consumergroup="lossy"}', value: 1}
          - {labels: '{alertname="TailraceManyRetriesWaiting",consumergroup="failing"}', value: 1}

  - name: timers alert their owner when they stay overdue or unanswered, but not for a burst, a failover or being many
    interval: 15s
    input_series:
      - series: 'tailrace_timers_overdue_seconds{namespace="n",cluster="c",topic="held",owner_namespace="shop"}'
        values: 0+15x22 stale _x2 390+15x14 0x20
      - series: 'tailrace_timers_up{namespace="n",cluster="c",topic="held",owner_namespace="shop"}'
        values: 1x22 0x2 1x35
      - series: 'tailrace_timers_overdue_seconds{namespace="n",cluster="c",topic="burst"}'
        values: 0x16 15+15x7 0x35
      - series: 'tailrace_timers_overdue_seconds{namespace="n",cluster="c",topic="busy"}'
        values: 20x60
      - series: 'tailrace_timers_pending{namespace="n",cluster="c",topic="busy"}'
        values: 10000000x60
      - series: 'tailrace_timers_up{namespace="n",cluster="c",topic="leaderless",owner_namespace="pay"}'
        values: 1x4 0x35 1x20
    promql_expr_test:
      - expr: &firing_by_topic group by (alertname, topic, owner_namespace) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: *firing_by_topic
        eval_time: 6m
        exp_samples: &both_timers
          - {labels: '{alertname="TailraceTimersOverdue",topic="held",owner_namespace="shop"}', value: 1}
          - {labels: '{alertname="TailraceTimersUnavailable",topic="leaderless",owner_namespace="pay"}', value: 1}
      - expr: *firing_by_topic
        eval_time: 7m
        exp_samples: *both_timers
      - expr: *firing_by_topic
        eval_time: 11m
        exp_samples: []

  - name: a parked half message alerts at once, and an unchecked one only if no producer comes back
    interval: 15s
    input_series:
      - series: 'tailrace_half_messages_parked{namespace="n",cluster="c",topic="parked",owner_namespace="shop"}'
        values: 0x4 1x35 0x20
      - series: 'tailrace_half_messages_undecided{namespace="n",cluster="c",topic="busy"}'
        values: 5000x60
      - series: 'tailrace_half_messages_unchecked_seconds{namespace="n",cluster="c",topic="orphaned",owner_namespace="pay"}'
        values: 0+15x39 0x20
      - series: 'tailrace_half_messages_unchecked_seconds{namespace="n",cluster="c",topic="restarted"}'
        values: 0+15x16 0x43
    promql_expr_test:
      - expr: *firing_by_topic
        eval_time: 3m
        exp_samples:
          - &parked {labels: '{alertname="TailraceHalfMessagesParked",topic="parked",owner_namespace="shop"}', value: 1}
      - expr: *firing_by_topic
        eval_time: 7m
        exp_samples:
          - *parked
          - {labels: '{alertname="TailraceHalfMessagesUnchecked",topic="orphaned",owner_namespace="pay"}', value: 1}
      - expr: *firing_by_topic
        eval_time: 11m
        exp_samples: []

  - name: filters that go on differing alert, also on one broker after another, and a rolling change does not
    interval: 15s
    input_series:
      - series: 'tailrace_rocketmq_filter_conflicts_total{namespace="n",cluster="lasting",instance="0"}'
        values: 0+1x24 24x76
      - series: 'tailrace_rocketmq_filter_conflicts_total{namespace="n",cluster="lasting",instance="1"}'
        values: 0x24 1+1x35 36x40
      - series: 'tailrace_rocketmq_filter_conflicts_total{namespace="n",cluster="rolling",instance="0"}'
        values: 0+9x24 216x76
    promql_expr_test:
      - expr: group by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="TailraceFilterConflicts",cluster="lasting"}', value: 1}
      - expr: *firing
        eval_time: 19m
        exp_samples: []

  - name: a certificate alerts with under two weeks left, until the last broker has the new one
    interval: 15s
    input_series:
      - series: 'tailrace_certificate_expiry_timestamp_seconds{namespace="n",cluster="c",instance="0",certificate="client"}'
        values: 1000000x10 9000000x90
      - series: 'tailrace_certificate_expiry_timestamp_seconds{namespace="n",cluster="c",instance="1",certificate="client"}'
        values: 1000000x60 9000000x40
      - series: 'tailrace_certificate_expiry_timestamp_seconds{namespace="n",cluster="c",instance="0",certificate="peer"}'
        values: 1300000x100
    promql_expr_test:
      - expr: group by (alertname, certificate) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="TailraceCertificateExpiring",certificate="client"}', value: 1}
      - expr: *firing
        eval_time: 20m
        exp_samples: []

  - name: producers that wait for room alert, and idle ones that are forgotten do not
    interval: 15s
    input_series:
      - series: 'tailrace_producers_evicted_total{namespace="n",cluster="c",instance="0"}'
        values: 0+100x90
      - series: 'tailrace_producers_slowed_total{namespace="n",cluster="c",instance="0"}'
        values: 0x40 0+15x4 60x44
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 13m
        exp_samples:
          - {labels: '{alertname="TailraceTooManyProducers"}', value: 1}
      - expr: *firing
        eval_time: 20m
        exp_samples: []

  - name: failed logins alert in a burst over all brokers, and not in a trickle
    interval: 15s
    input_series:
      - series: 'tailrace_authentication_failures_total{namespace="n",cluster="c",instance="0",mechanism="PLAIN"}'
        values: 0+1x40 40+15x4 100x40
      - series: 'tailrace_authentication_failures_total{namespace="n",cluster="c",instance="1",mechanism="SCRAM-SHA-512"}'
        values: 0+1x40 40+15x4 100x40
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 13m
        exp_samples:
          - {labels: '{alertname="TailraceFailedLogins"}', value: 1}
      - expr: *firing
        eval_time: 20m
        exp_samples: []

  - name: alerts name the namespace that owns the group, also one that has just become its owner
    interval: 15s
    input_series:
      - series: 'tailrace_consumergroup_absent{namespace="n",cluster="c",consumergroup="late",owner_namespace="shop"}'
        values: 1x80
      - series: 'tailrace_consumergroup_absent{namespace="n",cluster="c",consumergroup="prompt",owner_namespace="shop"}'
        values: 1x20 0x60
      - series: 'tailrace_consumergroup_max_lag_seconds{namespace="n",cluster="c",consumergroup="g",topic="t"}'
        values: 90x20 stale
      - series: 'tailrace_consumergroup_backlog_max_age_seconds{namespace="n",cluster="c",consumergroup="g"}'
        values: 60x20 stale
      - series: 'tailrace_consumergroup_max_lag_seconds{namespace="n",cluster="c",consumergroup="g",topic="t",owner_namespace="pay"}'
        values: _x21 90x60
      - series: 'tailrace_consumergroup_backlog_max_age_seconds{namespace="n",cluster="c",consumergroup="g",owner_namespace="pay"}'
        values: _x21 60x60
    promql_expr_test:
      - expr: group by (alertname, consumergroup, owner_namespace) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="TailraceGroupNeverStarted",consumergroup="late",owner_namespace="shop"}', value: 1}
          - {labels: '{alertname="TailraceBacklogTooOld",consumergroup="g",owner_namespace="pay"}', value: 1}

  - name: a backup alerts when it stays behind or never starts, through a lost scrape, and not for a short outage
    interval: 15s
    input_series:
      - series: 'tailrace_backup_age_seconds{namespace="n",cluster="down"}'
        values: 30+15x11 stale _x2 270+15x40
      - series: 'tailrace_backup_state{namespace="n",cluster="down",state="behind"}'
        values: 1x11 stale _x2 1x40
      - series: 'tailrace_backup_age_seconds{namespace="n",cluster="new"}'
        values: 0+15x60
      - series: 'tailrace_backup_state{namespace="n",cluster="new",state="starting"}'
        values: 1x60
      - series: 'tailrace_backup_age_seconds{namespace="n",cluster="blip"}'
        values: 30+15x12 5x48
      - series: 'tailrace_backup_state{namespace="n",cluster="blip",state="behind"}'
        values: 1x12 0x48
      - series: 'tailrace_backup_age_seconds{namespace="n",cluster="hourly"}'
        values: 2000+15x60
      - series: 'tailrace_backup_state{namespace="n",cluster="hourly",state="current"}'
        values: 1x60
      - series: 'tailrace_backup_age_seconds{namespace="n",cluster="usurped"}'
        values: 0+15x60
      - series: 'tailrace_backup_state{namespace="n",cluster="usurped",state="refused"}'
        values: 1x60
    promql_expr_test:
      - expr: &clusters group by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="TailraceBucketRefused",cluster="usurped"}', value: 1}
      - expr: *clusters
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="TailraceBackupBehind",cluster="down"}', value: 1}
          - {labels: '{alertname="TailraceBackupBehind",cluster="new"}', value: 1}
          - {labels: '{alertname="TailraceBucketRefused",cluster="usurped"}', value: 1}

  - name: a bad object alerts while it is needed, and a new hole for an hour
    interval: 15s
    input_series:
      - series: 'tailrace_backup_bad_objects{namespace="n",cluster="c"}'
        values: 0x20 1x300
      - series: 'tailrace_backup_holes{namespace="n",cluster="c"}'
        values: 2x20 3x300
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="TailraceBackupBadObjects"}', value: 1}
          - {labels: '{alertname="TailraceBackupHoles"}', value: 1}
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="TailraceBackupBadObjects"}', value: 1}

  - name: a restore alerts when it does not serve or does not advance, and not for taking long
    interval: 15s
    input_series:
      - series: 'tailrace_backup_state{namespace="n",cluster="metadata",state="restoring"}'
        values: 1x80
      - series: 'tailrace_restore_waiting_partitions{namespace="n",cluster="partitions"}'
        values: 3x80
      - series: 'tailrace_restore_remaining_bytes{namespace="n",cluster="partitions"}'
        values: 5000x80
      - series: 'tailrace_restore_remaining_bytes{namespace="n",cluster="copy"}'
        values: 5000-100x8 4200x72
      - series: 'tailrace_restore_remaining_bytes{namespace="n",cluster="large"}'
        values: 100000-100x80
      - series: 'tailrace_restore_waiting_partitions{namespace="n",cluster="done"}'
        values: 3x4 0x76
      - series: 'tailrace_restore_remaining_bytes{namespace="n",cluster="done"}'
        values: 5000x4 0x76
    promql_expr_test:
      - expr: *clusters
        eval_time: 9m
        exp_samples: []
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples:
          - {labels: '{alertname="TailraceRestoreStuck",cluster="metadata"}', value: 1}
          - {labels: '{alertname="TailraceRestoreStuck",cluster="partitions"}', value: 1}
          - {labels: '{alertname="TailraceRestoreStuck",cluster="copy"}', value: 1}
