//! Both ends of settling receipt handles.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_coordinator::queue::{Holder, Settlement};
use tailrace_rocketmq::{Code, ReceiptHandle, Refusal};
use tailrace_rpc::peer::handle_settlement::Settlement as Encoded;
use tailrace_rpc::peer::{HandleSettlement, Postponement, SettleAnswer, SettleCall};
use tailrace_types::{Offset, PartitionId};
use tokio::time::Instant;

use super::batcher::{Answers, Batcher, Item};
use super::forward::{leader_of, through_failover, topic_id};
use super::{Consumer, RocketMqService, refusal, unavailable};
use crate::services::shares::handles;

const STALE: &str = "the receipt handle is stale: the message has been settled, has a newer handle, or has become \
                     visible again";

/// By partition, so that one which is down holds up no other, and group.
pub(super) type Settlements = Batcher<(PartitionId, String), (ReceiptHandle, Settlement), ()>;

impl RocketMqService {
    /// One answer for each.
    pub async fn settle(
        self: &Arc<Self>,
        consumer: Consumer<'_>,
        all: &[(ReceiptHandle, Settlement)],
        deadline: Instant,
    ) -> Answers<()> {
        // The consumer is done with them even if this fails. It tries again, or they become visible.
        if all.iter().any(|(handle, _)| handle.is_pushed) {
            self.member(consumer).inspect(|member| member.forget(all.iter().map(|(handle, _)| *handle)));
        }
        let &[value] = all else {
            // Boxed, so that the usual call carries no room for it.
            return Box::pin(self.settle_at_leaders(consumer.group, all, deadline)).await;
        };
        let sender = || {
            let this = self.clone();
            async move |(_, group): (_, String), all: Vec<_>, deadline| {
                this.settle_at_leaders(&group, &all, deadline).await
            }
        };
        let item = Item { key: (value.0.partition, consumer.group.into()), value, bytes: 0, deadline };
        vec![self.settlements.submit(item, |task| self.broker.env.spawn(task), sender).await]
    }

    pub(super) async fn settle_at_leaders(
        self: &Arc<Self>,
        group: &str,
        all: &[(ReceiptHandle, Settlement)],
        deadline: Instant,
    ) -> Answers<()> {
        let mut by_partition = BTreeMap::<_, Vec<_>>::new();
        all.iter()
            .enumerate()
            .for_each(|(place, (it, _))| by_partition.entry(it.partition).or_default().push(place));
        let settle = |(id, places): (PartitionId, Vec<usize>)| async move {
            let attempt = || async {
                let leader = leader_of(&self.broker.brief_metadata().image, id)?;
                let call = SettleCall {
                    group_id: group.into(),
                    topic_id: id.topic.to_bytes().to_vec().into(),
                    partition: id.index,
                    settlements: places.iter().map(|place| encode(all[*place])).collect(),
                };
                self.forward(leader, call, deadline).await
            };
            let answer = through_failover(deadline, attempt).await;
            (places, answer)
        };
        let mut outcomes = vec![Ok(()); all.len()];
        for (places, answer) in join_all(by_partition.into_iter().map(settle)).await {
            for (index, place) in places.into_iter().enumerate() {
                outcomes[place] = match &answer {
                    Ok(answer) if answer.were_held.get(index) == Some(&true) => Ok(()),
                    Ok(_) => Code::InvalidReceiptHandle.because(STALE),
                    Err(refusal) => Err(refusal.clone()),
                };
            }
        }
        outcomes
    }

    pub(super) async fn answer_settle(
        &self,
        call: SettleCall,
        deadline: Instant,
    ) -> Result<SettleAnswer, Refusal> {
        let id = PartitionId { topic: topic_id(&call.topic_id)?, index: call.partition };
        let all = call.settlements.into_iter().map(decode).collect::<Option<Vec<_>>>();
        let all =
            all.ok_or_else(|| unavailable("this broker does not know the settlement; it may be older"))?;
        let were_held = handles::settle(&self.shares, &call.group_id, id, &all, deadline).await;
        Ok(SettleAnswer { were_held: were_held.map_err(refusal)? })
    }
}

fn encode((handle, settlement): (ReceiptHandle, Settlement)) -> HandleSettlement {
    let settlement = match settlement {
        Settlement::Accept => Encoded::Accept(true),
        Settlement::GiveUp { deliveries } => Encoded::GiveUpAfterDeliveries(deliveries.into()),
        Settlement::Renew(by) => Encoded::RenewMs(by.as_millis() as u32),
        Settlement::Postpone { by, next, has_failed } => {
            Encoded::Postpone(Postponement { by_ms: by.as_millis() as u32, next_token: next.0, has_failed })
        }
        Settlement::Unsent => Encoded::Unsent(true),
    };
    HandleSettlement { offset: handle.offset.0, token: handle.token, settlement: Some(settlement) }
}

fn decode(
    HandleSettlement { offset, token, settlement }: HandleSettlement,
) -> Option<(Offset, Holder, Settlement)> {
    let settlement = match settlement? {
        Encoded::Accept(_) => Settlement::Accept,
        Encoded::GiveUpAfterDeliveries(count) => Settlement::GiveUp { deliveries: count.try_into().ok()? },
        Encoded::RenewMs(ms) => Settlement::Renew(Duration::from_millis(ms.into())),
        Encoded::Postpone(Postponement { by_ms, next_token, has_failed }) => Settlement::Postpone {
            by: Duration::from_millis(by_ms.into()),
            next: Holder(next_token),
            has_failed,
        },
        Encoded::Unsent(_) => Settlement::Unsent,
    };
    Some((Offset(offset), Holder(token), settlement))
}
