//! A client of RocketMQ's protocol that makes single calls, and neither retries nor checks anything: [`Caller`].

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use hyper_util::rt::TokioIo;
use tailrace_host::Network;
use tailrace_host::os::OsNetwork;
use tailrace_rocketmq::login::{AUTHORIZATION, CLIENT_ID, DATE, sign};
use tailrace_rocketmq::proto::messaging_service_client::MessagingServiceClient;
use tailrace_rocketmq::proto::receive_message_response::Content;
use tailrace_rocketmq::proto::settings::PubSub;
use tailrace_rocketmq::proto::telemetry_command::Command;
use tailrace_rocketmq::proto::*;
pub use tailrace_rocketmq::{Code, Refusal, proto};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Streaming};

use crate::batch::now_ms;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime")
});

/// For callers without a runtime of their own.
pub fn run<F: Future>(call: F) -> F::Output {
    RUNTIME.block_on(call)
}

/// The code of a call that the broker has refused. `None` for a success, and for an error of the network.
pub fn code_of<T>(outcome: &Result<T>) -> Option<Code> {
    Some(outcome.as_ref().err()?.downcast_ref::<Refusal>()?.code)
}

/// A name with a `%` has a namespace before that.
pub fn resource(name: &str) -> Option<Resource> {
    let (namespace, name) =
        name.split_once('%').filter(|(namespace, _)| !namespace.is_empty()).unwrap_or(("", name));
    Some(Resource { namespace: namespace.into(), name: name.into() })
}

pub fn check(status: Option<Status>) -> Result<()> {
    match status.context("the reply has no status")? {
        status if status.code() == Code::Ok => Ok(()),
        status => Err(status.code().refusal(format!("{}: {}", status.code, status.message)).into()),
    }
}

/// What a receive has brought. Finding nothing is no error.
pub fn messages_in(replies: Vec<ReceiveMessageResponse>) -> Result<Vec<Message>> {
    let (mut status, mut messages) = (None, Vec::new());
    for reply in replies {
        match reply.content {
            Some(Content::Status(own)) => status = Some(own),
            Some(Content::Message(message)) => messages.push(message),
            _ => {}
        }
    }
    match check(status) {
        refused if code_of(&refused) == Some(Code::MessageNotFound) => Ok(messages),
        outcome => outcome.map(|()| messages),
    }
}

/// Builds a message, and reads one.
pub trait MessageExt: Sized {
    fn new(topic: &str, id: &str, body: impl Into<Bytes>) -> Self;
    fn with(self, change: impl FnOnce(&mut SystemProperties)) -> Self;
    fn system(&self) -> &SystemProperties;
    fn text(&self) -> String;

    fn tagged(self, tag: &str) -> Self {
        self.with(|it| it.tag = Some(tag.into()))
    }

    fn grouped(self, group: &str) -> Self {
        self.with(|it| (it.message_type, it.message_group) = (MessageType::Fifo.into(), Some(group.into())))
    }

    fn due_at(self, ms: i64) -> Self {
        let time = Some(tailrace_types::Timestamp(ms).into());
        self.with(|it| (it.message_type, it.delivery_timestamp) = (MessageType::Delay.into(), time))
    }

    fn half(self) -> Self {
        self.with(|it| it.message_type = MessageType::Transaction.into())
    }

    fn id(&self) -> &str {
        &self.system().message_id
    }

    fn handle(&self) -> &str {
        self.system().receipt_handle()
    }
}

impl MessageExt for Message {
    fn new(topic: &str, id: &str, body: impl Into<Bytes>) -> Message {
        let message = Message { topic: resource(topic), body: body.into(), ..Message::default() };
        message.with(|it| {
            (it.message_id, it.message_type, it.body_encoding) =
                (id.into(), MessageType::Normal.into(), Encoding::Identity.into());
            it.born_timestamp = Some(tailrace_types::Timestamp(now_ms()).into());
        })
    }

    fn with(mut self, change: impl FnOnce(&mut SystemProperties)) -> Message {
        change(self.system_properties.get_or_insert_default());
        self
    }

    fn system(&self) -> &SystemProperties {
        self.system_properties.as_ref().expect("a message has system properties")
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }
}

/// What a consumer asks for.
#[derive(Clone)]
pub struct Ask {
    pub group: String,
    pub topic: String,
    pub filter: FilterExpression,
    pub messages: i32,
    /// `None` as a push consumer.
    pub invisible: Option<Duration>,
    pub wait: Duration,
}

impl Ask {
    pub fn new(group: &str, topic: &str) -> Ask {
        let (invisible, wait) = (Some(Duration::from_secs(600)), Duration::from_secs(1));
        Ask {
            group: group.into(),
            topic: topic.into(),
            filter: Default::default(),
            messages: 32,
            invisible,
            wait,
        }
        .by(FilterType::Tag, "*")
    }

    pub fn by(self, kind: FilterType, expression: &str) -> Ask {
        Ask { filter: FilterExpression { r#type: kind.into(), expression: expression.into() }, ..self }
    }
}

/// Its clones share a connection, which is dialled again when it breaks.
#[derive(Clone)]
pub struct Caller {
    pub stub: MessagingServiceClient<Channel>,
    pub channel: Channel,
    pub address: String,
    pub client_id: String,
    /// An access key and its secret.
    pub key: Option<(String, String)>,
    /// Added to the date that it signs.
    pub skew_ms: i64,
    pub timeout: Duration,
}

/// A client's stream. The broker counts the client as alive until this is dropped.
pub struct Session {
    pub settings: Settings,
    commands: Streaming<TelemetryCommand>,
    _out: mpsc::Sender<TelemetryCommand>,
}

impl Session {
    pub async fn next(&mut self) -> Result<Command> {
        next_command(&mut self.commands).await
    }

    /// The next half message that the producer is asked about.
    pub async fn check(&mut self) -> Result<RecoverOrphanedTransactionCommand> {
        loop {
            if let Command::RecoverOrphanedTransactionCommand(check) = self.next().await? {
                return Ok(check);
            }
        }
    }
}

async fn next_command(commands: &mut Streaming<TelemetryCommand>) -> Result<Command> {
    loop {
        if let Some(command) = commands.message().await?.context("the stream has ended")?.command {
            return Ok(command);
        }
    }
}

impl Caller {
    /// For [`run`], with an id of its own.
    pub fn new(address: &str) -> Caller {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let _runtime = RUNTIME.enter();
        Caller::over(Arc::new(OsNetwork), address, &format!("rig@{}", COUNT.fetch_add(1, Ordering::Relaxed)))
    }

    /// Its connection runs on the current runtime.
    pub fn over(network: Arc<dyn Network>, address: &str, client_id: &str) -> Caller {
        let (target, timeout) = (address.to_owned(), Duration::from_secs(10));
        let connector = tower::service_fn(move |_| {
            let (network, target) = (network.clone(), target.clone());
            async move { network.connect(&target).await.map(TokioIo::new) }
        });
        let channel = Endpoint::from_static("http://broker")
            .connect_timeout(timeout)
            .connect_with_connector_lazy(connector);
        let stub = MessagingServiceClient::new(channel.clone()).max_decoding_message_size(usize::MAX);
        Caller {
            stub,
            channel,
            address: address.into(),
            client_id: client_id.into(),
            key: None,
            skew_ms: 0,
            timeout,
        }
    }

    /// With its headers, and without a deadline.
    pub fn signed<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        let signed = self
            .key
            .as_ref()
            .map(|(id, secret)| sign(id, secret, tailrace_types::Timestamp(now_ms() + self.skew_ms)));
        let login =
            signed.into_iter().flat_map(|(date, signature)| [(DATE, date), (AUTHORIZATION, signature)]);
        for (name, value) in login.chain([
            (CLIENT_ID, self.client_id.clone()),
            ("x-mq-language", "RUST".into()),
            ("x-mq-client-version", "5.0.0".into()),
        ]) {
            request.metadata_mut().insert(name, value.parse().expect("a header in ASCII"));
        }
        request
    }

    pub fn request<T>(&self, message: T) -> Request<T> {
        let mut request = self.signed(message);
        request.set_timeout(self.timeout);
        request
    }

    /// Sends any method a request that is only a number.
    pub async fn call_with_a_number(&self, method: &str) -> Result<()> {
        let mut grpc = tonic::client::Grpc::new(self.channel.clone());
        grpc.ready().await?;
        let path = format!("/apache.rocketmq.v2.MessagingService/{method}").parse()?;
        let codec = tonic_prost::ProstCodec::<u32, StatusResponse>::new();
        check(grpc.unary(self.request(7), path, codec).await?.into_inner().status)
    }

    fn endpoints(&self) -> Option<Endpoints> {
        let (host, port) = self.address.rsplit_once(':')?;
        Some(Endpoints {
            scheme: AddressScheme::Ipv4.into(),
            addresses: vec![Address { host: host.into(), port: port.parse().ok()? }],
        })
    }

    pub async fn route(&self, topic: &str) -> Result<Vec<MessageQueue>> {
        let request = self.request(QueryRouteRequest { topic: resource(topic), endpoints: self.endpoints() });
        let reply = self.stub.clone().query_route(request).await?.into_inner();
        check(reply.status).map(|()| reply.message_queues)
    }

    pub async fn assignments(&self, ask: &Ask) -> Result<Vec<Assignment>> {
        let request = QueryAssignmentRequest {
            topic: resource(&ask.topic),
            group: resource(&ask.group),
            endpoints: self.endpoints(),
        };
        let reply = self.stub.clone().query_assignment(self.request(request)).await?.into_inner();
        check(reply.status).map(|()| reply.assignments)
    }

    pub async fn produce(&self, topics: &[&str]) -> Result<Session> {
        let topics = topics.iter().filter_map(|topic| resource(topic)).collect();
        self.open(ClientType::Producer, PubSub::Publishing(Publishing { topics, ..Publishing::default() }))
            .await
    }

    pub async fn subscribe(&self, ask: &Ask) -> Result<Session> {
        let entry = SubscriptionEntry { topic: resource(&ask.topic), expression: Some(ask.filter.clone()) };
        let subscription = Subscription {
            group: resource(&ask.group),
            subscriptions: vec![entry],
            ..Subscription::default()
        };
        let kind =
            if ask.invisible.is_some() { ClientType::SimpleConsumer } else { ClientType::PushConsumer };
        self.open(kind, PubSub::Subscription(subscription)).await
    }

    async fn open(&self, kind: ClientType, role: PubSub) -> Result<Session> {
        let settings = Settings {
            client_type: Some(kind.into()),
            access_point: self.endpoints(),
            request_timeout: Some(self.timeout.into()),
            pub_sub: Some(role),
            ..Settings::default()
        };
        let (_out, own) = mpsc::channel(1);
        _out.send(TelemetryCommand { status: None, command: Some(Command::Settings(settings)) }).await?;
        let opened = async {
            let mut commands =
                self.stub.clone().telemetry(self.signed(ReceiverStream::new(own))).await?.into_inner();
            let Command::Settings(settings) = next_command(&mut commands).await? else {
                bail!("a check has come before the settings")
            };
            Ok(Session { settings, commands, _out })
        };
        tokio::time::timeout(self.timeout, opened).await.context("no settings have come")?
    }

    pub async fn send(&self, message: Message) -> Result<SendResultEntry> {
        self.send_all(vec![message]).await?.pop().context("the reply has no entry")
    }

    /// Fails unless all are taken.
    pub async fn send_all(&self, messages: Vec<Message>) -> Result<Vec<SendResultEntry>> {
        let reply =
            self.stub.clone().send_message(self.request(SendMessageRequest { messages })).await?.into_inner();
        check(reply.status).map(|()| reply.entries)
    }

    pub async fn decide(
        &self,
        topic: &str,
        message_id: &str,
        transaction_id: &str,
        commit: bool,
    ) -> Result<()> {
        let resolution =
            if commit { TransactionResolution::Commit } else { TransactionResolution::Rollback }.into();
        let request = EndTransactionRequest {
            topic: resource(topic),
            message_id: message_id.into(),
            transaction_id: transaction_id.into(),
            resolution,
        };
        check(self.stub.clone().end_transaction(self.request(request)).await?.into_inner().status)
    }

    pub async fn recall(&self, topic: &str, handle: &str) -> Result<String> {
        let request =
            self.request(RecallMessageRequest { topic: resource(topic), recall_handle: handle.into() });
        let reply = self.stub.clone().recall_message(request).await?.into_inner();
        check(reply.status).map(|()| reply.message_id)
    }

    /// Empty if nothing has come in its time.
    pub async fn receive(&self, ask: &Ask) -> Result<Vec<Message>> {
        let broker = Some(Broker { name: String::new(), endpoints: self.endpoints() });
        let mut request = self.signed(ReceiveMessageRequest {
            group: resource(&ask.group),
            message_queue: Some(MessageQueue {
                topic: resource(&ask.topic),
                id: -1,
                broker,
                ..MessageQueue::default()
            }),
            filter_expression: Some(ask.filter.clone()),
            batch_size: ask.messages,
            invisible_duration: ask.invisible.map(Into::into),
            auto_renew: ask.invisible.is_none(),
            long_polling_timeout: Some(ask.wait.into()),
            attempt_id: None,
        });
        request.set_timeout(self.timeout + ask.wait);
        let read = async {
            let (mut replies, mut all) =
                (self.stub.clone().receive_message(request).await?.into_inner(), Vec::new());
            while let Some(reply) = replies.message().await? {
                all.push(reply);
            }
            messages_in(all)
        };
        tokio::time::timeout(self.timeout + ask.wait, read).await.context("the reply has not ended")?
    }

    /// Fails unless all are taken.
    pub async fn acknowledge(&self, ask: &Ask, messages: &[Message]) -> Result<()> {
        let entry =
            |it: &Message| AckMessageEntry { message_id: it.id().into(), receipt_handle: it.handle().into() };
        let request = AckMessageRequest {
            group: resource(&ask.group),
            topic: resource(&ask.topic),
            entries: messages.iter().map(entry).collect(),
        };
        check(self.stub.clone().ack_message(self.request(request)).await?.into_inner().status)
    }

    /// Returns the message with its new handle.
    pub async fn postpone(&self, ask: &Ask, message: &Message, by: Duration) -> Result<Message> {
        let request = ChangeInvisibleDurationRequest {
            group: resource(&ask.group),
            topic: resource(&ask.topic),
            receipt_handle: message.handle().into(),
            invisible_duration: Some(by.into()),
        };
        let reply = self.stub.clone().change_invisible_duration(self.request(request)).await?.into_inner();
        check(reply.status)
            .map(|()| message.clone().with(|it| it.receipt_handle = Some(reply.receipt_handle)))
    }

    pub async fn give_up(&self, ask: &Ask, message: &Message) -> Result<()> {
        let request = ForwardMessageToDeadLetterQueueRequest {
            group: resource(&ask.group),
            topic: resource(&ask.topic),
            receipt_handle: message.handle().into(),
            delivery_attempt: message.system().delivery_attempt(),
        };
        check(
            self.stub
                .clone()
                .forward_message_to_dead_letter_queue(self.request(request))
                .await?
                .into_inner()
                .status,
        )
    }

    pub async fn leave(&self, ask: &Ask) -> Result<()> {
        let request = self.request(GroupRequest { group: resource(&ask.group) });
        check(self.stub.clone().notify_client_termination(request).await?.into_inner().status)
    }
}
