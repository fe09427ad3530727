//! Runs the scenarios in `scenarios/`, and checks truncation on logs of epochs.
//!
//! A scenario's line is a step, then `=>` and what must hold after it. Broker 0 leads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tailrace_metadata::{Broker, BrokerState, Endpoint, Image, IsrChange, Partition, Rack};
use tailrace_types::{
    BrokerEpoch, BrokerId, DiskId, LeaderEpoch, LogPosition, Offset, PartitionEpoch, PartitionId, TopicId,
};

use crate::divergence::{EpochEnd, Verdict, cut, judge};
use crate::{Leader, Rules};

const RULES: Rules = Rules {
    lag_max: Duration::from_secs(10),
    patience: Duration::from_secs(3),
    return_after: Some(Duration::from_secs(5)),
};

struct Words<'a>(BTreeMap<&'a str, &'a str>);

impl Words<'_> {
    fn number(&self, name: &str) -> i64 {
        self.0.get(name).map_or(0, |value| value.parse().unwrap())
    }

    fn brokers(&self, name: &str) -> Vec<BrokerId> {
        let list = self.0.get(name).into_iter().flat_map(|list| list.split(','));
        list.map(|id| BrokerId(id.parse().unwrap())).collect()
    }
}

fn three_live_brokers() -> Image {
    let mut image = Image::default();
    for id in (0..3).map(BrokerId) {
        let broker = Broker {
            id,
            epoch: BrokerEpoch(0),
            disk: DiskId(0),
            incarnation: 0,
            client_address: Endpoint { host: String::new(), port: 0 },
            tls_address: None,
            external_address: None,
            peer_address: String::new(),
            rack: Rack::None,
            state: BrokerState::Live,
            newest_format: 1,
            leaving: None,
        };
        image.brokers.insert(id, broker);
    }
    image
}

fn describe(leader: &Leader, proposal: Option<IsrChange>) -> String {
    let mut words = vec![format!("watermark={}", leader.high_watermark())];
    words.extend((!leader.watermark_is_current()).then(|| "stale".into()));
    words.extend(leader.is_handing_over().then(|| "holding".into()));
    if let Some(change) = proposal {
        words.extend(change.remove.iter().map(|id| format!("remove={id}")));
        words.extend(change.add.iter().map(|(id, _)| format!("add={id}")));
        words.extend(change.yield_to.map(|id| format!("yield={id}")));
    }
    words.join(" ")
}

fn run(scenario: &str) {
    let (image, mut now, mut current) = (three_live_brokers(), Instant::now(), None::<(Leader, Partition)>);
    for line in scenario.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (step, expected) = line.split_once("=>").unwrap();
        let verb = step.split(' ').next().unwrap();
        let words = Words(step.split(' ').filter_map(|word| word.split_once('=')).collect());
        let end = Offset(words.number("end"));
        if verb == "lead" {
            let state = Partition {
                replicas: words.brokers("replicas"),
                isr: words.brokers("isr"),
                eligible: Vec::new(),
                last_known: Vec::new(),
                leader: Some(BrokerId(0)),
                leader_epoch: LeaderEpoch(0),
                partition_epoch: PartitionEpoch(0),
                min_isr: 2,
                possible_loss_at: None,
                moving: None,
            };
            let (id, watermark) =
                (PartitionId { topic: TopicId(1), index: 0 }, Offset(words.number("watermark")));
            current =
                Some((Leader::new(id, BrokerId(0), Arc::new(state.clone()), watermark, end, now), state));
        }
        let (leader, state) = current.as_mut().unwrap();
        match verb {
            "lead" | "sync" => leader.stored(end),
            "append" => {
                leader.appended(end, now);
                leader.stored(end);
            }
            "append-unsynced" => leader.appended(end, now),
            "follow" | "ack" => {
                for id in words.brokers("by") {
                    if verb == "follow" {
                        leader.followed(id, BrokerEpoch(words.number("run")));
                    }
                    leader.acknowledged(id, end);
                }
            }
            "decline" => words.brokers("by").into_iter().for_each(|id| leader.declined(id)),
            "fill-up" => leader.set_cannot_write(true),
            "room" => (1..3)
                .map(BrokerId)
                .for_each(|id| leader.set_lacks_room(id, !words.brokers("on").contains(&id))),
            "wait" => now += Duration::from_secs(words.number("seconds") as u64),
            "commit" => {
                (state.isr, state.eligible) = (words.brokers("isr"), words.brokers("eligible"));
                state.partition_epoch = state.partition_epoch.next();
                leader.adopt(Arc::new(state.clone()), now);
            }
            _ => panic!("unknown step: {line}"),
        }
        let proposal = leader.review(&image, &RULES, now);
        assert_eq!(describe(leader, proposal), expected.trim(), "{line}");
    }
}

macro_rules! scenarios {
    ($($name:ident),* $(,)?) => {$(
        #[test]
        fn $name() {
            run(include_str!(concat!("../scenarios/", stringify!($name), ".txt")));
        }
    )*};
}

scenarios!(
    kip_497_the_watermark_waits_for_old_and_proposed_members,
    kafka_7128_a_follower_joins_only_from_the_start_of_the_epoch,
    kip_966_the_watermark_stands_still_below_the_minimum,
    lag_is_the_age_of_the_oldest_unacknowledged_append,
    a_leader_yields,
    only_what_is_stored_counts,
);

/// A log is the leader epoch of each record.
fn end_of_epoch(log: &[i32]) -> impl Fn(LeaderEpoch) -> EpochEnd {
    move |asked| {
        let end = log.partition_point(|epoch| *epoch <= asked.0);
        (log[..end].last().copied().map(LeaderEpoch), Offset(end as i64))
    }
}

/// What is left of the follower's log once the leader agrees with it.
fn reconcile<'a>(leader: &[i32], mut follower: &'a [i32]) -> &'a [i32] {
    for _ in 0..10 {
        let last_epoch = follower.last().copied().map(LeaderEpoch);
        let position = LogPosition { last_epoch, end: Offset(follower.len() as i64) };
        match judge(position, Offset(0), end_of_epoch(leader)) {
            Verdict::Agreed => return follower,
            Verdict::Restart => follower = &[],
            Verdict::Diverged(epoch, end) => {
                follower = &follower[..cut(epoch, end, end_of_epoch(follower)).0 as usize]
            }
        }
    }
    panic!("the logs never agree");
}

#[test]
fn kip_101_a_follower_keeps_all_that_the_leader_has() {
    assert_eq!(reconcile(&[0, 0, 0, 1], &[0, 0, 0]), [0, 0, 0]);
    assert_eq!(reconcile(&[0, 0, 1, 1], &[0, 0, 0]), [0, 0]);
}

#[test]
fn kip_279_logs_with_epochs_that_the_other_never_saw_end_identical() {
    assert_eq!(reconcile(&[0, 0, 2, 2, 4, 4], &[0, 1, 1, 3, 3, 3]), [0]);
    assert_eq!(reconcile(&[1, 1, 3], &[0, 0, 2, 2]), [0; 0]);
}

#[test]
fn a_follower_behind_the_log_start_restarts() {
    let follower = LogPosition { last_epoch: Some(LeaderEpoch(0)), end: Offset(1) };
    assert_eq!(judge(follower, Offset(2), end_of_epoch(&[0, 0, 0])), Verdict::Restart);
}
