//! Which half messages their producers should be asked about: [`DueChecks`].

use bytes::Bytes;
use tailrace_types::{Timestamp, TopicId};

use crate::engine::Engine;
use crate::entry::{Entry, NEVER, Turn};
use crate::headers::message_id;
use crate::item::Contents;
use crate::messages::Order;
use crate::pages::Error;

/// In one round.
const MAX_CHECKS: usize = 64;
const COUNT_BITS: u32 = 7;

/// When a half message is next checked. Its entry has this for a time, since it has no other room for the count.
#[derive(Clone, Copy)]
pub(crate) struct Check {
    pub at: Timestamp,
    pub made: u8,
}

impl Check {
    pub const PARKED: Timestamp = NEVER;
    const MAX_MADE: u8 = (1 << COUNT_BITS) - 1;

    pub fn encode(self) -> Timestamp {
        Timestamp(
            self.at.0.clamp(0, i64::MAX >> COUNT_BITS >> 1) << COUNT_BITS
                | i64::from(self.made.min(Check::MAX_MADE)),
        )
    }

    pub fn of(entry: &Entry) -> Check {
        Check {
            at: Timestamp(entry.turn.due.0 >> COUNT_BITS),
            made: entry.turn.due.0 as u8 & Check::MAX_MADE,
        }
    }
}

pub struct HalfMessage {
    pub id: Bytes,
    pub content: Bytes,
    pub arrived: Timestamp,
}

#[derive(Default)]
pub struct DueChecks {
    /// They stay due until they are [`Order::Checked`].
    pub messages: Vec<HalfMessage>,
    /// The ids of those that it has just parked.
    pub parked: Vec<Bytes>,
    /// When the next may be due, unless others come. That may have passed.
    pub next: Option<Timestamp>,
}

impl Engine {
    /// A message that has had `max_checks`, and the time to answer the last, is parked instead.
    pub fn due_checks(&mut self, id: TopicId, max_checks: u8, now: Timestamp) -> Result<DueChecks, Error> {
        let (mut checks, limits, pages) = (DueChecks::default(), self.limits, &mut self.pages);
        let Some(undecided) = self.schedules.get_mut(&id).map(|it| &mut it.undecided) else {
            return Ok(checks);
        };
        let (mut reader, mut entries) = (undecided.by_time(pages, Turn::BEFORE_ALL)?, Vec::new());
        let (mut steps, mut bytes, mut last_decided) = (0..limits.step_entries, 0, None);
        loop {
            let next = reader.peek().filter(|turn| turn.due != Check::PARKED);
            checks.next = next.map(|turn| Timestamp(turn.due.0 >> COUNT_BITS));
            let is_full = entries.len() >= MAX_CHECKS || bytes >= limits.step_bytes || steps.next().is_none();
            if is_full || checks.next.is_none_or(|at| at > now) {
                break;
            }
            let Some((turn, found)) = reader.next(pages)? else { break };
            match found.pending() {
                Some(entry) => {
                    bytes += entry.content_bytes as usize;
                    entries.push(entry);
                }
                None => last_decided = Some(turn),
            }
        }
        drop(reader);
        let contents = Contents::read(pages, &entries)?;
        let (mut kept, mut lost) = (Vec::new(), None);
        for (index, entry) in entries.into_iter().enumerate() {
            let Some((content, arrived)) = contents.get(index) else {
                tracing::error!(topic = %id, "a half message was lost with damage that was given up");
                lost = Some(entry.turn);
                continue;
            };
            kept.push(entry);
            let id = Bytes::copy_from_slice(message_id(content).unwrap_or_default());
            match Check::of(&entry).made < max_checks {
                true => checks.messages.push(HalfMessage {
                    id,
                    content: Bytes::copy_from_slice(content),
                    arrived,
                }),
                false => checks.parked.push(id),
            }
        }
        // No message that can be read is affected, so a replay can do without it.
        if let Some(through) = last_decided.max(lost) {
            undecided.pass(through, kept.into_iter().filter(|entry| entry.turn < through));
        }
        self.obey(id, &Vec::from_iter(checks.parked.iter().map(|id| Order::Park { id: id.clone() })), now)?;
        Ok(checks)
    }
}
