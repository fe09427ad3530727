//! Runs the files in `tests/scenarios`. A line is `command arguments => outcome`; the outcome is
//! `ok` when left out. A `settings` line starts a new shard.
//!
//! A consumer is a name. It remembers its member id and generation from its last join, as a client does.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use tailrace_coordinator::{
    Caller, Commit, Generation, GroupError, GroupSettings, Join, Machine, PartitionCommit, Reply, SyncGroup,
    Ticket,
};
use tailrace_types::Offset;

use crate::driver::Driver;

macro_rules! scenarios {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            run(include_str!(concat!("../scenarios/", stringify!($name), ".txt")));
        }
    )*};
}

scenarios!(rebalances protocols timeouts static_members offsets failover limits);

fn run(script: &str) {
    let mut runner = Runner::new(GroupSettings::default());
    for (index, line) in
        script.lines().enumerate().filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
    {
        let (command, expected) = line.split_once("=>").unwrap_or((line, "ok"));
        let outcome = runner.run(&Line(command.split_whitespace().collect()));
        assert_eq!(outcome, expected.trim(), "line {}: {}", index + 1, command.trim());
    }
}

struct Line<'a>(Vec<&'a str>);

impl<'a> Line<'a> {
    fn pairs(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.iter().filter_map(|word| word.split_once('='))
    }

    fn get(&self, key: &str) -> Option<&'a str> {
        self.pairs().find(|&(found, _)| found == key).map(|(_, value)| value)
    }

    fn group(&self) -> &'a str {
        self.get("group").unwrap_or("billing")
    }

    /// A value such as `500B` stands for that many bytes.
    fn text(value: &str) -> String {
        value.strip_suffix('B').map_or(value.into(), |bytes| "x".repeat(bytes.parse().unwrap()))
    }

    /// The words of the form `topic/partition`, with what follows their `=`.
    fn partitions(&self) -> impl Iterator<Item = (&'a str, i32, &'a str)> {
        self.0.iter().filter_map(|word| {
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            name.split_once('/').map(|(topic, partition)| (topic, partition.parse().unwrap(), value))
        })
    }
}

fn duration(text: &str) -> Duration {
    match text.strip_suffix("ms") {
        Some(millis) => Duration::from_millis(millis.parse().unwrap()),
        None => Duration::from_secs(text.strip_suffix('s').unwrap().parse().unwrap()),
    }
}

fn error_name(error: &GroupError) -> String {
    format!("{error:?}").split('(').next().unwrap().into()
}

fn outcomes(result: Result<Vec<Result<(), GroupError>>, GroupError>) -> String {
    match result {
        Ok(each) => list(each.iter().map(|one| one.as_ref().map_or_else(error_name, |()| "ok".into()))),
        Err(error) => error_name(&error),
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    let items: Vec<_> = items.collect();
    if items.is_empty() { "none".into() } else { items.join(",") }
}

#[derive(Clone, Default)]
struct Consumer {
    member_id: String,
    instance_id: Option<String>,
    generation: Option<Generation>,
}

impl Consumer {
    fn caller(&self) -> Caller<'_> {
        Caller {
            member_id: &self.member_id,
            instance_id: self.instance_id.as_deref(),
            generation: self.generation,
        }
    }
}

struct Runner {
    driver: Driver,
    consumers: BTreeMap<String, Consumer>,
    /// Who sent each join or sync. The index is its ticket, and its nonce for a member id.
    senders: Vec<String>,
}

impl Runner {
    fn new(settings: GroupSettings) -> Self {
        let mut driver = Driver::new(settings);
        driver.cluster.create("orders", 4);
        Self { driver, consumers: BTreeMap::new(), senders: Vec::new() }
    }

    fn run(&mut self, line: &Line) -> String {
        let mut said = Vec::from_iter(self.command(line));
        for (ticket, reply) in std::mem::take(&mut self.driver.replies) {
            let name = self.senders[ticket.0 as usize].clone();
            said.push(format!("{name}: {}", self.receive(&name, reply)));
        }
        match line.0[0] {
            _ if !said.is_empty() => said.join("; "),
            "join" | "sync" => "waiting".into(),
            _ => "ok".into(),
        }
    }

    fn command(&mut self, line: &Line) -> Option<String> {
        let subject = line.0.get(1).copied().unwrap_or_default();
        let mut consumer = self.consumers.get(subject).cloned().unwrap_or_default();
        consumer.instance_id = line.get("instance").map(String::from).or(consumer.instance_id);
        match line.0[0] {
            "settings" => *self = Self::new(settings(line, GroupSettings::default())),
            "failover" => {
                self.driver.settings = settings(line, self.driver.settings.clone());
                self.driver.fail_over();
            }
            "advance" => self.driver.advance(duration(subject)),
            "create-topic" => self.driver.cluster.create(subject, 4),
            "delete-topic" => drop(self.driver.cluster.topics.remove(subject)),
            "sweep" => self.driver.sweep(),
            "join" => self.join(subject, consumer, line),
            "sync" => self.sync(subject, &consumer, line),
            "heartbeat" => {
                let heartbeat = self.driver.shard.heartbeat(line.group(), consumer.caller(), self.driver.now);
                return Some(outcomes(heartbeat.map(|()| vec![Ok(())])));
            }
            "leave" => {
                let leavers = [consumer.caller()];
                let left = self
                    .driver
                    .step(|shard, _, now, effects| shard.leave(line.group(), &leavers, now, effects));
                return Some(outcomes(left));
            }
            "commit" => return Some(self.commit(&consumer, line)),
            "fetch" => return Some(self.fetch(line)),
            "describe" => return Some(self.describe(line)),
            "list" => return Some(list(self.driver.shard.groups().map(|group| group.id().into()))),
            "live-keys" => return Some(self.driver.compacted().len().to_string()),
            "timer" => return Some(self.driver.shard.next_deadline().map_or("none", |_| "set").into()),
            unknown => panic!("unknown command {unknown}"),
        }
        None
    }

    fn ticket(&mut self, name: &str) -> Ticket {
        self.senders.push(name.into());
        Ticket(self.senders.len() as u64 - 1)
    }

    fn name_of(&self, member_id: &str) -> String {
        self.senders[usize::from_str_radix(member_id.rsplit('-').next().unwrap(), 16).unwrap()].clone()
    }

    fn join(&mut self, name: &str, consumer: Consumer, line: &Line) {
        let ticket = self.ticket(name);
        let metadata = Line::text(line.get("metadata").unwrap_or_default());
        let protocols = line.get("protocols").unwrap_or("range").split_terminator(',');
        let join = Join {
            group: line.group(),
            member_id: &consumer.member_id,
            instance_id: consumer.instance_id.as_deref(),
            client_id: name,
            client_host: "/127.0.0.1",
            session_timeout: duration(line.get("session").unwrap_or("10s")),
            rebalance_timeout: duration(line.get("rebalance").unwrap_or("30s")),
            protocol_type: line.get("type").unwrap_or("consumer"),
            protocols: protocols.map(|protocol| (protocol, metadata.as_bytes())).collect(),
            can_learn_member_id: line.0.contains(&"learn-id"),
            can_skip_assignment: !line.0.contains(&"old-client"),
            nonce: ticket.0.into(),
        };
        self.driver.step(|shard, cluster, now, effects| shard.join(ticket, &join, cluster, now, effects));
        self.consumers.insert(name.into(), consumer);
    }

    fn sync(&mut self, name: &str, consumer: &Consumer, line: &Line) {
        let ticket = self.ticket(name);
        let shares: Vec<_> = (line.pairs())
            .filter_map(|(name, share)| {
                Some((self.consumers.get(name)?.member_id.as_str(), Line::text(share)))
            })
            .collect();
        let sync = SyncGroup {
            group: line.group(),
            caller: consumer.caller(),
            protocol_type: None,
            protocol: line.get("protocol"),
            assignments: shares.iter().map(|(id, share)| (*id, share.as_bytes())).collect(),
        };
        self.driver.step(|shard, cluster, now, effects| shard.sync(ticket, &sync, cluster, now, effects));
    }

    fn commit(&mut self, consumer: &Consumer, line: &Line) -> String {
        let metadata = Line::text(line.get("metadata").unwrap_or_default());
        let partitions = line.partitions().map(|(topic, partition, offset)| PartitionCommit {
            topic,
            partition,
            offset: Offset(offset.parse().unwrap()),
            leader_epoch: None,
            metadata: &metadata,
        });
        let commit = Commit {
            group: line.group(),
            caller: consumer.caller(),
            partitions: partitions.collect(),
            transactional: false,
            may_name_epoch: true,
            retention_ms: None,
        };
        outcomes(
            self.driver.step(|shard, cluster, now, effects| shard.commit(&commit, cluster, now, effects)),
        )
    }

    fn fetch(&self, line: &Line) -> String {
        let (group, cluster) = (self.driver.shard.group(line.group()), &self.driver.cluster);
        if let Some((topic, partition, _)) = line.partitions().next() {
            let committed = group.and_then(|group| group.offset(topic, partition, cluster));
            return list(committed.iter().map(|committed| committed.offset.to_string()));
        }
        let all = group.into_iter().flat_map(|group| group.offsets(cluster));
        list(all.map(|(topic, partition, committed)| format!("{topic}/{partition}={}", committed.offset)))
    }

    fn describe(&self, line: &Line) -> String {
        let Some(group) = self.driver.shard.group(line.group()) else { return "none".into() };
        let description = group.describe();
        let members = list(description.members.iter().map(|member| self.name_of(&member.id)));
        format!("{} generation={} members={members}", description.state.name(), description.generation.0)
    }

    fn receive(&mut self, name: &str, reply: Result<Reply, GroupError>) -> String {
        let consumer = self.consumers.entry(name.into()).or_default();
        match reply {
            Ok(Reply::Joined(joined)) => {
                (consumer.member_id, consumer.generation) = (joined.member_id, Some(joined.generation));
                let mut said =
                    format!("generation={} leader={}", joined.generation.0, self.name_of(&joined.leader));
                if joined.protocol != "range" {
                    write!(said, " protocol={}", joined.protocol).unwrap();
                }
                if !joined.members.is_empty() {
                    let members = joined.members.iter().map(|member| match &member.metadata[..] {
                        [] => self.name_of(&member.id),
                        metadata => format!("{}({})", self.name_of(&member.id), metadata.escape_ascii()),
                    });
                    write!(said, " members={}", list(members)).unwrap();
                }
                said + if joined.skip_assignment { " skip-assignment" } else { "" }
            }
            Ok(Reply::Assigned(assigned)) => format!("[{}]", assigned.assignment.escape_ascii()),
            Err(error) => {
                match &error {
                    GroupError::MemberIdRequired(id) => consumer.member_id = id.clone(),
                    GroupError::UnknownMember => {
                        (consumer.member_id, consumer.generation) = Default::default()
                    }
                    _ => {}
                }
                error_name(&error)
            }
        }
    }
}

fn settings(line: &Line, mut settings: GroupSettings) -> GroupSettings {
    for (key, value) in line.pairs() {
        match key {
            "initial-delay" => settings.initial_rebalance_delay = duration(value),
            "max-members" => settings.max_members = value.parse().unwrap(),
            "max-pending" => settings.max_pending_members = value.parse().unwrap(),
            "max-groups" => settings.max_groups = value.parse().unwrap(),
            "max-group-bytes" => settings.max_group_bytes = value.parse().unwrap(),
            "max-shard-bytes" => settings.max_shard_bytes = value.parse().unwrap(),
            unknown => panic!("unknown setting {unknown}"),
        }
    }
    settings
}
