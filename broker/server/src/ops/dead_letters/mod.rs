//! Listing, resending and discarding a share group's dead letters.

mod listing;

use std::collections::BTreeMap;
use std::time::Duration;

use tailrace_coordinator::TRACES_FORMAT;
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::{self, Read};
use tailrace_partition::{ApiError, refuse};
use tailrace_rpc::admin::{LetterStatus, MAX_LETTERS, Settle, SettleLetters, Settled, SettledLetters};
use tailrace_types::PartitionId;
use tokio::time::{Instant, sleep};

use super::authorizer::Authorizer;
use super::{Ops, invalid, take_turn};
use crate::services::auth::Principal;
use crate::services::relay::RETRY;
use crate::services::search::leader_of;
use crate::services::shares::{config_of, dead_letter_admin};

/// How long a new leader or coordinator is waited for.
const FAILOVER: Duration = Duration::from_secs(10);
/// For a leader's answer.
const PATIENCE: Duration = Duration::from_secs(15);

impl Ops {
    /// As the leader of the records' partition.
    pub async fn settle_dead_letters(&self, principal: &Principal, asked: Settle) -> Result<Settled, String> {
        let acls = self.authorizer(principal);
        self.need_letters(acls, Read, &asked.group)?;
        acls.need(Read, Kind::Topic, [&asked.topic])?;
        let _turn = take_turn(&self.reports).await?;
        dead_letter_admin::settle(&self.services.shares, asked).await
    }

    /// Has each letter's leader resend or discard it. It stops at the first partition that fails.
    pub async fn settle_letters(
        &self,
        principal: &Principal,
        asked: SettleLetters,
    ) -> Result<SettledLetters, ApiError> {
        let (acls, SettleLetters { group, action, letters }) = (self.authorizer(principal), asked);
        if letters.len() > MAX_LETTERS {
            return Err(invalid(format!("name at most {MAX_LETTERS} letters at once")));
        }
        self.need_letters(acls, Read, &group)?;
        acls.need(Read, Kind::Topic, letters.iter().map(|it| &it.topic))?;
        self.broker
            .brief_metadata()
            .image
            .require_format(TRACES_FORMAT, "resending or discarding dead letters")?;
        if letters
            .iter()
            .flat_map(|it| [it.offset, it.written.map_or(0, |it| it.offset)])
            .any(|it| !(0..i64::MAX / 2).contains(&it))
        {
            return Err(invalid("no letter has such an offset"));
        }
        let sorted: BTreeMap<_, _> = letters.iter().map(|it| (it.record(), it.written)).collect();
        let (sorted, mut statuses, mut why_not) = (Vec::from_iter(sorted), BTreeMap::new(), None);
        let deadline = Instant::now() + FAILOVER;
        for part in sorted.chunk_by(|(a, _), (b, _)| (a.0, a.1, a.2) == (b.0, b.1, b.2)) {
            let (topic, topic_id, partition, _) = part[0].0;
            let letters = part.iter().map(|((.., offset), written)| (*offset, *written)).collect();
            let asked =
                Settle { group: group.clone(), topic: topic.into(), topic_id, partition, action, letters };
            let (done, why) = self.settle_at_leader(asked, deadline).await;
            statuses.extend(part.iter().map(|(record, _)| *record).zip(done));
            why_not = why.map(|why| format!("partition {partition} of {topic}: {why}"));
            if why_not.is_some() {
                break;
            }
        }
        Ok(SettledLetters {
            statuses: letters.iter().map(|it| statuses.get(&it.record()).copied()).collect(),
            why_not,
        })
    }

    async fn settle_at_leader(
        &self,
        asked: Settle,
        deadline: Instant,
    ) -> (Vec<LetterStatus>, Option<String>) {
        loop {
            let image = self.broker.env.image();
            let topic =
                image.topic_named(&asked.topic).filter(|it| asked.topic_id.is_none_or(|id| id == it.id));
            let id = topic.map(|topic| PartitionId { topic: topic.id, index: asked.partition });
            let Some(id) = id.filter(|id| image.shown_partition(*id).is_some()) else {
                return (vec![LetterStatus::Gone; asked.letters.len()], None);
            };
            let here = |asked| dead_letter_admin::settle(&self.services.shares, asked);
            let attempt =
                async { self.broker.ask(leader_of(&image, id)?, PATIENCE, asked.clone(), here).await };
            match attempt.await {
                Ok(Settled::Done(statuses, why_not)) => return (statuses, why_not),
                Ok(Settled::NotNow(why)) | Err(why) if Instant::now() >= deadline => {
                    return (Vec::new(), Some(why));
                }
                _ => sleep(RETRY).await,
            }
        }
    }

    fn need_letters(&self, acls: Authorizer, operation: Operation, group: &str) -> Result<(), ApiError> {
        acls.need(operation, Kind::Group, [group])?;
        acls.need(operation, Kind::Topic, &config_of(&self.broker.metadata(), group).1.dead_letter_topic)
            .or_else(|it| {
                refuse(
                    it.error,
                    format!("not authorized: this needs {operation:?} on the group's dead-letter topic"),
                )
            })
    }
}
