//! Raw calls of a transactional producer, for what a stock client would hide or never do: [`Session`].

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{DescribeTransactionsRequest, EndTxnRequest};
use tailrace_rig::transaction::{Transactional, init};
use tailrace_rig::{Batch, Client, Connection, CoordinatorKey, check, new, wait};

use crate::Group;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    /// The producer adds each partition to its transaction.
    Old,
    /// KIP-890: a write adds its partition, and each transaction has an epoch of its own.
    New,
}

/// One producer's life under a transactional id. It writes to each topic's first partition.
#[derive(Clone, Debug)]
pub struct Session {
    pub client: Client,
    pub state: Transactional,
    protocol: Protocol,
}

impl Session {
    pub fn start(client: &Client, id: &str, protocol: Protocol, timeout_ms: i32) -> Result<Session> {
        let state = retried(|| {
            let reply = coordinator(client, id)?.1.call(5, &init(id, timeout_ms))?;
            check(reply.error_code).map(|()| Transactional::new(id, &reply))
        })?;
        Ok(Session { client: client.clone(), state, protocol })
    }

    pub fn coordinator(&self) -> Result<(i32, Connection)> {
        coordinator(&self.client, &self.state.id)
    }

    pub fn write(&self, topic: &str, batch: Batch, sequence: i32) -> Result<i64> {
        if self.protocol == Protocol::Old {
            retried(|| {
                let reply = self.coordinator()?.1.call(3, &self.state.add(topic, &[0]))?;
                check(reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code)
            })?;
        }
        self.produce(topic, batch, sequence)
    }

    /// Without adding the partition first.
    pub fn produce(&self, topic: &str, batch: Batch, sequence: i32) -> Result<i64> {
        let request = self.state.produce(topic, 0, batch, sequence);
        retried(|| {
            let reply = self.client.leader(topic, 0)?.call(self.version(11, 12), &request)?;
            let outcome = &reply.responses[0].partition_responses[0];
            check(outcome.error_code).map(|()| outcome.base_offset)
        })
    }

    pub fn commit_offset(&self, group: &str, topic: &str, offset: i64) -> Result<()> {
        if self.protocol == Protocol::Old {
            retried(|| check(self.coordinator()?.1.call(3, &self.state.add_group(group))?.error_code))?;
        }
        let request = self.state.commit_offset(group, topic, offset);
        retried(|| {
            let reply =
                Group::find(&self.client, group, topic)?.connection.call(self.version(4, 5), &request)?;
            check(reply.topics[0].partitions[0].error_code)
        })
    }

    /// Returns the request, so that a test can send it again.
    pub fn end(&mut self, commit: bool) -> Result<EndTxnRequest> {
        let request = self.state.end(commit);
        self.send_end(&request).map(|()| request)
    }

    pub fn send_end(&mut self, request: &EndTxnRequest) -> Result<()> {
        let reply = retried(|| {
            let reply = self.coordinator()?.1.call(self.version(4, 5), request)?;
            check(reply.error_code).map(|()| reply)
        })?;
        if self.protocol == Protocol::New {
            (self.state.producer.id, self.state.producer.epoch) = (reply.producer_id.0, reply.producer_epoch);
        }
        Ok(())
    }

    /// Such as `CompleteCommit`, by which time every marker is written.
    pub fn wait_for_state(&self, wanted: &str) -> Result<()> {
        wait::until(&format!("the state {wanted}"), || {
            let request =
                new!(DescribeTransactionsRequest { transactional_ids: vec![self.state.id.clone()] });
            let found =
                self.coordinator()?.1.call(0, &request)?.transaction_states.pop().context("no answer")?;
            check(found.error_code)?;
            ensure!(&*found.transaction_state == wanted, "it is {}", found.transaction_state);
            Ok(())
        })
    }

    fn version(&self, old: i16, new: i16) -> i16 {
        if self.protocol == Protocol::Old { old } else { new }
    }
}

fn coordinator(client: &Client, id: &str) -> Result<(i32, Connection)> {
    client.find_coordinator(CoordinatorKey::Transaction(id))
}

/// Retries what a client would.
fn retried<T>(call: impl Fn() -> Result<T>) -> Result<T> {
    let is_final = |error: &anyhow::Error| {
        error
            .downcast_ref::<ResponseError>()
            .is_some_and(|it| !it.is_retriable() && *it != ResponseError::ConcurrentTransactions)
    };
    wait::until("an answer that is final", || match call() {
        Err(error) if !is_final(&error) => Err(error),
        outcome => Ok(outcome),
    })?
}
