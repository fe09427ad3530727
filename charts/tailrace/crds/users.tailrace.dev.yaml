# Generated from operator/src/resources by `cargo xtask crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    tailrace.dev/version: "0.5.0"
  name: users.tailrace.dev
spec:
  group: tailrace.dev
  names:
    categories:
    - tailrace
    kind: User
    plural: users
    shortNames:
    - tru
    singular: user
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .status.secretName
      name: Secret
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.userName
      name: User
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A login, what it may do, and the Secret NAME-tailrace that a client needs.
          Deleting it revokes the access.
        properties:
          spec:
            properties:
              access:
                description: "All that the user may do: its other ACLs are removed. Left out, its ACLs are left as they are."
                items:
                  properties:
                    allow:
                      description: |-
                        Kafka's operations: Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs,
                        IdempotentWrite, ClusterAction or All.
                      items:
                        enum:
                        - Read
                        - Write
                        - Create
                        - Delete
                        - Alter
                        - Describe
                        - DescribeConfigs
                        - AlterConfigs
                        - IdempotentWrite
                        - ClusterAction
                        - All
                        type: string
                      maxItems: 11
                      minItems: 1
                      type: array
                    cluster:
                      description: True for the cluster itself. Only Users in the Cluster's namespace may have it.
                      nullable: true
                      type: boolean
                    group:
                      description: A group, or "*" for all.
                      maxLength: 255
                      minLength: 1
                      nullable: true
                      type: string
                    groupPrefix:
                      description: The groups whose ids begin with this.
                      maxLength: 255
                      minLength: 1
                      nullable: true
                      type: string
                    topic:
                      description: A topic or a view, or "*" for all.
                      maxLength: 249
                      minLength: 1
                      nullable: true
                      type: string
                    topicPrefix:
                      description: The topics whose names begin with this.
                      maxLength: 249
                      minLength: 1
                      nullable: true
                      type: string
                    transactionalId:
                      description: A transactional id, or "*" for all.
                      maxLength: 255
                      minLength: 1
                      nullable: true
                      type: string
                    transactionalIdPrefix:
                      description: The transactional ids that begin with this.
                      maxLength: 255
                      minLength: 1
                      nullable: true
                      type: string
                  required:
                  - allow
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      each entry of access needs exactly one of topic, topicPrefix, group,
                      groupPrefix, transactionalId, transactionalIdPrefix and cluster
                    rule: "[has(self.topic), has(self.topicPrefix), has(self.group), has(self.groupPrefix), has(self.transactionalId), has(self.transactionalIdPrefix), has(self.cluster) && self.cluster].exists_one(it, it)"
                  - message: "topic is one topic's name, or \"*\" alone; for the topics that begin with pay. write `topicPrefix: pay.`"
                    rule: "!has(self.topic) || self.topic.matches('^([*]|[-._a-zA-Z0-9]+)$')"
                  - message: topicPrefix is the plain start of a name, such as pay. with no *
                    rule: "!has(self.topicPrefix) || self.topicPrefix.matches('^[-._a-zA-Z0-9]+$')"
                  - message: "* stands for all only when it is alone; use groupPrefix or transactionalIdPrefix"
                    rule: >-
                      (!has(self.group) || self.group == '*' || !self.group.contains('*')) &&
                      (!has(self.transactionalId) || self.transactionalId == '*' ||
                      !self.transactionalId.contains('*'))
                  - message: a prefix is the plain start of a name, with no *
                    rule: >-
                      (!has(self.groupPrefix) || !self.groupPrefix.contains('*')) &&
                      (!has(self.transactionalIdPrefix) || !self.transactionalIdPrefix.contains('*'))
                maxItems: 200
                nullable: true
                type: array
              cluster:
                description: The Cluster's name, or NAMESPACE/NAME. It cannot change.
                maxLength: 116
                type: string
                x-kubernetes-validations:
                - message: cluster must be a Cluster's name, or NAMESPACE/NAME
                  rule: self.matches('^([a-z0-9][-a-z0-9]*/)?[a-z][-a-z0-9]*$')
                - message: a user cannot move to another cluster; create another User
                  rule: self == oldSelf
              passwordFrom:
                description: >-
                  Takes the password from a Secret in the User's namespace. Left out, the
                  operator makes one up.
                nullable: true
                properties:
                  key:
                    default: password
                    description: The entry that holds the password.
                    maxLength: 253
                    minLength: 1
                    type: string
                  name:
                    description: The Secret's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              quotas:
                description: How fast all the user's clients together may go, on each broker.
                nullable: true
                properties:
                  consumeBytesPerSecond:
                    description: Such as 10Mi.
                    nullable: true
                    pattern: ^[0-9]+(\.[0-9]+)?([kMGT]|[KMGT]i)?$
                    x-kubernetes-int-or-string: true
                  produceBytesPerSecond:
                    description: Such as 10Mi.
                    nullable: true
                    pattern: ^[0-9]+(\.[0-9]+)?([kMGT]|[KMGT]i)?$
                    x-kubernetes-int-or-string: true
                type: object
              replacePassword:
                description: |-
                  Takes over a user that already has another password, which shuts out the clients that use it. Only
                  in the Cluster's namespace.
                type: boolean
              rocketmq:
                description: |-
                  Adds accessKey, secretKey and endpoints to the Secret, for RocketMQ's clients. Write `rocketmq: {}`.
                  Removing it revokes the key.
                nullable: true
                type: object
              userName:
                description: |-
                  The name to log in with, where Kubernetes does not allow it as the resource's. One with "=", such as
                  CN=billing, is a client certificate's subject and gets no password. It cannot change.
                maxLength: 80
                nullable: true
                pattern: ^[A-Za-z0-9][ -~]*$
                type: string
            required:
            - cluster
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: "Ready: the brokers hold the credential, the ACLs and the quotas, and the Secret works."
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
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              secretName:
                description: |-
                  The Secret with username, password, ca.crt, bootstrap.servers and client.properties, and with spec.rocketmq
                  also accessKey, secretKey and endpoints.
                nullable: true
                type: string
              userName:
                description: Set while this resource owns the user.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: User
        type: object
        x-kubernetes-validations:
        - message: a User's name has at most 244 characters, so that its Secret's fits
          rule: size(self.metadata.name) <= 244
        - message: a user cannot be renamed; create another User
          rule: "(has(self.spec.userName) ? self.spec.userName : self.metadata.name) == (has(oldSelf.spec.userName) ? oldSelf.spec.userName : self.metadata.name)"
        - message: a userName with '=' is a certificate's subject, and has no password
          rule: "!has(self.spec.passwordFrom) || !has(self.spec.userName) || !self.spec.userName.contains('=')"
    served: true
    storage: true
    subresources:
      status: {}
