//! The producers: of plain, FIFO and delayed messages, and those of half messages, which are killed.

use std::future::pending;
use std::rc::Rc;

use anyhow::Result;

use super::{Kind, Local, Recall, SENDERS, TAGS, TOPIC, TRANSACTORS, Workload, is_refused};
use crate::rocketmq::proto::SendResultEntry;
use crate::rocketmq::{Caller, Code, MessageExt, Session, code_of};

const MESSAGE_GROUPS: u64 = 3;
/// A delayed message is due from a little in the past up to this.
const MAX_DELAY_MS: u64 = 2500;
const MAX_LIFE_MS: u64 = 12_000;

/// As in a database, it is rolled back when its producer dies.
struct Transaction<'a>(&'a Workload, usize);

impl Transaction<'_> {
    fn end(&self, end: Local) {
        if let Kind::Half { local: local @ Local::Open, .. } =
            &mut self.0.history.borrow_mut().sent[self.1].kind
        {
            *local = end;
        }
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.end(Local::RolledBack);
    }
}

impl Workload {
    fn note(&self, kind: Kind, message_group: Option<String>) -> usize {
        let tag = TAGS[self.below(TAGS.len() as u64) as usize];
        self.history.borrow_mut().send(kind, tag, message_group, self.now())
    }

    /// Its attempts have the same ids, as a client's have.
    async fn send(&self, caller: &Caller, numbers: &[usize]) -> Result<Vec<SendResultEntry>> {
        let messages = Vec::from_iter(numbers.iter().map(|it| self.history.borrow().sent[*it].message()));
        let receipts = self.persist(caller, &[], async |it| it.send_all(messages.clone()).await).await?;
        for (number, receipt) in numbers.iter().zip(&receipts) {
            self.history.borrow_mut().sent[*number].acknowledged = Some(receipt.offset);
        }
        Ok(receipts)
    }

    /// Sends a FIFO message only once the one before it has been acknowledged.
    pub(super) async fn send_in_order(&self) {
        let mut caller = self.connect();
        while !self.site.is_stopping() {
            let number = self.note(Kind::Plain, Some(format!("group-{}", self.below(MESSAGE_GROUPS))));
            while let Err(error) = self.send_promptly(&mut caller, &[number]).await {
                self.site.failed(error);
            }
            self.pause(self.pace_ms).await;
        }
    }

    /// Leaves a connection that has been slow, since it may hang.
    async fn send_promptly(&self, caller: &mut Caller, numbers: &[usize]) -> Result<Vec<SendResultEntry>> {
        let (began, outcome) = (self.now(), self.send(caller, numbers).await);
        if outcome.is_err() || self.now() - began > 500 || self.one_in(30) {
            *caller = self.connect();
        }
        outcome.inspect(|_| self.site.progressed(SENDERS))
    }

    /// Batches of plain messages, and delayed ones, of which it recalls half.
    pub(super) async fn send_at_random(&self) {
        let mut caller = self.connect();
        while !self.site.is_stopping() {
            let outcome = if self.one_in(4) {
                let batch = Vec::from_iter((0..=self.below(3)).map(|_| self.note(Kind::Plain, None)));
                self.send_promptly(&mut caller, &batch).await.map(drop)
            } else {
                self.delay(&mut caller).await
            };
            outcome.unwrap_or_else(|error| self.site.failed(error));
            self.pause(self.pace_ms).await;
        }
    }

    async fn delay(&self, caller: &mut Caller) -> Result<()> {
        let (is_recalled, now) = (self.one_in(2), self.now());
        // A recall often meets the delivery.
        let longest_ms = if is_recalled && self.one_in(2) { 500 } else { MAX_DELAY_MS };
        let due = now - 100 + self.below(longest_ms) as i64;
        let number = self.note(Kind::Delayed { due, recall: Recall::NotAsked }, None);
        let receipts = self.send_promptly(caller, &[number]).await?;
        if !is_recalled {
            return Ok(());
        }
        self.pause(200).await;
        let note = |recall| self.history.borrow_mut().sent[number].kind = Kind::Delayed { due, recall };
        note(Recall::InDoubt);
        let expected = [Code::PreconditionFailed, Code::MessageNotFound];
        let outcome = self
            .persist(caller, &expected, async |it| it.recall(TOPIC, &receipts[0].recall_handle).await)
            .await;
        match outcome {
            Ok(_) => note(Recall::Done),
            _ if code_of(&outcome) == Some(Code::PreconditionFailed) => note(Recall::TooLate(self.now())),
            _ => return self.note_refusal(number, outcome.map(drop)),
        }
        Ok(())
    }

    fn note_refusal(&self, number: usize, outcome: Result<()>) -> Result<()> {
        if is_refused(&outcome) {
            self.history.borrow_mut().sent[number].refusal = outcome.as_ref().err().map(ToString::to_string);
        }
        outcome
    }

    /// One producer after another. Each is killed at a chosen step or at any instant, in mid-call too.
    pub(super) async fn transact(self: Rc<Self>) {
        loop {
            let caller = self.connect();
            let life = async {
                let session = self.call(&[], caller.produce(&[TOPIC])).await?;
                tokio::select! {
                    biased;
                    () = self.pause(MAX_LIFE_MS) => Ok(()),
                    ended = self.answer_checks(&caller, session) => ended,
                    ended = self.transact_until_killed(&caller) => ended,
                }
            };
            life.await.unwrap_or_else(|error| self.site.failed(error));
            drop(caller);
            self.pause(200).await;
        }
    }

    async fn transact_until_killed(&self, caller: &Caller) -> Result<()> {
        while !self.site.is_stopping() {
            let number = self.note(Kind::Half { local: Local::Open, is_orphan: true }, None);
            let transaction = Transaction(self, number);
            let receipts = self.send(caller, &[number]).await?;
            // Some are still open at their first check.
            self.pause(if self.one_in(12) { 2500 } else { 50 }).await;
            if self.one_in(10) {
                return Ok(());
            }
            let commit = !self.one_in(4);
            let local = if commit { Local::Committed(self.now()) } else { Local::RolledBack };
            transaction.end(local);
            if self.one_in(7) {
                return Ok(());
            }
            self.history.borrow_mut().sent[number].kind = Kind::Half { local, is_orphan: false };
            self.decide(caller, number, &receipts[0].transaction_id, commit).await?;
            self.site.progressed(TRANSACTORS);
            self.pause(self.pace_ms).await;
        }
        pending().await
    }

    /// One attempt, as the official clients make.
    async fn decide(&self, caller: &Caller, number: usize, transaction: &str, commit: bool) -> Result<()> {
        let id = self.history.borrow().sent[number].id();
        let expected = [Code::PreconditionFailed, Code::InvalidTransactionId];
        self.note_refusal(number, self.call(&expected, caller.decide(TOPIC, &id, transaction, commit)).await)
    }

    async fn answer_checks(&self, caller: &Caller, mut session: Session) -> Result<()> {
        loop {
            let check = session.check().await?;
            let known = check.message.as_ref().and_then(|message| {
                let history = self.history.borrow();
                history
                    .with_body(&message.text())
                    .filter(|it| it.id() == message.id())
                    .map(|it| (it.number, it.kind))
            });
            match known {
                Some((_, Kind::Half { local: Local::Open, .. })) => {}
                Some((number, Kind::Half { local, .. })) => {
                    self.decide(caller, number, &check.transaction_id, local != Local::RolledBack).await?;
                }
                _ => {
                    _ = self
                        .history
                        .borrow_mut()
                        .surprise
                        .get_or_insert(format!("no half message: {check:?}"))
                }
            }
        }
    }
}
