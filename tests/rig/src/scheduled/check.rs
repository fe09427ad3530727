//! Judging what became of a [`History`], by the promises in `docs/timers.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::records::RecordBatchDecoder;

use super::{Ask, DELAY_MS, End, History, Sent, Source, number_in};
use crate::batch::Stored;

/// While clocks go back by no more than this, a record never counts as having arrived before an earlier one.
const STEADY_MS: i64 = 10_000;

/// A record of the target.
#[derive(Clone, Debug, PartialEq)]
pub struct Delivered {
    pub timestamp: i64,
    pub key: Option<String>,
    pub value: String,
    pub headers: Vec<(String, String)>,
}

impl Delivered {
    pub fn all_of(batch: &Stored) -> Result<Vec<Delivered>> {
        let text = |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned();
        let records = RecordBatchDecoder::decode(&mut batch.bytes.clone())?.records;
        let delivered = records.iter().map(|record| Delivered {
            timestamp: record.timestamp,
            key: record.key.as_deref().map(|key| text(Some(key))),
            value: text(record.value.as_deref()),
            headers: record
                .headers
                .iter()
                .map(|(name, it)| (name.to_string(), text(it.as_deref())))
                .collect(),
        });
        Ok(delivered.collect())
    }
}

/// What a cluster at rest holds, and what it reports.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// By partition.
    pub target: Vec<Vec<Delivered>>,
    /// The due times of the pending records.
    pub listed: Vec<i64>,
    pub pending: u64,
    pub delivered: u64,
    pub cancelled: u64,
}

/// How many records each check had a say on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub delivered: u64,
    pub pending: u64,
    /// Those that a cancel had to take.
    pub cancelled: u64,
    pub aborted: u64,
    /// Pairs of one key that could come in only one order.
    pub ordered: u64,
}

impl History {
    /// What was sent by `lost_until`, when the cluster may have lost writes, may be missing or repeated, and its
    /// cancels and transactions may have gone either way.
    pub fn check(&self, outcome: &Outcome, lost_until: Option<i64>) -> Result<Tally> {
        let mut check =
            Check { history: self, lost_until, present: BTreeMap::new(), committed: BTreeSet::new() };
        let (mut tally, mut by_key) = (Tally::default(), BTreeMap::<_, Vec<_>>::new());
        check.target(&outcome.target)?;
        check.listing(&outcome.listed)?;
        for sent in &self.sent {
            by_key.entry(sent.write.key.as_deref()).or_default().push(sent);
        }
        for (key, writes) in by_key {
            let (cancels, records): (Vec<&Sent>, Vec<_>) =
                writes.into_iter().partition(|it| it.write.ask == Ask::Cancel);
            records.iter().try_for_each(|record| check.fate(record, &cancels, &mut tally))?;
            if key.is_some() {
                tally.ordered += check.order(&records)?;
            }
        }
        check.counts(outcome)?;
        Ok(tally)
    }
}

struct Check<'a> {
    history: &'a History,
    lost_until: Option<i64>,
    /// By number: its place in its partition of the target, or none if it is pending.
    present: BTreeMap<usize, Option<usize>>,
    /// The transactions of those records, which settles any that were in doubt.
    committed: BTreeSet<usize>,
}

impl Check<'_> {
    fn is_excused(&self, sent: &Sent) -> bool {
        let began = match sent.route.source {
            Source::Idempotent(_) => sent.at,
            Source::Transaction(index) => self.history.transactions[index].began,
        };
        self.lost_until.is_some_and(|until| began <= until)
    }

    /// As if every write were a transaction.
    fn end(&self, sent: &Sent) -> End {
        match (sent.route.source, sent.acknowledged) {
            _ if self.is_excused(sent) => End::InDoubt,
            (Source::Idempotent(_), Some((at, _))) => End::Committed(at),
            (Source::Idempotent(_), None) => End::InDoubt,
            (Source::Transaction(index), _) => match self.history.transactions[index].end {
                End::InDoubt if self.committed.contains(&index) => End::Committed(i64::MAX),
                end => end,
            },
        }
    }

    /// By when the brokers had it, if they ever did.
    fn arrived_by(&self, sent: &Sent) -> i64 {
        sent.acknowledged.filter(|_| !self.is_excused(sent)).map_or(i64::MAX, |(at, _)| at)
    }

    /// The earliest and the latest that its due time can be.
    fn due(&self, sent: &Sent) -> (i64, i64) {
        let (clocks, by) = (&self.history.clocks, self.arrived_by(sent));
        let (earliest, latest) = (clocks.earliest(sent.at, by), clocks.latest(by));
        match sent.write.ask {
            Ask::At(time) | Ask::Distant(time) => (time, time),
            Ask::AfterDelay | Ask::Cancel => (earliest + DELAY_MS, latest.saturating_add(DELAY_MS)),
        }
    }

    /// Whether the first was written before the second, for certain.
    fn precedes(&self, first: &Sent, second: &Sent) -> bool {
        let is_acknowledged = first.acknowledged.is_some_and(|(_, next)| next <= second.write.number);
        let is_ahead = first.route == second.route && first.write.number < second.write.number;
        (is_acknowledged || is_ahead) && !self.is_excused(first) && !self.is_excused(second)
    }

    fn note(&mut self, sent: &Sent, place: Option<usize>) -> Result<()> {
        let is_first = self.present.insert(sent.write.number, place).is_none();
        ensure!(is_first || self.is_excused(sent), "{sent} is there twice");
        if let Source::Transaction(index) = sent.route.source {
            self.committed.insert(index);
        }
        Ok(())
    }

    fn target(&mut self, target: &[Vec<Delivered>]) -> Result<()> {
        let history = self.history;
        for (partition, records) in target.iter().enumerate() {
            for (place, record) in records.iter().enumerate() {
                let sent = number_in(&record.value).and_then(|number| history.sent.get(number));
                let sent = sent.with_context(|| format!("nobody wrote {record:?}"))?;
                let (write, stamp, due) = (&sent.write, record.timestamp, self.due(sent).0);
                self.note(sent, Some(place))?;
                ensure!(write.ask != Ask::Cancel, "{sent} was delivered, though it is a cancel");
                ensure!(
                    (&record.key, &record.value, &*record.headers)
                        == (&write.key, &write.value(), write.header().as_slice()),
                    "{sent} was changed to {record:?}"
                );
                ensure!(
                    write.key.as_ref().is_none_or(|key| java_partition(key, target.len()) == partition),
                    "{sent} is in the wrong partition, {partition}"
                );
                ensure!(stamp >= due, "{sent} is stamped {} ms early", due - stamp);
                if let Some(seen) = sent.seen.map(|seen| history.clocks.latest(seen)) {
                    ensure!(seen >= due, "{sent} was seen {} ms early", due - seen);
                    ensure!(stamp <= seen || self.is_excused(sent), "{sent} is stamped after its delivery");
                }
            }
        }
        Ok(())
    }

    fn listing(&mut self, listed: &[i64]) -> Result<()> {
        let distant = self.history.sent.iter().filter_map(|sent| match sent.write.ask {
            Ask::Distant(time) => Some((time, sent)),
            _ => None,
        });
        let distant = BTreeMap::from_iter(distant);
        listed.iter().try_for_each(|due| {
            self.note(distant.get(due).with_context(|| format!("a record is still pending for {due}"))?, None)
        })
    }

    fn fate(&self, record: &Sent, cancels: &[&Sent], tally: &mut Tally) -> Result<()> {
        let (place, end) = (self.present.get(&record.write.number), self.end(record));
        let is_in_time = |cancel: &Sent| match self.end(cancel) {
            End::Committed(_) if matches!(record.write.ask, Ask::Distant(_)) => true,
            End::Committed(at) => self.history.clocks.latest(at) < self.due(record).0,
            End::Aborted | End::InDoubt => false,
        };
        let winner = cancels.iter().find(|cancel| self.precedes(record, cancel) && is_in_time(cancel));
        if let Some(place) = place {
            let what = if place.is_some() { "was delivered" } else { "is pending" };
            ensure!(end != End::Aborted, "{record} {what}, though it was aborted");
            if let Some(cancel) = winner {
                bail!("{record} {what}, though it was cancelled in time by {cancel}");
            }
            *(if place.is_some() { &mut tally.delivered } else { &mut tally.pending }) += 1;
            return Ok(());
        }
        ensure!(record.seen.is_none() || self.is_excused(record), "{record} was seen, and taken back");
        let may_take = |cancel: &&Sent| self.end(cancel) != End::Aborted && !self.precedes(cancel, record);
        match end {
            End::Aborted => tally.aborted += 1,
            End::InDoubt => {}
            End::Committed(_) => {
                ensure!(cancels.iter().any(may_take), "{record} was lost, for no cancel may take it");
                tally.cancelled += u64::from(winner.is_some());
            }
        }
        Ok(())
    }

    fn must_go_first(&self, first: &Sent, second: &Sent) -> bool {
        let (clocks, by) = (&self.history.clocks, self.arrived_by(second));
        let is_steady = clocks.spread_ms(first.at - STEADY_MS, by) + 2 * clocks.skew_ms <= STEADY_MS;
        let are_delayed = first.write.ask == Ask::AfterDelay && second.write.ask == Ask::AfterDelay;
        let (latest, earliest) = (self.due(first).1, self.due(second).0);
        match self.precedes(first, second) {
            true => latest <= earliest || are_delayed && is_steady,
            // The second may have gone before the first arrived.
            false => latest.max(clocks.latest(self.arrived_by(first))) < earliest,
        }
    }

    /// Of one key's records. Returns how many pairs had only one order.
    fn order(&self, records: &[&Sent]) -> Result<u64> {
        let kept = records.iter().filter(|sent| !self.is_excused(sent));
        let placed = kept.filter_map(|sent| Some((*sent, (*self.present.get(&sent.write.number)?)?)));
        let (placed, mut pairs) = (Vec::from_iter(placed), 0);
        for (first, place) in &placed {
            for (second, other) in placed.iter().filter(|(second, _)| self.must_go_first(first, second)) {
                ensure!(place < other, "{first} was overtaken by {second}");
                pairs += 1;
            }
        }
        Ok(pairs)
    }

    fn counts(&self, Outcome { target, listed, pending, delivered, cancelled }: &Outcome) -> Result<()> {
        ensure!(*pending == listed.len() as u64, "{pending} count as pending, and {} are", listed.len());
        if self.lost_until.is_some() {
            return Ok(());
        }
        let stored = target.iter().map(Vec::len).sum::<usize>();
        ensure!(*delivered == stored as u64, "{delivered} count as delivered, and {stored} were");
        let gone = self.history.sent.iter().filter(|sent| sent.write.ask != Ask::Cancel);
        let gone = gone.filter(|sent| !self.present.contains_key(&sent.write.number));
        let ends = Vec::from_iter(gone.map(|sent| self.end(sent)).filter(|end| *end != End::Aborted));
        let (least, most) = (ends.iter().filter(|end| **end != End::InDoubt).count(), ends.len());
        ensure!(
            (least..=most).contains(&(*cancelled as usize)),
            "{cancelled} count as cancelled, and {least} to {most} were"
        );
        Ok(())
    }
}

impl fmt::Display for Sent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Sent { write, route, at, acknowledged, .. } = self;
        let (key, acknowledged) = (write.key.as_deref().unwrap_or("no key"), acknowledged.map(|(at, _)| at));
        write!(
            f,
            "write {} ({key}, {:?}, {route:?}, sent {at}, answered {acknowledged:?})",
            write.number, write.ask
        )
    }
}

/// Kafka's murmur2, written apart from the broker's own code.
pub fn java_partition(key: &str, partitions: usize) -> usize {
    const M: u32 = 0x5bd1_e995;
    let (words, rest) = key.as_bytes().as_chunks::<4>();
    let mut hash = words.iter().fold(0x9747_b28c ^ key.len() as u32, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(M);
        hash.wrapping_mul(M) ^ (word ^ word >> 24).wrapping_mul(M)
    });
    if !rest.is_empty() {
        hash = (hash ^ rest.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte))).wrapping_mul(M);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(M);
    ((hash ^ hash >> 15) & 0x7fff_ffff) as usize % partitions
}
