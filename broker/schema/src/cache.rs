//! What a broker knows of its registry, and what it will ask next: [`Cache`].
//!
//! "No such schema" lets a view pass a record, so it is believed with care. A schema is registered before its
//! first record is written. An answer that was given well after a record arrived is therefore final for that record,
//! and says nothing of later ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{Lookup, Schema, SchemaId};

/// How far a registry's replica may be behind.
const GRACE: Duration = Duration::from_secs(10);
const UNKNOWN_KEPT_FOR: Duration = Duration::from_secs(300);
const MAX_UNKNOWN: usize = 32_768;
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(4);
/// After its last reader has gone.
const WANTED_FOR: Duration = Duration::from_secs(60);
const MAX_WANTED: usize = 4096;
/// Few enough to keep no reader's schema waiting long behind them.
const MAX_FORESEEN: usize = 64;
const LEAST_SCHEMA_BYTES: usize = 1024;

pub enum Answer {
    Found(Schema),
    Unknown,
    Failed(String),
}

/// Why readers wait.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// The one that has been lacking the longest.
    pub schema: SchemaId,
    pub why: String,
    pub lasted: Duration,
}

pub struct Cache {
    max_bytes: usize,
    bytes: usize,
    /// Each with its last use.
    known: BTreeMap<SchemaId, (Arc<Schema>, Instant)>,
    unknown: BTreeMap<SchemaId, Unknown>,
    /// Since when the registry has kept to its denials, and the time of the last.
    denials: Option<(Instant, Instant)>,
    wanted: BTreeMap<SchemaId, Wanted>,
}

struct Unknown {
    asked_at: Instant,
    /// The registry was not just catching up after a start.
    is_steady: bool,
}

struct Wanted {
    since: Instant,
    last_wanted: Instant,
    due: Instant,
    failures: u32,
    why: Option<String>,
}

impl Cache {
    pub fn new(max_bytes: usize) -> Cache {
        let (known, unknown, wanted) = Default::default();
        Cache { max_bytes, bytes: 0, known, unknown, denials: None, wanted }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// For a view, of a record that has been in the log for at least `age`.
    pub fn look_up(&mut self, id: SchemaId, age: Duration, now: Instant) -> Lookup {
        self.find(id, now, |unknown, ago| unknown.is_steady && ago + GRACE <= age)
    }

    /// For a reader that is shown what became of each record, and will not wait until a denial is certain.
    pub fn glance(&mut self, id: SchemaId, now: Instant) -> Lookup {
        self.find(id, now, |_, ago| ago < GRACE)
    }

    fn find(&mut self, id: SchemaId, now: Instant, holds: impl Fn(&Unknown, Duration) -> bool) -> Lookup {
        if let Some((schema, used)) = self.known.get_mut(&id) {
            *used = now;
            return Lookup::Found(schema.clone());
        }
        match self.unknown.get(&id).map(|it| (it, now.saturating_duration_since(it.asked_at))) {
            Some((unknown, ago)) if ago < UNKNOWN_KEPT_FOR && holds(unknown, ago) => Lookup::Unknown,
            _ => Lookup::Lacking,
        }
    }

    /// A reader waits for it. Says whether that is news.
    pub fn want(&mut self, id: SchemaId, now: Instant) -> bool {
        if self.still_want(id, now) || self.wanted.len() >= MAX_WANTED {
            return false;
        }
        let due = self.unknown.get(&id).map_or(now, |it| now.max(it.asked_at + ASK_AGAIN_AFTER));
        self.wanted.insert(id, Wanted { since: now, last_wanted: now, due, failures: 0, why: None });
        true
    }

    /// False once it has had an answer.
    pub fn still_want(&mut self, id: SchemaId, now: Instant) -> bool {
        self.wanted.get_mut(&id).map(|wanted| wanted.last_wanted = now).is_some()
    }

    /// Whether to ask ahead of a reader. Binary data has a new id in each record, and no other case needs it.
    pub fn may_foresee(&self) -> bool {
        self.wanted.len() < MAX_FORESEEN && self.denials.is_some_and(|(since, last)| last >= since + GRACE)
    }

    /// What to ask for next, and from when.
    pub fn next(&mut self, now: Instant) -> Option<(SchemaId, Instant)> {
        self.wanted.retain(|_, it| now.saturating_duration_since(it.last_wanted) < WANTED_FOR);
        self.wanted.iter().map(|(id, it)| (*id, it.due)).min_by_key(|(_, due)| *due)
    }

    pub fn answered(&mut self, id: SchemaId, answer: Answer, asked_at: Instant, now: Instant) {
        match answer {
            Answer::Found(schema) => {
                self.wanted.remove(&id);
                if self.unknown.remove(&id).is_some() {
                    self.denials = None;
                }
                self.keep(id, schema, now);
            }
            Answer::Unknown => {
                self.wanted.remove(&id);
                let is_recent = |time| asked_at.saturating_duration_since(time) < UNKNOWN_KEPT_FOR;
                let since = self.denials.filter(|it| is_recent(it.1)).map_or(asked_at, |it| it.0);
                self.denials = Some((since, asked_at));
                if self.unknown.len() >= MAX_UNKNOWN {
                    self.unknown.clear();
                }
                self.unknown.insert(id, Unknown { asked_at, is_steady: asked_at >= since + GRACE });
            }
            Answer::Failed(why) => {
                let Some(wanted) = self.wanted.get_mut(&id) else { return };
                // One schema that always fails must not keep the others' denials in doubt.
                if wanted.failures == 0 {
                    self.denials = None;
                }
                wanted.due = now + LAST_RETRY.min(FIRST_RETRY * (1 << wanted.failures.min(8)));
                (wanted.failures, wanted.why) = (wanted.failures.saturating_add(1), Some(why));
            }
        }
    }

    fn keep(&mut self, id: SchemaId, schema: Schema, now: Instant) {
        let weight = |schema: &Schema| schema.bytes().max(LEAST_SCHEMA_BYTES);
        self.bytes += weight(&schema);
        self.bytes -= self.known.remove(&id).map_or(0, |(same, _)| weight(&same));
        // A record may need two at once.
        while self.bytes > self.max_bytes
            && self.known.len() > 1
            && let Some(oldest) = self.known.iter().min_by_key(|(_, (_, used))| *used).map(|(id, _)| *id)
        {
            self.bytes -= self.known.remove(&oldest).map_or(0, |(schema, _)| weight(&schema));
        }
        self.known.insert(id, (Arc::new(schema), now));
    }

    /// Why the last request for it failed.
    pub fn failure(&self, id: SchemaId) -> Option<&str> {
        self.wanted.get(&id)?.why.as_deref()
    }

    pub fn fault(&self, now: Instant) -> Option<Fault> {
        let failed = self.wanted.iter().filter_map(|(id, it)| Some((it.since, *id, it.why.as_ref()?)));
        let (since, schema, why) = failed.min()?;
        Some(Fault { schema, why: why.clone(), lasted: now.saturating_duration_since(since) })
    }
}
