//! The smallest driver that keeps a machine's contract.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use tailrace_coordinator::{
    Effects, GroupError, GroupSettings, GroupShard, Keep, Machine, Move, Now, Record, Reply, Rewind, Stored,
    Ticket, Topics,
};
use tailrace_types::{Offset, PartitionId, Timestamp, TopicId};

pub type Encoded = (Vec<u8>, Option<Vec<u8>>);

pub fn encode(record: &Record) -> Encoded {
    let (mut key, mut value) = (Vec::new(), Vec::new());
    record.encode_key(&mut key);
    (key, record.encode_value(&mut value).then_some(value))
}

/// The leader has counted ten unread records before the target.
pub fn rewind<'a>(group: &'a str, id: Option<&'a str>, partition: PartitionId, to: i64) -> Rewind<'a> {
    let order = Move {
        partition,
        to: Offset(to),
        keep: Keep::Begun,
        log_start: Offset(0),
        from: Offset(0),
        unread: 10,
    };
    Rewind { group, id, moves: vec![order], is_queue: false, dry_run: false }
}

#[derive(Clone, Default)]
pub struct Cluster {
    pub topics: BTreeMap<String, (TopicId, i32)>,
    pub is_unfinalized: bool,
    /// Users, with a topic that they may not describe, and from which host, or `*`.
    pub denied: BTreeSet<[&'static str; 3]>,
    created: u128,
}

impl Cluster {
    pub fn create(&mut self, name: &str, partitions: i32) {
        self.created += 1;
        self.topics.insert(name.into(), (TopicId(self.created), partitions));
    }
}

impl Topics for Cluster {
    fn find(&self, name: &str) -> Option<(TopicId, i32)> {
        self.topics.get(name).copied()
    }

    fn name(&self, id: TopicId) -> Option<&str> {
        self.names().find(|name| self.topics[*name].0 == id)
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.topics.keys().map(String::as_str))
    }

    fn describable<'a>(&self, user: &str, host: &str, topics: &[&'a str]) -> Vec<&'a str> {
        let is_denied = |topic| {
            self.denied.iter().any(|denial| [[user, topic, host], [user, topic, "*"]].contains(denial))
        };
        topics.iter().copied().filter(|topic| !is_denied(topic)).collect()
    }

    fn minds_host(&self, user: &str) -> bool {
        self.denied.iter().any(|[denied, _, host]| *denied == user && *host != "*")
    }

    fn version(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (&self.topics, &self.denied).hash(&mut hasher);
        hasher.finish()
    }

    fn keeps_traces(&self) -> bool {
        !self.is_unfinalized
    }
}

pub struct Driver {
    pub settings: GroupSettings,
    pub shard: GroupShard,
    pub cluster: Cluster,
    pub log: Vec<Encoded>,
    pub replies: Vec<(Ticket, Result<Reply, GroupError>)>,
    pub now: Now,
}

impl Driver {
    pub fn new(settings: GroupSettings) -> Self {
        Self {
            shard: GroupShard::new(settings.clone()),
            settings,
            cluster: Cluster::default(),
            log: Vec::new(),
            replies: Vec::new(),
            now: Now { instant: Instant::now(), wall: Timestamp(1_700_000_000_000) },
        }
    }

    pub fn step<T>(
        &mut self,
        run: impl FnOnce(&mut GroupShard, &Cluster, Now, &mut Effects<GroupShard>) -> T,
    ) -> T {
        let mut effects = Effects::default();
        let outcome = run(&mut self.shard, &self.cluster, self.now, &mut effects);
        self.shard.note_new_topics(&self.cluster, self.now, &mut effects);
        for record in effects.records {
            self.log.push(encode(&record));
            self.shard.replay(record);
        }
        self.replies.extend(effects.replies);
        outcome
    }

    /// Wakes the shard only at the deadlines that it names, so a forgotten one shows.
    pub fn advance(&mut self, by: Duration) {
        let until = self.now.instant + by;
        while let Some(deadline) = self.shard.next_deadline().filter(|&deadline| deadline <= until) {
            self.now.instant = self.now.instant.max(deadline);
            self.step(|shard, _, now, effects| shard.expire(now, effects));
            assert!(
                self.shard.next_deadline().is_none_or(|next| next > self.now.instant),
                "the timer would spin"
            );
        }
        self.now = Now { instant: until, wall: Timestamp(self.now.wall.0 + by.as_millis() as i64) };
    }

    pub fn sweep(&mut self) {
        self.step(|shard, cluster, _, effects| shard.forget_deleted_topics(cluster, effects));
        self.step(|shard, cluster, now, effects| shard.expire_offsets(cluster, now, effects));
    }

    pub fn load(&self, log: &[Encoded]) -> GroupShard {
        let mut shard = GroupShard::new(self.settings.clone());
        for (key, value) in log {
            shard.replay(Record::decode(key, value.as_deref()).unwrap());
        }
        shard.resume(self.now);
        shard
    }

    pub fn fail_over(&mut self) {
        self.shard = self.load(&self.log);
        self.sweep();
    }

    /// The last record of each key, without tombstones.
    pub fn compacted(&self) -> Vec<Encoded> {
        let last: BTreeMap<_, _> = self.log.iter().cloned().collect();
        last.into_iter().filter(|(_, value)| value.is_some()).collect()
    }
}
