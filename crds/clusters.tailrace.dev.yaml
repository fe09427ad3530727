# Generated from operator/src/resources by `cargo xtask crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    tailrace.dev/version: "0.5.0"
  name: clusters.tailrace.dev
spec:
  group: tailrace.dev
  names:
    categories:
    - tailrace
    kind: Cluster
    plural: clusters
    shortNames:
    - trc
    singular: cluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.readyBrokers
      name: Brokers
      type: integer
    - jsonPath: .status.bootstrap
      name: Bootstrap
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.externalBootstrap
      name: External
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=='BackedUp')].reason
      name: Backup
      priority: 1
      type: string
    - jsonPath: .status.rocketmqEndpoint
      name: RocketMQ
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
          A set of Tailrace brokers. Clients connect to NAME.NAMESPACE.svc:9092, or with
          TLS to port 9094.
        properties:
          spec:
            default:
              autoSpread: true
              brokers: 3
              moves:
                cancel: false
                maxPartitions: 32
              paused: false
              rackLabel: topology.kubernetes.io/zone
              storage:
                size: 10Gi
            properties:
              allowedNamespaces:
                description: Other namespaces whose Topics, ConsumerGroups and Users may name this cluster.
                items:
                  properties:
                    limits:
                      description: How much of the cluster it may use.
                      nullable: true
                      properties:
                        consumeBytesPerSecond:
                          description: What all its Users together may read from each broker.
                          maxLength: 32
                          nullable: true
                          pattern: ^[0-9]+(\.[0-9]+)?([kMGT]|[KMGT]i)?$
                          x-kubernetes-int-or-string: true
                        maxPartitions:
                          description: Of all its topics and views together.
                          format: int32
                          maximum: 50000.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        maxReplicas:
                          description: "A topic that has more loses some. Left out: 3, or minReplicas if that is more."
                          format: int32
                          maximum: 100.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        maxRetention:
                          description: >-
                            The longest retention.ms that a topic may be given, such as 30d. No existing
                            topic is shortened.
                          maxLength: 32
                          minLength: 2
                          pattern: ^([0-9]+w)?([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$
                          type: string
                        minReplicas:
                          description: "A topic that has fewer is given more. Left out: 1."
                          format: int32
                          maximum: 100.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        produceBytesPerSecond:
                          description: What all its Users together may write to each broker, such as 50Mi.
                          maxLength: 32
                          nullable: true
                          pattern: ^[0-9]+(\.[0-9]+)?([kMGT]|[KMGT]i)?$
                          x-kubernetes-int-or-string: true
                      type: object
                      x-kubernetes-validations:
                      - message: minReplicas is more than maxReplicas
                        rule: "!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas"
                      - message: a retention or a rate must be above 0; for no limit, leave it out
                        rule: "!has(self.maxRetention) || self.maxRetention.matches('[1-9]')"
                      - message: a retention or a rate must be above 0; for no limit, leave it out
                        rule: "!has(self.produceBytesPerSecond) || string(self.produceBytesPerSecond).matches('^[0-9.]*[1-9]')"
                      - message: a retention or a rate must be above 0; for no limit, leave it out
                        rule: "!has(self.consumeBytesPerSecond) || string(self.consumeBytesPerSecond).matches('^[0-9.]*[1-9]')"
                    name:
                      description: The namespace.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    names:
                      description: Exact names that it has too, even under another namespace's prefix.
                      items:
                        maxLength: 255
                        type: string
                        x-kubernetes-validations:
                        - message: a name is exact, with no *; use prefixes for the rest
                          rule: self != '' && !self.contains('*')
                      maxItems: 500
                      minItems: 1
                      type: array
                    prefix:
                      description: >-
                        The namespace has the topics, groups, users and transactional ids whose names
                        begin with this.
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - message: a prefix is the plain start of a name, such as shop. with no *
                        rule: self != '' && !self.contains('*')
                      - message: >-
                          this prefix overlaps every namespace's dead-letter topics, or the brokers' own
                          topics
                        rule: self == '' || !('dlq.'.startsWith(self) || '__'.startsWith(self))
                    prefixes:
                      description: Up to 8 prefixes, in place of one or beside it.
                      items:
                        maxLength: 64
                        type: string
                        x-kubernetes-validations:
                        - message: a prefix is the plain start of a name, such as shop. with no *
                          rule: self != '' && !self.contains('*')
                        - message: >-
                            this prefix overlaps every namespace's dead-letter topics, or the brokers' own
                            topics
                          rule: self == '' || !('dlq.'.startsWith(self) || '__'.startsWith(self))
                      maxItems: 8
                      minItems: 1
                      type: array
                    unrestricted:
                      description: Lets it use any name, and grant its Users every topic and group.
                      type: boolean
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: "unrestricted: true allows every name; leave it out, or else prefix, prefixes and names"
                    rule: "!has(self.unrestricted) || !self.unrestricted || !(has(self.prefix) || has(self.prefixes) || has(self.names))"
                maxItems: 64
                type: array
                x-kubernetes-validations:
                - message: "each new entry needs a prefix, prefixes or names; with unrestricted: true in their place, its Users can be granted every topic"
                  optionalOldSelf: true
                  rule: >-
                    oldSelf.hasValue() || self.all(a, has(a.prefix) || has(a.prefixes) ||
                    has(a.names) || has(a.unrestricted) && a.unrestricted)
                - message: "each new entry needs a prefix, prefixes or names; with unrestricted: true in their place, its Users can be granted every topic"
                  rule: >-
                    self.all(a, has(a.prefix) || has(a.prefixes) || has(a.names) ||
                    has(a.unrestricted) && a.unrestricted || oldSelf.exists(o, o.name == a.name && !has(o.prefix) &&
                    !has(o.prefixes) && !has(o.names) && !has(o.unrestricted)))
                - message: all entries together have at most 256 prefixes
                  rule: "self.map(a, has(a.prefixes) ? size(a.prefixes) : 0).sum() <= 256"
                - message: >-
                    the prefixes of two namespaces overlap, so one could grant itself the other's
                    topics
                  optionalOldSelf: true
                  rule: >-
                    oldSelf.hasValue() || self.all(a, !has(a.prefix) || self.all(b, a.name ==
                    b.name || !has(b.prefix) || !a.prefix.startsWith(b.prefix)))
                - message: >-
                    the prefixes of two namespaces overlap, so one could grant itself the other's
                    topics
                  rule: >-
                    self.all(a, !has(a.prefix) || self.all(b, a.name == b.name || !has(b.prefix) ||
                    !a.prefix.startsWith(b.prefix) || a in oldSelf && b in oldSelf))
                - message: >-
                    the prefixes of two namespaces overlap, so one could grant itself the other's
                    topics
                  rule: >-
                    self.all(a, !has(a.prefix) || self.all(b, a.name == b.name || !has(b.prefixes)
                    || b.prefixes.all(p, !p.startsWith(a.prefix) && !a.prefix.startsWith(p))))
                - message: >-
                    the prefixes of two namespaces overlap, so one could grant itself the other's
                    topics
                  rule: >-
                    self.all(a, !has(a.prefixes) || self.all(b, a.name == b.name ||
                    !has(b.prefixes) || a.prefixes.all(p, b.prefixes.all(q, !p.startsWith(q)))))
              autoSpread:
                default: true
                description: |-
                  Moves a broker that shares its node or rack once a free one appears. A volume that cannot follow is
                  replaced, and refilled from the other brokers.
                type: boolean
              brokers:
                default: 3
                description: >-
                  How many brokers to run. Replicas spread to new ones, and move off those that
                  go.
                format: int32
                maximum: 100.0
                minimum: 1.0
                type: integer
              config:
                description: >-
                  Broker settings, as in Kafka's server.properties. Values are numbers, booleans
                  or strings.
                properties:
                  default.replication.factor:
                    description: The replicas of a topic that asks for no number.
                    maxLength: 32
                    nullable: true
                    x-kubernetes-int-or-string: true
                  min.insync.replicas:
                    description: At most the number of replicas.
                    maxLength: 32
                    nullable: true
                    x-kubernetes-int-or-string: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              console:
                description: "Opens port 9380 on the bootstrap Service, for the console and the HTTP API. Write `console: {}`."
                nullable: true
                properties:
                  hosts:
                    description: |-
                      The names that an Ingress or a proxy gives it, such as tailrace.example.com. It refuses any other name but
                      localhost, an IP address and its Service's. Changing them restarts the brokers, one at a time.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    maxItems: 16
                    type: array
                type: object
              external:
                description: Lets clients outside Kubernetes connect.
                nullable: true
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: For the Services. {id} is replaced as in host.
                    type: object
                  firstPort:
                    description: |-
                      The bootstrap port. Broker N takes firstPort + 1 + N. Left out, Kubernetes picks node ports,
                      and every load balancer listens on 9095.
                    format: int32
                    maximum: 65435.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  host:
                    description: |-
                      The name or address that clients are told. {id} stands for a broker's id, or for "bootstrap".
                      Left out, it is the address of the broker's node or load balancer.
                    maxLength: 253
                    nullable: true
                    pattern: ^([-.:A-Za-z0-9]|\{id\})+$
                    type: string
                  insecure:
                    default: false
                    description: |-
                      Leaves these ports with neither TLS nor authentication, whatever spec.security says. RocketMQ's port
                      follows spec.security even so.
                    type: boolean
                  type:
                    description: "The type of the Services: one for bootstrap, and one for each broker."
                    enum:
                    - NodePort
                    - LoadBalancer
                    type: string
                required:
                - type
                type: object
              format:
                description: |-
                  Finalizes an upgrade: from then on the brokers may write this data format, and releases that
                  lack it cannot run. The Finalized condition names the value. A new cluster needs none.
                format: int32
                maximum: 65535.0
                minimum: 1.0
                nullable: true
                type: integer
              image:
                description: >-
                  The brokers' image. Left out, it is the one that the operator was installed
                  with.
                minLength: 1
                nullable: true
                type: string
              logging:
                description: The brokers' logs.
                nullable: true
                properties:
                  format:
                    default: Text
                    description: How each line is written.
                    enum:
                    - Text
                    - Json
                    type: string
                  level:
                    default: Info
                    description: The least that is logged.
                    enum:
                    - Error
                    - Warn
                    - Info
                    - Debug
                    - Trace
                    type: string
                type: object
              moves:
                default:
                  cancel: false
                  maxPartitions: 32
                description: How replicas are moved between brokers.
                properties:
                  bytesPerSecond:
                    description: |-
                      Such as 50Mi: the rate at which each broker feeds replicas that are moving or far behind.
                      It lowers the broker's own limit of 512Mi.
                    nullable: true
                    pattern: ^[0-9]+(\.[0-9]+)?([kMGT]|[KMGT]i)?$
                    x-kubernetes-int-or-string: true
                  cancel:
                    default: false
                    description: Cancels every move that is under way, and starts none.
                    type: boolean
                  maxPartitions:
                    default: 32
                    description: How many partitions are copied at a time.
                    format: int32
                    maximum: 1000.0
                    minimum: 1.0
                    type: integer
                type: object
              objectStorage:
                description: >-
                  The bucket that everything is backed up to, and that tiered topics keep their
                  older records in.
                nullable: true
                properties:
                  endpoint:
                    description: >-
                      For a store that is not the cloud's own, such as
                      https://minio.storage.svc:9000. With http:// it goes without TLS.
                    maxLength: 1024
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        endpoint must be a URL such as https://minio:9000, with its scheme and without
                        keys
                      rule: self.matches('^(https?://[^@?#]+)?$')
                  region:
                    description: The region of an s3:// bucket.
                    maxLength: 64
                    nullable: true
                    type: string
                  secretName:
                    description: |-
                      A Secret whose keys are the cloud's environment variables, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. A change
                      to it restarts the brokers, one at a time. Left out, they use their pod's workload identity.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  url:
                    description: >-
                      s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX. The bucket
                      must exist, and each cluster needs a prefix of its own.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        url must be s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX,
                        with no keys in it; a file:// folder would be lost with the brokers
                      rule: self.matches('^(s3|gs|az)://[^@?#]+$')
                required:
                - url
                type: object
              paused:
                default: false
                description: |-
                  Stops the operator from changing this cluster, its topics and its users. It still reports their
                  status, and renews certificates.
                type: boolean
              podTemplate:
                description: Merged into the brokers' pod template. The broker's container is named "broker".
                type: object
                x-kubernetes-preserve-unknown-fields: true
              rackLabel:
                default: topology.kubernetes.io/zone
                description: >-
                  The node label that names a broker's rack. A partition's replicas are spread
                  over racks.
                maxLength: 317
                minLength: 1
                type: string
              resources:
                description: >-
                  Each broker's CPU and memory. Left out, it requests 250m and 512Mi, and is
                  limited to 1Gi.
                nullable: true
                properties:
                  limits:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    description: As in a container. A broker sizes its buffers by the memory limit.
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        memory must be a size such as 512Mi; with no unit it is in bytes, and m is a
                        thousandth
                      rule: "!('memory' in self) || isQuantity(string(self['memory'])) && !quantity(string(self['memory'])).isLessThan(quantity('16Mi'))"
                  requests:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    description: As in a container.
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        memory must be a size such as 512Mi; with no unit it is in bytes, and m is a
                        thousandth
                      rule: "!('memory' in self) || isQuantity(string(self['memory'])) && !quantity(string(self['memory'])).isLessThan(quantity('16Mi'))"
                type: object
              restore:
                description: |-
                  Founds the cluster from a backup, and does nothing to one that exists. With the url and endpoint of objectStorage, it takes that
                  bucket over. Otherwise it makes a copy, and never writes to the source.
                nullable: true
                properties:
                  endpoint:
                    description: Left out, it is that of objectStorage. An empty one is the cloud's own.
                    maxLength: 1024
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        endpoint must be a URL such as https://minio:9000, with its scheme and without
                        keys
                      rule: self.matches('^(https?://[^@?#]+)?$')
                  region:
                    description: Left out, it is that of objectStorage.
                    maxLength: 64
                    nullable: true
                    type: string
                  secretName:
                    description: >-
                      The keys for this bucket, as in objectStorage. Left out, they are those of
                      objectStorage.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  time:
                    description: "Such as 2027-01-05T09:00:00Z: the cluster comes back at the last backup point up to then. Left out: the newest."
                    maxLength: 64
                    nullable: true
                    type: string
                  url:
                    description: The objectStorage.url of the cluster that made the backup.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        url must be s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX,
                        with no keys in it; a file:// folder would be lost with the brokers
                      rule: self.matches('^(s3|gs|az)://[^@?#]+$')
                required:
                - url
                type: object
              rocketmq:
                description: "Opens port 8081 for RocketMQ 5's clients, on the bootstrap Service and through external. Write `rocketmq: {}`."
                nullable: true
                properties:
                  externalPort:
                    description: |-
                      The port for clients that come through spec.external. Left out, Kubernetes picks a node port, and a load
                      balancer listens on 8081.
                    format: int32
                    maximum: 65535.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              schemaRegistry:
                description: >-
                  The registry by which views, searches and the console decode Avro, Protobuf and
                  JSON Schema records.
                nullable: true
                properties:
                  secretName:
                    description: >-
                      A Secret with the keys username and password, ca.crt, or all three. An https
                      URL needs ca.crt.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  url:
                    description: >-
                      Such as http://registry.data.svc:8081, or several replicas separated by commas.
                      A login goes in the Secret.
                    maxLength: 2048
                    pattern: ^https?://[^@]+$
                    type: string
                required:
                - url
                type: object
              security:
                description: TLS, authentication and a NetworkPolicy.
                nullable: true
                properties:
                  allowPlaintext:
                    default: false
                    description: >-
                      Keeps port 9092 open to anyone, with no login and no checks, while clients move
                      over.
                    type: boolean
                  authentication:
                    description: Makes clients log in, and denies them what no User or ACL allows.
                    nullable: true
                    properties:
                      clientCaSecretName:
                        description: >-
                          A Secret whose ca.crt signs clients' certificates. Such a client logs in as its
                          certificate's subject.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                      mechanisms:
                        description: "Any of SCRAM-SHA-512, SCRAM-SHA-256 and PLAIN. Users' Secrets name the first. Left out: SCRAM-SHA-512."
                        items:
                          enum:
                          - SCRAM-SHA-512
                          - SCRAM-SHA-256
                          - PLAIN
                          type: string
                        maxItems: 3
                        minItems: 1
                        nullable: true
                        type: array
                    type: object
                  certificateLifetime:
                    description: |-
                      How long the certificates that the operator issues last once tls or authentication is on. They are
                      renewed halfway. Left out: 90d.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]+w)?([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$
                    type: string
                  insecure:
                    description: >-
                      Needed to turn tls or authentication off again, or allowPlaintext on again. It
                      turns nothing off by itself.
                    type: boolean
                  networkPolicy:
                    description: >-
                      Makes a NetworkPolicy that opens the peer port only to the brokers and the
                      operator. A Cluster that is confined has one anyway.
                    nullable: true
                    properties:
                      clients:
                        description: |-
                          Who may reach ports 9092 and 9094, and 8081 unless there is spec.external, as in a NetworkPolicy's "from".
                          It takes the place of confine.
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        maxItems: 100
                        minItems: 1
                        type: array
                      confine:
                        description: |-
                          Whether a port that needs no login admits only the Cluster's namespace and its allowedNamespaces. Left
                          out: true, unless 0.5.0 founded the cluster.
                        nullable: true
                        type: boolean
                      metrics:
                        description: "Who may reach the metrics, which name topics and groups. Left out: anyone."
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        maxItems: 100
                        minItems: 1
                        type: array
                    type: object
                  tls:
                    description: Serves clients over TLS on port 9094, and encrypts replication.
                    nullable: true
                    properties:
                      secretName:
                        description: |-
                          A Secret of yours with tls.crt, tls.key and ca.crt, such as cert-manager makes. Left out, the
                          operator runs an authority.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    type: object
                type: object
                x-kubernetes-validations:
                - message: "security turns nothing on, since a key with no value counts as left out; write `tls: {}` and `authentication: {}`, or set insecure: true"
                  rule: >-
                    has(self.tls) || has(self.authentication) || has(self.networkPolicy) ||
                    has(self.insecure) && self.insecure
                - message: "a key of security has no value; write it as `tls: {}`, `authentication: {}` or `networkPolicy: {}`, or leave it out"
                  rule: >-
                    has(self.tls) && has(self.authentication) || has(self.insecure) &&
                    self.insecure || size(dyn(self)) == size([has(self.tls), has(self.authentication),
                    has(self.allowPlaintext), has(self.insecure), has(self.certificateLifetime),
                    has(self.networkPolicy)].filter(it, it))
                - message: PLAIN sends the password itself, so it needs security.tls
                  rule: >-
                    has(self.tls) || !has(self.authentication) ||
                    !has(self.authentication.mechanisms) || !('PLAIN' in self.authentication.mechanisms)
                - message: client certificates need security.tls
                  rule: >-
                    has(self.tls) || !has(self.authentication) ||
                    !has(self.authentication.clientCaSecretName)
              storage:
                default:
                  size: 10Gi
                description: Each broker's volume.
                properties:
                  className:
                    description: The StorageClass. Left out, it is Kubernetes' default. It cannot change.
                    maxLength: 253
                    nullable: true
                    type: string
                  size:
                    default: 10Gi
                    description: Such as 10Gi. It cannot shrink, and grows if the StorageClass allows that.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        storage.size must be a size such as 10Gi, and at least 64Mi; with no unit it is
                        in bytes, and m is a thousandth
                      rule: isQuantity(self) && !quantity(self).isLessThan(quantity('64Mi'))
                    - message: "storage.size cannot shrink: Kubernetes cannot make a volume smaller"
                      rule: "!isQuantity(self) || !quantity(self).isLessThan(quantity(oldSelf))"
                type: object
                x-kubernetes-validations:
                - message: "storage.className cannot change: a volume cannot move to another class"
                  rule: "has(self.className) ? has(oldSelf.className) && self.className == oldSelf.className : !has(oldSelf.className)"
            type: object
            x-kubernetes-validations:
            - message: "external needs security.tls and security.authentication, or anyone who reaches its ports can read and delete every record; set external.insecure: true to accept that"
              rule: "!has(self.external) || self.external.insecure || (has(self.security) && has(self.security.tls) && has(self.security.authentication))"
            - message: >-
                rocketmq.externalPort is among the ports that external.firstPort gives to
                bootstrap and the brokers; choose one below firstPort
              rule: "!has(self.rocketmq) || !has(self.rocketmq.externalPort) || !has(self.external) || !has(self.external.firstPort) || self.rocketmq.externalPort < self.external.firstPort || self.rocketmq.externalPort > self.external.firstPort + self.brokers"
            - message: "this turns TLS off; write `tls: {}` to keep it, or set security.insecure: true"
              rule: "!(has(oldSelf.security) && has(oldSelf.security.tls)) || (has(self.security) && has(self.security.tls)) || (has(self.security) && has(self.security.insecure) && self.security.insecure)"
            - message: "this turns authentication off; write `authentication: {}` to keep it, or set security.insecure: true"
              rule: "!(has(oldSelf.security) && has(oldSelf.security.authentication)) || (has(self.security) && has(self.security.authentication)) || (has(self.security) && has(self.security.insecure) && self.security.insecure)"
            - message: "this opens port 9092 to clients with no TLS and no login, which needs security.insecure: true"
              rule: "!(has(oldSelf.security) && (has(oldSelf.security.tls) || has(oldSelf.security.authentication)) && !oldSelf.security.allowPlaintext) || (has(self.security) && (has(self.security.tls) || has(self.security.authentication)) && !self.security.allowPlaintext) || (has(self.security) && has(self.security.insecure) && self.security.insecure)"
            - message: "config: min.insync.replicas is more than brokers"
              optionalOldSelf: true
              rule: "!(has(self.config) && has(self.config.min__dot__insync__dot__replicas) && string(self.config.min__dot__insync__dot__replicas).matches('^[0-9]{1,9}$') && has(self.brokers) && int(self.config.min__dot__insync__dot__replicas) > int(self.brokers)) || oldSelf.hasValue()"
            - message: "config: min.insync.replicas is more than brokers"
              rule: "!(has(self.config) && has(self.config.min__dot__insync__dot__replicas) && string(self.config.min__dot__insync__dot__replicas).matches('^[0-9]{1,9}$') && has(self.brokers) && int(self.config.min__dot__insync__dot__replicas) > int(self.brokers)) || !(!(has(oldSelf.config) && has(oldSelf.config.min__dot__insync__dot__replicas) && string(oldSelf.config.min__dot__insync__dot__replicas).matches('^[0-9]{1,9}$') && has(oldSelf.brokers) && int(oldSelf.config.min__dot__insync__dot__replicas) > int(oldSelf.brokers)))"
            - message: "config: min.insync.replicas is more than default.replication.factor"
              optionalOldSelf: true
              rule: "!(has(self.config) && has(self.config.min__dot__insync__dot__replicas) && string(self.config.min__dot__insync__dot__replicas).matches('^[0-9]{1,9}$') && has(self.config.default__dot__replication__dot__factor) && string(self.config.default__dot__replication__dot__factor).matches('^[0-9]{1,9}$') && int(self.config.min__dot__insync__dot__replicas) > int(self.config.default__dot__replication__dot__factor)) || oldSelf.hasValue()"
            - message: "config: min.insync.replicas is more than default.replication.factor"
              rule: "!(has(self.config) && has(self.config.min__dot__insync__dot__replicas) && string(self.config.min__dot__insync__dot__replicas).matches('^[0-9]{1,9}$') && has(self.config.default__dot__replication__dot__factor) && string(self.config.default__dot__replication__dot__factor).matches('^[0-9]{1,9}$') && int(self.config.min__dot__insync__dot__replicas) > int(self.config.default__dot__replication__dot__factor)) || !(!(has(oldSelf.config) && has(oldSelf.config.min__dot__insync__dot__replicas) && string(oldSelf.config.min__dot__insync__dot__replicas).matches('^[0-9]{1,9}$') && has(oldSelf.config.default__dot__replication__dot__factor) && string(oldSelf.config.default__dot__replication__dot__factor).matches('^[0-9]{1,9}$') && int(oldSelf.config.min__dot__insync__dot__replicas) > int(oldSelf.config.default__dot__replication__dot__factor)))"
          status:
            nullable: true
            properties:
              backup:
                description: Present with objectStorage. It is refreshed about once a minute.
                nullable: true
                properties:
                  bytes:
                    description: Of the records that the bucket holds for the present topics.
                    format: int64
                    nullable: true
                    type: integer
                  newestPoint:
                    description: The time of the latest backup point. None is made while nothing changes.
                    nullable: true
                    type: string
                  oldestPoint:
                    description: The earliest time that can be restored.
                    nullable: true
                    type: string
                  updated:
                    description: When these last changed.
                    format: date-time
                    nullable: true
                    type: string
                  url:
                    description: The bucket that the brokers use.
                    nullable: true
                    type: string
                type: object
              balancedFor:
                description: A digest of the brokers and racks over which replicas were last evened out.
                nullable: true
                type: string
              bootstrap:
                description: The address for clients inside Kubernetes.
                nullable: true
                type: string
              brokers:
                description: The registered brokers, as the controller knows them.
                items:
                  properties:
                    external:
                      description: The address that clients outside Kubernetes are told.
                      nullable: true
                      type: string
                    id:
                      description: The pod's ordinal.
                      format: int32
                      type: integer
                    leaving:
                      description: Whether it is being drained and removed.
                      type: boolean
                    live:
                      description: Whether the controller hears its heartbeats.
                      type: boolean
                    rack:
                      description: Its node's value for spec.rackLabel.
                      nullable: true
                      type: string
                    voter:
                      description: Whether it votes in the metadata quorum.
                      type: boolean
                  required:
                  - id
                  - live
                  - voter
                  type: object
                type: array
              clusterId:
                description: >-
                  The id on the brokers' disks. While it is set, the operator founds no other
                  cluster.
                nullable: true
                type: string
              conditions:
                description: |-
                  Available: every partition has a leader. Applied: the spec is in force. Ready: both, and
                  every broker is up. Replicated: no topic has only one replica. Finalized: no upgrade is open.
                  Secured: every client must log in; its message says who can get in. Spread: no brokers share a node, or one of several racks, whose loss
                  would stop writes. Confined: each allowed namespace keeps to its own names and limits. BackedUp: the bucket has all but
                  the last few seconds. Restored: a restore has copied everything, and its source can go.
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
              consoleUrl:
                description: >-
                  The address of the console and the HTTP API inside Kubernetes, once a broker
                  has the port.
                nullable: true
                type: string
              controller:
                description: The broker that leads the metadata quorum.
                format: int32
                nullable: true
                type: integer
              externalBootstrap:
                description: The address for clients outside Kubernetes.
                nullable: true
                type: string
              externalRocketmqEndpoint:
                description: The address for RocketMQ's clients outside Kubernetes.
                nullable: true
                type: string
              format:
                description: The finalized data format.
                format: int32
                nullable: true
                type: integer
              handled:
                additionalProperties:
                  type: string
                description: The value of each annotation whose order has been carried out.
                type: object
              managedConfig:
                description: >-
                  The settings that the operator has set on the running brokers, and so removes
                  when they leave the spec.
                items:
                  type: string
                type: array
              moves:
                description: Present while replicas move.
                nullable: true
                properties:
                  active:
                    description: Partitions that are being copied.
                    format: int32
                    type: integer
                  partitions:
                    description: "The first 20 active moves, as \"orders-3: 0,1,2 -> 0,1,4\"."
                    items:
                      type: string
                    type: array
                  percentCopied:
                    description: How much of the active moves' bytes has arrived.
                    format: int32
                    type: integer
                  waiting:
                    description: >-
                      Partitions that must move and have not begun. Moves that only even out are not
                      counted ahead.
                    format: int32
                    type: integer
                required:
                - active
                - percentCopied
                - waiting
                type: object
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              pods:
                description: How many broker pods exist.
                format: int32
                nullable: true
                type: integer
              readyBrokers:
                description: How many brokers are live and have a ready pod.
                format: int32
                nullable: true
                type: integer
              restore:
                description: Present if the cluster was founded from a backup, or is to be.
                nullable: true
                properties:
                  bytesToCopy:
                    description: >-
                      What replicas have yet to copy to their volumes. They serve it from the bucket
                      meanwhile.
                    format: int64
                    nullable: true
                    type: integer
                  point:
                    description: The time of the backup point that the cluster came back at.
                    nullable: true
                    type: string
                  takesOver:
                    description: >-
                      Whether it has taken that bucket over. Otherwise it is a copy, and only reads
                      it.
                    nullable: true
                    type: boolean
                  updated:
                    description: When these last changed.
                    format: date-time
                    nullable: true
                    type: string
                  waitingPartitions:
                    description: Partitions that do not serve yet.
                    format: int64
                    nullable: true
                    type: integer
                type: object
              restoreSource:
                description: >-
                  What the pods have of spec.restore. It outlasts that field until Restored is
                  true.
                nullable: true
                properties:
                  endpoint:
                    description: Left out, it is that of objectStorage. An empty one is the cloud's own.
                    maxLength: 1024
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        endpoint must be a URL such as https://minio:9000, with its scheme and without
                        keys
                      rule: self.matches('^(https?://[^@?#]+)?$')
                  region:
                    description: Left out, it is that of objectStorage.
                    maxLength: 64
                    nullable: true
                    type: string
                  secretName:
                    description: >-
                      The keys for this bucket, as in objectStorage. Left out, they are those of
                      objectStorage.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  time:
                    description: "Such as 2027-01-05T09:00:00Z: the cluster comes back at the last backup point up to then. Left out: the newest."
                    maxLength: 64
                    nullable: true
                    type: string
                  url:
                    description: The objectStorage.url of the cluster that made the backup.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        url must be s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX,
                        with no keys in it; a file:// folder would be lost with the brokers
                      rule: self.matches('^(s3|gs|az)://[^@?#]+$')
                required:
                - url
                type: object
              rocketmqEndpoint:
                description: >-
                  The address for RocketMQ's clients inside Kubernetes, once a broker has the
                  port.
                nullable: true
                type: string
              safeguards:
                description: >-
                  What has been turned on, and so stays on unless the spec says otherwise
                  outright. The claims hold a copy.
                items:
                  enum:
                  - Tls
                  - Authentication
                  - NoPlaintext
                  - NetworkPolicy
                  type: string
                nullable: true
                type: array
              selector:
                description: Selects the broker pods.
                nullable: true
                type: string
              spreadAttempt:
                description: The last try at moving a broker to a free node, while brokers share one.
                nullable: true
                properties:
                  nodes:
                    description: A digest of the nodes that were free.
                    type: string
                  places:
                    description: How many nodes and racks the brokers were on.
                    format: int32
                    type: integer
                  pod:
                    description: The uid of the pod that was to go.
                    type: string
                  time:
                    description: When it began.
                    format: date-time
                    type: string
                required:
                - nodes
                - places
                - pod
                - time
                type: object
            type: object
        title: Cluster
        type: object
        x-kubernetes-validations:
        - message: a Cluster's name has at most 52 characters, or Kubernetes cannot create its pods
          rule: size(self.metadata.name) <= 52
        - message: "a Cluster's name is also its Service's: begin with a letter, and use only a-z, 0-9 and '-'"
          rule: self.metadata.name.matches('^[a-z][-a-z0-9]*$')
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.brokers
        statusReplicasPath: .status.pods
      status: {}
