//! A transactional producer under either protocol, and a `read_committed` consumer of what it writes.
//!
//! Transaction `n` writes `n` to both of the ledger's partitions, sets or deletes one key of the
//! table, and commits `n` as an offset. So the ledger says what the other two must hold.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::OffsetFetchRequest;
use tailrace_client::{Connection, CoordinatorKey};
use tailrace_rig::transaction::{self, Transactional};
use tailrace_rig::{Batch, Entry, Producer, check, committed_entries, fetch_request, table_of, text};

use super::{LEDGER, Place, Stage, TABLE};
use crate::machine::wall_clock_ms;
use crate::timeline::Cut;

const ID: &str = "transactor";
const TIMEOUT_MS: i32 = 4000;
const KEYS: i64 = 7;
const PLACES: [Place; 3] =
    [Place { topic: LEDGER, index: 0 }, Place { topic: LEDGER, index: 1 }, Place { topic: TABLE, index: 0 }];

#[derive(Default)]
struct Notes {
    /// Only these may ever be read.
    asked_to_commit: BTreeSet<i64>,
    /// Acknowledged or read, so that they must stay.
    committed: BTreeSet<i64>,
}

pub fn row_of(number: i64) -> Entry {
    Entry {
        offset: number,
        key: (number % KEYS).to_string(),
        value: (number % 3 != 0).then(|| number.to_string()),
    }
}

/// A power cut to all may take half of a transaction, which is past the promise.
fn violated(stage: &Stage, why: String) {
    let mut history = stage.history.lock();
    if history.blackouts.is_empty() {
        history.violated(why);
    }
}

pub async fn run(stage: Arc<Stage>) {
    let (stage, notes) = (&*stage, &RefCell::default());
    tokio::join!(biased; produce(stage, notes), consume(stage, notes));
    if stage.history.lock().blackouts.is_empty() {
        let verdict = stage.insist(async || audit(stage, notes).await).await;
        verdict.unwrap_or_else(|why| violated(stage, why.to_string()));
    }
}

async fn produce(stage: &Stage, notes: &RefCell<Notes>) {
    let mut number = 0;
    loop {
        // This also aborts what the last one left open.
        let mut session = stage.insist(async || Session::start(stage).await).await;
        if stage.is_stopping() {
            return;
        }
        while !stage.is_stopping() {
            number += 1;
            if let Err(error) = session.transact(number, notes).await {
                tracing::debug!("transaction {number}: {error:#}");
                break;
            }
            stage.history.lock().progressed(ID);
            stage.pause(100).await;
        }
    }
}

struct Session<'a> {
    stage: &'a Stage,
    own: Transactional,
    /// KIP-890's protocol, in which a request can be sent again whatever became of it.
    is_new: bool,
    sequence: i32,
}

impl<'a> Session<'a> {
    async fn start(stage: &'a Stage) -> Result<Session<'a>> {
        let reply = coordinator(stage).await?.call(4, &transaction::init(ID, TIMEOUT_MS)).await?;
        check(reply.error_code)?;
        Ok(Session {
            stage,
            own: Transactional::new(ID, &reply),
            is_new: stage.rng.lock().bool(),
            sequence: 0,
        })
    }

    async fn transact(&mut self, number: i64, notes: &RefCell<Notes>) -> Result<()> {
        let (stage, own, fate) = (self.stage, &self.own, self.stage.rng.lock().u8(..20));
        if !self.is_new {
            let mut coordinator = coordinator(stage).await?;
            for (topic, partitions) in [(LEDGER, &[0, 1][..]), (TABLE, &[0])] {
                let reply = coordinator.call(3, &own.add(topic, partitions)).await?;
                check(reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code)?;
            }
            check(coordinator.call(3, &own.add_group(ID)).await?.error_code)?;
        }
        let write = async |place: Place| {
            let Entry { key, value, .. } = row_of(number);
            let value = if place.topic == TABLE { value } else { Some(number.to_string()) };
            let mut batch = Batch::keyed(wall_clock_ms(), [(&*key, value.as_deref())]);
            if place.topic != TABLE && number % 3 == 0 {
                batch = batch.gzipped(u16::MAX, &[]);
            }
            let request = own.produce(place.topic, place.index, batch, self.sequence);
            let send = async || {
                let reply =
                    stage.leader(place, &mut 0).await?.call(11 + i16::from(self.is_new), &request).await?;
                check(reply.responses[0].partition_responses[0].error_code)
            };
            stage.retry(true, send).await
        };
        let commit_offset = async || {
            let reply = group(stage)
                .await?
                .call(4 + i16::from(self.is_new), &own.commit_offset(ID, LEDGER, number))
                .await?;
            check(reply.topics[0].partitions[0].error_code)
        };
        tokio::try_join!(biased; write(PLACES[0]), write(PLACES[1]), write(PLACES[2]), stage.retry(self.is_new, commit_offset))?;
        ensure!(fate > 0, "it is left open");

        let commit = fate > 6;
        notes.borrow_mut().asked_to_commit.extend(commit.then_some(number));
        if commit {
            stage.history.lock().timeline.transactions_asked.note(number);
        }
        let end = async || {
            let reply = coordinator(stage).await?.call(4 + i16::from(self.is_new), &own.end(commit)).await?;
            check(reply.error_code)
                .map(|()| Producer { id: reply.producer_id.0, epoch: reply.producer_epoch })
        };
        let next = stage.retry(self.is_new, end).await?;
        notes.borrow_mut().committed.extend(commit.then_some(number));
        if commit {
            stage.history.lock().timeline.transactions_committed.note(number);
        }
        stage.history.lock().count(if commit { "transactions committed" } else { "transactions aborted" });
        (self.own.producer, self.sequence) =
            if self.is_new { (next, 0) } else { (own.producer, self.sequence + 1) };
        Ok(())
    }
}

async fn coordinator(stage: &Stage) -> Result<Connection> {
    stage.coordinator(CoordinatorKey::Transaction(ID)).await
}

async fn group(stage: &Stage) -> Result<Connection> {
    stage.coordinator(CoordinatorKey::Group(ID)).await
}

/// Returns whether the partition has nothing more, stable or not.
async fn fetch(
    leader: &mut Connection,
    place: Place,
    next: &mut i64,
    entries: &mut Vec<Entry>,
) -> Result<bool> {
    let reply = leader
        .call(12, &fetch_request(place.topic, [(place.index, *next)], 300).with_isolation_level(1))
        .await?;
    let fetched = reply.responses.first().and_then(|topic| topic.partitions.first()).context("no answer")?;
    entries.extend(committed_entries(fetched, next)?);
    Ok(*next >= fetched.high_watermark)
}

pub fn numbers(entries: &[Entry]) -> Vec<i64> {
    entries.iter().filter_map(|entry| entry.value.as_ref()?.parse().ok()).collect()
}

async fn consume(stage: &Stage, notes: &RefCell<Notes>) {
    let read_from_start = async || {
        let place = PLACES[stage.rng.lock().usize(..3)];
        let (mut leader, mut next) = (stage.leader(place, &mut 0).await?, 0);
        while !stage.is_stopping() {
            let mut entries = Vec::new();
            fetch(&mut leader, place, &mut next, &mut entries).await?;
            for number in numbers(&entries) {
                if !notes.borrow().asked_to_commit.contains(&number) {
                    violated(
                        stage,
                        format!("{place}: transaction {number} was read, though it was aborted or is open"),
                    );
                }
                if notes.borrow_mut().committed.insert(number) {
                    stage.history.lock().timeline.transactions_committed.note(number);
                }
            }
            stage.history.lock().timeline.reached(place, next);
            stage.history.lock().progressed("consumer of transactions");
        }
        Ok(())
    };
    stage.insist(read_from_start).await;
}

/// Holds a restored cluster to what had been asked and answered at its point.
pub async fn check_restored(stage: &Stage, old: &Stage, cut: Cut) -> Result<Result<()>> {
    let notes = {
        let timeline = &old.history.lock().timeline;
        Notes {
            asked_to_commit: timeline.transactions_asked.before(cut.until + 1).copied().collect(),
            committed: timeline.transactions_committed.before(cut.from).copied().collect(),
        }
    };
    audit(stage, &RefCell::new(notes)).await
}

/// The inner error is a broken promise.
async fn audit(stage: &Stage, notes: &RefCell<Notes>) -> Result<Result<()>> {
    let mut contents = Vec::new();
    for place in PLACES {
        let (mut leader, mut next, mut entries) = (stage.leader(place, &mut 0).await?, 0, Vec::new());
        while !fetch(&mut leader, place, &mut next, &mut entries).await? {}
        contents.push(entries);
    }
    let request = OffsetFetchRequest::default()
        .with_group_id(text(ID).into())
        .with_topics(None)
        .with_require_stable(true);
    let reply = group(stage).await?.call(7, &request).await?;
    check(reply.error_code)?;
    let offset = reply.topics.first().and_then(|topic| topic.partitions.first());
    let offset = offset.map(|it| check(it.error_code).map(|()| it.committed_offset)).transpose()?;
    Ok(judge(
        &notes.borrow(),
        [numbers(&contents[0]), numbers(&contents[1])],
        table_of(contents.remove(2)),
        offset,
    ))
}

fn judge(
    notes: &Notes,
    [ledger, other]: [Vec<i64>; 2],
    table: BTreeMap<String, String>,
    offset: Option<i64>,
) -> Result<()> {
    ensure!(
        ledger == other,
        "half of a transaction was committed: the ledgers hold {ledger:?} and {other:?}"
    );
    ensure!(ledger.is_sorted_by(|a, b| a < b), "a transaction is duplicated or out of order: {ledger:?}");
    let stored = BTreeSet::from_iter(ledger.iter().copied());
    ensure!(
        stored.is_subset(&notes.asked_to_commit),
        "aborted transactions were read: {:?}",
        &stored - &notes.asked_to_commit
    );
    ensure!(
        notes.committed.is_subset(&stored),
        "committed transactions were lost: {:?}",
        &notes.committed - &stored
    );
    let expected = table_of(ledger.iter().copied().map(row_of));
    ensure!(table == expected, "the compacted table holds {table:?}, and should hold {expected:?}");
    ensure!(
        offset == ledger.last().copied(),
        "the group's offset is {offset:?}, after transaction {:?}",
        ledger.last()
    );
    Ok(())
}

#[test]
fn each_kind_of_broken_transaction_is_caught() {
    let notes = Notes { asked_to_commit: [1, 2, 4].into(), committed: [2].into() };
    let verdict = |ledger: &[i64], other: &[i64], rows: &[i64], offset| {
        let table = table_of(rows.iter().copied().map(row_of));
        judge(&notes, [ledger.into(), other.into()], table, Some(offset)).err().map(|why| why.to_string())
    };
    assert_eq!(verdict(&[1, 2], &[1, 2], &[1, 2], 2), None);
    for (verdict, complaint) in [
        (verdict(&[1, 2], &[2], &[1, 2], 2), "half of"),
        (verdict(&[2, 2], &[2, 2], &[2], 2), "duplicated"),
        (verdict(&[2, 5], &[2, 5], &[2, 5], 5), "aborted"),
        (verdict(&[1], &[1], &[1], 1), "were lost"),
        (verdict(&[2], &[2], &[1, 2], 2), "compacted table"),
        (verdict(&[2], &[2], &[2], 4), "offset"),
    ] {
        assert!(verdict.as_ref().is_some_and(|why| why.contains(complaint)), "{verdict:?}");
    }
}
