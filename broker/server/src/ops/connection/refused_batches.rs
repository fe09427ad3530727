//! What a connection has just done with its producers' batches: [`RefusedBatches`].
//!
//! A batch may be refused a moment before this broker leads, say, and the ones that were pipelined
//! behind it arrive a moment after. The partition has then not seen the refusal, and only the
//! connection knows that they must wait for it.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tailrace_log::batch::Sender;
use tailrace_log::precedes;
use tailrace_partition::ProducerStatus;
use tailrace_types::{PartitionId, ProducerId};
use tailrace_wire::TopicRef;
use tailrace_wire::produce::Part;
use tokio::time::Instant;

/// Far longer than the requests behind a refused one take to arrive.
const REMEMBERED_FOR: Duration = Duration::from_secs(30);
/// Past it, further refusals are left to their partitions to remember.
const MAX_REMEMBERED: usize = 10_000;

#[derive(Default)]
pub struct RefusedBatches(Mutex<Refusals>);

#[derive(Default)]
struct Refusals {
    partitions: BTreeMap<(ProducerId, i32, String), Refusal>,
    latest: Option<Instant>,
    /// Whose batch was the last to be stored, and where, unless one must be retried since.
    last_stored: Option<(ProducerId, Option<PartitionId>)>,
}

#[derive(Clone, Copy)]
pub struct Refusal {
    pub error: ResponseError,
    /// The sequence of the earliest refused batch that later ones must not overtake.
    pub awaited: Option<i32>,
    /// The sequence of the last refused batch that will be sent again.
    last: Option<i32>,
    epoch: i16,
    at: Instant,
}

impl RefusedBatches {
    pub fn note_refused(&self, sender: Sender, part: &Part, error: ResponseError, earlier: Option<Refusal>) {
        let (mut refusals, at) = (self.0.lock(), Instant::now());
        if let Some((_, place)) = refusals.last_stored.as_mut().filter(|_| error.is_retriable()) {
            *place = None;
        }
        let Sender { producer, epoch, sequence, .. } = sender;
        let own = (error.is_retriable() || sequence == 0).then_some(sequence);
        let awaited = earlier.and_then(|it| it.awaited).into_iter().chain(own).min();
        let last = earlier.and_then(|it| it.last).into_iter().chain(own).max();
        if earlier.is_some() || refusals.partitions.len() < MAX_REMEMBERED {
            refusals.partitions.insert(key(producer, part), Refusal { error, awaited, last, epoch, at });
            refusals.latest = Some(at);
        }
    }

    pub fn note_stored(&self, sender: Sender, part: &Part, place: PartitionId, earlier: Option<Refusal>) {
        let mut refusals = self.0.lock();
        refusals.last_stored = Some((sender.producer, Some(place)));
        if earlier.is_some_and(|it| it.last.is_none_or(|last| !precedes(sender.sequence, last))) {
            refusals.partitions.remove(&key(sender.producer, part));
        }
    }

    /// The refusal that this batch comes after, if any, and how its producer stands.
    pub fn find(
        &self,
        sender: Sender,
        part: &Part,
        place: Option<PartitionId>,
    ) -> (Option<Refusal>, ProducerStatus) {
        let mut refusals = self.0.lock();
        if refusals.latest.take_if(|latest| latest.elapsed() > REMEMBERED_FOR).is_some() {
            refusals.partitions.clear();
        }
        let earlier = match refusals.partitions.is_empty() {
            true => None,
            false => refusals.partitions.get(&key(sender.producer, part)).copied(),
        };
        let earlier = earlier.filter(|it| it.epoch == sender.epoch && it.at.elapsed() <= REMEMBERED_FOR);
        let last_stored = refusals.last_stored.filter(|(producer, _)| *producer == sender.producer);
        let is_in_turn = match earlier {
            Some(earlier) => earlier.last.is_none(),
            None => last_stored.is_some_and(|(_, stored_in)| stored_in == place),
        };
        (earlier, ProducerStatus { is_at_work: last_stored.is_some(), is_in_turn })
    }
}

fn key(producer: ProducerId, part: &Part) -> (ProducerId, i32, String) {
    let topic = match &part.topic {
        // No topic's name is longer.
        TopicRef::Name(name) => name.chars().take(249).collect(),
        TopicRef::Id(id) => id.to_string(),
    };
    (producer, part.index, topic)
}
