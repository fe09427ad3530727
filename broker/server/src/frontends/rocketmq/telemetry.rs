//! The stream that each client keeps open: [`Session`]. It tells the client its settings, keeps a consumer in its
//! group, and carries a producer's checks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tailrace_rocketmq::proto::settings::PubSub;
use tailrace_rocketmq::proto::telemetry_command::Command;
use tailrace_rocketmq::proto::{self, *};
use tailrace_rocketmq::{MAX_BODY_BYTES, Refusal, Selector, names, to_message};
use tailrace_settings::share::ShareConfig;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::call::Call;
use super::service::Replies;
use crate::services::rocketmq::{Attendance, Checks, Registration};

/// How soon a stream ends after its client's right to it, and a consumer learns its group's new configs.
const REVIEW_EVERY: Duration = Duration::from_secs(2);
/// Clients wait three seconds for their settings.
const SUBSCRIBE_TIME: Duration = Duration::from_millis(2500);
// What RocketMQ tells its consumers.
const BATCH_MESSAGES: i32 = 32;
const LONG_POLL: Duration = Duration::from_secs(20);

/// A check's memory is held until HTTP/2 has it.
type Outgoing = (Result<TelemetryCommand, tonic::Status>, Option<Arc<Checks>>);

struct Session {
    call: Arc<Call>,
    out: mpsc::Sender<Outgoing>,
    role: Role,
}

enum Role {
    Unknown,
    Producer {
        registration: Registration,
        namespace: String,
    },
    /// With the settings that it was last told.
    Consumer {
        group: String,
        _attendance: Attendance,
        told: Box<Settings>,
    },
}

pub fn open(call: Arc<Call>, commands: Streaming<TelemetryCommand>) -> Replies<TelemetryCommand> {
    let ((out, replies), connection) = (mpsc::channel(1), call.connection.clone());
    connection.env().spawn(async move {
        let mut session = Session { call: call.clone(), out: out.clone(), role: Role::Unknown };
        let ended = tokio::select! {
            biased;
            () = out.closed() => return,
            () = call.connection.until_closing() => return,
            ended = session.run(commands) => ended,
        };
        drop(session);
        if let Err(refusal) = ended {
            call.connection.server.metrics.refused(call.method, refusal.code);
            out.send((Err(failure(refusal)), None)).await.ok();
        }
    });
    ReceiverStream::new(replies).map(|(command, _)| command).boxed()
}

/// Clients do not look at the status of a command, so the stream itself must fail.
pub fn failure(Refusal { code, message }: Refusal) -> tonic::Status {
    let kind = match code {
        Code::Unauthorized => tonic::Code::Unauthenticated,
        Code::Forbidden => tonic::Code::PermissionDenied,
        Code::TooManyRequests => tonic::Code::ResourceExhausted,
        _ => tonic::Code::InvalidArgument,
    };
    tonic::Status::new(kind, format!("{}: {message}", code as i32))
}

impl Session {
    async fn run(&mut self, mut commands: Streaming<TelemetryCommand>) -> Result<(), Refusal> {
        let mut reviews = interval_at(Instant::now() + REVIEW_EVERY, REVIEW_EVERY);
        reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let checks = async {
                match &mut self.role {
                    Role::Producer { registration, .. } => registration.checks.recv().await,
                    _ => None,
                }
            };
            tokio::select! {
                biased;
                _ = reviews.tick() => self.review().await?,
                Some(checks) = checks => self.check_back(checks).await?,
                command = commands.message() => match command {
                    Ok(Some(TelemetryCommand { command: Some(Command::Settings(settings)), .. })) => {
                        Box::pin(self.take_settings(settings)).await?;
                    }
                    Ok(Some(_)) => {}
                    Ok(None) => return Ok(()),
                    Err(status) => return Code::BadRequest.because(status.message()),
                },
            }
        }
    }

    async fn send(&self, command: Command, checks: Option<Arc<Checks>>) {
        // A client that does not read loses its connection.
        let _unsent = self.call.connection.unsent.add();
        let command = TelemetryCommand { status: Some(Code::Ok.into()), command: Some(command) };
        self.out.send((Ok(command), checks)).await.ok();
    }

    async fn take_settings(&mut self, mut settings: Settings) -> Result<(), Refusal> {
        let (call, client) = (self.call.clone(), self.call.client().id.to_owned());
        let ops = call.ops();
        settings.metric = Some(Metric {});
        match &mut settings.pub_sub {
            Some(PubSub::Publishing(publishing)) => {
                if !matches!(self.role, Role::Producer { .. }) {
                    let named = publishing.topics.first().map(|topic| topic.namespace.clone());
                    let namespace =
                        named.filter(|it| !it.is_empty()).unwrap_or_else(|| call.namespace.clone());
                    self.role =
                        Role::Producer { registration: ops.register_producer(call.client()), namespace };
                }
                if let Role::Producer { registration, .. } = &self.role {
                    let topics = publishing.topics.iter().filter_map(|topic| call.topic(Some(topic)).ok());
                    ops.take_checks(call.client(), registration, topics.collect());
                }
                (publishing.max_body_size, publishing.validate_message_type) = (MAX_BODY_BYTES as i32, true);
                settings.backoff_policy = Some(producers_backoff(settings.backoff_policy.as_ref()));
            }
            Some(PubSub::Subscription(subscription)) => {
                let (group, mut filters) = (call.group(subscription.group.as_ref())?, BTreeMap::new());
                // One that is at fault is refused with each receive, where the program hears of it.
                for SubscriptionEntry { topic, expression } in std::mem::take(&mut subscription.subscriptions)
                {
                    filters.extend(
                        call.topic(topic.as_ref())
                            .ok()
                            .zip(Selector::of(expression.as_ref()).ok().map(|it| it.canonical().into())),
                    );
                }
                let attendance = ops.attend_group(call.client(), &group)?;
                if let Err(refusal) = ops
                    .subscribe(
                        call.client(),
                        &attendance,
                        filters,
                        &|topic| call.subscribed_at(topic),
                        Instant::now() + SUBSCRIBE_TIME,
                    )
                    .await
                {
                    tracing::debug!(group, client, %refusal, "a consumer will join with its first receive");
                }
                fill_in(&mut settings, &call, &*ops.consumer_config(call.client(), &group)?);
                self.role =
                    Role::Consumer { group, _attendance: attendance, told: Box::new(settings.clone()) };
            }
            None => {
                return Code::UnrecognizedClientType
                    .because("the settings are neither a producer's nor a consumer's");
            }
        }
        self.send(Command::Settings(settings), None).await;
        Ok(())
    }

    async fn review(&mut self) -> Result<(), Refusal> {
        self.call.check_login()?;
        let Role::Consumer { group, told, .. } = &mut self.role else { return Ok(()) };
        let mut settings = Settings::clone(told);
        fill_in(&mut settings, &self.call, &*self.call.ops().consumer_config(self.call.client(), group)?);
        if settings != **told {
            told.as_mut().clone_from(&settings);
            self.send(Command::Settings(settings), None).await;
        }
        Ok(())
    }

    async fn check_back(&self, checks: Arc<Checks>) -> Result<(), Refusal> {
        self.call.check_login()?;
        let Role::Producer { registration, namespace } = &self.role else { return Ok(()) };
        if !self.call.ops().may_be_checked(self.call.client(), &checks.topic) {
            registration.remove_topic(&checks.topic);
            return Ok(());
        }
        let topic = names::resource(namespace, &checks.topic);
        for undecided in &checks.messages {
            let arrived = tailrace_types::Timestamp(undecided.arrived_ms);
            let Some(mut message) = to_message(topic.clone(), &undecided.content, arrived, String::new)
            else {
                continue;
            };
            let system = message.system_properties.get_or_insert_default();
            system.message_type = MessageType::Transaction.into();
            let check = RecoverOrphanedTransactionCommand {
                transaction_id: system.message_id.clone(),
                message: Some(message),
            };
            self.send(Command::RecoverOrphanedTransactionCommand(check), Some(checks.clone())).await;
        }
        Ok(())
    }
}

/// The number of attempts stays the program's.
fn producers_backoff(own: Option<&RetryPolicy>) -> RetryPolicy {
    let [initial, max] = [10, 1000].map(|ms| Some(proto::Duration::from(Duration::from_millis(ms))));
    RetryPolicy {
        max_attempts: own.map(|it| it.max_attempts).filter(|attempts| *attempts > 0).unwrap_or(3),
        strategy: Some(retry_policy::Strategy::ExponentialBackoff(ExponentialBackoff {
            initial,
            max,
            multiplier: 2.0,
        })),
    }
}

fn fill_in(settings: &mut Settings, call: &Call, config: &ShareConfig) {
    // Clients throw on an empty list.
    let pauses = if config.backoff.is_empty() { &[Duration::ZERO][..] } else { &config.backoff };
    let strategy = if call.misreads_backoffs {
        retry_policy::Strategy::ExponentialBackoff(backoff_for_node(pauses))
    } else {
        let next = pauses.iter().map(|pause| (*pause).into()).collect();
        retry_policy::Strategy::CustomizedBackoff(CustomizedBackoff { next })
    };
    settings.backoff_policy =
        Some(RetryPolicy { max_attempts: config.max_deliveries.into(), strategy: Some(strategy) });
    if let Some(PubSub::Subscription(subscription)) = &mut settings.pub_sub {
        subscription.fifo = Some(config.by_key);
        // It would make the messages of other keys wait for one that fails.
        subscription.receive_batch_size = Some(if config.by_key { 1 } else { BATCH_MESSAGES });
        subscription.long_polling_timeout = Some(LONG_POLL.into());
    }
}

/// Given a list of pauses, that client would retry at once, and give a FIFO message up at its first failure. So it
/// gets a curve from the first pause to the last, with milliseconds where the seconds belong.
fn backoff_for_node(pauses: &[Duration]) -> ExponentialBackoff {
    let [first, last] =
        [pauses.first(), pauses.last()].map(|it| it.map_or(0, Duration::as_millis).max(1) as u64);
    let steps = pauses.len().saturating_sub(1).max(1);
    ExponentialBackoff {
        initial: Some(Duration::from_secs(first).into()),
        max: Some(Duration::from_secs(first.max(last)).into()),
        multiplier: (last as f32 / first as f32).powf(1.0 / steps as f32),
    }
}
