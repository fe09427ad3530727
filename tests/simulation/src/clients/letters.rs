//! A queue whose dead letters an operator resends and discards, while its topic's start is moved on.
//!
//! Each record must in the end be accepted or counted as missed, and never both.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tailrace_client::{Connection, CoordinatorKey};
use tailrace_rig::share::{ACCEPT, REJECT, ShareSession, VERSION};
use tailrace_rig::{NewTopic, check, delete_records_request};
use tailrace_rpc::admin::{Action, Groups, Letters, MAX_LETTERS, SettleLetters};

use super::{Place, Stage, admin, queue};

const GROUP: &str = "janitors";
pub const CHORES: Place = Place { topic: "chores", index: 0 };
const LETTERS: &str = "dlq.janitors";
const CONFIGS: &[(&str, &str)] = &[
    ("share.auto.offset.reset", "earliest"),
    ("share.delivery.count.limit", "100"),
    ("share.record.lock.duration.ms", "1000"),
    ("errors.deadletterqueue.topic.name", LETTERS),
    ("errors.deadletterqueue.copy.record.enable", "true"),
];

#[derive(Default)]
struct Ledger {
    values: BTreeMap<i64, Option<String>>,
    /// The consumer rejects every third record, until it is among these.
    resent: BTreeSet<i64>,
    perhaps_accepted: BTreeSet<i64>,
    accepted: BTreeSet<i64>,
    faults: Vec<String>,
}

pub async fn run(stage: Arc<Stage>) {
    let stage = &*stage;
    queue::configure(stage, GROUP, CONFIGS).await;
    let letters = NewTopic::new(LETTERS, 1).replicas(3).config("errors.deadletterqueue.group.enable", "true");
    admin::create(stage, [letters]).await;
    admin::create(stage, [NewTopic::new(CHORES.topic, 1).replicas(3)]).await;

    let (ledger, is_drained) = (&RefCell::default(), &Cell::new(false));
    let operate = async {
        while !stage.is_stopping() {
            stage.pause(3000).await;
            // The next round makes up for one that fails.
            settle_letters(stage, ledger).await.ok();
            delete_records(stage, ledger).await.ok();
        }
    };
    let feed = async {
        tokio::join!(biased; queue::produce(stage, CHORES, |number, _| format!("job {number}")), operate);
        let counts = stage.insist(async || drained(stage, ledger).await).await;
        is_drained.set(true);
        counts
    };
    let ((written, missed), ()) = tokio::join!(biased; feed, consume(stage, ledger, is_drained));

    let (Ledger { perhaps_accepted, accepted, mut faults, .. }, mut own) =
        (ledger.take(), stage.history.lock());
    if !(accepted.len()..=perhaps_accepted.len()).contains(&(written.wrapping_sub(missed) as usize)) {
        let (least, most) = (accepted.len(), perhaps_accepted.len());
        faults.push(format!(
            "of {written} records, {least} to {most} were accepted, and {missed} count as missed"
        ));
    }
    *own.counts.entry("queued records missed").or_default() += missed;
    // Past the promise, records and what became of them are lost apart.
    if let Some(why) = faults.first().filter(|_| own.blackouts.is_empty()) {
        own.violated(format!("the dead letters: {why}"));
    }
}

async fn consume(stage: &Stage, ledger: &RefCell<Ledger>, is_drained: &Cell<bool>) {
    let mut epoch = 0;
    let work = async || {
        if is_drained.get() {
            return Ok(());
        }
        let mut leader = stage.leader(CHORES, &mut epoch).await?;
        let topic = leader.topic_metadata(CHORES.topic, false).await?;
        let mut session = ShareSession::new(GROUP, "one", tailrace_wire::uuid(topic.id), 0);
        check(
            stage
                .coordinator(CoordinatorKey::Group(GROUP))
                .await?
                .call(1, &session.join(CHORES.topic))
                .await?
                .error_code,
        )?;
        while !is_drained.get() {
            let records = leader.call(VERSION, &session.fetch(&[], 1000)).await?.delivered()?;
            let verdicts: Vec<_> =
                records.into_iter().map(|it| ledger.borrow_mut().judge(it.offset, it.value)).collect();
            if !verdicts.is_empty() {
                leader.call(VERSION, &session.acknowledge(&verdicts)).await?.check()?;
                ledger
                    .borrow_mut()
                    .accepted
                    .extend(verdicts.iter().filter(|it| it.2 == ACCEPT).map(|it| it.0));
                // It falls behind, so that records go before it has seen them.
                stage.pause(600).await;
            }
        }
        Ok(())
    };
    stage.insist(work).await;
}

impl Ledger {
    fn judge(&mut self, offset: i64, value: Option<String>) -> (i64, i64, i8) {
        if self.accepted.contains(&offset) {
            self.faults.push(format!("record {offset} was delivered again after it was accepted"));
        }
        if value.is_none() || *self.values.entry(offset).or_insert(value.clone()) != value {
            self.faults.push(format!("record {offset} was delivered as {value:?}"));
        }
        if offset % 3 == 0 && !self.resent.contains(&offset) {
            return (offset, offset, REJECT);
        }
        self.perhaps_accepted.insert(offset);
        (offset, offset, ACCEPT)
    }
}

async fn settle_letters(stage: &Stage, ledger: &RefCell<Ledger>) -> Result<()> {
    let mut broker = stage.any_broker().await?;
    let (mut waiting, mut from) = (Vec::new(), None);
    loop {
        let asked = Letters { group: GROUP.into(), choice: Default::default(), limit: MAX_LETTERS, from };
        let page = broker.admin(asked).await?;
        waiting.extend(page.letters.into_iter().map(|it| it.id));
        from = page.next;
        if from.is_none() || waiting.len() >= MAX_LETTERS {
            break;
        }
    }
    let (discarded, resent): (Vec<_>, _) =
        waiting.into_iter().take(MAX_LETTERS).partition(|it| it.offset % 4 == 0);
    ledger.borrow_mut().resent.extend(resent.iter().map(|it| it.offset));
    // A list that has grown stale must do no harm, so it is sent twice.
    for (action, letters) in
        [(Action::Resend, resent.clone()), (Action::Discard, discarded), (Action::Resend, resent)]
    {
        if !letters.is_empty() {
            if let Some(why) =
                broker.admin(SettleLetters { group: GROUP.into(), action, letters }).await?.why_not
            {
                bail!(why);
            }
            stage.pause(500).await;
        }
    }
    Ok(())
}

async fn leader(stage: &Stage) -> Result<Connection> {
    stage.leader(CHORES, &mut 0).await
}

async fn delete_records(stage: &Stage, ledger: &RefCell<Ledger>) -> Result<()> {
    // A group that has yet to begin misses nothing.
    ensure!(!ledger.borrow().values.is_empty() && stage.rng.lock().bool());
    let request = delete_records_request(CHORES.topic, 0, -1).with_timeout_ms(2000);
    leader(stage).await?.call(2, &request).await?;
    Ok(())
}

/// The records in all, and those that are counted as missed.
async fn drained(stage: &Stage, ledger: &RefCell<Ledger>) -> Result<(u64, u64)> {
    settle_letters(stage, ledger).await?;
    let reports = leader(stage).await?.admin(Groups { groups: vec![GROUP.into()] }).await?;
    let group = reports.groups.first().context("no group")?;
    let position = group.positions.first().context("no queue")?;
    let waiting = position.queue.map(|queue| queue.waiting_letters);
    ensure!((position.lag, waiting) == (Some(0), Some(0)), "the queue is at {position:?}");
    Ok((position.high_watermark.context("no leader")? as u64, group.missed_in(CHORES.topic)))
}
