# Generated from operator/src/resources by `cargo xtask crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    tailrace.dev/version: "0.5.0"
  name: topics.tailrace.dev
spec:
  group: tailrace.dev
  names:
    categories:
    - tailrace
    kind: Topic
    plural: topics
    shortNames:
    - trt
    singular: topic
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .status.partitions
      name: Partitions
      type: integer
    - jsonPath: .status.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.topicName
      name: Topic
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A topic in a Tailrace cluster. Only the fields that are set are enforced.
        properties:
          spec:
            properties:
              backpressure:
                description: >-
                  Slows the topic's producers while a group's backlog in it is too old. It slows
                  a producer's whole connection.
                nullable: true
                properties:
                  group:
                    description: >-
                      The group's id, which in another namespace than the Cluster's must be one of
                      its own names. Producers are never slowed while it has no members.
                    maxLength: 255
                    minLength: 1
                    type: string
                  maxAge:
                    description: "How old its backlog may be, such as 90s or 1h30m. Left out: 10m."
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]+w)?([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$
                    type: string
                  minBytesPerSecond:
                    description: "What the producers together may write even then. Left out: 1Mi."
                    nullable: true
                    pattern: ^[0-9]+(\.[0-9]+)?([kMGT]|[KMGT]i)?$
                    x-kubernetes-int-or-string: true
                required:
                - group
                type: object
              cluster:
                description: The Cluster's name, or NAMESPACE/NAME. It cannot change.
                maxLength: 116
                type: string
                x-kubernetes-validations:
                - message: cluster must be a Cluster's name, or NAMESPACE/NAME
                  rule: self.matches('^([a-z0-9][-a-z0-9]*/)?[a-z][-a-z0-9]*$')
                - message: a topic cannot move to another cluster; create another Topic
                  rule: self == oldSelf
              config:
                description: |-
                  Topic configs, under Kafka's names. Values are numbers, booleans or strings. remote.storage.enable and local.retention.ms
                  tier the topic, and tailrace.backup.enable: false leaves its records out of the backup.
                properties:
                  min.insync.replicas:
                    description: At most the number of replicas.
                    maxLength: 32
                    nullable: true
                    x-kubernetes-int-or-string: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              deletionPolicy:
                default: Retain
                description: >-
                  Whether deleting this resource keeps the topic (Retain) or deletes it and its
                  records (Delete).
                enum:
                - Retain
                - Delete
                type: string
              partitions:
                description: |-
                  It can only grow, which sends most keys to another partition. Left out: the cluster's default for a new topic, and as it is for an
                  existing one.
                format: int32
                maximum: 50000.0
                minimum: 1.0
                nullable: true
                type: integer
              replicas:
                description: |-
                  Copies of each partition. A change moves replicas. Left out: the cluster's default for a new topic, and as it is for
                  an existing one.
                format: int32
                maximum: 100.0
                minimum: 1.0
                nullable: true
                type: integer
              schedule:
                description: "Makes it a schedule topic: its records go to another topic when they are due. An existing topic must be empty, and stays one."
                nullable: true
                properties:
                  delay:
                    description: "How long a record waits if it names no time, such as 90s or 30m, and at most 731d. A change leaves the pending timers as they are. Left out: 0s."
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]+w)?([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$
                    type: string
                  target:
                    description: >-
                      The other topic's name, which in another namespace than the Cluster's must be
                      one of its own names. A change also redirects the pending timers.
                    maxLength: 249
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        a topic's name uses ASCII letters, digits, '.', '_' and '-', and is not '.' or
                        '..'
                      rule: self.matches('^[-._a-zA-Z0-9]+$') && self != '.' && self != '..'
                    - message: "these names belong to the brokers: __consumer_offsets, __transaction_state, __tailrace_timers"
                      rule: >-
                        self != '__consumer_offsets' && self != '__transaction_state' && self !=
                        '__tailrace_timers'
                required:
                - target
                type: object
                x-kubernetes-validations:
                - message: schedule.delay is at most 731d
                  rule: "!has(self.delay) || double('0' + self.delay.find('[0-9]+w').find('[0-9]+')) * 604800000.0 + double('0' + self.delay.find('[0-9]+d').find('[0-9]+')) * 86400000.0 + double('0' + self.delay.find('[0-9]+h').find('[0-9]+')) * 3600000.0 + double('0' + self.delay.find('[0-9]+m([0-9]|$)').find('[0-9]+')) * 60000.0 + double('0' + self.delay.find('[0-9]+s').find('[0-9]+')) * 1000.0 + double('0' + self.delay.find('[0-9]+ms').find('[0-9]+')) * 1.0 <= 63158400000.0"
              topicName:
                description: >-
                  The topic's name, where Kubernetes does not allow it as the resource's. It
                  cannot change.
                maxLength: 249
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: >-
                    a topic's name uses ASCII letters, digits, '.', '_' and '-', and is not '.' or
                    '..'
                  rule: self.matches('^[-._a-zA-Z0-9]+$') && self != '.' && self != '..'
                - message: "these names belong to the brokers: __consumer_offsets, __transaction_state, __tailrace_timers"
                  rule: >-
                    self != '__consumer_offsets' && self != '__transaction_state' && self !=
                    '__tailrace_timers'
              view:
                description: "Makes it a read-only view: it stores nothing, and shows the records of another topic that match a filter."
                nullable: true
                properties:
                  filter:
                    description: A SQL condition on key, timestamp, headers.NAME and value.FIELD.
                    maxLength: 4096
                    minLength: 1
                    type: string
                  source:
                    description: The other topic's name, as clients use it. It cannot change.
                    maxLength: 249
                    minLength: 1
                    type: string
                required:
                - filter
                - source
                type: object
            required:
            - cluster
            type: object
            x-kubernetes-validations:
            - message: "config: min.insync.replicas is more than replicas"
              optionalOldSelf: true
              rule: "!(has(self.config) && has(self.config.min__dot__insync__dot__replicas) && string(self.config.min__dot__insync__dot__replicas).matches('^[0-9]{1,9}$') && has(self.replicas) && int(self.config.min__dot__insync__dot__replicas) > int(self.replicas)) || oldSelf.hasValue()"
            - message: "config: min.insync.replicas is more than replicas"
              rule: "!(has(self.config) && has(self.config.min__dot__insync__dot__replicas) && string(self.config.min__dot__insync__dot__replicas).matches('^[0-9]{1,9}$') && has(self.replicas) && int(self.config.min__dot__insync__dot__replicas) > int(self.replicas)) || !(!(has(oldSelf.config) && has(oldSelf.config.min__dot__insync__dot__replicas) && string(oldSelf.config.min__dot__insync__dot__replicas).matches('^[0-9]{1,9}$') && has(oldSelf.replicas) && int(oldSelf.config.min__dot__insync__dot__replicas) > int(oldSelf.replicas)))"
          status:
            nullable: true
            properties:
              assignments:
                description: The first 100 partitions.
                items:
                  properties:
                    isr:
                      description: The replicas that are in sync.
                      items:
                        format: int32
                        type: integer
                      type: array
                    leader:
                      description: Absent while the partition is offline.
                      format: int32
                      nullable: true
                      type: integer
                    partition:
                      description: The partition's number.
                      format: int32
                      type: integer
                    replicas:
                      description: The brokers that hold it, the preferred leader first.
                      items:
                        format: int32
                        type: integer
                      type: array
                  required:
                  - isr
                  - partition
                  - replicas
                  type: object
                type: array
              conditions:
                description: "Ready: the topic matches the spec, and every partition takes acks=all writes. Slowed: backpressure holds its producers back."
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
              managedConfig:
                description: The configs that this resource has set, and so removes when they leave its spec.
                items:
                  type: string
                type: array
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              partitions:
                description: As the brokers report it.
                format: int32
                nullable: true
                type: integer
              replicas:
                description: >-
                  As the brokers report it. While partitions differ, it is the count that is
                  furthest from the spec.
                format: int32
                nullable: true
                type: integer
              scheduleTarget:
                description: Where its records go, if the brokers have it as a schedule topic.
                nullable: true
                type: string
              topicId:
                description: Set while this resource owns the topic.
                nullable: true
                type: string
              topicName:
                description: The name that clients use.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Topic
        type: object
        x-kubernetes-validations:
        - message: a topic's name has at most 249 characters; set spec.topicName to a shorter one
          rule: has(self.spec.topicName) || size(self.metadata.name) <= 249
        - message: a topic cannot be renamed; create another Topic
          rule: "(has(self.spec.topicName) ? self.spec.topicName : self.metadata.name) == (has(oldSelf.spec.topicName) ? oldSelf.spec.topicName : self.metadata.name)"
        - message: a view has its source's partitions, replicas and backpressure; leave them out
          rule: "!has(self.spec.view) || !(has(self.spec.partitions) || has(self.spec.replicas) || has(self.spec.backpressure))"
        - message: a view's source cannot change; create another Topic
          rule: "!has(oldSelf.status) || !has(oldSelf.status.topicId) || (has(self.spec.view) ? self.spec.view.source : '') == (has(oldSelf.spec.view) ? oldSelf.spec.view.source : '')"
        - message: a view takes no writes, and so cannot have a schedule
          rule: "!has(self.spec.view) || !has(self.spec.schedule)"
        - message: schedule.target must be another topic than this one
          rule: "!has(self.spec.schedule) || self.spec.schedule.target != (has(self.spec.topicName) ? self.spec.topicName : self.metadata.name)"
        - message: "schedule cannot be removed: its pending timers would be lost; change its target, or create another Topic"
          rule: >-
            has(self.spec.schedule) || !has(oldSelf.spec.schedule) || !has(oldSelf.status)
            || !has(oldSelf.status.scheduleTarget)
        - message: "partitions cannot decrease: their records would be lost"
          rule: "!has(self.spec.partitions) || (has(oldSelf.spec.partitions) && self.spec.partitions >= oldSelf.spec.partitions) || !has(oldSelf.status) || !has(oldSelf.status.partitions) || self.spec.partitions >= oldSelf.status.partitions"
    served: true
    storage: true
    subresources:
      status: {}
