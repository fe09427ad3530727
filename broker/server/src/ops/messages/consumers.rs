//! Receiving messages, and settling them by their receipt handles.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use tailrace_coordinator::queue::{Holder, Settlement};
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::Read;
use tailrace_metadata::quotas::Flow;
use tailrace_rocketmq::{Code, MAX_BATCH_MESSAGES, ReceiptHandle, Refusal};
use tailrace_settings::share::ShareConfig;
use tokio::time::{Instant, sleep_until};

use super::MessageClient;
use crate::ops::Ops;
use crate::services::quotas::Slowdown;
use crate::services::rocketmq::{Attendance, Consumer, Filter, Filters, Poll, Received, SubscribedAt};
use crate::services::shares::config_of;

/// RocketMQ's limits. A message that is out may be given less.
const INVISIBLE: RangeInclusive<Duration> = Duration::from_secs(10)..=Duration::from_secs(12 * 3600);
/// How far receives that run side by side may take a client beyond its quota. It then waits for longer.
const OVERDRAFT: Duration = Duration::from_secs(1);
const MAX_POLL: Duration = Duration::from_secs(60);

pub struct Receive<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub subscribed_at: SubscribedAt<'a>,
    pub filter: Filter,
    pub messages: usize,
    /// `None` for a push consumer, whose messages are kept invisible while it lives.
    pub invisible: Option<Duration>,
    pub attempt: Option<String>,
    pub until: Instant,
}

impl<'a> MessageClient<'a> {
    fn in_group(self, group: &'a str) -> Consumer<'a> {
        Consumer {
            group,
            user: self.principal.user(),
            client_id: self.id,
            address: self.principal.caller().address(),
        }
    }
}

impl Ops {
    pub fn consumer_config(&self, client: MessageClient, group: &str) -> Result<Arc<ShareConfig>, Refusal> {
        self.permit(client, Read, Kind::Group, group)?;
        Ok(config_of(&self.broker.brief_metadata(), group).1)
    }

    /// Among how many partitions a push consumer of an ordered group may work side by side. `None` for other groups.
    pub fn ordered_partitions(
        &self,
        client: MessageClient,
        group: &str,
        topic: &str,
    ) -> Result<Option<usize>, Refusal> {
        let config = self.consumer_config(client, group)?;
        self.topic_for(client, Read, topic)?;
        config.by_key.then(|| self.route(client, topic)).transpose()
    }

    /// For a consumer's stream, which keeps it in its group.
    pub fn attend_group(&self, client: MessageClient, group: &str) -> Result<Attendance, Refusal> {
        self.permit(client, Read, Kind::Group, group)?;
        self.services.rocketmq.attend(client.in_group(group), true)
    }

    /// Topics that it may not read are left out, and refused when it asks for their messages.
    pub async fn subscribe(
        &self,
        client: MessageClient<'_>,
        attendance: &Attendance,
        mut filters: Filters,
        subscribed_at: SubscribedAt<'_>,
        deadline: Instant,
    ) -> Result<(), Refusal> {
        filters.retain(|topic, _| self.authorizer(client.principal).may(Read, Kind::Topic, topic));
        self.services.rocketmq.note_wanted(attendance, filters.keys().map(String::as_str), subscribed_at);
        self.services.rocketmq.subscribe_to_all(attendance, filters, deadline).await
    }

    pub fn hear_consumer(&self, client: MessageClient, group: &str) -> Result<(), Refusal> {
        self.permit(client, Read, Kind::Group, group)?;
        self.services.rocketmq.hear(client.in_group(group));
        Ok(())
    }

    /// It ends only the client's own membership, and so needs no right.
    pub async fn leave_group_of_messages(&self, client: MessageClient<'_>, group: &str) {
        self.services.rocketmq.dismiss(client.in_group(group)).await;
    }

    /// `None` if there are none in time.
    pub async fn receive_messages(
        &self,
        client: MessageClient<'_>,
        asked: Receive<'_>,
    ) -> Result<Option<Received>, Refusal> {
        let check = || {
            self.permit(client, Read, Kind::Group, asked.group)
                .and_then(|()| self.topic_for(client, Read, asked.topic))
        };
        let (topic, until) = (check()?, asked.until.min(Instant::now() + MAX_POLL));
        if asked.invisible.is_some_and(|length| !INVISIBLE.contains(&length)) {
            return Code::IllegalInvisibleTime.because("a message is invisible for 10 s to 12 hours");
        } else if asked.messages == 0 {
            return Code::BadRequest.because("a receive asks for at least one message");
        }
        let (service, quotas) = (&self.services.rocketmq, &self.services.quotas);
        let (attendance, quota) =
            (service.attend(client.in_group(asked.group), false)?, self.message_quota(client, Flow::Fetch));
        service.note_wanted(&attendance, [asked.topic], asked.subscribed_at);
        let allowed = quota.as_ref().and_then(|quota| quota.bytes_per_second().try_into().ok());
        let poll = Poll {
            topic,
            filter: asked.filter,
            records: asked.messages.min(MAX_BATCH_MESSAGES),
            bytes: self.broker.env.settings().fetch_max_bytes.min(allowed.unwrap_or(usize::MAX)),
            invisible: asked.invisible,
            attempt: asked.attempt,
            until,
        };
        let charge =
            |bytes| quota.as_ref().map_or(Duration::ZERO, |quota| quotas.clients.charge(quota, bytes));
        loop {
            let owed = charge(0);
            if !owed.is_zero() {
                quotas
                    .slowed(Slowdown::FetchQuota, owed.min(until.saturating_duration_since(Instant::now())));
                sleep_until(until.min(Instant::now() + owed)).await;
            } else if let Some(received) = service.receive(&attendance, &poll).await? {
                // The poll may have outlasted a right.
                check()?;
                // Its other receives may have used the quota up meanwhile. These messages are then offered again.
                if charge(0) <= OVERDRAFT {
                    charge(received.records.iter().map(|it| it.content.len()).sum());
                    return Ok(Some(received));
                }
            } else {
                return Ok(None);
            }
            if Instant::now() >= until {
                return Ok(None);
            }
        }
    }

    /// An answer for each handle.
    pub async fn acknowledge_messages(
        &self,
        client: MessageClient<'_>,
        (group, topic): (&str, &str),
        handles: &[&str],
        deadline: Instant,
    ) -> Result<Vec<Result<(), Refusal>>, Refusal> {
        let decode = self.handle_reader(client, (group, topic))?;
        if !(1..=MAX_BATCH_MESSAGES).contains(&handles.len()) {
            return Code::BadRequest
                .because(format!("an acknowledgement names 1 to {MAX_BATCH_MESSAGES} messages"));
        }
        let handles = Vec::from_iter(handles.iter().map(|handle| decode(handle)));
        let sound = Vec::from_iter(handles.iter().flatten().map(|handle| (*handle, Settlement::Accept)));
        let mut settled =
            self.services.rocketmq.settle(client.in_group(group), &sound, deadline).await.into_iter();
        Ok(handles
            .into_iter()
            .map(|handle| handle.and_then(|_| settled.next().into_iter().collect()))
            .collect())
    }

    /// Returns the handle that takes this one's place.
    pub async fn change_invisibility(
        &self,
        client: MessageClient<'_>,
        (group, topic): (&str, &str),
        handle: &str,
        by: Duration,
        deadline: Instant,
    ) -> Result<String, Refusal> {
        let handle = self.handle_reader(client, (group, topic))?(handle)?;
        if by > *INVISIBLE.end() {
            return Code::IllegalInvisibleTime.because("a message is invisible for at most 12 hours");
        }
        let token = self.broker.env.host.system.random() as u64;
        let settlement = Settlement::Postpone { by, next: Holder(token), has_failed: handle.is_pushed };
        self.settle_one(client, group, (handle, settlement), deadline).await?;
        Ok(ReceiptHandle { token, is_pushed: false, ..handle }.encode(group))
    }

    pub async fn give_message_up(
        &self,
        client: MessageClient<'_>,
        (group, topic): (&str, &str),
        handle: &str,
        deliveries: u8,
        deadline: Instant,
    ) -> Result<(), Refusal> {
        let handle = self.handle_reader(client, (group, topic))?(handle)?;
        match self.settle_one(client, group, (handle, Settlement::GiveUp { deliveries }), deadline).await {
            // The official clients would repeat this call for ever.
            Err(refusal) if refusal.code == Code::InvalidReceiptHandle => Ok(()),
            outcome => outcome,
        }
    }

    async fn settle_one(
        &self,
        client: MessageClient<'_>,
        group: &str,
        settlement: (ReceiptHandle, Settlement),
        deadline: Instant,
    ) -> Result<(), Refusal> {
        self.services
            .rocketmq
            .settle(client.in_group(group), &[settlement], deadline)
            .await
            .into_iter()
            .collect()
    }

    fn handle_reader<'a>(
        &self,
        client: MessageClient,
        (group, topic): (&'a str, &str),
    ) -> Result<impl Fn(&str) -> Result<ReceiptHandle, Refusal> + use<'a>, Refusal> {
        self.permit(client, Read, Kind::Group, group)?;
        let topic = self.topic_for(client, Read, topic)?;
        let (id, partitions) =
            (topic.id, self.broker.brief_metadata().image.backing(&topic).partitions.len());
        Ok(move |text: &str| match ReceiptHandle::decode(text, group, id)? {
            handle if (0..partitions as i32).contains(&handle.partition.index) => Ok(handle),
            _ => Code::InvalidReceiptHandle.because("the topic has no such partition"),
        })
    }
}
