//! Random work, failures and changes of leader, against a list of what should be pending.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_types::{Timestamp, TopicId};

use super::{Rig, by, cancel, marker, timer};
use crate::State;

const SCHEDULES: [TopicId; 2] = [TopicId(1), TopicId(2)];

struct Written {
    schedule: TopicId,
    key: String,
    /// `None` for a cancel.
    due: Option<i64>,
    /// Its partition and its producer, while its transaction is open.
    open: Option<(i32, i64)>,
    is_pending: bool,
}

/// A record's value is its index here.
#[derive(Default)]
struct Model(Vec<Written>);

impl Model {
    /// It takes the records of open transactions too.
    fn apply_cancel(&mut self, index: usize, flying: &BTreeSet<usize>) {
        let (earlier, [cancel, ..]) = self.0.split_at_mut(index) else { unreachable!() };
        for (at, record) in earlier.iter_mut().enumerate().filter(|(_, it)| it.due.is_some()) {
            record.is_pending &=
                (record.schedule, &record.key) != (cancel.schedule, &cancel.key) || flying.contains(&at);
        }
    }

    fn pending(&self, schedule: TopicId) -> impl Iterator<Item = (usize, &Written)> {
        let is_pending = move |it: &Written| it.schedule == schedule && it.is_pending && it.due.is_some();
        self.0.iter().enumerate().filter(move |(_, it)| is_pending(it) && it.open.is_none())
    }
}

fn run(seed: u64) {
    let (random, mut rig, mut model) = (&mut fastrand::Rng::with_seed(seed), Rig::new(3), Model::default());
    let (keys, horizon) = ([4, 40, 400][random.usize(..3)], [50, 2000][random.usize(..2)]);
    let (mut flying, mut arrived) = (BTreeMap::<TopicId, BTreeSet<usize>>::new(), BTreeSet::new());
    let no_flight = BTreeSet::new();
    for _ in 0..400 {
        let (schedule, partition) = (SCHEDULES[usize::from(random.u8(..4) == 0)], random.i32(0..3));
        if random.u8(..20) == 0 {
            rig.store.0.lock().fails_after = Some(random.usize(..30));
        }
        match random.u8(..20) {
            0..8 => {
                let mut batches = Vec::new();
                for _ in 0..random.usize(1..12) {
                    let open = (random.u8(..4) == 0).then(|| (partition, random.i64(0..2)));
                    let due = (random.u8(..5) > 0).then(|| rig.now + random.i64(-10..horizon));
                    let is_keyless = due.is_some() && random.u8(..10) == 0;
                    let key = if is_keyless { String::new() } else { random.u32(..keys).to_string() };
                    let batch =
                        due.map_or_else(|| cancel(&key), |due| timer(&key, &model.0.len().to_string(), due));
                    batches.push(open.map_or(batch.clone(), |(_, producer)| by(producer, batch)));
                    model.0.push(Written { schedule, key, due, open, is_pending: true });
                    if due.is_none() && open.is_none() {
                        model.apply_cancel(model.0.len() - 1, flying.get(&schedule).unwrap_or(&no_flight));
                    }
                }
                rig.write_all(schedule, partition, &batches);
            }
            8..12 => {
                let (producer, committed) = (random.i64(0..2), random.u8(..3) > 0);
                rig.write_all(schedule, partition, &[marker(producer, committed)]);
                for index in 0..model.0.len() {
                    let record = &mut model.0[index];
                    if record.schedule == schedule
                        && record.open.take_if(|it| *it == (partition, producer)).is_some()
                    {
                        record.is_pending &= committed;
                        if committed && record.due.is_none() {
                            model.apply_cancel(index, flying.get(&schedule).unwrap_or(&no_flight));
                        }
                    }
                }
            }
            12..16 => {
                rig.now += random.i64(0..30);
                rig.target.is_writable = (0..3).map(|_| random.u8(..8) > 0).collect();
                rig.round(schedule);
                rig.store.0.lock().fails_after = None;
                if !flying.contains_key(&schedule) {
                    let flight = values_in_flight(&mut rig, schedule);
                    check_flight(&model, schedule, &flight, rig.now);
                    flying.extend((!flight.is_empty()).then_some((schedule, flight)));
                }
                let is_whole = random.bool();
                assert_eq!(rig.send(schedule, || is_whole || random.bool()), Some(Vec::new()));
                if is_whole {
                    rig.engine.land(schedule, Vec::new()).unwrap();
                    flying
                        .remove(&schedule)
                        .into_iter()
                        .flatten()
                        .for_each(|index| model.0[index].is_pending = false);
                }
            }
            16..19 => rig.maintain(random.usize(..40)),
            _ => {
                rig.store.0.lock().fails_after = None;
                rig.reload(false);
            }
        }
        rig.store.0.lock().fails_after = None;
        for (_, value) in rig.delivered.drain(..) {
            assert!(arrived.insert(value.parse::<usize>().unwrap()), "seed {seed}: {value} came twice");
        }
        let summary = rig.engine.summary(schedule, Timestamp(rig.now)).unwrap();
        let overdue = model.pending(schedule).filter(|(_, it)| it.due <= Some(rig.now));
        assert_eq!(summary.pending, model.pending(schedule).count() as u64, "seed {seed}");
        assert_eq!(summary.overdue, overdue.count() as u64, "seed {seed}");
    }
    for schedule in SCHEDULES {
        let mut expected: Vec<_> =
            model.pending(schedule).map(|(at, it)| (it.due.unwrap(), at, &it.key)).collect();
        expected.sort();
        let listed = rig.engine.list(schedule, None, usize::MAX).unwrap();
        let listed =
            listed.into_iter().map(|it| (it.state, String::from_utf8(it.key.unwrap_or_default()).unwrap()));
        assert!(
            listed.eq(expected.iter().map(|(due, _, key)| (State::Due(Timestamp(*due)), key.to_string()))),
            "seed {seed}"
        );

        (0..6).for_each(|at| rig.write_all(schedule, at % 3, &[marker(i64::from(at / 3), false)]));
        (rig.now, rig.target.is_writable) = (rig.now + horizon, vec![true; 3]);
        rig.drain(schedule);
        let rest: BTreeSet<usize> =
            rig.delivered.drain(..).map(|(_, value)| value.parse().unwrap()).collect();
        assert_eq!(
            rest,
            expected.iter().map(|(_, at, _)| *at).filter(|at| !arrived.contains(at)).collect(),
            "seed {seed}"
        );
    }
}

fn values_in_flight(rig: &mut Rig, schedule: TopicId) -> BTreeSet<usize> {
    let mut values = BTreeSet::new();
    for batch in
        rig.engine.deliveries(schedule, Timestamp(rig.now)).unwrap().into_iter().map(|it| it.batch.unwrap())
    {
        let value = |bytes: Option<&[u8]>| str::from_utf8(bytes.unwrap()).unwrap().parse::<usize>().unwrap();
        batch.for_each_record(|record| assert!(values.insert(value(record.value)))).unwrap();
    }
    values
}

/// Each record is pending and due. Nothing of its key that should go first is left, nor may an open transaction
/// cancel it.
fn check_flight(model: &Model, schedule: TopicId, flight: &BTreeSet<usize>, now: i64) {
    for &index in flight {
        let record = &model.0[index];
        assert!(
            record.schedule == schedule
                && record.is_pending
                && record.open.is_none()
                && record.due <= Some(now)
        );
        let others = model.0.iter().enumerate().filter(|(at, it)| {
            !flight.contains(at)
                && it.is_pending
                && (it.schedule, &it.key) == (schedule, &record.key)
                && !it.key.is_empty()
        });
        for (at, other) in others {
            match other.due {
                Some(due) => assert!((Some(due), at) > (record.due, index), "{index} has overtaken {at}"),
                None => {
                    assert!(other.open.is_none() || at < index, "{index} has not waited for the cancel {at}")
                }
            }
        }
    }
}

#[test]
fn exactly_the_committed_and_uncancelled_records_are_delivered_once_and_in_order() {
    (0..24).for_each(run);
}
