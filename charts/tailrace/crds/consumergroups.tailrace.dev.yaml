# Generated from operator/src/resources by `cargo xtask crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    tailrace.dev/version: "0.5.0"
  name: consumergroups.tailrace.dev
spec:
  group: tailrace.dev
  names:
    categories:
    - tailrace
    kind: ConsumerGroup
    plural: consumergroups
    shortNames:
    - trg
    singular: consumergroup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.members
      name: Members
      type: integer
    - jsonPath: .status.lag
      name: Lag
      type: integer
    - jsonPath: .status.lagAge
      name: Lag-Age
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.cause
      name: Cause
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Watches and steers a consumer group. Groups work without it, and deleting it
          leaves the group as it is.
        properties:
          spec:
            properties:
              backlog:
                description: When the backlog counts as too old.
                nullable: true
                properties:
                  maxAge:
                    description: >-
                      Such as 90s or 10m. Past it the condition BacklogTooOld is true, and the
                      shipped alert fires.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]+w)?([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$
                    type: string
                required:
                - maxAge
                type: object
              cluster:
                description: The Cluster's name, or NAMESPACE/NAME. It cannot change.
                maxLength: 116
                type: string
                x-kubernetes-validations:
                - message: cluster must be a Cluster's name, or NAMESPACE/NAME
                  rule: self.matches('^([a-z0-9][-a-z0-9]*/)?[a-z][-a-z0-9]*$')
                - message: a group cannot move to another cluster; create another ConsumerGroup
                  rule: self == oldSelf
              groupId:
                description: >-
                  The consumers' group.id, where Kubernetes does not allow it as the resource's
                  name. It cannot change.
                maxLength: 255
                minLength: 1
                nullable: true
                type: string
              queue:
                description: |-
                  For share consumers and RocketMQ's: retries, dead letters and order. A group that RocketMQ's clients create
                  starts with other values for what is left out: 17 deliveries, RocketMQ's backoff, and dlq.GROUP.
                nullable: true
                properties:
                  backoff:
                    description: "The pause after each failed delivery, such as 1s, 10m or 2h, and at most 1d. The last repeats. Left out: none."
                    items:
                      maxLength: 32
                      minLength: 2
                      pattern: ^([0-9]+w)?([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$
                      type: string
                    maxItems: 100
                    type: array
                  deadLetterTopic:
                    description: "Takes a whole copy of each record that is given up, and is created if need be. Its name begins with \"dlq.\". Left out: they can be resent only while their own topic has them."
                    maxLength: 249
                    minLength: 1
                    nullable: true
                    type: string
                  lockDuration:
                    description: "How long a consumer may hold a record, from 1s to 12h. Left out: 30s."
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]+w)?([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$
                    type: string
                  maxDeliveries:
                    description: "How often a record is delivered before it is given up. Left out: 5."
                    format: int32
                    maximum: 100.0
                    minimum: 2.0
                    nullable: true
                    type: integer
                  ordering:
                    description: "With Key, a key's next record is delivered only once the one before is finished. Left out: None."
                    enum:
                    - None
                    - Key
                    - null
                    nullable: true
                    type: string
                  readCommitted:
                    description: "Whether to leave out the records of open and aborted transactions. Left out: true."
                    nullable: true
                    type: boolean
                  startFrom:
                    description: "Where the group begins in a topic that is new to it. Left out: Latest."
                    enum:
                    - Earliest
                    - Latest
                    - null
                    nullable: true
                    type: string
                type: object
              rewind:
                description: >-
                  Moves the group, even while it runs. Give one of ago, time, position and
                  offsets.
                nullable: true
                properties:
                  ago:
                    description: To the records of this long before the rewind is done, such as 90s, 1h30m or 2d.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]+w)?([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$
                    type: string
                  id:
                    description: Any new text. The group takes each id only once, whatever else changes.
                    maxLength: 255
                    minLength: 1
                    type: string
                  offsets:
                    description: To these offsets. Other partitions stay where they are.
                    items:
                      properties:
                        offset:
                          description: The next offset to read.
                          format: int64
                          minimum: 0.0
                          type: integer
                        partition:
                          description: The partition's number.
                          format: int32
                          minimum: 0.0
                          type: integer
                        topic:
                          description: The topic's name.
                          type: string
                      required:
                      - offset
                      - partition
                      - topic
                      type: object
                    maxItems: 10000
                    minItems: 1
                    nullable: true
                    type: array
                  partition:
                    description: Only in this partition of them.
                    format: int32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  position:
                    description: To the oldest record, or past the newest.
                    enum:
                    - Earliest
                    - Latest
                    - null
                    nullable: true
                    type: string
                  time:
                    description: To the first record stamped at or after a time such as 2026-01-31T09:30:00Z.
                    maxLength: 64
                    nullable: true
                    type: string
                  topics:
                    description: "Only in these topics. Left out: all that the group has offsets in or subscribes to."
                    items:
                      type: string
                    maxItems: 1000
                    minItems: 1
                    nullable: true
                    type: array
                required:
                - id
                type: object
                x-kubernetes-validations:
                - message: rewind needs exactly one of ago, time, position and offsets
                  rule: "[has(self.ago), has(self.time), has(self.position), has(self.offsets)].exists_one(it, it)"
                - message: rewind.offsets names its own topics and partitions
                  rule: "!has(self.offsets) || (!has(self.topics) && !has(self.partition))"
                - message: rewind.partition needs rewind.topics
                  rule: "!has(self.partition) || has(self.topics)"
            required:
            - cluster
            type: object
          status:
            nullable: true
            properties:
              cause:
                description: The likely cause of the backlog, if one stands out.
                nullable: true
                type: string
              conditions:
                description: "Ready: the spec is applied, whether or not consumers run. BacklogTooOld: the backlog is past backlog.maxAge. QueueUnused: queue is set, but the group is not a share group."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              groupId:
                description: Set while this resource owns the group.
                nullable: true
                type: string
              lag:
                description: Records that the group has yet to read.
                format: int64
                nullable: true
                type: integer
              lagAge:
                description: How long the oldest of them has waited.
                nullable: true
                type: string
              managedConfig:
                description: >-
                  The group configs that this resource has set, and so removes when they leave
                  its spec.
                items:
                  type: string
                type: array
              members:
                description: The consumers in the group.
                format: int64
                nullable: true
                type: integer
              missed:
                description: "Records that the group will never get: they expired, were skipped or given up, or a view could not read them."
                format: int64
                nullable: true
                type: integer
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              rewindId:
                description: The id of the last rewind that is done.
                nullable: true
                type: string
              rewindRefusal:
                description: >-
                  Why the present spec's rewind was refused. It is not tried again until the spec
                  changes.
                nullable: true
                type: string
              state:
                description: >-
                  As Kafka names it, or Absent. This and the figures below are refreshed every 30
                  s.
                nullable: true
                type: string
              waitingDeadLetters:
                description: Dead letters that wait to be resent or discarded.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: ConsumerGroup
        type: object
        x-kubernetes-validations:
        - message: groupId cannot change; create another ConsumerGroup
          rule: "(has(self.spec.groupId) ? self.spec.groupId : self.metadata.name) == (has(oldSelf.spec.groupId) ? oldSelf.spec.groupId : self.metadata.name)"
    served: true
    storage: true
    subresources:
      status: {}
