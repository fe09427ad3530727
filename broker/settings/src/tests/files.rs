//! Whole `server.properties` files, as they come from Kafka.

use crate::*;

const KRAFT: &str = "
process.roles=broker,controller
node.id=1
controller.quorum.bootstrap.servers=localhost:9093
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAINTEXT
listeners=PLAINTEXT://:9092,CONTROLLER://:9093
advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
log.dirs=/tmp/combined
num.io.threads=8
share.coordinator.state.topic.min.isr=1
";

const ZOOKEEPER: &str = "
broker.id=0
log.dirs=/tmp/logs
zookeeper.connect=localhost:2181
zookeeper.connection.timeout.ms=18000
";

const PRODUCTION: &str = "
broker.id=2
broker.rack=eu-1b
listeners=REPLICATION://:9091,internal://0.0.0.0:9092,EXTERNAL://[::]:9095
advertised.listeners=REPLICATION://b2:9091,INTERNAL://b2:9092,EXTERNAL://b2.example.com:443
listener.security.protocol.map=REPLICATION:PLAINTEXT,INTERNAL:PLAINTEXT,EXTERNAL:PLAINTEXT
inter.broker.listener.name=REPLICATION
log.dir=/var/lib/kafka
zookeeper.connect=z1:2181,z2:2181,z3:2181/kafka
inter.broker.protocol.version=3.6
log.message.format.version=3.6
leader.imbalance.per.broker.percentage=10
confluent.support.metrics.enable=false
compression.type=lz4
";

fn read(text: &str, flags: Flags) -> Reading {
    Reading::of(parse_properties(text.as_bytes()).unwrap(), flags)
}

fn sound(text: &str, flags: Flags) -> (Deployment, String) {
    let reading = read(text, flags);
    assert_eq!(reading.faults, Faults::default());
    (reading.deployment, reading.settings.ignored().join(" "))
}

fn at(listen: &str, advertise: &str) -> Option<Addresses> {
    Some(Addresses { listen: listen.into(), advertise: Some(advertise.into()) })
}

#[test]
fn a_stock_file_gives_a_lone_broker_its_id_its_folder_and_its_address() {
    let (data_dir, plain) = (Some("/tmp/combined".into()), at("0.0.0.0:9092", "localhost:9092"));
    let ignored = "controller.quorum.bootstrap.servers inter.broker.listener.name num.io.threads process.roles \
                   share.coordinator.state.topic.min.isr";
    let expected = Deployment { id: Some(1), data_dir, plain, ..Deployment::default() };
    assert_eq!(sound(KRAFT, Flags::default()), (expected.clone(), ignored.into()));
    assert_eq!(sound(&format!("{KRAFT}controller.quorum.voters=1@kafka:9093"), Flags::default()).0, expected);

    let expected = Deployment { id: Some(0), data_dir: Some("/tmp/logs".into()), ..Deployment::default() };
    let ignored = "zookeeper.connect zookeeper.connection.timeout.ms";
    assert_eq!(sound(ZOOKEEPER, Flags::default()), (expected, ignored.into()));
    let only_advertised = sound("advertised.listeners=PLAINTEXT://b:9092", Flags::default());
    assert_eq!(only_advertised.0.plain, at("0.0.0.0:9092", "b:9092"));
}

#[test]
fn flags_win_and_what_they_replace_is_listed() {
    let (deployment, ignored) = sound(&format!("{KRAFT}log.dirs=/a,/b"), Flags::MANAGED);
    assert_eq!(deployment, Deployment::default());
    assert!(["node.id", "log.dirs", "advertised.listeners"].iter().all(|name| ignored.contains(name)));
}

#[test]
fn a_file_of_a_cluster_needs_only_its_peers() {
    let (deployment, _) = sound(PRODUCTION, Flags { peers: true, ..Flags::default() });
    let expected = Deployment {
        id: Some(2),
        rack: Some("eu-1b".into()),
        data_dir: Some("/var/lib/kafka".into()),
        plain: at("0.0.0.0:9092", "b2:9092"),
        tls: None,
        external: at("[::]:9095", "b2.example.com:443"),
    };
    assert_eq!(deployment, expected);
}

#[test]
fn what_would_be_unsafe_to_pass_over_is_refused_with_its_remedy() {
    for (text, expected) in [
        (PRODUCTION, "by zookeeper.connect the broker is one of several"),
        ("process.roles=broker", "give --peers"),
        ("node.id=1\ncontroller.quorum.voters=2@localhost:9093", "give --peers"),
        ("controller.quorum.bootstrap.servers=c1:9093", "give --peers"),
        ("log.dirs=/a, /b", "log.dirs names 2 folders"),
        ("log.dirs=\"/data\"", "without quotes"),
        ("log.dir=/data # the big disk", "or a comment"),
        ("node.id=1\nbroker.id=2", "differ"),
        ("node.id=one", "expected a whole number"),
        ("listeners=SSL://:9093", "promises SSL on SSL: give --tls-cert"),
        (
            "listeners=IN://:1\nlistener.security.protocol.map=in:sasl_plaintext",
            "give sasl.enabled.mechanisms",
        ),
        ("listeners=IN://:1", "must give listener IN one of"),
        ("listeners=localhost:9092", "NAME://HOST:PORT"),
        ("advertised.listeners=SSL://b:9093", "advertised.listeners has SSL"),
        ("listeners=C://:1\ncontroller.listener.names=C", "only a controller's"),
        ("authorizer.class.name=kafka.security.authorizer.AclAuthorizer", "turns ACLs on"),
        ("delegation.token.secret.key=secret", "give each job a user"),
        ("principal.builder.class=Ours", "write the ACLs for those"),
        ("create.topic.policy.class.name=Ours", "no Java plugins"),
        ("log.message.timestamp.difference.max.ms=1000", "log.message.timestamp.before.max.ms"),
    ] {
        let messages = read(text, Flags::default()).faults.messages();
        assert!(matches!(&messages[..], [only] if only.contains(expected)), "{text}: {messages:?}");
    }
}

#[test]
fn a_listeners_promise_holds_whatever_flag_replaces_it() {
    let text = "listeners=PLAINTEXT://a:1,SASL_SSL://a:2,C://a:3\ncontroller.listener.names=C\n\
                listener.security.protocol.map=C:SSL\nsasl.enabled.mechanisms=SCRAM-SHA-512";
    let unkept = read(text, Flags { listen: true, peers: true, ..Flags::default() }).faults.messages();
    assert!(
        matches!(&unkept[..], [a, b] if a.contains("--tls-cert") && b.contains("--peer-cert")),
        "{unkept:?}"
    );
    let (kept, _) = sound(text, Flags { tls: true, peers: true, peer_tls: true, ..Flags::default() });
    assert_eq!([kept.plain.unwrap().listen, kept.tls.unwrap().listen], ["a:1", "a:2"]);
}

#[test]
fn a_listener_between_brokers_promises_that_replication_is_guarded() {
    let text = "listeners=REPL://a:1,SSL://a:2\ninter.broker.listener.name=REPL\n\
                listener.security.protocol.map=REPL:SSL";
    let flags = Flags { tls: true, peers: true, ..Flags::default() };
    let unkept = read(text, flags).faults.messages();
    assert!(matches!(&unkept[..], [only] if only.contains("--peer-cert")), "{unkept:?}");
    sound(text, Flags { peer_tls: true, ..flags });
}

#[test]
fn all_faults_are_named_at_once_and_none_that_follows_from_another() {
    let text = "num.partitons=3\nlog.retention.hours=0\nssl.keystore.location=/k\nssl.key.password=hunter2\n\
                broker.session.timeout.ms=9s\nbroker.heartbeat.interval.ms=2000\nlog.dirs=/a,/b";
    let messages = read(text, Flags::default()).faults.messages();
    let expected = [
        "broker.session.timeout.ms cannot be",
        "did you mean num.partitions?",
        r#""ssl.key.password", "ssl.keystore.location" are not supported"#,
        "would delete every record",
        "log.dirs names 2 folders",
    ];
    assert_eq!(messages.len(), expected.len(), "{messages:?}");
    assert!(messages.iter().zip(expected).all(|(message, words)| message.contains(words)), "{messages:?}");
}

#[test]
fn a_slip_is_not_passed_over_with_the_settings_that_begin_like_it() {
    let faults = |text| read(text, Flags::default()).faults.messages().concat();
    let typo = faults("group.share.delivery.count.limt=3");
    assert!(typo.contains("did you mean group.share.delivery.count.limit?"), "{typo}");
    assert!(faults("share.auto.offset.reset=earliest").contains("it is a group's config"));
    assert_eq!(faults("group.share.max.record.lock.duration.ms=60000"), "");
}
