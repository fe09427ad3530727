//! Shows that the checks of [`tailrace_rig::scheduled`] can fail, each on a history that breaks one promise.

use tailrace_rig::scheduled::Ask::{AfterDelay, At, Cancel, Distant};
use tailrace_rig::scheduled::*;

const KEY: &str = "key";
const FAR: i64 = DISTANT_MS;

/// Writes of one key, each by another producer.
#[derive(Default)]
struct Story {
    history: History,
    writes: Vec<Write>,
}

impl Story {
    /// Each is sent at its time, and acknowledged 10 ms later.
    fn of(writes: &[(i64, Ask)]) -> Story {
        let mut story = Story::default();
        for (at, ask) in writes {
            story.write(*at, *ask, Source::Idempotent(*at));
        }
        story
    }

    fn send(&mut self, at: i64, ask: Ask, source: Source) -> usize {
        self.writes.push(self.history.send(Some(KEY.into()), ask, 1, Route { partition: 0, source }, at));
        self.writes.len() - 1
    }

    fn write(&mut self, at: i64, ask: Ask, source: Source) {
        let number = self.send(at, ask, source);
        self.history.acknowledged(number, at + 10);
    }

    fn transact(mut self, at: i64, asks: &[Ask], end: End) -> Story {
        let transaction = self.history.begin(at);
        asks.iter().for_each(|ask| self.write(at, *ask, Source::Transaction(transaction)));
        self.history.end(transaction, end);
        self
    }

    /// From the delivered writes' numbers and timestamps.
    fn outcome(&self, delivered: &[(usize, i64)], cancelled: u64) -> Outcome {
        let mut target = vec![Vec::new(); 3];
        target[java_partition(KEY, 3)].extend(delivered.iter().map(|(number, timestamp)| {
            let write = &self.writes[*number];
            let headers = Vec::from_iter(write.header());
            Delivered { timestamp: *timestamp, key: write.key.clone(), value: write.value(), headers }
        }));
        Outcome { target, delivered: delivered.len() as u64, cancelled, ..Outcome::default() }
    }

    #[track_caller]
    fn allows(&self, delivered: &[(usize, i64)], cancelled: u64) {
        self.history.check(&self.outcome(delivered, cancelled), None).unwrap();
    }

    #[track_caller]
    fn forbids(&self, delivered: &[(usize, i64)], complaint: &str) {
        self.rejects(&self.outcome(delivered, 0), None, complaint);
    }

    #[track_caller]
    fn rejects(&self, outcome: &Outcome, lost_until: Option<i64>, complaint: &str) {
        let why = self.history.check(outcome, lost_until).expect_err(complaint).to_string();
        assert!(why.contains(complaint), "{why}");
    }
}

#[test]
fn a_timer_arrives_once_unchanged_and_in_its_partition() {
    let story = Story::of(&[(0, At(500))]);
    story.allows(&[(0, 500)], 0);
    story.forbids(&[], "was lost");
    story.forbids(&[(0, 500), (0, 500)], "twice");
    let spoilt = |spoil: fn(&mut Outcome), complaint| {
        let mut outcome = story.outcome(&[(0, 500)], 0);
        spoil(&mut outcome);
        story.rejects(&outcome, None, complaint);
    };
    spoilt(|it| it.target.rotate_left(1), "wrong partition");
    spoilt(|it| it.target[java_partition(KEY, 3)][0].headers.clear(), "was changed");
    spoilt(|it| it.target[java_partition(KEY, 3)][0].value = "7".into(), "nobody wrote");
    spoilt(|it| it.delivered += 1, "count as delivered");
    spoilt(|it| it.cancelled += 1, "count as cancelled");
    spoilt(|it| it.pending += 1, "count as pending");
}

#[test]
fn a_timer_is_early_only_by_every_clock() {
    let mut story = Story::of(&[(100, AfterDelay), (200, At(5000))]);
    let on_time = [(0, 100 + DELAY_MS), (1, 5000)];
    story.allows(&on_time, 0);
    story.forbids(&[(0, 99 + DELAY_MS), (1, 5000)], "stamped 1 ms early");
    story.forbids(&[(0, 100 + DELAY_MS), (1, 4999)], "stamped 1 ms early");
    story.history.saw(&story.writes[1].value(), 4000);
    story.forbids(&on_time, "seen 1000 ms early");
    story.history.clocks.jumps.push(Jump { from: 3000, until: 4500, by_ms: 1000 });
    story.allows(&on_time, 0);
    story.forbids(&[(0, 100 + DELAY_MS), (1, 5001)], "stamped after");
    story.forbids(&on_time[..1], "taken back");
}

#[test]
fn a_cancel_takes_what_came_before_it_and_nothing_else() {
    let story = Story::of(&[(0, At(500)), (100, Cancel), (200, At(500))]);
    story.allows(&[(2, 500)], 1);
    story.forbids(&[(0, 500), (2, 500)], "cancelled in time");
    story.forbids(&[], "was lost");
    story.forbids(&[(1, 500), (2, 500)], "it is a cancel");

    let late = Story::of(&[(0, At(500)), (490, Cancel)]);
    let mut crossing = Story::default();
    let number = crossing.send(0, At(500), Source::Idempotent(0));
    crossing.write(5, Cancel, Source::Idempotent(1));
    crossing.history.acknowledged(number, 20);
    for either_way in [late, crossing] {
        either_way.allows(&[(0, 500)], 0);
        either_way.allows(&[], 1);
    }
}

#[test]
fn only_what_is_committed_counts() {
    let cancelled = |end| Story::of(&[(0, At(500))]).transact(100, &[Cancel], end);
    cancelled(End::Aborted).forbids(&[], "was lost");
    cancelled(End::Committed(499)).forbids(&[(0, 500)], "cancelled in time");
    cancelled(End::Committed(500)).allows(&[(0, 500)], 0);

    let written = |end| Story::default().transact(0, &[At(500), At(500)], end);
    written(End::Aborted).forbids(&[(0, 500), (1, 500)], "it was aborted");
    written(End::Committed(50)).forbids(&[], "was lost");
    written(End::InDoubt).allows(&[], 0);
    written(End::InDoubt).allows(&[(0, 500), (1, 500)], 0);
    written(End::InDoubt).forbids(&[(0, 500)], "was lost");
}

#[test]
fn a_keys_timers_go_by_time_and_then_by_writing() {
    let (forwards, backwards) = ([(0, 9000), (1, 9000)], [(1, 9000), (0, 9000)]);
    for (first, second) in [(At(500), At(500)), (At(-900), At(-5)), (AfterDelay, AfterDelay)] {
        let story = Story::of(&[(0, first), (100, second)]);
        story.allows(&forwards, 0);
        story.forbids(&backwards, "overtaken");
    }
    let story = Story::of(&[(0, At(600)), (100, At(500))]);
    story.allows(&backwards, 0);
    story.forbids(&forwards, "overtaken");

    let past = Story::of(&[(0, At(-5)), (100, At(-900))]);
    past.allows(&forwards, 0);
    past.allows(&backwards, 0);

    let set_back = |by_ms| {
        let mut story = Story::of(&[(0, AfterDelay), (100, AfterDelay)]);
        story.history.clocks.jumps.push(Jump { from: 50, until: 500, by_ms });
        story
    };
    set_back(-9000).forbids(&backwards, "overtaken");
    set_back(-11_000).allows(&backwards, 0);
}

#[test]
fn distant_timers_stay_pending_unless_cancelled() {
    let story = Story::of(&[(0, Distant(FAR)), (100, Cancel), (200, Distant(FAR + 2))]);
    let pending = |listed: &[i64]| Outcome {
        listed: listed.into(),
        pending: listed.len() as u64,
        ..story.outcome(&[], 1)
    };
    story.history.check(&pending(&[FAR + 2]), None).unwrap();
    story.rejects(&pending(&[]), None, "was lost");
    story.rejects(&pending(&[FAR, FAR + 2]), None, "cancelled in time");
    story.rejects(&pending(&[500, FAR + 2]), None, "still pending");
}

#[test]
fn a_loss_excuses_only_what_was_sent_before_it_and_nothing_early() {
    let story = Story::of(&[(0, At(500)), (200, At(500))]);
    for delivered in [&[(1, 500)][..], &[(0, 500), (1, 500), (0, 500)]] {
        story.history.check(&story.outcome(delivered, 0), Some(100)).unwrap();
    }
    story.rejects(&story.outcome(&[(0, 500)], 0), Some(100), "was lost");
    story.rejects(&story.outcome(&[(1, 500), (1, 500)], 0), Some(100), "twice");
    story.rejects(&story.outcome(&[(0, 499), (1, 500)], 0), Some(100), "early");
}

/// The hashes are those of Kafka's own test of murmur2.
#[test]
fn keys_are_hashed_as_in_java() {
    for (key, hash) in [("21", -973932308), ("foobar", -790332482), ("a-little-bit-long-string", -985981536)]
    {
        assert_eq!(java_partition(key, usize::MAX), (hash & i32::MAX) as usize);
    }
}
