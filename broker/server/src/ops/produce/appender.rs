//! Checking and appending the batches of one write: [`Appender`].

use std::cell::Cell;
use std::sync::Arc;

use kafka_protocol::ResponseError::{
    self, CorruptMessage, InvalidProducerEpoch, InvalidTopicException, KafkaStorageError, MessageTooLarge,
    NotEnoughReplicas, NotLeaderOrFollower, RecordListTooLarge,
};
use tailrace_log::batch::{self, BatchError, CheckedBatch, Codec, Packing, Sender};
use tailrace_metadata::policy;
use tailrace_partition::{
    Acks, ApiError, AppendInfo, AppendOptions, Environment, LedPartition, LocalMetadata, Replica,
};
use tailrace_types::{Offset, Timestamp};
use tailrace_wire::produce::Part;

use super::ProduceRequest;
use super::recompression::Recompression;
use super::schedule;
use crate::services::Origin;
use crate::services::timers::{Scheduled, TimerService};

/// What the partitions of one request share.
pub struct Appender<'a> {
    pub env: &'a Environment,
    pub timers: &'a Arc<TimerService>,
    pub connection: &'a crate::ops::Connection,
    pub request: &'a ProduceRequest,
    pub metadata: &'a LocalMetadata,
    pub now: Timestamp,
    /// What the request's earlier batches have come to.
    pub decompressed: &'a Cell<usize>,
}

/// A batch in its log. In a schedule topic it counts only once it is scheduled too.
pub struct Stored {
    pub info: AppendInfo,
    pub scheduled: Option<Scheduled>,
}

/// Why a batch was not stored.
pub struct Rejection {
    pub refused: ApiError,
    /// The first record at fault, if the batch is sound otherwise.
    pub record: Option<i32>,
    pub log_start: Option<Offset>,
}

impl<T: Into<ApiError>> From<T> for Rejection {
    fn from(refused: T) -> Rejection {
        Rejection { refused: refused.into(), record: None, log_start: None }
    }
}

impl Rejection {
    fn of_batch(error: &BatchError, replica: &Replica) -> Rejection {
        let refused = ApiError::coded(error.kafka_code(), error);
        match *error {
            BatchError::NotOneBatch | BatchError::Format(_) | BatchError::ZstdNotAllowed => refused.into(),
            BatchError::MissingKey { index } | BatchError::TimestampOutOfRange { index, .. } => {
                Rejection { record: Some(index), ..Rejection::by(replica, refused) }
            }
            _ => Rejection::by(replica, refused),
        }
    }

    /// Kafka tells where the log starts with all but these errors.
    fn by(replica: &Replica, refused: ApiError) -> Rejection {
        let is_silent = matches!(
            refused.error,
            NotLeaderOrFollower | CorruptMessage | MessageTooLarge | RecordListTooLarge | KafkaStorageError
        );
        Rejection { log_start: (!is_silent).then(|| replica.with_log(|log| log.start())), ..refused.into() }
    }
}

/// Why a batch has not been stored.
pub enum Unstored {
    Rejected(Rejection),
    /// Nothing has happened yet. Offer the part again with the result.
    Awaits(Box<Recompression>),
}

impl<T: Into<Rejection>> From<T> for Unstored {
    fn from(rejection: T) -> Unstored {
        Unstored::Rejected(rejection.into())
    }
}

pub enum Recompressed {
    Done(Result<CheckedBatch, BatchError>),
    LineIsFull,
}

impl<'a> Appender<'a> {
    /// Batches that follow one that was turned away do not overtake it.
    pub fn append_in_order(
        &self,
        part: &Part,
        options: Result<AppendOptions, ApiError>,
        recompressed: Option<Recompressed>,
    ) -> Result<Stored, Unstored> {
        let led = self.led(part);
        let Some(sender) = client_of(part) else {
            return options
                .map_err(Unstored::from)
                .and_then(|options| self.append(part, led?, options, recompressed));
        };
        let replica = led.as_ref().ok().map(|led| led.replica);
        let refused_batches = &self.connection.refused_batches;
        let (earlier, status) = refused_batches.find(sender, part, replica.map(|replica| replica.id));
        // A log takes any sequence from a producer that it does not know.
        let overtaken = earlier.filter(|earlier| {
            earlier.awaited.is_some_and(|awaited| sender.sequence > awaited)
                && replica.is_some_and(|it| it.with_log(|log| log.producer(sender.producer).is_none()))
        });
        if let Some(earlier) = overtaken {
            // This is not noted, so that it ends if the earlier batch has been given up.
            let error = if earlier.error.is_retriable() { earlier.error } else { NotEnoughReplicas };
            return refuse(error, "an earlier batch of this producer has not been stored")
                .map_err(Unstored::Rejected);
        }
        let written = options
            .map_err(Unstored::from)
            .and_then(|options| self.append(part, led?, AppendOptions { status, ..options }, recompressed));
        let error = match (&written, replica) {
            (Ok(Stored { info, .. }), Some(replica)) if info.end > info.base => {
                refused_batches.note_stored(sender, part, replica.id, earlier);
                None
            }
            // Held for a hand-over.
            (Ok(_), _) => Some(NotLeaderOrFollower),
            (Err(Unstored::Rejected(rejection)), _) => Some(rejection.refused.error),
            (Err(Unstored::Awaits(_)), _) => None,
        };
        if let Some(error) = error {
            refused_batches.note_refused(sender, part, error, earlier);
            if let Some(replica) = replica.filter(|_| error.is_retriable()) {
                replica.note_refusal(sender);
            }
        }
        written
    }

    fn led(&self, part: &Part) -> Result<LedPartition<'a>, Rejection> {
        let led = self.metadata.led(&part.topic, part.index);
        // What a topic never takes is refused by every broker, and not only by its leader.
        let topic = match &led {
            Ok(led) => led.topic,
            Err(_) => LocalMetadata::topic_in(&self.metadata.image, &part.topic)?,
        };
        topic.kind().check_writable().or_else(|why| refuse(InvalidTopicException, why))?;
        if self.request.origin == Origin::DeadLetters {
            policy::check_takes_dead_letters(topic, &self.metadata.settings)
                .or_else(|why| refuse(InvalidTopicException, &why))?;
        }
        Ok(led?)
    }

    fn append(
        &self,
        part: &Part,
        led: LedPartition,
        mut options: AppendOptions,
        recompressed: Option<Recompressed>,
    ) -> Result<Stored, Unstored> {
        let LedPartition { topic, replica, .. } = led;
        let batch = match recompressed {
            Some(Recompressed::Done(batch)) => batch.map_err(|error| Rejection::of_batch(&error, replica))?,
            Some(Recompressed::LineIsFull) => refuse(
                NotEnoughReplicas,
                "too many batches are waiting to be recompressed; send them in the topic's compression.type",
            )?,
            None => self.prepare(part, &led)?,
        };
        if self.request.origin == Origin::Client && batch.sender().is_some_and(|it| it.producer.is_brokers())
        {
            refuse(ResponseError::InvalidRecord, "the batch has a producer id that only brokers use")?;
        }
        let schedule = topic.kind().target().and(topic.partition(part.index));
        if schedule.is_some() {
            self.timers.admit(topic.id)?;
            options.acks = Acks::All;
        }
        let info = replica.append(&batch, options, self.now).map_err(|refused| match refused.error {
            // Kafka finds this out before it turns to the log.
            InvalidProducerEpoch if batch.sender().is_some_and(|it| it.transactional) => refused.into(),
            _ => Rejection::by(replica, refused),
        })?;
        let scheduled = schedule.map(|state| self.timers.scheduled(replica.id, info.end, state.leader_epoch));
        Ok(Stored { info, scheduled })
    }

    fn prepare(&self, part: &Part, led: &LedPartition) -> Result<CheckedBatch, Unstored> {
        let LedPartition { topic, settings, replica } = *led;
        let rules = batch::Rules {
            max_batch_bytes: settings.max_message_bytes,
            max_decompressed_bytes: batch::max_decompressed_batch_bytes(self.env.memory_bytes),
            require_keys: settings.compact,
            zstd_allowed: self.request.allows_zstd,
            now: self.now,
            timestamp_before_max_ms: settings.timestamp_before_max_ms,
            timestamp_after_max_ms: settings.timestamp_after_max_ms,
            log_append_time: settings.log_append_time,
        };
        let (rules, limit) = match self.request.origin {
            Origin::Client | Origin::Relayed => (rules, settings.max_decompressed_record_bytes),
            Origin::DeadLetters | Origin::Timers => (
                batch::Rules { max_decompressed_bytes: usize::MAX, ..lenient(&rules, usize::MAX) },
                usize::MAX,
            ),
        };
        let (batch, packing) = self.check(part, &rules, replica)?;
        if let Some(target) = topic.kind().target().filter(|_| !is_repeat(part, replica)) {
            schedule::check(&batch, packing, target, self.metadata, self.now).map_err(
                |(refused, record)| {
                    self.timers.refusals.log("refusing a batch of timers", &replica.name, &refused.message);
                    Rejection { record, ..Rejection::by(replica, refused) }
                },
            )?;
        }
        let size = packing.largest_record_bytes;
        let is_too_large = size > limit && packing.codec != Codec::None;
        match Recompression::target(packing, settings) {
            None if !is_too_large => Ok(batch),
            // The log will only answer for its original.
            _ if is_repeat(part, replica) => Ok(batch),
            Some(to) if !is_too_large => {
                let max_batch_bytes = rules.max_batch_bytes;
                Err(Unstored::Awaits(Box::new(Recompression { batch, packing, to, max_batch_bytes })))
            }
            _ => Err(Rejection::of_batch(&BatchError::RecordTooLarge { size, limit }, replica).into()),
        }
    }

    /// A final refusal makes an idempotent producer take a new epoch, so it gets one only for a batch
    /// that is not stored and never can be.
    fn check(
        &self,
        part: &Part,
        rules: &batch::Rules,
        replica: &Replica,
    ) -> Result<(CheckedBatch, Packing), Rejection> {
        let is_first = self.decompressed.get() == 0;
        let check = |rules| batch::check_one_of_many(part.records.clone(), rules, self.decompressed);
        let mut error = match check(rules) {
            Ok(batch) => return Ok(batch),
            Err(error) => error,
        };
        let sender = batch::sender_of(&part.records);
        // The topic's rules or the time have changed since its original was stored.
        let lenient = lenient(rules, part.records.len());
        if is_repeat(part, replica) {
            error = match check(&lenient) {
                Ok(batch) => return Ok(batch),
                Err(error) => error,
            };
        }
        match error {
            // With less company it will fit.
            BatchError::TooLargeDecompressed if sender.is_some() && !is_first => {
                refuse(NotEnoughReplicas, &error.to_string())
            }
            _ => Err(Rejection::of_batch(&error, replica)),
        }
    }
}

/// Rules that a batch of this size passes whatever its keys and times.
fn lenient(rules: &batch::Rules, bytes: usize) -> batch::Rules {
    batch::Rules {
        max_batch_bytes: rules.max_batch_bytes.max(bytes),
        require_keys: false,
        timestamp_before_max_ms: i64::MAX,
        timestamp_after_max_ms: i64::MAX,
        ..*rules
    }
}

/// Brokers' own batches have no sequences to keep in order.
fn client_of(part: &Part) -> Option<Sender> {
    batch::sender_of(&part.records).filter(|sender| !sender.producer.is_brokers())
}

fn is_repeat(part: &Part, replica: &Replica) -> bool {
    client_of(part).is_some_and(|sender| {
        replica.with_log(|log| log.producer(sender.producer).is_some_and(|it| it.has_passed(sender)))
    })
}

fn refuse<T>(error: ResponseError, message: &str) -> Result<T, Rejection> {
    Err(ApiError { error, message: message.into() }.into())
}
