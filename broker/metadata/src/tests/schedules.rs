use tailrace_settings::{SCHEDULE_DELAY, SCHEDULE_TARGET};

use super::*;
use crate::schedules::MAX_SCHEDULES;

const POLICY: &str = "cleanup.policy";
const VIEW: [(&str, &str); 2] = [(views::SOURCE, "source"), ("tailrace.view.filter", "key = 'a'")];

impl Cluster {
    pub(super) fn creation(&self, name: &str, configs: &[(&str, &str)]) -> Command {
        Command::CreateTopic(NewTopic {
            id: TopicId(100 + u128::from(self.image.version)),
            name: name.into(),
            layout: Layout::Spread { partitions: None, replicas: None },
            configs: configs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
        })
    }

    pub(super) fn make(&mut self, name: &str, configs: &[(&str, &str)]) {
        self.submit(self.creation(name, configs)).unwrap();
    }

    pub(super) fn id_of(&self, topic: &str) -> TopicId {
        self.image.topic_named(topic).unwrap().id
    }

    pub(super) fn alteration(&self, topic: &str, name: &str, value: Option<&str>) -> Command {
        let changes = [(name.into(), value.map(Into::into))].into();
        Command::AlterTopicConfigs { topic: self.id_of(topic), changes, replace: false }
    }
}

/// `timeouts` goes to `expired`, and `early` to a topic that does not exist.
fn with_schedules() -> Cluster {
    let mut cluster = Cluster::of(1);
    ["expired", "plain", "source"].iter().for_each(|name| cluster.make(name, &[]));
    cluster.make("view", &VIEW);
    cluster.make("timeouts", &[(SCHEDULE_TARGET, "expired")]);
    cluster.make("early", &[(SCHEDULE_TARGET, "absent")]);
    cluster
}

#[test]
fn a_target_is_another_plain_topic() {
    let mut cluster = with_schedules();
    for (target, cause) in [
        ("timeouts", "is a schedule topic"),
        (" timeouts ", "is a schedule topic"),
        ("view", "is a view"),
        (internal::TIMERS.name, "is an internal topic"),
        (crate::policy::QUORUM_TOPIC, "must name a topic"),
        ("a,b", "must name a topic"),
        ("", "must name a topic"),
    ] {
        cluster.refuses(cluster.creation("new", &[(SCHEDULE_TARGET, target)]), cause);
        cluster.refuses(cluster.alteration("plain", SCHEDULE_TARGET, Some(target)), cause);
        cluster.refuses(cluster.alteration("early", SCHEDULE_TARGET, Some(target)), cause);
    }
    cluster.refuses(cluster.creation("new", &[(SCHEDULE_TARGET, "new")]), "the topic itself");
    cluster.make("second", &[(SCHEDULE_TARGET, "expired")]);
    assert_eq!(cluster.image.schedules_for("expired").count(), 2);
}

#[test]
fn a_target_stays_plain_for_as_long_as_it_is_one_even_before_it_exists() {
    let mut cluster = with_schedules();
    let cause = "is the target of the schedule topic";
    cluster.refuses(cluster.alteration("expired", SCHEDULE_TARGET, Some("plain")), cause);
    cluster.refuses(cluster.creation("absent", &[(SCHEDULE_TARGET, "plain")]), cause);
    cluster.refuses(cluster.creation("absent", &VIEW), cause);

    cluster.submit(cluster.alteration("timeouts", SCHEDULE_TARGET, Some("plain"))).unwrap();
    cluster.submit(cluster.alteration("expired", SCHEDULE_TARGET, Some("plain"))).unwrap();
    cluster.submit(Command::DeleteTopic(cluster.id_of("early"))).unwrap();
    cluster.make("absent", &VIEW);
}

#[test]
fn a_schedule_topic_stays_one_and_is_neither_compacted_nor_a_view_nor_a_source() {
    let mut cluster = with_schedules();
    let aimed = (SCHEDULE_TARGET, "expired");
    cluster.make("compacted", &[(POLICY, "compact")]);
    let topic = cluster.id_of("timeouts");
    for (command, cause) in [
        (cluster.alteration("timeouts", SCHEDULE_TARGET, None), "cannot be removed"),
        (Command::AlterTopicConfigs { topic, changes: BTreeMap::new(), replace: true }, "cannot be removed"),
        (cluster.alteration("timeouts", POLICY, Some("delete,compact")), "cannot be compacted"),
        (cluster.alteration("compacted", aimed.0, Some(aimed.1)), "cannot be compacted"),
        (cluster.creation("new", &[aimed, (POLICY, "compact")]), "cannot be compacted"),
        (cluster.creation("new", &[aimed, VIEW[0], VIEW[1]]), "view"),
        (cluster.creation("new", &[(views::SOURCE, "timeouts"), VIEW[1]]), "cannot be a source"),
        (cluster.alteration("source", aimed.0, Some(aimed.1)), "is the source of the view"),
        (cluster.creation(internal::OFFSETS.name, &[aimed]), "cannot be a schedule topic"),
        (cluster.alteration("plain", SCHEDULE_DELAY, Some("1")), "needs tailrace.schedule.target"),
    ] {
        cluster.refuses(command, cause);
    }
    // A tool that copies every config of a plain topic sends this.
    cluster.make("copy", &[(SCHEDULE_DELAY, "0")]);
    cluster.submit(Command::AddPartitions { topic, total: 2, assignments: None }).unwrap();
}

#[test]
fn a_schedule_topic_takes_no_dead_letters() {
    let mut cluster = Cluster::of(1);
    let opted_in = (tailrace_settings::share::TAKES_DEAD_LETTERS, "true");
    cluster.make("dlq.plain", &[opted_in]);
    cluster.make("dlq.timers", &[opted_in, (SCHEDULE_TARGET, "dlq.plain")]);
    let takes = |name| {
        crate::policy::check_takes_dead_letters(cluster.image.topic_named(name).unwrap(), &Default::default())
    };
    assert_eq!(takes("dlq.plain"), Ok(()));
    assert!(takes("dlq.timers").unwrap_err().contains("is a schedule topic"));
}

#[test]
fn a_cluster_holds_a_limited_number() {
    let mut cluster = with_schedules();
    // In one commit, since each is encoded with its whole image.
    let mut delta = MetadataDelta::on(&cluster.image);
    for number in 2..MAX_SCHEDULES {
        let Command::CreateTopic(topic) =
            cluster.creation(&format!("s{number}"), &[(SCHEDULE_TARGET, "expired")])
        else {
            unreachable!()
        };
        delta
            .decide(&Command::CreateTopic(NewTopic { id: TopicId(10_000 + number as u128), ..topic }))
            .unwrap();
    }
    cluster.image = cluster.image.after(&delta.into_commit().unwrap()).unwrap().unwrap();
    let one_more = cluster.alteration("plain", SCHEDULE_TARGET, Some("expired"));
    cluster.refuses(cluster.creation("new", &[(SCHEDULE_TARGET, "expired")]), "at most 1000 schedule topics");
    assert_eq!(cluster.submit(one_more.clone()).unwrap_err().kind, RefusalKind::OverLimit);
    cluster.submit(cluster.alteration("early", SCHEDULE_TARGET, Some("expired"))).unwrap();
    cluster.submit(Command::DeleteTopic(cluster.id_of("early"))).unwrap();
    cluster.submit(one_more).unwrap();
}

#[test]
fn schedule_topics_and_the_topic_for_timers_wait_for_format_5() {
    let mut cluster = Cluster::default();
    let run = |cluster: &mut Cluster, newest_format| {
        let registration = Registration { newest_format, ..cluster.registration(0, true) };
        cluster.start_as(registration);
    };
    run(&mut cluster, 4);
    cluster.make("plain", &[(SCHEDULE_DELAY, "0")]);
    let commands: [fn(&Cluster) -> Command; 3] = [
        |cluster| cluster.creation("timeouts", &[(SCHEDULE_TARGET, "expired"), (SCHEDULE_DELAY, "5")]),
        |cluster| cluster.alteration("plain", SCHEDULE_TARGET, Some("expired")),
        |cluster| cluster.creation(internal::TIMERS.name, &[]),
    ];
    run(&mut cluster, 5);
    commands.iter().for_each(|command| cluster.refuses(command(&cluster), "needs format 5"));
    cluster.submit(Command::Finalize(5)).unwrap();
    commands.iter().for_each(|command| _ = cluster.submit(command(&cluster)).unwrap());
}

#[test]
fn nothing_but_their_leaders_removes_timers_and_each_schedule_topic_keeps_its_shard() {
    let (mut cluster, name) = (Cluster::of(1), internal::TIMERS.name);
    assert_eq!(cluster.image.timer_shard_of(TopicId(4)), None);
    let Command::CreateTopic(asked) = cluster.creation(name, &[(POLICY, "delete"), ("retention.ms", "1")])
    else {
        unreachable!()
    };
    let (topic, layout) = (asked.id, Layout::Spread { partitions: Some(3), replicas: None });
    cluster.submit(Command::CreateTopic(NewTopic { layout, ..asked })).unwrap();
    let settings =
        tailrace_settings::BrokerSettings::default().topic(&cluster.image.topic(topic).unwrap().configs);
    assert!(!settings.delete && !settings.compact);
    for policy in [Some("delete"), Some("compact"), None] {
        cluster.refuses(cluster.alteration(name, POLICY, policy), "must keep cleanup.policy");
    }
    assert!(cluster.submit(Command::DeleteTopic(topic)).is_err());
    assert!(cluster.submit(Command::AddPartitions { topic, total: 4, assignments: None }).is_err());
    // Stored timers depend on this.
    let shards = [4, 5, 6].map(|id| cluster.image.timer_shard_of(TopicId(id)).unwrap());
    assert_eq!(shards, [1, 2, 0].map(|index| PartitionId { topic, index }));
}
