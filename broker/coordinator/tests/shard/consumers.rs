//! The new consumer protocol, with clients that behave as real ones do.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use tailrace_coordinator::{
    Caller, Commit, ConsumerHeartbeat, GroupError, GroupSettings, GroupState, Machine, PartitionCommit,
    Partitions,
};
use tailrace_types::Offset;

use crate::driver::Driver;

const SESSION: Duration = Duration::from_secs(45);
const REBALANCE: Duration = Duration::from_secs(20);

#[derive(Clone, Default)]
pub struct Client {
    id: String,
    instance_id: Option<String>,
    topics: Vec<&'static str>,
    pattern: Option<&'static str>,
    user: Option<&'static str>,
    host: &'static str,
    assignor: Option<&'static str>,
    epoch: i32,
    owned: Partitions,
    /// What it was last given, and may not have acted on.
    told: Partitions,
}

impl Client {
    pub fn of(id: &str, topics: &[&'static str]) -> Client {
        Client { id: id.into(), topics: topics.into(), ..Client::default() }
    }

    /// With `heard` false, the reply is lost.
    fn send(&mut self, driver: &mut Driver, epoch: i32, heard: bool) -> Result<(), GroupError> {
        let heartbeat = ConsumerHeartbeat {
            group: "g",
            member_id: &self.id,
            epoch,
            instance_id: self.instance_id.as_deref(),
            rebalance_timeout: Some(REBALANCE),
            session_timeout: SESSION,
            topics: Some(self.topics.clone()),
            pattern: self.pattern,
            user: self.user,
            client_host: self.host,
            assignor: self.assignor,
            owned: Some(self.owned.clone()),
            ..ConsumerHeartbeat::default()
        };
        let reply = driver.step(|shard, cluster, now, effects| {
            shard.consumer_heartbeat(&heartbeat, cluster, now, effects)
        })?;
        if heard {
            (self.epoch, self.told) = (reply.epoch.max(0), reply.assignment.unwrap_or_default());
        }
        Ok(())
    }

    pub fn heartbeat(&mut self, driver: &mut Driver) -> Result<(), GroupError> {
        self.send(driver, self.epoch, true)?;
        self.owned = self.told.clone();
        Ok(())
    }

    pub fn leave(&mut self, driver: &mut Driver, epoch: i32) {
        self.owned.clear();
        self.send(driver, epoch, true).unwrap();
    }

    fn indexes(&self) -> Vec<i32> {
        self.owned.iter().map(|partition| partition.index).collect()
    }

    fn commit(&self, driver: &mut Driver, epoch: i32, partition: i32) -> Result<(), GroupError> {
        let offset =
            PartitionCommit { topic: "a", partition, offset: Offset(1), leader_epoch: None, metadata: "" };
        let commit = Commit {
            group: "g",
            caller: Caller::new(&self.id, None, epoch),
            partitions: vec![offset],
            transactional: false,
            may_name_epoch: true,
            retention_ms: None,
        };
        driver.step(|shard, cluster, now, effects| shard.commit(&commit, cluster, now, effects))?.remove(0)
    }
}

fn driver() -> Driver {
    let mut driver = Driver::new(GroupSettings::default());
    [("a", 6), ("b", 6), ("other", 5)]
        .into_iter()
        .for_each(|(name, count)| driver.cluster.create(name, count));
    driver
}

fn settle(driver: &mut Driver, clients: &mut [Client]) {
    (0..4).for_each(|_| clients.iter_mut().for_each(|client| client.heartbeat(driver).unwrap()));
    assert_eq!(driver.shard.group("g").unwrap().state(), GroupState::Stable);
}

#[test]
fn a_partition_changes_hands_only_once_its_owner_has_let_go() {
    let (driver, mut old, mut new) = (&mut driver(), Client::of("old", &["a"]), Client::of("new", &["a"]));
    old.heartbeat(driver).unwrap();
    new.heartbeat(driver).unwrap();
    old.send(driver, 2, true).unwrap();
    new.heartbeat(driver).unwrap();
    assert_eq!((old.epoch, old.told.len(), new.epoch, new.owned.len()), (2, 3, 3, 0));
    assert_eq!(old.commit(driver, 2, 5), Ok(()));
    old.owned = old.told.clone();
    old.heartbeat(driver).unwrap();
    new.heartbeat(driver).unwrap();
    assert_eq!((old.indexes(), new.indexes()), (vec![0, 1, 2], vec![3, 4, 5]));
    let late = [(2, 0), (2, 5), (4, 0)].map(|(epoch, partition)| old.commit(driver, epoch, partition));
    assert_eq!(late, [Ok(()), Err(GroupError::StaleEpoch), Err(GroupError::StaleEpoch)]);
}

#[test]
fn a_member_that_does_not_let_go_or_falls_silent_is_removed() {
    let (driver, mut stuck, mut new) =
        (&mut driver(), Client::of("stuck", &["a"]), Client::of("new", &["a"]));
    stuck.heartbeat(driver).unwrap();
    new.heartbeat(driver).unwrap();
    for _ in 0..2 {
        stuck.send(driver, 2, true).unwrap();
        driver.advance(REBALANCE / 2);
    }
    new.heartbeat(driver).unwrap();
    assert_eq!((stuck.heartbeat(driver), new.owned.len()), (Err(GroupError::UnknownMember), 6));
    driver.fail_over();
    driver.advance(SESSION);
    assert_eq!(
        (driver.shard.group("g").unwrap().state(), driver.shard.next_deadline()),
        (GroupState::Empty, None)
    );
}

#[test]
fn range_gives_a_member_the_same_partitions_of_each_topic_and_a_static_one_keeps_them() {
    let driver = &mut driver();
    let client = |id: &str, instance: &str| Client {
        instance_id: Some(instance.into()),
        assignor: Some("range"),
        ..Client::of(id, &["a", "b"])
    };
    let mut clients = [client("z", "1"), client("y", "2")];
    settle(driver, &mut clients);
    assert_eq!(clients.each_ref().map(Client::indexes), [[0, 1, 2].repeat(2), [3, 4, 5].repeat(2)]);
    let mut restarted = client("x", "1");
    assert_eq!(restarted.heartbeat(driver), Err(GroupError::UnreleasedInstance));
    clients[0].leave(driver, -2);
    restarted.heartbeat(driver).unwrap();
    assert_eq!((restarted.indexes(), restarted.epoch), ([0, 1, 2].repeat(2), clients[1].epoch));
    assert_eq!(clients[0].send(driver, 2, true), Err(GroupError::FencedInstance));
}

#[test]
fn a_pattern_matches_whole_names_and_topics_that_come_later() {
    let (driver, mut client) =
        (&mut driver(), Client { pattern: Some("a|b|oth|new-\\d+"), ..Client::of("one", &[]) });
    client.heartbeat(driver).unwrap();
    assert_eq!(client.owned.len(), 12);
    driver.cluster.create("new-1", 2);
    client.heartbeat(driver).unwrap();
    assert_eq!(client.owned.len(), 14);
    for (quoted, partitions) in [(r"\Qa|b\E|\Qoth\E.*", 5), (r"\\Q|b|\Qa", 12)] {
        client.pattern = Some(quoted);
        (0..2).for_each(|_| client.heartbeat(driver).unwrap());
        assert_eq!(client.owned.len(), partitions, "{quoted}");
    }
    for wrong in ["\\", "[", "a)|(b", "(a{999}){999}"] {
        let refusal = Client { pattern: Some(wrong), ..client.clone() }.heartbeat(driver);
        assert!(matches!(refusal, Err(GroupError::InvalidPattern(_))), "{wrong}");
    }
    assert_eq!(
        Client { assignor: Some("sticky"), ..client }.heartbeat(driver),
        Err(GroupError::UnsupportedAssignor)
    );
}

#[test]
fn what_a_pattern_matches_stays_subscribed_while_its_owner_is_replaced() {
    let (driver, of) = (&mut driver(), |id| Client { pattern: Some("a|one"), ..Client::of(id, &[]) });
    driver.cluster.create("one", 1);
    let mut clients = [of("first"), of("second")];
    settle(driver, &mut clients);
    let lone = driver.cluster.topics["one"].0;
    clients.iter_mut().find(|it| it.owned.iter().any(|id| id.topic == lone)).unwrap().leave(driver, -1);
    let deleted =
        driver.step(|shard, cluster, _, effects| shard.delete_offsets("g", &[("one", 0)], cluster, effects));
    assert_eq!(deleted, Ok(vec![Err(GroupError::Subscribed)]));
}

fn by_pattern(id: &str, user: &'static str) -> Client {
    Client { pattern: Some("a|b"), user: Some(user), ..Client::of(id, &[]) }
}

/// How many partitions of `a` and of `b` each has.
fn shares(driver: &mut Driver, clients: &mut [Client]) -> Vec<[usize; 2]> {
    settle(driver, clients);
    let topics = ["a", "b"].map(|name| driver.cluster.topics[name].0);
    clients
        .iter()
        .map(|it| topics.map(|topic| it.owned.iter().filter(|id| id.topic == topic).count()))
        .collect()
}

#[test]
fn a_pattern_stands_for_what_may_be_described_and_follows_the_acls() {
    let (driver, mut clients) = (&mut driver(), ["1", "2", "3"].map(|id| by_pattern(id, "billing")));
    driver.cluster.denied.insert(["billing", "a", "*"]);
    assert_eq!(shares(driver, &mut clients), [[0, 2]; 3]);
    let subscribed = driver.shard.group("g").unwrap().subscribed_topics(&driver.cluster);
    assert_eq!(subscribed, Some(["b".into()].into()));
    driver.cluster.denied.clear();
    assert_eq!(shares(driver, &mut clients), [[2, 2]; 3]);
    driver.cluster.denied.insert(["billing", "b", "*"]);
    assert_eq!(shares(driver, &mut clients), [[2, 0]; 3]);
}

#[test]
fn members_with_different_rights_each_get_their_own_through_a_failover() {
    let (driver, mut clients) = (&mut driver(), [by_pattern("1", "narrow"), by_pattern("2", "wide")]);
    driver.cluster.denied.insert(["narrow", "a", "*"]);
    assert_eq!(shares(driver, &mut clients), [[0, 6], [6, 0]]);
    let epoch = clients[1].epoch;
    driver.fail_over();
    clients[1].heartbeat(driver).unwrap();
    assert_eq!((clients[1].epoch, shares(driver, &mut clients)), (epoch, vec![[0, 6], [6, 0]]));
    // The group's topics stay the same.
    driver.cluster.denied = [["narrow", "b", "*"]].into();
    assert_eq!(shares(driver, &mut clients), [[6, 0], [0, 6]]);
}

#[test]
fn an_acl_for_a_host_narrows_only_the_members_there() {
    let from = |id, host| Client { host, ..by_pattern(id, "billing") };
    let (driver, mut clients) = (&mut driver(), [from("1", "/far"), from("2", "/near")]);
    driver.cluster.denied.insert(["billing", "a", "/far"]);
    assert_eq!(shares(driver, &mut clients), [[0, 6], [6, 0]]);
    clients[1].host = "/far";
    assert_eq!(shares(driver, &mut clients), [[0, 3], [0, 3]]);
}

#[test]
fn assignments_count_against_the_shards_memory() {
    let driver = &mut Driver::new(GroupSettings { max_shard_bytes: 20_000, ..GroupSettings::default() });
    driver.cluster.create("wide", 1000);
    let mut client = Client { pattern: Some("zz"), ..Client::of("one", &[]) };
    client.heartbeat(driver).unwrap();
    client.pattern = Some(".*");
    assert_eq!(client.heartbeat(driver), Err(GroupError::ShardFull(20_000)));
}

#[test]
fn member_ids_count_against_the_groups_size() {
    let driver = &mut Driver::new(GroupSettings { max_group_bytes: 40_000, ..GroupSettings::default() });
    Client::of(&"a".repeat(30_000), &["a"]).heartbeat(driver).unwrap();
    assert_eq!(
        Client::of(&"b".repeat(30_000), &["a"]).heartbeat(driver),
        Err(GroupError::GroupTooLarge(40_000))
    );
    Client::of("c", &["a"]).heartbeat(driver).unwrap();
}

#[test]
fn a_member_whose_heartbeats_cannot_be_stored_stays() {
    let (driver, mut client) = (&mut driver(), Client::of("one", &["a"]));
    client.heartbeat(driver).unwrap();
    for _ in 0..3 {
        driver.advance(SESSION / 2);
        driver.step(|shard, _, now, _| shard.excuse_consumer("g", "one", now));
    }
    assert_eq!(client.heartbeat(driver), Ok(()));
}

#[test]
fn uniform_moves_only_what_a_new_member_needs() {
    let (driver, all) = (&mut driver(), ["a", "b", "other"]);
    let mut clients = Vec::from(["1", "2", "3"].map(|id| Client::of(id, &all)));
    settle(driver, &mut clients);
    let before = clients.clone();
    clients.push(Client::of("0", &all));
    settle(driver, &mut clients);
    assert!(before.iter().zip(&clients).all(|(before, now)| now.owned.is_subset(&before.owned)));
    assert!(clients.iter().all(|client| (4..=5).contains(&client.owned.len())));
}

#[test]
fn no_partition_has_two_owners_through_lost_replies_and_failovers() {
    let subscriptions: [&[&str]; 4] = [&["a"], &["a", "b"], &["b", "other"], &["a", "b", "other"]];
    for seed in 0..60 {
        println!("seed {seed}");
        let (rng, driver) = (&mut Rng::with_seed(seed), &mut driver());
        let assignor = Some("range").filter(|_| rng.bool());
        let mut clients: Vec<_> =
            (0..5).map(|id| Client { assignor, ..Client::of(&id.to_string(), &["a"]) }).collect();
        for _ in 0..300 {
            let client = &mut clients[rng.usize(..5)];
            match rng.u8(..20) {
                0..10 => {
                    // A client is slow to let go, but claims what it was given before it speaks again.
                    client.owned = &client.owned | &client.told;
                    if client.send(driver, client.epoch, rng.u8(..5) > 0).is_err() {
                        (client.epoch, client.owned, client.told) = Default::default();
                    }
                }
                10..16 => client.owned = client.told.clone(),
                16 => client.topics = subscriptions[rng.usize(..4)].into(),
                17 if client.epoch > 0 => client.leave(driver, -1),
                18 => driver.cluster.topics.get_mut("b").unwrap().1 += 1,
                _ => {
                    driver.shard =
                        driver.load(&if rng.bool() { driver.compacted() } else { driver.log.clone() })
                }
            }
            let mut owned = BTreeSet::new();
            assert!(
                clients
                    .iter()
                    .flat_map(|client| &client.owned | &client.told)
                    .all(|partition| owned.insert(partition))
            );
        }
        clients.iter_mut().for_each(|client| (client.epoch, client.owned) = Default::default());
        settle(driver, &mut clients);
        let subscribed: BTreeSet<_> = clients.iter().flat_map(|client| &client.topics).collect();
        let partitions: i32 = subscribed.into_iter().map(|name| driver.cluster.topics[*name].1).sum();
        assert_eq!(clients.iter().map(|client| client.owned.len()).sum::<usize>(), partitions as usize);
        driver.advance(SESSION);
        driver.sweep();
        assert_eq!((driver.shard.bytes(), driver.compacted()), (0, vec![]));
    }
}
