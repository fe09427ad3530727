//! What RocketMQ's clients did and were told: [`History`]. Times are true milliseconds since 1970.

use crate::rocketmq::MessageExt;
use crate::rocketmq::proto::Message;

use super::TOPIC;

/// A partition and an offset.
pub type Place = (i32, i64);

#[derive(Default)]
pub struct History {
    /// By number. It is also the store of local transactions, which outlives the producers.
    pub sent: Vec<Sent>,
    pub deliveries: Vec<Delivery>,
    /// The first answer or check that nothing explains.
    pub surprise: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Sent {
    pub number: usize,
    pub kind: Kind,
    pub tag: &'static str,
    pub message_group: Option<String>,
    /// Of the first attempt.
    pub at: i64,
    /// With the offset in the receipt, which only a plain message has.
    pub acknowledged: Option<i64>,
    /// Why a decision or a recall was refused, though the brokers had the message.
    pub refusal: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    Delayed {
        due: i64,
        recall: Recall,
    },
    /// Only a check can settle an orphan, since its producer has sent no decision.
    Half {
        local: Local,
        is_orphan: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Recall {
    NotAsked,
    InDoubt,
    Done,
    /// With the time of that answer.
    TooLate(i64),
}

/// A producer's own transaction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Local {
    Open,
    Committed(i64),
    RolledBack,
}

/// A message as one consumer got it.
#[derive(Clone, Debug)]
pub struct Delivery {
    /// Among [`GROUPS`](super::GROUPS).
    pub group: usize,
    pub place: Place,
    pub body: String,
    pub attempt: i32,
    /// The broker handed it out between these two.
    pub asked: i64,
    pub arrived: i64,
    /// No consumer of the group may get it again before this.
    pub invisible_until: i64,
    /// With when it was first sent.
    pub ending: Option<(Ending, i64)>,
    pub is_confirmed: bool,
    /// Its handle was still taken after it had got a new one.
    pub took_old_handle: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Acknowledged,
    GivenUp,
}

impl Sent {
    pub fn id(&self) -> String {
        format!("M{}", self.number)
    }

    /// A few are too large to count as small requests.
    pub fn body(&self) -> String {
        format!("{}{}", self.number, " ".repeat(if self.number % 31 == 5 { 2500 } else { self.number % 50 }))
    }

    pub(super) fn message(&self) -> Message {
        let message = Message::new(TOPIC, &self.id(), self.body()).tagged(self.tag);
        // The machine's clock must not show in a simulated run.
        let message = message.with(|it| it.born_timestamp = Some(tailrace_types::Timestamp(self.at).into()));
        match (self.kind, &self.message_group) {
            (Kind::Plain, None) => message,
            (Kind::Plain, Some(group)) => message.grouped(group),
            (Kind::Delayed { due, .. }, _) => message.due_at(due),
            (Kind::Half { .. }, _) => message.half(),
        }
    }
}

impl History {
    /// Notes a message before it is sent, and returns its number.
    pub fn send(&mut self, kind: Kind, tag: &'static str, message_group: Option<String>, at: i64) -> usize {
        let number = self.sent.len();
        self.sent.push(Sent { number, kind, tag, message_group, at, acknowledged: None, refusal: None });
        number
    }

    pub(super) fn with_body(&self, body: &str) -> Option<&Sent> {
        self.sent.get(body.trim_end().parse::<usize>().ok()?).filter(|sent| sent.body() == body)
    }
}
