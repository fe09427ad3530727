//! Backups and restores: [`BackupService`].
//!
//! The controller's broker leads them (`lead`). Each interval it has all brokers cut their logs and upload what is new
//! (`round`, with each broker's part in `participant`), and creates the point that names it all (`points`). It minds
//! whose the bucket is (`stocktaking`), and deletes what has expired (`sweeper`). In a cluster that was founded from
//! a backup, it first brings the metadata back (`restore`).
//!
//! A cut is consistent by its order. With commits' markers and timers' flights held at their gate, the internal topics
//! are cut first, and then the rest. So no commit, queue or timer is ahead of the records that it refers to.

pub mod calls;
mod lead;
mod participant;
mod points;
mod restore;
mod round;
pub mod status;
mod stocktaking;
mod sweeper;
pub mod topic_restore;
pub mod verify;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tailrace_host::when;
use tailrace_partition::{ApiError, LocalMetadata, Phase, RemoteStorage, Tidying};
use tailrace_settings::remote::RemoteSettings;
use tailrace_types::{BrokerId, Timestamp};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::relay::relay;
use super::transactions::TransactionCoordinator;
use crate::cluster::Broker;
use calls::Call;
use lead::Lead;

/// Each holds a thread for as long as a partition's disk does not answer.
const MAX_SURVEYS: usize = 4;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(5);

pub struct BackupService {
    broker: Arc<Broker>,
    transactions: Arc<TransactionCoordinator>,
    tidying: Arc<Tidying>,
    part: participant::Part,
    /// Present while this broker is the controller, and has a bucket.
    lead: Mutex<Option<Arc<Lead>>>,
    surveys: Arc<Semaphore>,
    verifications: Semaphore,
    started: Timestamp,
}

impl BackupService {
    pub fn new(broker: Arc<Broker>, transactions: Arc<TransactionCoordinator>) -> BackupService {
        BackupService {
            tidying: Tidying::new(broker.replicas.clone()),
            part: participant::Part::default(),
            lead: Mutex::default(),
            surveys: Arc::new(Semaphore::new(MAX_SURVEYS)),
            verifications: Semaphore::new(verify::MAX_AT_ONCE),
            started: broker.env.now(),
            broker,
            transactions,
        }
    }

    pub fn start(self: &Arc<Self>) {
        let this = self.clone();
        self.broker.env.spawn(async move {
            tokio::select! {
                biased;
                () = when(&this.broker.replicas.phase, |phase| (*phase >= Phase::Closing).then_some(())) => {}
                _ = async { tokio::join!(biased; this.read_catalog(), lead::run(&this)) } => {}
            }
        });
    }

    /// Later points come with the rounds.
    async fn read_catalog(&self) {
        // Until a restore has taken the bucket over, it is another cluster's.
        when(&self.broker.env.images, |image| (!image.is_restoring()).then_some(())).await;
        let mut pause = FIRST_RETRY;
        while self.remote().sync(self.broker.cluster, None).await.is_err() {
            sleep(pause).await;
            pause = LAST_RETRY.min(pause * 2);
        }
    }

    fn remote(&self) -> &RemoteStorage {
        &self.broker.env.remote
    }

    fn settings(&self) -> &RemoteSettings {
        &self.broker.env.settings().remote
    }

    async fn ask<C: Call>(
        self: &Arc<Self>,
        id: BrokerId,
        call: C,
        patience: Duration,
    ) -> Result<C::Answer, ApiError> {
        relay(&self.broker, id, call, patience, |call| call.answer(self)).await
    }

    async fn ask_all<C: Call + Clone>(
        self: &Arc<Self>,
        brokers: &[BrokerId],
        call: C,
        patience: Duration,
    ) -> Vec<(BrokerId, Result<C::Answer, ApiError>)> {
        let asked = Vec::from_iter(brokers.iter().map(|id| (*id, call.clone())));
        join_all(asked.into_iter().map(|(id, call)| async move { (id, self.ask(id, call, patience).await) }))
            .await
    }

    fn live_brokers(&self) -> Vec<BrokerId> {
        self.broker.env.image().live_brokers().map(|broker| broker.id).collect()
    }

    /// For work that takes every partition's lock.
    async fn survey<T: Send + 'static>(&self, look: impl FnOnce(&LocalMetadata) -> T + Send + 'static) -> T {
        let (turn, broker) = (self.surveys.clone().acquire_owned().await, self.broker.clone());
        let job = move || {
            let _turn = turn;
            look(&broker.metadata())
        };
        self.broker.env.host.blocking(job).await
    }
}
