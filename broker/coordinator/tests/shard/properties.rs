//! Random requests from a seed, with named invariants checked after each.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use tailrace_coordinator::{
    Caller, Commit, Committed, Generation, GroupError, GroupSettings, GroupShard, GroupState, Join, Machine,
    PartitionCommit, Record, Reply, Stored, SyncGroup, Ticket,
};
use tailrace_types::{LeaderEpoch, Offset, PartitionId};

use crate::driver::Driver;

const GROUPS: [&str; 2] = ["billing", "grüße"];
const TOPICS: [&str; 2] = ["orders", "refunds"];
const INSTANCES: [Option<&str>; 6] = [None, None, None, Some("one"), Some("one"), Some("two")];

struct World {
    rng: Rng,
    driver: Driver,
    /// Each client's member id and generation.
    clients: [(String, Option<Generation>); GROUPS.len() * INSTANCES.len()],
    waiting: BTreeMap<Ticket, usize>,
    tickets: u64,
    assignments_received: usize,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut driver = Driver::new(GroupSettings {
            initial_rebalance_delay: Duration::from_millis(rng.u64(0..2) * 500),
            max_members: rng.usize(2..8),
            max_pending_members: 2,
            max_group_bytes: rng.usize(1000..4000),
            max_shard_bytes: rng.usize(2000..20_000),
            ..GroupSettings::default()
        });
        TOPICS.iter().for_each(|topic| driver.cluster.create(topic, 3));
        let (clients, waiting) = Default::default();
        Self { rng, driver, clients, waiting, tickets: 0, assignments_received: 0 }
    }

    fn step(&mut self) {
        let rng = &mut self.rng;
        let client = rng.usize(..self.clients.len());
        let (group, instance_id) = (GROUPS[client / INSTANCES.len()], INSTANCES[client % INSTANCES.len()]);
        let (member_id, generation) = self.clients[client].clone();
        let caller = Caller { member_id: &member_id, instance_id, generation };
        let text = "x".repeat(rng.usize(..3) * 70);
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        match rng.u32(..100) {
            0..35 => {
                let offers: [&[&str]; 3] = [&["range", "sticky"], &["sticky", "range"], &["range"]];
                let join = Join {
                    group,
                    member_id: &member_id,
                    instance_id,
                    client_id: "client",
                    client_host: "/127.0.0.1",
                    session_timeout: Duration::from_secs(rng.u64(6..20)),
                    rebalance_timeout: Duration::from_secs(rng.u64(0..3)),
                    protocol_type: "consumer",
                    protocols: offers[rng.usize(..3)].iter().map(|&name| (name, text.as_bytes())).collect(),
                    can_learn_member_id: rng.bool(),
                    can_skip_assignment: rng.bool(),
                    nonce: rng.u128(..),
                };
                self.waiting.insert(ticket, client);
                self.driver
                    .step(|shard, cluster, now, effects| shard.join(ticket, &join, cluster, now, effects));
            }
            35..70 => {
                let assignments = self.clients.iter().map(|(id, _)| (id.as_str(), text.as_bytes())).collect();
                let sync = SyncGroup { group, caller, protocol_type: None, protocol: None, assignments };
                self.waiting.insert(ticket, client);
                self.driver
                    .step(|shard, cluster, now, effects| shard.sync(ticket, &sync, cluster, now, effects));
            }
            70..82 => {
                let partition = PartitionCommit {
                    topic: TOPICS[rng.usize(..2)],
                    partition: rng.i32(0..4),
                    offset: Offset(rng.i64(..)),
                    leader_epoch: LeaderEpoch::from_wire(rng.i32(-1..3)),
                    metadata: &text,
                };
                let commit = Commit {
                    group,
                    caller,
                    partitions: vec![partition],
                    transactional: false,
                    may_name_epoch: true,
                    retention_ms: None,
                };
                _ = self
                    .driver
                    .step(|shard, cluster, now, effects| shard.commit(&commit, cluster, now, effects));
            }
            82..85 => _ = self.driver.shard.heartbeat(group, caller, self.driver.now),
            85..88 => {
                _ = self.driver.step(|shard, _, now, effects| shard.leave(group, &[caller], now, effects))
            }
            88..96 => self.driver.advance(Duration::from_millis(rng.u64(..4000))),
            96 => {
                let partition =
                    PartitionId { topic: self.driver.cluster.topics[TOPICS[0]].0, index: rng.i32(0..3) };
                let id = [None, Some("a"), Some("b")][rng.usize(..3)];
                let rewind = crate::driver::rewind(group, id, partition, rng.i64(0..100));
                _ = self
                    .driver
                    .step(|shard, cluster, now, effects| shard.rewind(&rewind, cluster, now, effects));
            }
            97 => self.clients[client] = Default::default(),
            98 => {
                self.driver.cluster.create(TOPICS[rng.usize(..2)], 3);
                self.driver.sweep();
            }
            _ => {
                self.waiting.clear();
                self.driver.fail_over();
            }
        }
        self.deliver();
    }

    fn deliver(&mut self) {
        for (ticket, reply) in self.driver.replies.drain(..) {
            let client = self.waiting.remove(&ticket).expect("a ticket is answered once");
            let (member_id, generation) = &mut self.clients[client];
            match reply {
                Ok(Reply::Joined(joined)) => {
                    (*member_id, *generation) = (joined.member_id, Some(joined.generation))
                }
                Ok(Reply::Assigned(_)) => self.assignments_received += 1,
                Err(GroupError::MemberIdRequired(id)) => *member_id = id,
                Err(GroupError::UnknownMember | GroupError::FencedInstance) => {
                    self.clients[client] = Default::default()
                }
                Err(_) => {}
            }
        }
    }

    fn assert_same_as_live(&self, loaded: &GroupShard) {
        let Driver { shard: live, cluster, .. } = &self.driver;
        let durable = |shard: &GroupShard| -> Vec<_> {
            let groups = shard.groups().map(|group| {
                let offsets = group
                    .offsets(cluster)
                    .map(|(topic, index, at)| (topic.clone(), index, Committed::clone(at)));
                (
                    group.id().to_owned(),
                    group.rewind_ids().to_vec(),
                    group.recorded().cloned(),
                    offsets.collect::<Vec<_>>(),
                )
            });
            groups.filter(|(_, _, recorded, offsets)| recorded.is_some() || !offsets.is_empty()).collect()
        };
        assert_eq!(durable(loaded), durable(live));
        for group in live.groups().filter(|group| group.state() == GroupState::Stable) {
            assert_eq!(loaded.group(group.id()).map(|loaded| loaded.describe()), Some(group.describe()));
        }
    }

    /// With every client and topic gone, nothing may be left: no waiter, group, timer or byte.
    fn assert_drains(&mut self) {
        self.driver.advance(Duration::from_secs(3600));
        self.deliver();
        self.driver.cluster.topics.clear();
        self.driver.sweep();
        assert_eq!(self.waiting, BTreeMap::new());
        assert_eq!(self.driver.shard.groups().count(), 0);
        assert_eq!((self.driver.shard.next_deadline(), self.driver.shard.bytes()), (None, 0));
        assert_eq!(self.driver.compacted(), []);
    }
}

#[test]
fn a_replayed_shard_equals_the_live_one() {
    let mut assignments_received = 0;
    for seed in 0..150 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        for _ in 0..300 {
            world.step();
            world.assert_same_as_live(&world.driver.load(&world.driver.log));
        }
        world.assert_same_as_live(&world.driver.load(&world.driver.compacted()));
        world.assert_drains();
        assignments_received += world.assignments_received;
    }
    assert!(assignments_received > 500, "too few rebalances finished: {assignments_received}");
}

#[test]
fn a_mutated_record_is_refused_or_leaves_a_working_shard() {
    let (mut refused, mut accepted) = (0, 0);
    for seed in 0..300 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        (0..200).for_each(|_| world.step());
        let rng = &mut world.rng;
        world.driver.log.retain_mut(|(key, value)| {
            let bytes = value.as_mut().filter(|_| rng.u32(..4) > 0).unwrap_or(key);
            let at = rng.usize(..bytes.len());
            match rng.u32(..4) {
                0 => bytes.truncate(at),
                1 => bytes[at] = 0xff,
                _ => bytes[at] ^= 1 << rng.u32(..8),
            }
            let readable = Record::decode(key, value.as_deref()).is_ok();
            *(if readable { &mut accepted } else { &mut refused }) += 1;
            readable
        });
        world.waiting.clear();
        world.driver.fail_over();
        (0..100).for_each(|_| world.step());
        // A damaged timeout can be weeks long.
        world.driver.advance(Duration::from_millis(i32::MAX as u64));
        world.assert_drains();
    }
    assert!(refused > 100 && accepted > 100, "{refused} refused, {accepted} accepted");
}
