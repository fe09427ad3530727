//! Groups, their lag, and rewinds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_rpc::admin::{DeleteGroup, OffsetReset, PositionReport, Rewind, Rewound, Target};

use super::OfGroup;
use crate::frontends::http::input::{Body, Path, Query, Time, Whole};
use crate::frontends::http::login::Call;
use crate::frontends::http::output::{Answer, Done};
use crate::frontends::http::paging::{List, Paging, finder, rank};
use crate::frontends::http::problem::Problem;
use crate::frontends::http::routes::Routes;
use crate::ops::{GroupDetail, GroupSummary, LagPoint, Member};

pub fn add(routes: &mut Routes) {
    routes.add("GET /groups", list_groups, "The groups, with their lag and its cause");
    routes.add("GET /groups/{group}", get_group, "One group");
    routes.add(
        "DELETE /groups/{group}",
        delete_group,
        "Delete a group that has no members, or its offsets in one topic",
    );
    routes.add("GET /groups/{group}/members", list_members, "A group's members, and what each reads");
    routes.add("GET /groups/{group}/partitions", list_positions, "A group's place in each partition");
    routes.add(
        "GET /groups/{group}/history",
        list_lag,
        "A group's lag and rates in the last hour, the oldest first",
    );
    routes.add("POST /groups/{group}/rewind", rewind_group, "Move a group's offsets, also while it runs");
}

#[derive(Deserialize, JsonSchema)]
struct Choice {
    /// A part of the name.
    search: Option<String>,
    /// Only its readers, with their figures in it.
    topic: Option<String>,
    protocol: Option<Protocol>,
    #[serde(default)]
    sort: Sort,
    #[serde(default)]
    descending: bool,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Protocol {
    Classic,
    Consumer,
    Share,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Sort {
    #[default]
    Name,
    Members,
    Lag,
    Age,
    DeadLetters,
}

#[derive(Deserialize, JsonSchema)]
struct InTopic {
    /// Only in this topic.
    topic: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Order {
    to: To,
    /// With none, all that the group reads.
    #[serde(default)]
    topics: Vec<String>,
    partition: Option<Whole<i32>>,
    /// Only tell what it would do.
    #[serde(default)]
    dry_run: bool,
    /// A group takes each id only once, so the request is then safe to repeat.
    id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
enum To {
    Earliest,
    Latest,
    Time(Time),
    /// The same in every partition.
    Offset(Whole<i64>),
    /// They alone are moved.
    Offsets(Vec<Place>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Place {
    topic: String,
    partition: Whole<i32>,
    offset: Whole<i64>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Rewound")]
struct Moved {
    items: Vec<OffsetReset>,
    /// The group has had a rewind with this id, so nothing was moved.
    is_repeated: bool,
}

async fn list_groups(
    call: Call,
    Query(choice): Query<Choice>,
    Query(paging): Query<Paging>,
) -> Answer<List<GroupSummary>> {
    let Choice { search, topic, protocol, sort, descending } = choice;
    let (all, is_found) = (call.ops().summarize_groups(call.principal(), topic).await?, finder(search));
    let protocol = protocol.map(|it| ["classic", "consumer", "share"][it as usize]);
    call.list_in_order(all, paging, descending && sort == Sort::Name, move |it| {
        let rank = rank(match sort {
            Sort::Name => None,
            Sort::Members => Some(it.members.into()),
            Sort::Lag => it.backlog.lag.map(|it| it as f64),
            Sort::Age => it.backlog.lag_seconds,
            Sort::DeadLetters => Some(it.dead_letters as f64),
        });
        let is_wanted = is_found(&it.name) && protocol.is_none_or(|protocol| protocol == it.protocol);
        is_wanted.then(|| (if descending { -rank } else { rank }, it.name.clone()))
    })
    .await
}

async fn get_group(call: Call, Path(OfGroup { group }): Path<OfGroup>) -> Answer<GroupDetail> {
    call.json(call.ops().inspect_group(call.principal(), &group).await?).await
}

async fn delete_group(
    call: Call,
    Path(OfGroup { group }): Path<OfGroup>,
    Query(InTopic { topic }): Query<InTopic>,
) -> Result<Done, Problem> {
    call.ops().delete_group(call.principal(), DeleteGroup { group, topic }).await?;
    Ok(Done)
}

async fn list_members(
    call: Call,
    Path(OfGroup { group }): Path<OfGroup>,
    Query(paging): Query<Paging>,
) -> Answer<List<Member>> {
    let members = call.ops().inspect_group(call.principal(), &group).await?.member_details;
    call.list(members, paging, |it| Some((it.client_id.clone(), it.member_id.clone()))).await
}

async fn list_positions(
    call: Call,
    Path(OfGroup { group }): Path<OfGroup>,
    Query(InTopic { topic }): Query<InTopic>,
    Query(paging): Query<Paging>,
) -> Answer<List<PositionReport>> {
    let positions = call.ops().inspect_group(call.principal(), &group).await?.positions;
    call.list(positions, paging, move |it| {
        topic.as_ref().is_none_or(|topic| *topic == it.topic).then(|| (it.topic.clone(), it.partition))
    })
    .await
}

async fn list_lag(
    call: Call,
    Path(OfGroup { group }): Path<OfGroup>,
    Query(InTopic { topic }): Query<InTopic>,
) -> Answer<List<LagPoint>> {
    call.json(List::whole(call.ops().lag_history(call.principal(), &group, topic.as_deref()).await?)).await
}

async fn rewind_group(
    call: Call,
    Path(OfGroup { group }): Path<OfGroup>,
    Body(order, _turn): Body<Order>,
) -> Answer<Moved> {
    let Order { to, topics, partition, dry_run, id } = order;
    let partition = partition.map(|it| it.0);
    let to = match to {
        To::Earliest => Target::Earliest,
        To::Latest => Target::Latest,
        To::Time(time) => Target::Time(time.ms("to.time")?),
        To::Offset(Whole(offset)) => Target::Offset(offset),
        To::Offsets(places) => {
            Target::Offsets(places.into_iter().map(|it| (it.topic, it.partition.0, it.offset.0)).collect())
        }
    };
    match call
        .ops()
        .rewind(call.principal(), Rewind { group, id, to, topics, partition, dry_run }, false)
        .await?
    {
        Rewound::Done(items) => Ok(call.outcome(Moved { items, is_repeated: false })),
        Rewound::Already => Ok(call.outcome(Moved { items: Vec::new(), is_repeated: true })),
        Rewound::NothingToMove => {
            Err(Problem::refused("the group has neither offsets nor subscriptions; name its topics"))
        }
        Rewound::NotNow(why) => Err(Problem::not_now(why)),
    }
}
