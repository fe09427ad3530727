//! Searching, following and writing records.

use std::ops::RangeInclusive;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_rpc::record::{Field, Header, Record};

use super::{OfTopic, Outcomes};
use crate::frontends::http::input::{Body, Path, Query, Whole, time};
use crate::frontends::http::login::Call;
use crate::frontends::http::output::Answer;
use crate::frontends::http::paging::{List, MAX_LIMIT, Paging, sealed};
use crate::frontends::http::problem::Problem;
use crate::frontends::http::routes::Routes;
use crate::ops::{
    Criteria, GroupFate, NewRecord, Placed, Results, Search, SearchScope, Searched, Unavailable,
};

const DEFAULT_WAIT_MS: u64 = 10_000;
const MAX_WAIT_MS: u64 = 30_000;
/// A record of the default `max.message.bytes` fits, in base64.
const MAX_WRITE_BYTES: usize = 1536 << 10;

pub fn add(routes: &mut Routes) {
    routes.add(
        "GET /topics/{topic}/records",
        search_records,
        "Browse, search or follow a topic's committed records",
    );
    routes.add(
        "POST /topics/{topic}/records",
        write_records,
        "Write records, and wait until all in-sync replicas have them",
    );
    routes.add("GET /topics/{topic}/partitions/{partition}/records/{offset}", get_record, "One record");
    routes.add(
        "GET /topics/{topic}/partitions/{partition}/records/{offset}/groups",
        trace_record,
        "Which groups have read a record, are retrying it, or gave it up",
    );
}

/// A record must meet all that are given.
#[derive(Deserialize, JsonSchema)]
pub struct Choice {
    /// The whole key, or one of a RocketMQ message's keys.
    key: Option<String>,
    /// A key that is not text.
    key_base64: Option<String>,
    message_id: Option<String>,
    /// In the language of views, such as `value.total > 100`.
    filter: Option<String>,
    /// One, such as `3`, or a range, such as `0-99`.
    partition: Option<String>,
    from_offset: Option<i64>,
    /// Begins at the first record that is as late. RFC 3339, or milliseconds since 1970.
    from_time: Option<String>,
    before_offset: Option<i64>,
    /// Only records that are older, wherever they lie.
    before_time: Option<String>,
    /// Which come first.
    #[serde(default)]
    order: Order,
}

#[derive(Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Order {
    #[default]
    Oldest,
    Newest,
}

#[derive(Deserialize, JsonSchema)]
struct Patience {
    /// Wait for new records. Without a start, it begins with the next one. `next` is then never null.
    #[serde(default)]
    follow: bool,
    /// After this long it answers with what it has; 10,000.
    #[schemars(range(max = MAX_WAIT_MS))]
    wait_ms: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
struct RecordPage {
    /// It may be short, or empty, although there is more to search.
    items: Vec<Record>,
    /// Null only once all is searched.
    next: Option<String>,
    searched: Searched,
    /// The partitions that cannot be read now. The cursor keeps their place.
    unavailable: Vec<Unavailable>,
    /// The partitions whose newest records are behind an open transaction.
    held_back: Vec<i32>,
    /// Records that belong in this page, and are too large to show. `tailrace consume` reads them.
    too_large: Vec<Placed>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Writing {
    #[schemars(length(min = 1, max = MAX_LIMIT))]
    records: Vec<Given>,
}

/// A record as a search shows it will do.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Given {
    key: Option<Field>,
    // Were it optional, a misspelling would write a tombstone.
    value: Nullable,
    #[serde(default)]
    headers: Vec<Header>,
    /// Without one, a key goes where the Java client puts it.
    partition: Option<Whole<i32>>,
    /// These are passed over.
    #[serde(default, rename = "topic")]
    _topic: Ignored,
    #[serde(default, rename = "offset")]
    _offset: Ignored,
    #[serde(default, rename = "timestamp")]
    _timestamp: Ignored,
    #[serde(default, rename = "decoded_key")]
    _decoded_key: Ignored,
    #[serde(default, rename = "decoded_value")]
    _decoded_value: Ignored,
}

#[derive(Default, Deserialize, JsonSchema)]
struct Ignored(#[schemars(with = "serde_json::Value")] serde::de::IgnoredAny);

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected text, null, or {\"base64\": \"...\"}")]
enum Nullable {
    Some(Field),
    Null(()),
}

/// It has either a place or an error.
#[derive(Serialize, JsonSchema)]
struct Written {
    partition: Option<i32>,
    offset: Option<i64>,
    error: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct OfRecord {
    topic: String,
    partition: i32,
    offset: i64,
}

impl Choice {
    pub fn into_search(self, topic: String, limit: usize) -> Result<Search, Problem> {
        let key = match (self.key, self.key_base64) {
            (Some(_), Some(_)) => return Err(Problem::refused("give either key or key_base64")),
            (key, None) => key.map(String::into_bytes),
            (None, Some(base64)) => {
                Some(bytes("key_base64", Field::Binary { base64: base64.replace(' ', "+") })?)
            }
        };
        let ms = |name, text: Option<String>| text.map(|text| time(name, &text)).transpose();
        Ok(Search {
            topic,
            partitions: self.partition.as_deref().map(partitions).transpose()?,
            criteria: Criteria {
                key,
                is_any_key: true,
                message_id: self.message_id,
                header: None,
                filter: self.filter,
                before_ms: ms("before_time", self.before_time)?,
            },
            scope: SearchScope {
                from_offset: self.from_offset,
                from_ms: ms("from_time", self.from_time)?,
                before_offset: self.before_offset,
                follows: false,
                is_whole: false,
            },
            newest_first: self.order == Order::Newest,
            limit,
            time: Duration::from_millis(DEFAULT_WAIT_MS),
            cursor: None,
        })
    }
}

fn partitions(text: &str) -> Result<RangeInclusive<i32>, Problem> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse().and_then(|first| Ok(first..=last.trim().parse()?));
    range.map_err(|_| Problem::refused("partition must be a number such as 3, or a range such as 0-99"))
}

pub fn bytes(name: &str, field: Field) -> Result<Vec<u8>, Problem> {
    field.into_bytes().map_err(|why| Problem::refused(format!("{name}: {why}")))
}

async fn search_records(
    call: Call,
    Path(OfTopic { topic }): Path<OfTopic>,
    Query(choice): Query<Choice>,
    Query(Patience { follow, wait_ms }): Query<Patience>,
    Query(paging): Query<Paging>,
) -> Answer<RecordPage> {
    let (mut search, wait_ms) =
        (choice.into_search(topic, paging.limit()?)?, wait_ms.unwrap_or(DEFAULT_WAIT_MS));
    if wait_ms > MAX_WAIT_MS {
        return Err(Problem::malformed(format!(
            "wait_ms must be at most {MAX_WAIT_MS}; follow `next` to go on"
        )));
    }
    (search.scope.follows, search.time, search.cursor) =
        (follow, Duration::from_millis(wait_ms), paging.cursor()?);
    let _turn = call.take_turn()?;
    let Results { records, next, searched, unavailable, held_back, too_large, memory: _memory } =
        call.ops().search(call.client(), search).await?;
    call.json(RecordPage {
        items: records,
        next: next.as_ref().map(sealed),
        searched,
        unavailable,
        held_back,
        too_large,
    })
    .await
}

async fn write_records(
    call: Call,
    Path(OfTopic { topic }): Path<OfTopic>,
    Body(Writing { records }, turn): Body<Writing, MAX_WRITE_BYTES>,
) -> Answer<Outcomes<Written>> {
    // It may wait for its quota.
    let _turn = turn.map_or_else(|| call.take_turn(), Ok)?;
    if !(1..=MAX_LIMIT).contains(&records.len()) {
        return Err(Problem::malformed(format!("records must hold from 1 to {MAX_LIMIT} records")));
    }
    let read = |(place, Given { key, value, headers, partition, .. })| {
        let name = format!("records[{place}]");
        let optional = |field: Option<Field>| field.map(|it| bytes(&name, it)).transpose();
        let headers =
            headers.into_iter().map(|Header { key, value }| Ok((bytes(&name, key)?, optional(value)?)));
        let value = if let Nullable::Some(value) = value { Some(value) } else { None };
        Ok(NewRecord {
            partition: partition.map(|it: Whole<i32>| it.0),
            key: optional(key)?,
            value: optional(value)?,
            headers: headers.collect::<Result<_, Problem>>()?,
        })
    };
    let records = records.into_iter().enumerate().map(read).collect::<Result<_, Problem>>()?;
    let answers = call.ops().write_records(call.client(), &topic, records).await?;
    if let Some(Err(refused)) = answers.first().filter(|_| answers.iter().all(Result::is_err)) {
        return Err(refused.clone().into());
    }
    let items = answers.into_iter().map(|answer| match answer {
        Ok(Placed { partition, offset }) => {
            Written { partition: Some(partition), offset: Some(offset), error: None }
        }
        Err(refused) => Written { partition: None, offset: None, error: Some(refused.into()) },
    });
    Ok(call.outcome(Outcomes { items: items.collect() }))
}

async fn get_record(
    call: Call,
    Path(OfRecord { topic, partition, offset }): Path<OfRecord>,
) -> Answer<Record> {
    let _turn = call.take_turn()?;
    call.json(call.ops().read_record(call.client(), &topic, partition, offset).await?).await
}

async fn trace_record(
    call: Call,
    Path(OfRecord { topic, partition, offset }): Path<OfRecord>,
    Query(paging): Query<Paging>,
) -> Answer<List<GroupFate>> {
    let fates = call.ops().trace_record(call.client(), &topic, partition, offset).await?;
    call.list(fates, paging, |it| Some((it.group.clone(), it.topic.clone()))).await
}
