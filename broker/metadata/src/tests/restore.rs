//! Bringing a cluster's metadata, or one topic, back from a backup.

use tailrace_settings::SCHEDULE_TARGET;
use tailrace_settings::remote::STORAGE_ENABLE;
use tailrace_types::{LeaderEpoch, ProducerId, Timestamp};

use super::tenants::{owner, shared};
use super::*;
use crate::access_keys::AccessKey;
use crate::acls::{Acl, Kind, Operation, Pattern};
use crate::owners::Owned;
use crate::quotas::{Entity, Flow, Pick};
use crate::restore::{Origin, Restore, RestoreOrder, RestoreStep, Saved, SavedTopic, Source};
use crate::users::{Credential, Mechanism};

const SECRET: &str = "a secret that is long enough to be an access key";
const RESTORE: Restore = Restore {
    point: 9,
    as_of: Timestamp(5),
    takes_over: true,
    leader_epoch: LeaderEpoch(70),
    next_producer: ProducerId(5000),
    is_done: false,
};

fn origin() -> Origin {
    Origin { source: Source::Own, partitions: [0].into(), as_of: Timestamp(5), restored: Timestamp(6) }
}

/// It has one of everything.
fn original() -> Cluster {
    let mut cluster = shared();
    cluster.give_bucket(true);
    cluster.create("orders", Layout::Spread { partitions: Some(4), replicas: Some(3) }).unwrap();
    cluster.make("shop.tiered", &[(STORAGE_ENABLE, "true")]);
    cluster.make("a-view", &[(views::SOURCE, "orders"), (views::FILTER, "key = 'a'")]);
    cluster.make("later", &[(SCHEDULE_TARGET, "orders")]);
    internal::ALL.iter().for_each(|topic| cluster.make(topic.name, &[]));
    cluster.make("retired", &[]);
    for (scope, name, value) in [
        (Scope::AllBrokers, "min.insync.replicas", "3"),
        (Scope::Broker(BrokerId(2)), "log.retention.ms", "77"),
        (Scope::Group("g".into()), "share.auto.offset.reset", "earliest"),
    ] {
        cluster.alter(scope, name, Some(value)).unwrap();
    }
    let credential =
        Credential { salt: vec![1], iterations: 4096, stored_key: vec![2; 32], server_key: vec![3; 32] };
    let acl = Acl::allowing("ann", Operation::Read, Kind::Topic, Pattern::Literal, "orders");
    let commands = [
        Command::RetireTopic(cluster.id_of("retired")),
        Command::AlterUser("ann".into(), vec![(Mechanism::Sha256, Some(credential))]),
        Command::SetAccessKey("id".into(), Some(AccessKey { user: "ann".into(), secret: SECRET.into() })),
        Command::AlterAcls { add: vec![acl], remove: Vec::new() },
        Command::AlterQuotas(
            Entity { user: Pick::Default, client: Pick::All },
            vec![(Flow::Fetch, Some(9000))],
        ),
    ];
    let owners =
        [Owned::Topic, Owned::Group, Owned::User].map(|it| Command::SetOwner(it, "x".into(), owner("pay")));
    commands.into_iter().chain(owners).for_each(|command| _ = cluster.submit(command).unwrap());
    cluster
}

fn blank(brokers: i32) -> Cluster {
    let mut cluster = Cluster::default();
    let restore = Some(RestoreOrder { url: "s3://b".into(), time: None });
    cluster
        .submit(Command::SetPolicy(Policy { founders: brokers as u16, restore, ..Policy::default() }))
        .unwrap();
    (0..brokers).for_each(|id| cluster.start(id, false));
    cluster
}

fn steps(saved: &Saved) -> Vec<Command> {
    let topics = saved.topics.iter().map(|topic| RestoreStep::Topic(topic.clone(), origin()));
    let last = [RestoreStep::Records(saved.records.clone()), RestoreStep::Finish];
    [RestoreStep::Begin(RESTORE)].into_iter().chain(topics).chain(last).map(Command::Restore).collect()
}

impl Cluster {
    fn submit_all(&mut self, commands: &[Command]) {
        commands.iter().for_each(|command| _ = self.submit(command.clone()).unwrap());
    }
}

#[test]
fn all_comes_back_but_access_keys_and_transactions_however_often_the_restore_begins_anew() {
    let old = original().image;
    let stored = encode(&old.saved());
    assert!(!String::from_utf8_lossy(&stored).contains(SECRET));
    let steps = steps(&decode(&stored).unwrap());
    for interrupted_after in 0..=steps.len() {
        let mut cluster = blank(3);
        cluster.submit_all(&steps[..interrupted_after]);
        assert_eq!(cluster.image.is_restoring(), interrupted_after < steps.len());
        cluster.submit_all(&steps);
        let new = &cluster.image;
        assert_eq!((new.saved(), new.next_producer_id), (old.saved(), RESTORE.next_producer));
        assert_eq!(
            (&new.configs, &new.retired_names, &new.quotas),
            (&old.configs, &old.retired_names, &old.quotas)
        );
        assert_eq!(
            (&new.users, &new.acls, &new.owners, &new.tenants),
            (&old.users, &old.acls, &old.owners, &old.tenants)
        );
        assert!(new.access_keys().is_empty() && new.topic_named(internal::TRANSACTIONS.name).is_none());
        assert_eq!(new.topics().count() + 1, old.topics().count());
    }
}

#[test]
fn replicas_fit_the_new_brokers_and_only_the_leader_of_restored_records_is_in_sync() {
    let saved = original().image.saved();
    for (brokers, replicas) in [(1, 1), (2, 2), (3, 3), (5, 3)] {
        let mut cluster = blank(brokers);
        cluster.submit_all(&steps(&saved));
        for (id, partition) in cluster.image.topic_named("orders").unwrap().partitions() {
            assert_eq!((partition.replicas.len(), usize::from(partition.min_isr)), (replicas, replicas));
            assert_eq!(partition.isr.len(), if id.index == 0 { 1 } else { replicas });
            assert_eq!(
                (partition.leader, partition.leader_epoch),
                (Some(partition.isr[0]), RESTORE.leader_epoch)
            );
        }
        assert_eq!(cluster.image.configs(&Scope::Broker(BrokerId(2))).is_empty(), brokers < 3);
    }
    let mut small = Cluster::of(1);
    ["orders", internal::OFFSETS.name].into_iter().for_each(|name| small.make(name, &[]));
    let mut large = blank(4);
    large.submit_all(&steps(&small.image.saved()));
    assert_eq!(Vec::from_iter(large.image.topics().map(|it| it.replication_factor())), [3, 1]);
}

#[test]
fn a_broker_that_is_down_costs_a_restored_topic_no_replica() {
    let (mut running, mut new) = (original(), blank(3));
    let saved = running.image.saved();
    let orders = saved.topics.iter().find(|it| it.name == "orders").unwrap();
    let copy = vec![Command::RestoreTopic(orders.copy_as(TopicId(1), "copy"), origin(), LeaderEpoch(3))];
    for (cluster, commands, name) in [(&mut running, copy, "copy"), (&mut new, steps(&saved), "orders")] {
        cluster.fence(0);
        cluster.submit_all(&commands);
        let partitions = &cluster.image.topic_named(name).unwrap().partitions;
        assert!(partitions.iter().all(|it| it.replicas.len() == 3 && it.leader > Some(BrokerId(0))));
    }
}

#[test]
fn nothing_else_changes_the_metadata_meanwhile_and_no_step_does_afterwards() {
    let (mut cluster, steps) = (blank(1), steps(&original().image.saved()));
    let creation = cluster.creation("orders", &[]);
    let validation = Command::Validate(Box::new(creation.clone()));
    cluster.refuses(steps[1].clone(), "has not begun");
    for command in
        [creation, validation, Command::AllocateProducerIds, Command::SetTenants(Default::default())]
    {
        cluster.refuses(command, "being restored");
    }
    let outrun = Command::Outrun { epochs: Vec::new(), producer: Some(ProducerId(1 << 40)) };
    let other = Command::Restore(RestoreStep::Begin(Restore { point: 10, ..RESTORE }));
    cluster.submit_all(&[Command::barrier(), outrun, steps[0].clone(), other]);
    assert_eq!(cluster.image.restore(), Some(&RESTORE));
    assert!(cluster.image.next_producer_id > ProducerId(1 << 40));
    cluster.submit_all(&steps);
    cluster.submit(Command::DeleteTopic(cluster.id_of("later"))).unwrap();
    for mut cluster in [cluster, Cluster::of(1)] {
        let before = cluster.image.clone();
        cluster.submit_all(&steps);
        assert_eq!(cluster.image, before);
    }
}

#[test]
fn a_buckets_word_is_not_taken_for_names_counts_or_other_records() {
    let (mut cluster, saved) = (blank(1), original().image.saved());
    let orders = saved.topics.iter().find(|it| it.name == "orders").unwrap().clone();
    let step = |topic| Command::Restore(RestoreStep::Topic(topic, origin()));
    cluster.submit_all(&[Command::Restore(RestoreStep::Begin(RESTORE)), step(orders.clone())]);
    let other = |name: &str, partitions| SavedTopic { partitions, ..orders.copy_as(TopicId(1), name) };
    cluster.refuses(step(other("../x", 1)), "contains '/'");
    cluster.refuses(step(other("orders", 1)), "already exists");
    cluster.refuses(step(other("x", -1)), "at least 1 partition");
    cluster.refuses(step(other("x", i32::MAX)), "at most");
    let (before, key) = (cluster.image.clone(), AccessKey { user: "ann".into(), secret: SECRET.into() });
    let records =
        vec![Record::AccessKey("id".into(), Some(key)), Record::RemoveTopic(orders.id), Record::Format(9)];
    cluster.submit(Command::Restore(RestoreStep::Records(records))).unwrap();
    assert_eq!(cluster.image, before);
}

#[test]
fn one_topic_comes_back_as_a_plain_one_under_the_rules_for_a_new_one() {
    let mut cluster = original();
    let saved = cluster.image.saved();
    let of = |name: &str| saved.topics.iter().find(|it| it.name == name).unwrap();
    let restore = |topic| Command::RestoreTopic(topic, origin(), LeaderEpoch(3));
    let copy = |from: &str, name: &str| of(from).copy_as(TopicId(1), name);
    cluster.refuses(restore(copy("orders", "orders")), "already exists");
    cluster.refuses(restore(copy("a-view", "x")), "a view cannot be restored");
    cluster.refuses(restore(copy("orders", "shop.x")), "at most 2 replicas");
    cluster.refuses(restore(SavedTopic { partitions: 10, ..copy("shop.tiered", "shop.x") }), "10 partitions");
    let configs = [("retention.ms".into(), "-1".into())].into();
    cluster.refuses(restore(SavedTopic { configs, ..copy("shop.tiered", "shop.x") }), "for ever");

    let command = restore(SavedTopic { replicas: 2, ..copy("later", "shop.x") });
    cluster.submit_all(&[command.clone(), command]);
    let topic = cluster.image.topic(TopicId(1)).unwrap().clone();
    assert_eq!(Vec::from_iter(topic.configs.keys()), ["retention.ms"], "the tenant's limit, and no schedule");
    assert_eq!(topic.partitions[0].leader_epoch, LeaderEpoch(3));
    assert_eq!(cluster.image.origin(topic.id).map(|it| &**it), Some(&origin()));
    cluster.submit(Command::DeleteTopic(topic.id)).unwrap();
    assert!(cluster.image.origins().is_empty());
}

#[test]
fn a_later_restore_gets_greater_numbers_and_none_overflows() {
    let numbers = |seconds| Restore::fresh_numbers(LeaderEpoch(5), ProducerId(5), seconds);
    let [before, at_once, later] = [-9, 0, 1].map(numbers);
    assert!(before == at_once && at_once.0 > LeaderEpoch(5) && at_once.1 > ProducerId(5));
    assert!(later.0 > at_once.0 && later.1 > at_once.1);
    assert!(crate::rollback::is_plausible(numbers(i64::MAX).0));
}
