//! Checking the bucket for a user, on the broker that leads the backup, which can then have it repaired.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{InvalidRequest, KafkaStorageError, NotController, RequestTimedOut};
use tailrace_partition::{ApiError, refuse};
use tailrace_remote::verify::{self, Cursor, Finding};
use tailrace_remote::{Catalog, Fault, point_key};
use tailrace_rpc::admin::{Verified, VerifyBackup, VerifyCursor};
use tailrace_settings::remote::URL;
use tokio::time::Instant;

use super::BackupService;
use super::lead::Notes;
use super::status::bad_object;
use crate::cluster::controller;
use crate::services::relay::through_failover;

pub(super) const MAX_AT_ONCE: usize = 2;
const STEP_TIME: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(25);
const FAILOVER_WAIT: Duration = Duration::from_secs(5);
const MAX_NOTED_FAULTS: usize = 10_000;

impl BackupService {
    pub async fn verify(self: &Arc<Self>, asked: VerifyBackup) -> Result<Verified, ApiError> {
        if self.remote().own.is_none() {
            return refuse(
                InvalidRequest,
                format!("the cluster has no backup, since the brokers have no {URL}"),
            );
        }
        let attempt = async || match controller::id(&self.broker.node, &self.broker.env.image()) {
            Some(id) => self.ask(id, asked.clone(), PATIENCE).await,
            None => refuse(NotController, "the cluster has no controller"),
        };
        through_failover(FAILOVER_WAIT, |error| *error == NotController, attempt).await
    }

    pub(super) async fn verify_here(self: &Arc<Self>, asked: VerifyBackup) -> Result<Verified, ApiError> {
        let (remote, lead) = (self.remote(), self.lead.lock().clone());
        if let Some(why) = remote.refusal() {
            return refuse(InvalidRequest, why);
        }
        let (Some(lead), Some(own), Some(catalog)) = (lead, remote.own.clone(), remote.catalog()) else {
            return refuse(NotController, "the backup has not begun; `tailrace backup status` says why");
        };
        let Ok(_turn) = self.verifications.try_acquire() else {
            return refuse(RequestTimedOut, "others are verifying the backup; try again");
        };
        let (first_point, last_point) = (catalog.header.horizon.number, catalog.header.at.number);
        let from =
            asked.from.unwrap_or(VerifyCursor { first_point, last_point, point: first_point, objects: 0 });
        let check = async move {
            let (cursor, until) =
                (Cursor { point: from.point, objects: from.objects }, from.last_point.min(last_point));
            verify::check(&own, &catalog, cursor, until, Instant::now() + STEP_TIME).await
        };
        let checked = self
            .broker
            .env
            .host
            .remote(check)
            .await
            .or_else(|why| refuse(KafkaStorageError, why.to_string()))?;
        let (image, catalog) = (self.broker.env.image(), remote.catalog().unwrap_or_default());
        // What has expired meanwhile is rightly gone, so that part is checked again from the new horizon on.
        if catalog.header.horizon.number > from.point.max(first_point) && !checked.findings.is_empty() {
            return Ok(Verified { next: Some(from), ..Verified::default() });
        }
        checked.findings.iter().for_each(|finding| note(&mut lead.notes.lock(), &catalog, finding));
        if !checked.findings.is_empty() {
            lead.hurry.notify_one();
        }
        Ok(Verified {
            next: checked.next.map(|Cursor { point, objects }| VerifyCursor { point, objects, ..from }),
            objects: checked.objects,
            bytes: checked.bytes,
            bad_objects: checked
                .findings
                .into_iter()
                .map(|it| bad_object(&image, &catalog, it.fault, it.held))
                .collect(),
        })
    }
}

/// Has whatever the next point would need from a bad object written anew.
fn note(notes: &mut Notes, catalog: &Catalog, Finding { fault, held }: &Finding) {
    let header = &catalog.header;
    notes.needs_snapshot |= (header.snapshot..=header.at.number).any(|number| point_key(number) == fault.key);
    notes.needs_metadata |= header.metadata.is_some_and(|it| it.place.object.key() == fault.key);
    let of_records = held.iter().map(|(id, offsets)| (*id, Some(offsets.clone())));
    let has_producers = |id: &&_| catalog.archive(**id).is_some_and(|it| it.may_need(fault));
    let of_producers = catalog.contents.archives.keys().filter(has_producers).map(|id| (*id, None));
    let faults = of_records.chain(of_producers).map(|(id, offsets)| (id, Fault { offsets, ..fault.clone() }));
    let is_needed = |(id, fault): &(_, Fault)| catalog.archive(*id).is_some_and(|it| it.may_need(fault));
    let room = MAX_NOTED_FAULTS.saturating_sub(notes.faults.len());
    notes.faults.extend(faults.filter(is_needed).take(room));
}
