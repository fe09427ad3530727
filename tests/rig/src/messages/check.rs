//! Judging what became of a [`History`], by the promises in `docs/rocketmq.md`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::outcome::header;
use super::{
    Delivery, Ending, GROUPS, History, Kind, Letter, Local, MAX_DELIVERIES, Outcome, PARTITIONS, Place,
    Recall, Sent,
};
use crate::scheduled::{Clocks, java_partition};

/// How many messages each check had a say on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub plain: u64,
    pub delayed: u64,
    pub recalled: u64,
    pub committed: u64,
    pub rolled_back: u64,
    /// Of the two before, those that only a check could settle.
    pub committed_by_check: u64,
    pub rolled_back_by_check: u64,
    /// These count once for each group.
    pub consumed: u64,
    pub redelivered: u64,
    pub dead: u64,
    /// Those that had to wait for another of their message group.
    pub ordered: u64,
}

impl History {
    /// What was sent by `lost_until`, when the cluster may have lost writes, may be missing or repeated, and its recall
    /// may be undone. Records and what groups made of them are then lost apart, so groups are not judged.
    pub fn check(&self, outcome: &Outcome, clocks: &Clocks, lost_until: Option<i64>) -> Result<Tally> {
        if let Some(surprise) = &self.surprise {
            bail!("no fault explains this: {surprise}");
        }
        let mut check = Check { history: self, outcome, clocks, tally: Tally::default() };
        let places = check.places()?;
        self.deliveries.iter().try_for_each(|delivery| check.timing(delivery))?;
        for sent in &self.sent {
            let is_excused = lost_until.is_some_and(|until| sent.at <= until);
            check.fate(sent, &places[sent.number], is_excused).with_context(|| format!("{sent:?}"))?;
        }
        if lost_until.is_none() {
            check.order_of_sends()?;
            for (index, group) in GROUPS.iter().enumerate() {
                check.group(index).context(group.name)?;
            }
        }
        Ok(check.tally)
    }
}

struct Check<'a> {
    history: &'a History,
    outcome: &'a Outcome,
    clocks: &'a Clocks,
    tally: Tally,
}

impl Check<'_> {
    /// Where the log has each message, by its number.
    fn places(&self) -> Result<Vec<Vec<Place>>> {
        let mut places = vec![Vec::new(); self.history.sent.len()];
        for (place, record) in &self.outcome.log {
            let sent =
                self.history.with_body(&record.value).with_context(|| format!("nobody sent {record:?}"))?;
            ensure!(
                (&record.key, header(record, "message-id"), header(record, "tag"))
                    == (&sent.message_group, Some(&*sent.id()), Some(sent.tag)),
                "{sent:?} was changed to {record:?}"
            );
            ensure!(
                record
                    .key
                    .as_ref()
                    .is_none_or(|key| java_partition(key, PARTITIONS as usize) == place.0 as usize),
                "{sent:?} is in the wrong partition"
            );
            let earliest = match sent.kind {
                Kind::Delayed { due, .. } => due,
                Kind::Half { local: Local::Committed(at), .. } => self.clocks.earliest(at, i64::MAX),
                _ => i64::MIN,
            };
            ensure!(
                record.timestamp >= earliest,
                "{sent:?} is stamped {} ms early",
                earliest - record.timestamp
            );
            places[sent.number].push(*place);
        }
        Ok(places)
    }

    /// No loss excuses this.
    fn timing(&self, delivery: &Delivery) -> Result<()> {
        let sent =
            self.history.with_body(&delivery.body).with_context(|| format!("nobody sent {delivery:?}"))?;
        let is_in_time = match sent.kind {
            Kind::Plain => true,
            Kind::Delayed { due, .. } => self.clocks.latest(delivery.arrived) >= due,
            Kind::Half { local, .. } => matches!(local, Local::Committed(at) if at <= delivery.arrived),
        };
        ensure!(is_in_time, "{sent:?} was visible before its time, at {}", delivery.arrived);
        ensure!(sent.tag != GROUPS[delivery.group].unwanted, "the filter has let through {delivery:?}");
        Ok(())
    }

    fn fate(&mut self, sent: &Sent, places: &[Place], is_excused: bool) -> Result<()> {
        let (tally, is_there) = (&mut self.tally, !places.is_empty());
        if let Kind::Half { local, .. } = sent.kind {
            ensure!(local != Local::Open, "its local transaction is still open");
            ensure!(local != Local::RolledBack || !is_there, "it is in the log, though it was rolled back");
        }
        if is_excused {
            return Ok(());
        }
        ensure!(sent.refusal.is_none(), "the brokers have forgotten it, or hold another decision");
        // A plain message is written again when the answer to an attempt is lost.
        ensure!(places.len() <= 1 || sent.kind == Kind::Plain, "it is there twice: {places:?}");
        let Some(offset) = sent.acknowledged else { return Ok(()) };
        match sent.kind {
            Kind::Plain => {
                ensure!(places.iter().any(|place| place.1 == offset), "it was lost, or moved to {places:?}");
                tally.plain += 1;
            }
            Kind::Delayed { recall: Recall::InDoubt, .. } => {}
            Kind::Delayed { recall: Recall::Done, .. } => {
                ensure!(!is_there, "it is in the log, though it was recalled");
                tally.recalled += 1;
            }
            Kind::Delayed { due, recall } => {
                ensure!(is_there, "it was lost");
                let was_in_time = matches!(recall, Recall::TooLate(at) if self.clocks.latest(at) < due);
                ensure!(!was_in_time, "its recall was refused before it was due");
                tally.delayed += 1;
            }
            Kind::Half { local: Local::Committed(_), is_orphan } => {
                ensure!(is_there, "it was lost");
                tally.committed += 1;
                tally.committed_by_check += u64::from(is_orphan);
            }
            Kind::Half { is_orphan, .. } => {
                tally.rolled_back += 1;
                tally.rolled_back_by_check += u64::from(is_orphan);
            }
        }
        Ok(())
    }

    /// Each FIFO message was acknowledged before the next was sent.
    fn order_of_sends(&self) -> Result<()> {
        let mut latest = BTreeMap::new();
        for sent in
            self.history.sent.iter().filter(|it| it.message_group.is_some() && it.acknowledged.is_some())
        {
            let before = latest.insert(&sent.message_group, sent.acknowledged).flatten();
            ensure!(
                before < sent.acknowledged,
                "{sent:?} was stored before an earlier one of its message group"
            );
        }
        Ok(())
    }

    /// The group's queues are empty.
    fn group(&mut self, group: usize) -> Result<()> {
        let Outcome { log, letters } = self.outcome;
        let is_stored = |place, body: &str| log.get(place).is_some_and(|record| record.value == body);
        let (mut by_place, mut dead) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for delivery in self.history.deliveries.iter().filter(|it| it.group == group) {
            ensure!(is_stored(&delivery.place, &delivery.body), "the log does not have {delivery:?}");
            by_place.entry(delivery.place).or_default().push(delivery);
        }
        by_place.values_mut().for_each(|all| all.sort_by_key(|it| it.attempt));
        for letter in letters.iter().filter(|it| it.group == group) {
            ensure!(is_stored(&letter.place, &letter.body), "the log does not have {letter:?}");
            dead.insert(letter.place, letter);
        }
        let mut before = BTreeMap::new();
        for (place, record) in log.iter().filter(|(_, it)| header(it, "tag") != Some(GROUPS[group].unwanted))
        {
            let (all, letter) = (by_place.get(place).map_or(&[][..], |all| all), dead.get(place).copied());
            self.consumption(all, letter).with_context(|| format!("{place:?}: {all:?}, {letter:?}"))?;
            // Its deliveries may all have been lost on their way.
            let (Some(first), Some(last), Some(key)) = (all.first(), all.last(), &record.key) else {
                continue;
            };
            if let Some(earlier) = before.insert(key, (*last, letter)).filter(|_| GROUPS[group].is_fifo) {
                let ended = match earlier {
                    (Delivery { ending: Some((_, at)), .. }, None) => *at,
                    (earlier, _) => earlier.asked,
                };
                ensure!(ended <= first.arrived, "{first:?} overtook {earlier:?}, of its message group");
                self.tally.ordered += 1;
            }
        }
        Ok(())
    }

    /// Of one record by one group. The deliveries are in the order of their attempts.
    fn consumption(&mut self, all: &[&Delivery], letter: Option<&Letter>) -> Result<()> {
        for [one, next] in all.array_windows() {
            ensure!(!one.is_confirmed, "it was delivered again after it was settled");
            ensure!(one.attempt < next.attempt && one.asked <= next.arrived, "its attempts are miscounted");
            // The time is stored by one broker's clock, and a new leader reads it by another.
            let is_steady = self.clocks.spread_ms(one.asked, next.arrived) == 0;
            let early_ms = one.invisible_until - next.arrived;
            ensure!(
                early_ms <= 2 * self.clocks.skew_ms || !is_steady,
                "it was invisible for {early_ms} ms too few"
            );
            self.tally.redelivered += 1;
        }
        ensure!(
            all.iter().all(|it| (1..=MAX_DELIVERIES).contains(&it.attempt)),
            "it was delivered too often"
        );
        ensure!(!all.iter().any(|it| it.took_old_handle), "a handle was taken after it had been replaced");
        let ending = all.last().and_then(|last| Some((last.ending?.0, last.is_confirmed)));
        match (ending, letter) {
            (Some((Ending::Acknowledged, _)), None) => self.tally.consumed += 1,
            (_, None) => bail!("it vanished: it was neither acknowledged nor dead-lettered"),
            (Some((Ending::Acknowledged, true)), Some(_)) => {
                bail!("it was acknowledged, and has a dead letter")
            }
            (ending, Some(letter)) => {
                let was_given_up = matches!(ending, Some((Ending::GivenUp, _)));
                ensure!(was_given_up || letter.deliveries == MAX_DELIVERIES, "it was given up too soon");
                self.tally.dead += 1;
            }
        }
        Ok(())
    }
}
