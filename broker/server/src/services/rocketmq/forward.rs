//! Both ends of the calls in `rpc/proto/forward.proto`. A broker that is itself the leader answers without the network.

use std::sync::Arc;
use std::time::Duration;

use tailrace_host::when;
use tailrace_metadata::Image;
use tailrace_rocketmq::{Code, Refusal};
use tailrace_rpc::peer::forward_request::Call;
use tailrace_rpc::peer::forward_response::Answer;
use tailrace_rpc::peer::*;
use tailrace_types::{BrokerId, PartitionId, TopicId};
use tokio::time::{Instant, sleep};

use super::{RocketMqService, unavailable};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_millis(100);
/// The leader gives up first, and can then say why.
const RETURN_TRIP: Duration = Duration::from_millis(200);

pub(super) trait Forwarded {
    type Answer;

    fn into_call(self) -> Call;

    fn answer_in(answer: Answer) -> Option<Self::Answer>;
}

macro_rules! calls {
    ($($variant:ident: $call:ty => $answer:ty,)*) => {$(
        impl Forwarded for $call {
            type Answer = $answer;

            fn into_call(self) -> Call {
                Call::$variant(self)
            }

            fn answer_in(answer: Answer) -> Option<$answer> {
                if let Answer::$variant(answer) = answer { Some(answer) } else { None }
            }
        }
    )*};
}

calls! {
    Append: AppendCall => AppendAnswer,
    Order: OrderCall => OrderAnswer,
    CheckBack: CheckBackCall => CheckBackAnswer,
    Subscribe: SubscribeCall => SubscribeAnswer,
    Receive: ReceiveCall => ReceiveAnswer,
    Watch: WatchCall => WatchAnswer,
    Settle: SettleCall => SettleAnswer,
}

impl RocketMqService {
    pub(super) async fn forward<C: Forwarded>(
        self: &Arc<Self>,
        to: BrokerId,
        call: C,
        deadline: Instant,
    ) -> Result<C::Answer, Refusal> {
        let answer = match to == self.broker.id {
            true => self.answer_call(call.into_call(), deadline).await?,
            // Boxed, so that a local call carries no room for it.
            false => Box::pin(self.call(to, call.into_call(), deadline)).await?,
        };
        C::answer_in(answer).ok_or_else(|| {
            Code::InternalServerError.refusal(format!("broker {to} has answered another question"))
        })
    }

    async fn call(&self, to: BrokerId, call: Call, deadline: Instant) -> Result<Answer, Refusal> {
        let (broker, patience) = (&self.broker, deadline.saturating_duration_since(Instant::now()));
        let address =
            |image: &Image| Some(image.brokers.get(&to).filter(|it| it.is_live())?.peer_address.clone());
        let gone = || unavailable(format!("broker {to} is not live"));
        let peer = broker.env.bulk_peer(&address(&broker.brief_metadata().image).ok_or_else(gone)?);
        let request = ForwardRequest { patience_ms: patience.as_millis() as u32, call: Some(call) };
        let call = peer.call(request, patience + RETURN_TRIP, |mut stub, request| async move {
            stub.forward(request).await
        });
        let response = tokio::select! {
            biased;
            response = call => response.map_err(|error| unavailable(format!("broker {to} does not answer: {error}")))?,
            () = when(&broker.replicas.updates, |it| address(&it.image).is_none().then_some(())) => return Err(gone()),
        };
        match response.answer {
            Some(Answer::Refused(refused)) => Err(decode(refused)),
            answer => answer
                .ok_or_else(|| unavailable(format!("broker {to} gave an answer that is not known here"))),
        }
    }

    async fn answer_call(self: &Arc<Self>, call: Call, deadline: Instant) -> Result<Answer, Refusal> {
        Ok(match call {
            Call::Append(call) => Answer::Append(self.answer_append(call, deadline).await?),
            Call::Order(call) => Answer::Order(Box::pin(self.answer_order(call, deadline)).await?),
            Call::CheckBack(call) => Answer::CheckBack(self.answer_check_back(call).await),
            Call::Subscribe(call) => {
                Answer::Subscribe(Box::pin(self.answer_subscribe(call, deadline)).await?)
            }
            Call::Receive(call) => Answer::Receive(Box::pin(self.answer_receive(call, deadline)).await?),
            Call::Watch(call) => Answer::Watch(Box::pin(self.answer_watch(call, deadline)).await?),
            Call::Settle(call) => Answer::Settle(self.answer_settle(call, deadline).await?),
        })
    }
}

pub async fn answer(service: &Arc<RocketMqService>, request: ForwardRequest) -> ForwardResponse {
    let deadline = Instant::now() + Duration::from_millis(request.patience_ms.into());
    let answer = async {
        let call =
            request.call.ok_or_else(|| unavailable("this broker does not know the call; it may be older"))?;
        // The caller pays for them too, but only once they have left here.
        let mut lease = tailrace_wire::Lease::default();
        if let Call::Receive(receive) = &call
            && !lease.grow(&service.broker.env.replies, receive.max_bytes as usize, true).await
        {
            return Err(unavailable(format!("broker {} has no memory for replies now", service.broker.id)));
        }
        service.answer_call(call, deadline).await
    };
    ForwardResponse { answer: Some(answer.await.unwrap_or_else(|refusal| Answer::Refused(encode(refusal)))) }
}

pub(super) fn encode(Refusal { code, message }: Refusal) -> Refused {
    Refused { code: code.into(), why: message }
}

pub(super) fn decode(Refused { code, why }: Refused) -> Refusal {
    Code::try_from(code).unwrap_or(Code::InternalServerError).refusal(why)
}

pub(super) fn topic_id(bytes: &[u8]) -> Result<TopicId, Refusal> {
    TopicId::from_slice(bytes).ok_or_else(|| Code::InternalServerError.refusal("no topic is named"))
}

pub(super) fn leader_of(image: &Image, id: PartitionId) -> Result<BrokerId, Refusal> {
    let topic =
        image.topic(id.topic).ok_or_else(|| Code::TopicNotFound.refusal("the topic has been deleted"))?;
    let leader = image.shown_partition(id).and_then(|state| state.leader);
    leader.ok_or_else(|| unavailable(format!("{}-{} has no leader", topic.name, id.index)))
}

/// Clients try only three times, and at once, so a failover must pass within one call.
pub(super) async fn through_failover<T, F: Future<Output = Result<T, Refusal>>>(
    deadline: Instant,
    mut attempt: impl FnMut() -> F,
) -> Result<T, Refusal> {
    let mut pause = FIRST_RETRY;
    loop {
        match attempt().await {
            Err(refusal) if refusal.is_passing() && Instant::now() + 2 * pause < deadline => {
                sleep(pause).await
            }
            outcome => return outcome,
        }
        pause = LAST_RETRY.min(pause * 2);
    }
}
