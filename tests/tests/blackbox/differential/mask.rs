//! Takes from a reply what two correct clusters need not agree on: [`Mask`].
//!
//! Ids are numbered as they appear rather than hidden, so it still shows whether two are the same.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use kafka_protocol::ResponseError;
use tailrace_tests::batch;

use super::tree::{Tree, unescape};

/// Starts the name of every topic, group and transaction that a script makes for itself.
pub const OWNED: &str = "own.";

/// What scripts stamp records with. It is too long ago to be taken for a broker's clock.
pub static THEN_MS: LazyLock<i64> = LazyLock::new(|| batch::now_ms() - 3_600_000);

const WORDING: &[&str] = &["error_message", "batch_index_error_message"];
/// Only whether these are set is compared.
const OPAQUE: &[&str] = &[
    "host",
    "port",
    "cluster_id",
    "controller_id",
    "documentation",
    "log_dir",
    "total_bytes",
    "usable_bytes",
    "finalized_features_epoch",
    "replica_directory_id",
];
const TIMES: &[&str] = &[
    "timestamp",
    "log_append_time_ms",
    "last_timestamp",
    "transaction_start_time_ms",
    "last_fetch_timestamp",
    "last_caught_up_timestamp",
];
const UNORDERED: &[&str] = &["isr_nodes", "partitions", "subscribed_topic_names", "unknown_state_filters"];
/// Clients find a list's item by the first of these that is set, not by its place.
const KEYS: &[&str] = &[
    "name",
    "topic",
    "topic_name",
    "resource_name",
    "group_id",
    "transactional_id",
    "key",
    "feature",
    "user",
    "api_key",
    "index",
    "partition",
    "partition_index",
    "partition_id",
    "member_id",
    "node_id",
    "broker_id",
    "replica_id",
    "topic_id",
];
const UNSET: &[&str] = &["None", "\"\"", "-1", "00000000-0000-0000-0000-000000000000"];

pub struct Mask {
    /// Starts the names of this script at this version.
    pub prefix: String,
    /// Further fields of which only whether they are set is compared.
    pub opaque: &'static [&'static str],
    ids: BTreeMap<(&'static str, String), usize>,
}

impl Mask {
    pub fn new(prefix: String) -> Mask {
        Mask { prefix, opaque: &[], ids: BTreeMap::new() }
    }

    pub fn number(&mut self, kind: &'static str, id: &str) -> String {
        let next = self.ids.keys().filter(|(other, _)| *other == kind).count() + 1;
        format!("<{kind} {}>", self.ids.entry((kind, id.into())).or_insert(next))
    }

    /// `request` is the request's `Debug` text.
    pub fn apply(&mut self, field: &str, tree: Tree, request: &str) -> Tree {
        match tree {
            Tree::Value(value) => Tree::Value(self.value(field, &value)),
            Tree::Fields(mut fields) => {
                fields
                    .retain(|(name, tree)| !WORDING.contains(&&**name) && *tree != Tree::Value("{}".into()));
                let masked =
                    fields.into_iter().map(|(name, tree)| (name.clone(), self.apply(&name, tree, request)));
                Tree::Fields(masked.collect())
            }
            Tree::List(mut items) => {
                items.retain(|item| !key_of(item).is_some_and(|key| self.is_foreign(key, request)));
                let mut items: Vec<_> =
                    items.into_iter().map(|item| self.apply(field, item, request)).collect();
                if matches!(items.first(), Some(Tree::Fields(_))) {
                    return by_key(items);
                }
                if UNORDERED.contains(&field) {
                    items.sort_by_key(Tree::to_string);
                }
                Tree::List(items)
            }
        }
    }

    /// Listings also show what other scripts have made so far, and where internal topics were put.
    fn is_foreign(&self, name: &str, request: &str) -> bool {
        name.starts_with(OWNED) && !name.starts_with(&self.prefix)
            || name.starts_with("__") && !request.contains(name)
    }

    fn value(&mut self, field: &str, value: &str) -> String {
        match field {
            _ if field.ends_with("error_code") => {
                let error = value.parse().ok().and_then(ResponseError::try_from_code);
                error.map_or(value.into(), |error| format!("{error:?}"))
            }
            _ if UNSET.contains(&value) => value.into(),
            _ if OPAQUE.contains(&field) || self.opaque.contains(&field) => "<set>".into(),
            _ if TIMES.contains(&field) => time(value.parse().expect("a time is a number")),
            "topic_id" => self.number("topic", value),
            "producer_id" => self.number("producer", value),
            "member_id" | "leader" => self.number("member", value),
            "session_id" if value != "0" => self.number("session", value),
            "records" => self.batches(unescape(value).expect("records are bytes")),
            _ => value.replace(&self.prefix, ""),
        }
    }

    fn batches(&mut self, records: Vec<u8>) -> String {
        let batches = match batch::split(records.into()) {
            Ok(batches) => batches,
            Err(error) => return error.to_string(),
        };
        let described = batches.iter().map(|stored| {
            let number = |at: usize, len: usize| {
                stored.bytes[at..][..len]
                    .iter()
                    .fold(-i64::from(stored.bytes[at] >> 7), |sum, byte| sum << 8 | i64::from(*byte))
            };
            let producer = self.value("producer_id", &number(batch::PRODUCER_AT, 8).to_string());
            // Two libraries need not compress alike.
            let records =
                if stored.codec == 0 { &stored.bytes[batch::HEADER_BYTES..] } else { b"<compressed>" };
            format!(
                "at {} epoch {} flags {} until {} by {producer}/{}/{} {}",
                stored.base_offset,
                number(batch::MAGIC_AT - 4, 4),
                number(batch::ATTRIBUTES_AT, 2),
                time(number(batch::PRODUCER_AT - 8, 8)),
                number(batch::PRODUCER_AT + 8, 2),
                number(batch::PRODUCER_AT + 10, 4),
                records.escape_ascii()
            )
        });
        format!("({})", described.collect::<Vec<_>>().join("; "))
    }
}

fn time(ms: i64) -> String {
    match ms - *THEN_MS {
        since @ 0..60_000 => format!("<then + {since}>"),
        60_000.. => "<now>".into(),
        _ => ms.to_string(),
    }
}

fn key_of(item: &Tree) -> Option<&str> {
    KEYS.iter().find_map(|name| match item.field(name)? {
        Tree::Value(value) if !UNSET.contains(&&**value) => Some(value.trim_matches('"')),
        _ => None,
    })
}

/// Items with the same key, or with none, keep their order.
fn by_key(mut items: Vec<Tree>) -> Tree {
    // A broker and its loggers have one name.
    items.sort_by_key(|item| item.field("resource_type").map(Tree::to_string));
    let mut keyed = BTreeMap::new();
    for item in items {
        let mut key = format!("[{}]", key_of(&item).unwrap_or_default());
        while keyed.contains_key(&key) {
            key.push('+');
        }
        keyed.insert(key, item);
    }
    Tree::Fields(keyed.into_iter().collect())
}
