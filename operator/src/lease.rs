//! Lets only one operator act at a time: [`Election`]. Every write names the version that it read.

use std::time::Duration;

use anyhow::{Result, anyhow};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::context::explain;

/// Others take over once the Lease has not changed for this long by their own clocks.
const DURATION: Duration = Duration::from_secs(20);
/// The holder stops this long after its last renewal began.
const TENURE: Duration = Duration::from_secs(15);
const RENEW_EVERY: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);
const CALL_DEADLINE: Duration = Duration::from_secs(4);

pub struct Election {
    leases: Api<Lease>,
    name: String,
    me: String,
    /// The Lease as last read, and since when it has been so.
    seen: (Option<LeaseSpec>, Instant),
    renewed: Instant,
}

impl Election {
    /// The Lease is in the client's own namespace.
    pub fn new(client: &Client, name: String, me: String) -> Election {
        let (leases, now) = (Api::default_namespaced(client.clone()), Instant::now());
        Election { leases, name, me, seen: (None, now), renewed: now }
    }

    pub async fn win(&mut self) {
        while !self.try_claim().await {
            sleep(RETRY).await;
        }
    }

    /// Renews the Lease, and returns once it may be another's.
    pub async fn hold(&mut self) -> anyhow::Error {
        loop {
            sleep(RENEW_EVERY).await;
            if timeout_at(self.renewed + TENURE, self.renew()).await != Ok(true) {
                return anyhow!("Lease {} could not be renewed, so another operator may have it", self.name);
            }
        }
    }

    /// Gives up only on seeing another holder.
    async fn renew(&mut self) -> bool {
        while !self.try_claim().await {
            let holder = self.seen.0.as_ref().and_then(|spec| spec.holder_identity.as_ref());
            if holder.is_some_and(|holder| *holder != self.me) {
                return false;
            }
            sleep(RETRY).await;
        }
        true
    }

    async fn try_claim(&mut self) -> bool {
        let kafka_name = self.claim().await;
        kafka_name
            .inspect_err(|error| tracing::warn!(error = error.to_string(), "cannot take the Lease"))
            .unwrap_or(false)
    }

    /// Spares a successor the wait.
    pub async fn resign(&self) {
        let resigned = async {
            let mut lease = self.leases.get(&self.name).await?;
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.take().is_some_and(|holder| holder == self.me) {
                self.leases.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            kube::Result::<()>::Ok(())
        };
        // Failing that, it runs out.
        drop(timeout(CALL_DEADLINE, resigned).await);
    }

    async fn claim(&mut self) -> Result<bool> {
        let began = Instant::now();
        let held = match timeout(CALL_DEADLINE, self.write_if_free()).await? {
            Err(kube::Error::Api(status)) if status.code == 409 => false,
            other => other.map_err(explain)?,
        };
        if held {
            self.renewed = began;
        }
        Ok(held)
    }

    async fn write_if_free(&mut self) -> kube::Result<bool> {
        let mut lease = self.leases.get_opt(&self.name).await?.unwrap_or_default();
        if lease.spec != self.seen.0 {
            self.seen = (lease.spec.clone(), Instant::now());
        }
        let (spec, now) = (lease.spec.get_or_insert_default(), Some(MicroTime(Timestamp::now())));
        match &spec.holder_identity {
            Some(holder) if *holder == self.me => {}
            Some(holder) if !holder.is_empty() && self.seen.1.elapsed() < DURATION => return Ok(false),
            _ => (spec.holder_identity, spec.acquire_time) = (Some(self.me.clone()), now.clone()),
        }
        (spec.renew_time, spec.lease_duration_seconds) = (now, Some(DURATION.as_secs() as i32));
        match lease.metadata.name.replace(self.name.clone()) {
            Some(name) => self.leases.replace(&name, &PostParams::default(), &lease).await?,
            None => self.leases.create(&PostParams::default(), &lease).await?,
        };
        Ok(true)
    }
}
