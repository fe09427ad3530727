//! The records that a queue has given up.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_rpc::admin::{
    Action, Letter, LetterChoice, LetterContent, LetterId, LetterStatus, Letters, MAX_LETTERS, SettleLetters,
};
use tailrace_rpc::dead_letter;

use super::OfGroup;
use crate::frontends::http::input::{Body, Path, Query};
use crate::frontends::http::login::Call;
use crate::frontends::http::output::Answer;
use crate::frontends::http::paging::{Paging, opened, sealed};
use crate::frontends::http::problem::Problem;
use crate::frontends::http::routes::Routes;

/// For as many ids as a page has.
const MAX_ORDER_BYTES: usize = 512 << 10;

pub fn add(routes: &mut Routes) {
    routes.add(
        "GET /groups/{group}/dead-letters",
        list_dead_letters,
        "A group's dead letters, with their records",
    );
    routes.add(
        "POST /groups/{group}/dead-letters/resend",
        resend_dead_letters,
        "Give their records to this group again",
    );
    routes.add(
        "POST /groups/{group}/dead-letters/discard",
        discard_dead_letters,
        "Take them off the list without another try",
    );
}

#[derive(Deserialize, JsonSchema)]
struct Choice {
    /// Also those that have been resent or discarded.
    #[serde(default)]
    all: bool,
    /// These three are the record's.
    topic: Option<String>,
    partition: Option<i32>,
    offset: Option<i64>,
    key: Option<String>,
    /// In the language of views, such as `value.total > 100`.
    filter: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct DeadLetterPage {
    /// It may be short, or empty, although there is more.
    items: Vec<DeadLetter>,
    next: Option<String>,
    /// Left out of this page, since their records cannot be compared with the key or the filter.
    unreadable: u64,
    /// Why no letter can be written to the dead-letter topic.
    fault: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct DeadLetter {
    /// For resending and discarding.
    id: String,
    /// These three are the record's.
    topic: String,
    partition: i32,
    offset: i64,
    deliveries: Option<u8>,
    /// `rejected`, `exhausted` or `expired`.
    cause: String,
    given_up_ms: i64,
    status: LetterStatus,
    #[serde(flatten)]
    content: LetterContent,
    /// Whether the key, the value and the headers are known.
    has_content: bool,
    /// Whether the dead-letter topic holds the whole record.
    has_copy: bool,
    /// Its topic has been deleted, so it can be neither resent nor discarded.
    is_orphan: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Resending {
    #[schemars(length(max = MAX_LETTERS))]
    ids: Vec<String>,
    /// Also those that were resent or discarded before. Without this, the request is safe to repeat.
    #[serde(default)]
    again: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Discarding {
    #[schemars(length(max = MAX_LETTERS))]
    ids: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct SettledLetters {
    items: Vec<SettledLetter>,
    /// Why some have no status.
    why_not: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct SettledLetter {
    id: String,
    /// What it is now. Null if it is untouched, or that is not known.
    status: Option<LetterStatus>,
}

impl From<Letter> for DeadLetter {
    fn from(letter: Letter) -> DeadLetter {
        let Letter { id, deliveries, cause, given_up_ms, status, content, has_copy, is_orphan } = letter;
        let (has_content, content) = (content.is_some(), content.unwrap_or_default());
        let (LetterId { topic, partition, offset, .. }, id) = (id.clone(), sealed(&id));
        let cause = dead_letter::short_cause(&cause).into();
        DeadLetter {
            id,
            topic,
            partition,
            offset,
            deliveries,
            cause,
            given_up_ms,
            status,
            content,
            has_content,
            has_copy,
            is_orphan,
        }
    }
}

async fn list_dead_letters(
    call: Call,
    Path(OfGroup { group }): Path<OfGroup>,
    Query(choice): Query<Choice>,
    Query(paging): Query<Paging>,
) -> Answer<DeadLetterPage> {
    let (Choice { all, topic, partition, offset, key, filter }, _turn) = (choice, call.take_turn()?);
    let choice = LetterChoice { all, topic, partition, offset, key, filter };
    let asked = Letters { group, choice, limit: paging.limit()?, from: paging.cursor()? };
    let page = call.ops().find_dead_letters(call.client(), asked).await?.answer;
    let items = page.letters.into_iter().map(DeadLetter::from).collect();
    call.json(DeadLetterPage {
        items,
        next: page.next.as_ref().map(sealed),
        unreadable: page.unreadable,
        fault: page.fault,
    })
    .await
}

async fn resend_dead_letters(
    call: Call,
    Path(OfGroup { group }): Path<OfGroup>,
    Body(Resending { ids, again }, _turn): Body<Resending, MAX_ORDER_BYTES>,
) -> Answer<SettledLetters> {
    settle(call, group, ids, if again { Action::ResendAgain } else { Action::Resend }).await
}

async fn discard_dead_letters(
    call: Call,
    Path(OfGroup { group }): Path<OfGroup>,
    Body(Discarding { ids }, _turn): Body<Discarding, MAX_ORDER_BYTES>,
) -> Answer<SettledLetters> {
    settle(call, group, ids, Action::Discard).await
}

async fn settle(call: Call, group: String, ids: Vec<String>, action: Action) -> Answer<SettledLetters> {
    let open = |(place, id): (_, &String)| {
        opened(id).ok_or_else(|| Problem::refused(format!("ids[{place}] is not the id of a dead letter")))
    };
    let letters = ids.iter().enumerate().map(open).collect::<Result<_, _>>()?;
    let settled =
        call.ops().settle_letters(call.principal(), SettleLetters { group, action, letters }).await?;
    let items =
        ids.into_iter().zip(settled.statuses).map(|(id, status)| SettledLetter { id, status }).collect();
    Ok(call.outcome(SettledLetters { items, why_not: settled.why_not }))
}
