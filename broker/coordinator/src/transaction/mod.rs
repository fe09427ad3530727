//! The transactional ids of one partition of `__transaction_state`: [`TransactionShard`].
//!
//! A transaction's outcome is final once its `Prepare` record is committed. The driver then writes
//! its markers, through any failover, and reports back with [`TransactionShard::complete`].

mod record;
mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use record::{Producer, State, Transaction, TransactionRecord};
pub use rules::LAST_EPOCH;
use tailrace_types::{ProducerId, Timestamp};

use crate::settings::MAX_NAME_BYTES;
use crate::{Effects, Machine, Now, Pressure, Ticket};

/// A producer has one request under way, and perhaps some that it gave up on.
const MAX_WAITERS: usize = 16;

#[derive(Clone, Debug)]
pub struct TransactionSettings {
    /// `transaction.max.timeout.ms`
    pub max_timeout: Duration,
    /// `transactional.id.expiration.ms`
    pub id_expiration: Duration,
    /// The memory, roughly counted, past which a shard takes no new ids.
    pub max_shard_bytes: usize,
}

impl Default for TransactionSettings {
    fn default() -> Self {
        Self {
            max_timeout: Duration::from_secs(15 * 60),
            id_expiration: Duration::from_secs(7 * 24 * 60 * 60),
            // About 50,000 ids.
            max_shard_bytes: 16 << 20,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransactionError {
    #[error("the transactional id is empty or longer than 32767 bytes")]
    InvalidId,
    #[error("the timeout is not within 1 ms and transaction.max.timeout.ms")]
    InvalidTimeout,
    #[error("the transactional id has expired, or belongs to another producer")]
    UnknownProducer,
    #[error("a newer producer has this transactional id, or the transaction has timed out")]
    Fenced,
    #[error("the last transaction is still ending")]
    Concurrent,
    #[error("the transaction has not begun, or has ended the other way")]
    InvalidState,
    #[error(
        "transactional ids fill their share of the broker's memory, or their limit of {0} bytes in this partition \
         of the transaction topic; reuse ids, or add memory"
    )]
    ShardFull(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct End {
    pub producer: Producer,
    pub commit: bool,
    /// The producer expects a new epoch for its next transaction (KIP-890).
    pub new_epoch: bool,
    /// An unused id, which a producer at [`LAST_EPOCH`] needs for that.
    pub spare: Option<ProducerId>,
}

#[derive(Debug)]
pub struct TransactionShard {
    settings: TransactionSettings,
    transactions: BTreeMap<Arc<str>, Transaction>,
    bytes: usize,
    /// When each open transaction times out, and the same in order of time.
    deadlines: BTreeMap<Arc<str>, Instant>,
    timeouts: BTreeSet<(Instant, Arc<str>)>,
    /// Decided transactions that the driver has not been told of.
    unannounced: BTreeSet<Arc<str>>,
    waiters: BTreeMap<Arc<str>, Vec<Ticket>>,
    pub pressure: Pressure,
}

impl TransactionShard {
    pub fn new(settings: TransactionSettings) -> Self {
        let (transactions, deadlines, timeouts, unannounced, waiters) = Default::default();
        Self {
            settings,
            transactions,
            bytes: 0,
            deadlines,
            timeouts,
            unannounced,
            waiters,
            pressure: Pressure::None,
        }
    }

    /// The memory that counts against [`TransactionSettings::max_shard_bytes`].
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn transactions(&self) -> &BTreeMap<Arc<str>, Transaction> {
        &self.transactions
    }

    /// `known` is what a producer has that recovers from an error, and `spare` an unused id.
    pub fn init(
        &mut self,
        id: &str,
        (known, timeout_ms): (Option<Producer>, i32),
        spare: ProducerId,
        now: Now,
        effects: &mut Effects<Self>,
    ) -> Result<Producer, TransactionError> {
        check_id(id)?;
        if timeout_ms <= 0 || timeout_ms as u128 > self.settings.max_timeout.as_millis() {
            return Err(TransactionError::InvalidTimeout);
        }
        let next = match self.transactions.get(id) {
            Some(current) => current.initialised(known, timeout_ms, spare, now.wall)?,
            None if self.bytes >= self.settings.max_shard_bytes || self.pressure != Pressure::None => {
                return Err(self.full());
            }
            None => Some(Transaction::first(spare, timeout_ms, now.wall)),
        };
        let is_ending = next.as_ref().is_some_and(|next| next.state.is_ending());
        let producer = self.store(id, next, effects);
        if is_ending { Err(TransactionError::Concurrent) } else { Ok(producer) }
    }

    /// Makes partitions part of the producer's transaction, which begins with the first.
    pub fn add(
        &mut self,
        id: &str,
        producer: Producer,
        partitions: &[(&str, i32)],
        now: Now,
        effects: &mut Effects<Self>,
    ) -> Result<(), TransactionError> {
        let Some(next) = self.find(id)?.with(producer, partitions, now.wall)? else { return Ok(()) };
        // Known ids go on working in a full shard, as far as twice its limit.
        if self.bytes >= 2 * self.settings.max_shard_bytes {
            return Err(self.full());
        }
        if !self.deadlines.contains_key(id) {
            self.time_out(id.into(), now.instant, next.timeout_ms.into());
        }
        self.store(id, Some(next), effects);
        Ok(())
    }

    /// The transaction that the producer may write to, if it is not fenced.
    pub fn admit(&self, id: &str, producer: Producer) -> Result<&Transaction, TransactionError> {
        let transaction = self.find(id)?;
        transaction.admit(producer).map(|()| transaction)
    }

    /// Returns the producer for the next transaction.
    pub fn end(
        &mut self,
        id: &str,
        end: &End,
        now: Now,
        effects: &mut Effects<Self>,
    ) -> Result<Producer, TransactionError> {
        let next = self.find(id)?.ended(end, now.wall)?;
        Ok(self.store(id, next, effects))
    }

    /// The ids whose markers the driver must now write. Each decision is returned once.
    pub fn take_decided(&mut self) -> BTreeSet<Arc<str>> {
        std::mem::take(&mut self.unannounced)
    }

    /// The markers of the decision that was made at `decided` are all committed.
    pub fn complete(&mut self, id: &str, decided: Timestamp, effects: &mut Effects<Self>) {
        if let Some(current) =
            self.transactions.get(id).filter(|it| it.state.is_ending() && it.updated == decided)
        {
            self.store(id, Some(current.completed()), effects);
            effects.replies.extend(self.waiters.remove(id).into_iter().flatten().map(|ticket| (ticket, ())));
        }
    }

    /// Answers the ticket once no transaction of this id is ending, or when newer tickets crowd it out.
    pub fn await_end(&mut self, id: &str, ticket: Ticket, effects: &mut Effects<Self>) {
        let Some((id, _)) = self.transactions.get_key_value(id).filter(|(_, it)| it.state.is_ending()) else {
            return effects.replies.push((ticket, ()));
        };
        let waiters = self.waiters.entry(id.clone()).or_default();
        waiters.push(ticket);
        effects
            .replies
            .extend(waiters.drain(..waiters.len().saturating_sub(MAX_WAITERS)).map(|oldest| (oldest, ())));
    }

    /// Tombstones the ids that have long had no transaction.
    pub fn expire_ids(&self, now: Now, effects: &mut Effects<Self>) {
        let idle =
            self.transactions.iter().filter(|(_, it)| it.state != State::Ongoing && !it.state.is_ending());
        let limit_ms = self.settings.id_expiration.as_millis() as i64;
        let expired = idle.filter(|(_, it)| now.wall.0.saturating_sub(it.updated.0) >= limit_ms);
        effects.records.extend(expired.map(|(id, _)| TransactionRecord { id: id.clone(), value: None }));
    }

    fn find(&self, id: &str) -> Result<&Transaction, TransactionError> {
        check_id(id)?;
        self.transactions.get(id).ok_or(TransactionError::UnknownProducer)
    }

    fn full(&self) -> TransactionError {
        TransactionError::ShardFull(self.settings.max_shard_bytes)
    }

    /// Returns the producer that may go on, with or without a change.
    fn store(&self, id: &str, next: Option<Transaction>, effects: &mut Effects<Self>) -> Producer {
        let producer = next.as_ref().unwrap_or_else(|| &self.transactions[id]).successor();
        effects.records.extend(next.map(|next| TransactionRecord { id: id.into(), value: Some(next) }));
        producer
    }

    fn time_out(&mut self, id: Arc<str>, now: Instant, after_ms: i64) {
        let deadline = now + Duration::from_millis(after_ms.max(0) as u64);
        self.deadlines.insert(id.clone(), deadline);
        self.timeouts.insert((deadline, id));
    }
}

impl Machine for TransactionShard {
    type Record = TransactionRecord;
    type Reply = ();

    fn replay(&mut self, TransactionRecord { id, value }: TransactionRecord) {
        let state = value.as_ref().map(|value| value.state);
        if state != Some(State::Ongoing)
            && let Some(deadline) = self.deadlines.remove(&id)
        {
            self.timeouts.remove(&(deadline, id.clone()));
        }
        match state.is_some_and(State::is_ending) {
            true => self.unannounced.insert(id.clone()),
            false => self.unannounced.remove(&id),
        };
        self.bytes -= self.transactions.remove(&id).map_or(0, |old| id.len() + old.bytes());
        if let Some(value) = value {
            self.bytes += id.len() + value.bytes();
            self.transactions.insert(id, value);
        }
    }

    fn resume(&mut self, now: Now) {
        let open = self.transactions.iter().filter(|(_, it)| it.state == State::Ongoing);
        let left = open.map(|(id, it)| {
            let spent_ms = it.started.map_or(0, |started| now.wall.0.saturating_sub(started.0).max(0));
            (id.clone(), i64::from(it.timeout_ms).saturating_sub(spent_ms))
        });
        left.collect::<Vec<_>>()
            .into_iter()
            .for_each(|(id, left_ms)| self.time_out(id, now.instant, left_ms));
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.timeouts.first().map(|(at, _)| *at)
    }

    fn expire(&mut self, now: Now, effects: &mut Effects<Self>) {
        while self.next_deadline().is_some_and(|deadline| deadline <= now.instant)
            && let Some((_, id)) = self.timeouts.pop_first()
        {
            self.deadlines.remove(&id);
            tracing::info!(transactional_id = &*id, "aborting a transaction that has timed out");
            self.store(&id, Some(self.transactions[&id].fenced(now.wall)), effects);
        }
    }
}

fn check_id(id: &str) -> Result<(), TransactionError> {
    if (1..=MAX_NAME_BYTES).contains(&id.len()) { Ok(()) } else { Err(TransactionError::InvalidId) }
}
