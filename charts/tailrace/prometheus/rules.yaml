# Alerts for every Tailrace cluster. They need the labels `namespace` and `cluster`, which the shipped scrape
# configurations give. A failover can cost a scrape or some of its series, which would end an alert and
# start its wait again, so the rules look at the last value within two minutes. docs/runbooks.md says what to do.
groups:
  - name: tailrace.backlog
    rules:
      - record: consumergroup_topic:tailrace_lag_seconds:last2m
        expr: last_over_time(tailrace_consumergroup_max_lag_seconds[2m])
      # The limit is the group's own, or else ten minutes.
      - alert: TailraceBacklogTooOld
        expr: |
          consumergroup_topic:tailrace_lag_seconds:last2m
            > on (namespace, cluster, consumergroup) group_left ()
              max by (namespace, cluster, consumergroup) (last_over_time(tailrace_consumergroup_backlog_max_age_seconds[2m]))
          or consumergroup_topic:tailrace_lag_seconds:last2m > 600
            unless on (namespace, cluster, consumergroup)
              last_over_time(tailrace_consumergroup_backlog_max_age_seconds[2m])
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: >-
            Group {{ $labels.consumergroup }} in {{ $labels.namespace }}/{{ $labels.cluster }} is {{ $value | humanizeDuration }} behind in {{ $labels.topic }}.
      - alert: TailraceConsumerStalled
        expr: |
          last_over_time(tailrace_consumergroup_stalled_seconds[2m]) > 300
          and on (namespace, cluster, consumergroup) last_over_time(kafka_consumergroup_members[2m]) > 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: >-
            Group {{ $labels.consumergroup }} in {{ $labels.namespace }}/{{ $labels.cluster }} has members, but a partition of {{ $labels.topic }} has not advanced for {{ $value | humanizeDuration }}.
      # Under a short retention, it waits until half of that has gone by.
      - alert: TailraceUnreadRecordsExpiring
        expr: |
          (last_over_time(tailrace_consumergroup_retention_headroom_seconds[2m]) < 3600)
            < consumergroup_topic:tailrace_lag_seconds:last2m
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: >-
            Group {{ $labels.consumergroup }} in {{ $labels.namespace }}/{{ $labels.cluster }} loses unread records of {{ $labels.topic }} to retention in {{ $value | humanizeDuration }}.
      - alert: TailraceUnreadRecordsExpired
        expr: last_over_time(tailrace_consumergroup_expired_records[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: >-
            Group {{ $labels.consumergroup }} in {{ $labels.namespace }}/{{ $labels.cluster }} has lost {{ $value }} unread records of {{ $labels.topic }} to retention.
      - alert: TailraceMissedRecords
        expr: increase(tailrace_consumergroup_missed_records_total{reason=~"expired|unreadable"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: >-
            Group {{ $labels.consumergroup }} in {{ $labels.namespace }}/{{ $labels.cluster }} will never get some {{ $labels.reason }} records of {{ $labels.topic }}.
      # Mostly somebody has ordered these.
      - alert: TailraceRecordsGivenUp
        expr: increase(tailrace_consumergroup_missed_records_total{reason!~"expired|unreadable"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            Group {{ $labels.consumergroup }} in {{ $labels.namespace }}/{{ $labels.cluster }} has given up records of {{ $labels.topic }} for good ({{ $labels.reason }}).
      - alert: TailraceConstantRebalancing
        expr: increase(tailrace_consumergroup_rebalances_total[5m]) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Group {{ $labels.consumergroup }} in {{ $labels.namespace }}/{{ $labels.cluster }} keeps rebalancing.
      - alert: TailraceNeverCommitted
        expr: last_over_time(tailrace_consumergroup_assigned_uncommitted_partitions[2m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Group {{ $labels.consumergroup }} in {{ $labels.namespace }}/{{ $labels.cluster }} has never committed in {{ $value }} partitions of {{ $labels.topic }}.
      # It has no lag, so no other alert sees it.
      - alert: TailraceGroupNeverStarted
        expr: last_over_time(tailrace_consumergroup_absent[2m]) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Group {{ $labels.consumergroup }} in {{ $labels.namespace }}/{{ $labels.cluster }} is declared, but no consumer has joined it.
      - alert: TailraceProducersSlowed
        expr: max_over_time(tailrace_topic_backpressure[2m]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Group {{ $labels.consumergroup }} in {{ $labels.namespace }}/{{ $labels.cluster }} is so far behind that the producers of {{ $labels.topic }} are slowed.

  - name: tailrace.queues
    rules:
      - alert: TailraceDeadLetters
        expr: increase(tailrace_queue_dead_letters_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            Group {{ $labels.consumergroup }} in {{ $labels.namespace }}/{{ $labels.cluster }} has new dead letters from {{ $labels.topic }}.
      - alert: TailraceDeadLettersStuck
        expr: |
          last_over_time(tailrace_queue_awaiting_dead_letter_records[2m]) > 0
          unless increase(tailrace_queue_dead_letters_total[5m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            Group {{ $labels.consumergroup }} in {{ $labels.namespace }}/{{ $labels.cluster }} cannot write the dead letters of {{ $value }} records of {{ $labels.topic }}.
      - alert: TailraceQueueDropsRecords
        expr: increase(tailrace_queue_dropped_records_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            Group {{ $labels.consumergroup }} in {{ $labels.namespace }}/{{ $labels.cluster }} has given up records of {{ $labels.topic }} without a dead-letter topic.
      - alert: TailraceManyRetriesWaiting
        expr: last_over_time(tailrace_queue_waiting_records[2m]) > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Group {{ $labels.consumergroup }} in {{ $labels.namespace }}/{{ $labels.cluster }} has {{ $value }} records of {{ $labels.topic }} that wait for another try.

  - name: tailrace.timers
    rules:
      - alert: TailraceTimersOverdue
        expr: last_over_time(tailrace_timers_overdue_seconds[2m]) > 60
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: >-
            Timers of {{ $labels.topic }} in {{ $labels.namespace }}/{{ $labels.cluster }} have been due for {{ $value | humanizeDuration }}, and are not delivered.
      # The topic then has no other series, so the alert above cannot see it.
      - alert: TailraceTimersUnavailable
        expr: last_over_time(tailrace_timers_up[2m]) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: >-
            No broker answers for the timers of {{ $labels.topic }} in {{ $labels.namespace }}/{{ $labels.cluster }}.

  - name: tailrace.rocketmq
    rules:
      - alert: TailraceHalfMessagesParked
        expr: last_over_time(tailrace_half_messages_parked[2m]) > 0
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $value }} half messages of {{ $labels.topic }} in {{ $labels.namespace }}/{{ $labels.cluster }} wait for a person to commit them or roll them back.
      # Checks that reach nobody do not count, so these are never parked.
      - alert: TailraceHalfMessagesUnchecked
        expr: last_over_time(tailrace_half_messages_unchecked_seconds[2m]) > 120
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: >-
            For {{ $value | humanizeDuration }} no producer of {{ $labels.topic }} in {{ $labels.namespace }}/{{ $labels.cluster }} has been there to ask about its half messages.
      # A rolling change of a filter has conflicts until the last old consumer has left.
      - alert: TailraceFilterConflicts
        expr: sum by (namespace, cluster) (increase(tailrace_rocketmq_filter_conflicts_total[2m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Consumers in {{ $labels.namespace }}/{{ $labels.cluster }} are refused, because their group's other members have another filter.

  - name: tailrace.brokers
    rules:
      - alert: TailracePartitionsOffline
        expr: last_over_time(tailrace_cluster_offline_partitions[2m]) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $value }} partitions in {{ $labels.namespace }}/{{ $labels.cluster }} have no leader.
      - alert: TailracePartitionsBelowMinInSync
        expr: last_over_time(tailrace_cluster_under_min_isr_partitions[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $value }} partitions in {{ $labels.namespace }}/{{ $labels.cluster }} refuse acks=all writes.
      # By partition, since in a long roll there is always one that waits for its replica.
      - alert: TailracePartitionsUnderReplicated
        expr: count by (namespace, cluster) (min_over_time(kafka_topic_partition_under_replicated_partition[5m]) == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value }} partitions in {{ $labels.namespace }}/{{ $labels.cluster }} have a replica out of sync.
      - alert: TailraceBrokerDown
        expr: last_over_time(tailrace_scrape_broker_up[2m]) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Broker {{ $labels.id }} in {{ $labels.namespace }}/{{ $labels.cluster }} is down.
      - alert: TailraceNoController
        expr: max by (namespace, cluster) (last_over_time(tailrace_quorum_has_leader[1m])) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.cluster }} has no controller.
      - alert: TailraceMetadataForked
        expr: max by (namespace, cluster) (last_over_time(tailrace_metadata_forked[1m])) == 1
        labels: {severity: critical}
        annotations:
          summary: >-
            The metadata of {{ $labels.namespace }}/{{ $labels.cluster }} has forked.
      - alert: TailraceDiskWentBack
        expr: last_over_time(tailrace_disk_behind[1m]) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            The disk of {{ $labels.instance }} in {{ $labels.namespace }}/{{ $labels.cluster }} has gone back in time.
      - alert: TailraceDiskFilling
        expr: |
          last_over_time(tailrace_disk_free_bytes[2m]) / last_over_time(tailrace_disk_size_bytes[2m]) < 0.1
          or last_over_time(tailrace_disk_free_bytes[2m]) / last_over_time(tailrace_disk_size_bytes[2m]) < 0.4
            and predict_linear(tailrace_disk_free_bytes[1h], 4 * 3600) < 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} in {{ $labels.namespace }}/{{ $labels.cluster }} has {{ $value | humanizePercentage }} of its disk left.
      - alert: TailraceDiskUnusable
        expr: last_over_time(tailrace_disk_full[2m]) + last_over_time(tailrace_disk_stalled[2m]) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} in {{ $labels.namespace }}/{{ $labels.cluster }} has a full or stalled disk.
      - alert: TailraceConnectionsNearLimit
        expr: last_over_time(tailrace_client_connections[2m]) / last_over_time(tailrace_client_connections_limit[2m]) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} in {{ $labels.namespace }}/{{ $labels.cluster }} has {{ $value | humanizePercentage }} of the connections it can take.
      - alert: TailraceCoordinatorMemory
        expr: last_over_time(tailrace_coordinator_memory_ratio[2m]) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ $labels.kind }} of broker {{ $labels.instance }} in {{ $labels.namespace }}/{{ $labels.cluster }} take {{ $value | humanizePercentage }} of their memory.
      - alert: TailraceDiskDamage
        expr: |
          increase(tailrace_damage_found_total[1h]) > 0
          or increase(tailrace_damage_refills_total[1h]) > 0
          or last_over_time(tailrace_damage_unrepaired[2m]) + last_over_time(tailrace_damaged_replicas[2m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} in {{ $labels.namespace }}/{{ $labels.cluster }} has found damage in its logs.
      - alert: TailraceTooManyProducers
        expr: increase(tailrace_producers_slowed_total[5m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} in {{ $labels.namespace }}/{{ $labels.cluster }} makes new producers wait for room.
      - alert: TailraceSchemaRegistryFailing
        expr: last_over_time(tailrace_schema_wait_seconds[2m]) > 120
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            Readers at broker {{ $labels.instance }} in {{ $labels.namespace }}/{{ $labels.cluster }} have waited {{ $value | humanizeDuration }} for the schema registry.
      - alert: TailraceApiFailing
        expr: sum without (status) (rate(tailrace_http_request_errors_total{status=~"429|5.."}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} in {{ $labels.namespace }}/{{ $labels.cluster }} keeps failing requests to its HTTP API.
      - alert: TailraceDataSetAside
        expr: last_over_time(tailrace_set_aside_entries[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Broker {{ $labels.instance }} in {{ $labels.namespace }}/{{ $labels.cluster }} has set data aside.
      - alert: TailracePossibleLoss
        expr: |
          count by (namespace, cluster) (
            changes(tailrace_partition_possible_loss_epoch[1h]) > 0
            or last_over_time(tailrace_partition_possible_loss_epoch[2m])
              unless last_over_time(tailrace_partition_possible_loss_epoch[1d] offset 1h)
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $value }} partitions in {{ $labels.namespace }}/{{ $labels.cluster }} may have lost records in the last hour.

  - name: tailrace.backups
    rules:
      # The brokers judge the age by the backup's interval.
      - alert: TailraceBackupBehind
        expr: |
          last_over_time(tailrace_backup_age_seconds[2m])
          and on (namespace, cluster) last_over_time(tailrace_backup_state{state=~"starting|behind"}[2m]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The backup of {{ $labels.namespace }}/{{ $labels.cluster }} is {{ $value | humanizeDuration }} behind.
      - alert: TailraceBucketRefused
        expr: last_over_time(tailrace_backup_state{state="refused"}[2m]) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.cluster }} is not backed up, because its bucket is another cluster's.
      - alert: TailraceBackupBadObjects
        expr: last_over_time(tailrace_backup_bad_objects[2m]) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $value }} objects in the bucket of {{ $labels.namespace }}/{{ $labels.cluster }} are missing or damaged.
      # A hole stays for days, and nothing can fill it.
      - alert: TailraceBackupHoles
        expr: last_over_time(tailrace_backup_holes[2m]) - min_over_time(tailrace_backup_holes[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            In the last hour, {{ $labels.namespace }}/{{ $labels.cluster }} has deleted records that its backup never got.
      - alert: TailraceRestoreStuck
        expr: |
          group by (namespace, cluster) (
            last_over_time(tailrace_backup_state{state="restoring"}[2m]) == 1
            or last_over_time(tailrace_restore_waiting_partitions[2m]) > 0
            or last_over_time(tailrace_restore_remaining_bytes[2m]) > 0 and changes(tailrace_restore_remaining_bytes[5m]) == 0
          )
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: >-
            A restore in {{ $labels.namespace }}/{{ $labels.cluster }} is stuck.

  - name: tailrace.security
    rules:
      # By default the operator renews with 45 days left, and cert-manager with 30.
      - alert: TailraceCertificateExpiring
        expr: |
          min by (namespace, cluster, certificate) (last_over_time(tailrace_certificate_expiry_timestamp_seconds[2m]))
            - time() < 14 * 86400
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: >-
            The {{ $labels.certificate }} certificate of {{ $labels.namespace }}/{{ $labels.cluster }} has {{ $value | humanizeDuration }} left.
      - alert: TailraceFailedLogins
        expr: sum by (namespace, cluster) (increase(tailrace_authentication_failures_total[5m])) > 100
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanize }} logins to {{ $labels.namespace }}/{{ $labels.cluster }} have failed in five minutes.

  - name: tailrace.monitoring
    rules:
      - alert: TailraceMetricsMissing
        expr: |
          group by (namespace, cluster) (up{job=~"tailrace-broker|tailrace-cluster"})
          unless on (namespace, cluster) last_over_time(kafka_brokers[1m])
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: >-
            Nothing is known about the topics and groups of {{ $labels.namespace }}/{{ $labels.cluster }}.
      - alert: TailraceMetricsIncomplete
        expr: |
          last_over_time(tailrace_scrape_missing_partitions[2m]) + last_over_time(tailrace_scrape_missing_group_shards[2m])
            + last_over_time(tailrace_scrape_dropped_series[2m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Some series of {{ $labels.namespace }}/{{ $labels.cluster }} are missing.
