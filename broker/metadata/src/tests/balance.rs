use std::collections::BTreeSet;

use super::*;
use crate::balance::{Goal, Plan, plan};

const AT_ONCE: usize = 4;

#[derive(Default)]
struct Wishes {
    replicas: BTreeMap<TopicId, usize>,
    sizes: BTreeMap<PartitionId, u64>,
    only_what_must: bool,
}

impl Cluster {
    fn spread(&mut self, name: &str, partitions: i32, replicas: i16) {
        self.create(name, Layout::Spread { partitions: Some(partitions), replicas: Some(replicas) }).unwrap();
    }

    fn join(&mut self, id: i32, rack: Option<i32>) {
        let rack = rack.map(|rack| format!("zone-{rack}")).into();
        let registration = Registration { rack, ..self.registration(id, true) };
        self.start_as(registration);
    }

    /// Starts the next moves.
    fn step(&mut self, wishes: &Wishes) -> Plan {
        let even_out = (!wishes.only_what_must).then_some(&wishes.sizes);
        let plan = plan(&self.image, &Goal { replicas: &wishes.replicas, even_out, at_once: AT_ONCE });
        let mut delta = MetadataDelta::on(&self.image);
        for (partition, replicas) in plan.moves.iter().cloned() {
            delta.decide(&Command::Reassign { partition, replicas: Some(replicas) }).unwrap();
        }
        self.image = delta.image;
        plan
    }

    /// Lets moves end one at a time until none is left, and returns how many replicas were copied.
    fn balance(&mut self, wishes: &Wishes) -> usize {
        let mut copied = 0;
        for _ in 0..2000 {
            let plan = self.step(wishes);
            let moving: Vec<_> = self.image.partitions().filter(|(_, it)| it.moving.is_some()).collect();
            // A swap is two moves.
            assert!(moving.len() <= AT_ONCE + 1);
            let Some(&(partition, state)) = moving.first() else {
                match plan.moves.is_empty() {
                    true => return copied,
                    false => continue,
                }
            };
            let joining = state.target().iter().filter(|id| !state.isr.contains(id));
            let add: Vec<_> = joining.map(|id| (*id, self.epoch(id.0))).collect();
            copied += add.len();
            let partition_epoch = state.partition_epoch;
            let mut delta = MetadataDelta::on(&self.image);
            delta.change_isr(&IsrChange {
                partition,
                partition_epoch,
                remove: vec![],
                add,
                yield_to: None,
                distrust: None,
            });
            self.image = delta.image;
        }
        panic!("the moves never end");
    }

    /// For each broker: its replicas and its preferred leaders, of one topic or of all.
    fn shares(&self, topic: Option<&str>) -> (Vec<usize>, Vec<usize>) {
        let topics = self.image.topics().filter(|it| topic.is_none_or(|name| *it.name == *name));
        let all: Vec<_> = topics.flat_map(|topic| &topic.partitions).map(|it| &it.replicas).collect();
        let share = |id| {
            (all.iter().filter(|it| it.contains(id)).count(), all.iter().filter(|it| it[0] == *id).count())
        };
        self.image.brokers.keys().map(share).unzip()
    }

    fn racks_of(&self, partition: &Partition) -> usize {
        let racks = partition.replicas.iter().map(|id| self.image.brokers[id].rack.name());
        racks.collect::<BTreeSet<_>>().len()
    }
}

fn range(counts: &[usize]) -> usize {
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

#[test]
fn new_brokers_get_their_share_of_each_topic_with_the_fewest_copies() {
    let mut cluster = Cluster::of(3);
    cluster.spread("idle", 50, 3);
    cluster.spread("busy", 10, 3);
    (0..10).for_each(|n| cluster.spread(&format!("small-{n}"), 1, 2));
    (3..5).for_each(|id| cluster.join(id, None));
    assert_eq!(cluster.balance(&Wishes::default()), 80);
    assert_eq!(cluster.shares(None), (vec![40; 5], vec![14; 5]));
    assert_eq!(cluster.shares(Some("busy")), (vec![6; 5], vec![2; 5]));
    assert!(cluster.step(&Wishes::default()).is_even);
}

#[test]
fn racks_come_before_counts_and_leaders_still_even_out() {
    let mut cluster = Cluster::default();
    (0..3).for_each(|id| cluster.join(id, Some(id)));
    cluster.spread("orders", 10, 3);
    (3..5).for_each(|id| cluster.join(id, Some(id % 3)));
    assert_eq!(cluster.balance(&Wishes::default()), 10);
    assert_eq!(cluster.shares(None), (vec![5, 5, 10, 5, 5], vec![2; 5]));
}

#[test]
fn a_drain_copies_only_what_the_leaving_brokers_hold() {
    let mut cluster = Cluster::of(5);
    cluster.spread("orders", 20, 3);
    cluster.drain(&[3, 4]);
    let wishes = Wishes { only_what_must: true, ..Wishes::default() };
    assert!(cluster.step(&wishes).waiting > 0);
    assert_eq!(cluster.balance(&wishes), 24);
    assert_eq!(cluster.shares(None).0, [20, 20, 20, 0, 0]);
}

#[test]
fn replicas_go_up_and_down_and_a_change_of_mind_undoes_the_move() {
    let mut cluster = Cluster::of(3);
    cluster.spread("orders", 3, 1);
    let before = cluster.partition().replicas.clone();
    let with = |count| Wishes { replicas: [(PARTITION.topic, count)].into(), ..Wishes::default() };
    assert_eq!(cluster.step(&with(4)).moves, []);
    assert_eq!(cluster.step(&with(3)).moves.len(), 3);
    assert_eq!((cluster.balance(&with(1)), &cluster.partition().replicas), (0, &before));

    assert_eq!((cluster.balance(&with(3)), cluster.partition().min_isr), (6, 2));
    assert_eq!((cluster.balance(&with(2)), cluster.shares(None)), (0, (vec![2; 3], vec![1; 3])));
}

#[test]
fn nothing_moves_to_a_broker_that_is_down_and_evening_out_waits_for_it() {
    let mut cluster = Cluster::of(2);
    cluster.spread("orders", 6, 2);
    cluster.join(2, None);
    cluster.fence(2);
    assert_eq!(cluster.step(&Wishes::default()), Plan::default());
    cluster.drain(&[1]);
    assert_eq!(cluster.step(&Wishes::default()), Plan { waiting: 6, ..Plan::default() });
}

#[test]
fn large_replicas_are_swapped_for_small_ones_but_not_for_a_small_gain() {
    let mut cluster = Cluster::of(2);
    cluster.create("orders", Layout::Assigned([0, 0, 1, 1].map(|id| ids(&[id])).into())).unwrap();
    let sized = |mebibytes: [u64; 4]| {
        let sizes =
            (0..).zip(mebibytes).map(|(index, size)| (PartitionId { index, ..PARTITION }, size << 20));
        Wishes { sizes: sizes.collect(), ..Wishes::default() }
    };
    for hopeless in [[20, 20, 0, 0], [5000, 5000, 4700, 4700], [5000, 10, 0, 0]] {
        assert_eq!(cluster.balance(&sized(hopeless)), 0);
    }
    assert_eq!(cluster.balance(&sized([5000, 4000, 100, 100])), 2);
    let holder = |index| cluster.image.partition(PartitionId { index, ..PARTITION }).unwrap().replicas[0];
    assert!(holder(0) != holder(1) && holder(2) != holder(3));
}

#[test]
fn any_layout_settles_spread_over_racks_and_even_within_each() {
    for seed in 0..40 {
        println!("seed {seed}");
        let (mut rng, mut cluster) = (fastrand::Rng::with_seed(seed), Cluster::default());
        let (brokers, racks) = (rng.i32(3..9), rng.i32(1..4));
        (0..brokers).for_each(|id| cluster.join(id, Some(id % racks)));
        for topic in 0..rng.u8(1..5) {
            let replicas = rng.usize(1..4);
            let layout = (0..rng.u8(1..12)).map(|_| ids(&rng.choose_multiple(0..brokers.min(4), replicas)));
            cluster.create(&topic.to_string(), Layout::Assigned(layout.collect())).unwrap();
        }
        let sizes = cluster.image.partitions().map(|(id, _)| (id, rng.u64(..1 << 32))).collect();
        let wishes = Wishes { sizes, ..Wishes::default() };
        cluster.balance(&wishes);
        assert!(cluster.step(&wishes).is_even);
        for (_, partition) in cluster.image.partitions() {
            assert_eq!(cluster.racks_of(partition), partition.replicas.len().min(racks as usize));
        }
        for topic in cluster.image.topics().map(|topic| Some(&*topic.name)).chain([None]) {
            let replicas = cluster.shares(topic).0;
            for rack in 0..racks as usize {
                let in_rack: Vec<_> = replicas.iter().copied().skip(rack).step_by(racks as usize).collect();
                assert!(range(&in_rack) <= 1, "{topic:?} has {replicas:?}");
            }
        }
    }
}
