//! Topics and their partitions.

use std::collections::BTreeMap;

use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_metadata::Layout;
use tailrace_metadata::owners::Owned;
use tailrace_rpc::admin::{MoveReport, PartitionReport};

use super::configs::ConfigValue;
use super::{OfTopic, only};
use crate::frontends::http::input::{Body, Path, Query, Whole};
use crate::frontends::http::login::Call;
use crate::frontends::http::output::{Answer, Created, Done};
use crate::frontends::http::paging::{List, Paging, finder, rank};
use crate::frontends::http::problem::{Problem, check_unmanaged};
use crate::frontends::http::routes::Routes;
use crate::ops::{CreateTopic, GrowTopic, TopicDetail, TopicSummary};

pub fn add(routes: &mut Routes) {
    routes.add("GET /topics", list_topics, "The topics, with their size, their rate and their readers' lag");
    routes.add("POST /topics", create_topic, "Create a topic, a view or a schedule topic");
    routes.add("GET /topics/{topic}", get_topic, "One topic");
    routes.add("PATCH /topics/{topic}", change_topic, "Add partitions, or change the number of replicas");
    routes.add("DELETE /topics/{topic}", delete_topic, "Delete a topic with its records");
    routes.add("GET /topics/{topic}/partitions", list_partitions, "A topic's partitions and replicas");
}

#[derive(Deserialize, JsonSchema)]
struct Choice {
    /// A part of the name.
    search: Option<String>,
    /// Also the brokers' own topics.
    #[serde(default)]
    internal: bool,
    #[serde(default)]
    sort: Sort,
    #[serde(default)]
    descending: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Sort {
    #[default]
    Name,
    Partitions,
    Bytes,
    Records,
    Written,
    Lag,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewTopic {
    name: String,
    /// These two have the cluster's defaults.
    #[schemars(range(min = 1))]
    partitions: Option<Whole<i32>>,
    #[schemars(range(min = 1))]
    replicas: Option<Whole<i16>>,
    #[serde(default)]
    configs: BTreeMap<String, ConfigValue>,
    /// Only check it.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Serialize, JsonSchema)]
struct CreatedTopic {
    name: String,
    partitions: i32,
    replicas: i16,
}

/// It names one of the two.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Change {
    /// The new total. It cannot be lowered again, and keys then go to other partitions.
    partitions: Option<Whole<i32>>,
    replicas: Option<Whole<u16>>,
    /// Only check it.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Serialize, JsonSchema)]
struct ChangedTopic {
    /// Those that a new number of replicas starts. They go on in the background.
    moves: Vec<MoveReport>,
}

#[derive(Deserialize, JsonSchema)]
struct Deletion {
    /// Delete it only if it still has this id, and so has not been created anew.
    id: Option<String>,
}

async fn list_topics(
    call: Call,
    Query(choice): Query<Choice>,
    Query(paging): Query<Paging>,
) -> Answer<List<TopicSummary>> {
    let (Choice { search, internal, sort, descending }, all) =
        (choice, call.ops().summarize_topics(call.principal()).await?);
    let is_found = finder(search);
    call.list_in_order(all, paging, descending && sort == Sort::Name, move |it| {
        let rank = rank(match sort {
            Sort::Name => None,
            Sort::Partitions => Some(it.partitions as f64),
            Sort::Bytes => it.bytes.zip(it.remote_bytes).map(|(local, remote)| (local + remote) as f64),
            Sort::Records => it.records.map(|it| it as f64),
            Sort::Written => it.written_per_second,
            Sort::Lag => it.lag.map(|it| it as f64),
        });
        let is_wanted = is_found(&it.name) && (internal || !it.is_internal());
        is_wanted.then(|| (if descending { -rank } else { rank }, it.name.to_string()))
    })
    .await
}

async fn create_topic(
    call: Call,
    Body(new, _turn): Body<NewTopic>,
) -> Result<Created<CreatedTopic>, Problem> {
    let configs = new.configs.iter().map(|(name, value)| (&**name, Some(&*value.0))).collect();
    let layout = Ok(Layout::Spread {
        partitions: new.partitions.map(|it| it.0),
        replicas: new.replicas.map(|it| it.0),
    });
    let asked = [CreateTopic { name: &new.name, layout, configs }];
    let made = only(call.ops().create_topics(call.principal(), &asked, call.change(new.dry_run)).await)?;
    let created =
        CreatedTopic { name: new.name.clone(), partitions: made.partitions, replicas: made.replicas };
    Ok(Created(call.outcome(created), !new.dry_run))
}

async fn get_topic(call: Call, Path(OfTopic { topic }): Path<OfTopic>) -> Answer<TopicDetail> {
    call.json(call.ops().inspect_topic(call.principal(), &topic).await?).await
}

async fn change_topic(
    call: Call,
    Path(OfTopic { topic }): Path<OfTopic>,
    Body(change, _turn): Body<Change>,
) -> Answer<ChangedTopic> {
    let (ops, principal) = (call.ops(), call.principal());
    check_unmanaged("this topic", ops.managed_by(principal, Owned::Topic, &topic))?;
    let moves = match (change.partitions, change.replicas) {
        (Some(Whole(total)), None) => {
            let asked = [GrowTopic { name: &topic, total, assignments: None }];
            only(ops.grow_topics(principal, &asked, call.change(change.dry_run)).await).map(|_| Vec::new())?
        }
        (None, Some(Whole(count))) => {
            ops.set_replication_factor(principal, &topic, count.into(), change.dry_run).await?
        }
        _ => return Err(Problem::refused("give either partitions or replicas")),
    };
    Ok(call.outcome(ChangedTopic { moves }))
}

async fn delete_topic(
    call: Call,
    Path(OfTopic { topic }): Path<OfTopic>,
    Query(Deletion { id }): Query<Deletion>,
) -> Result<Done, Problem> {
    let (ops, principal) = (call.ops(), call.principal());
    check_unmanaged("this topic", ops.managed_by(principal, Owned::Topic, &topic))?;
    let delete = async |named, dry_run| {
        let (_, found, outcome) =
            ops.delete_topics(principal, &[named], call.change(dry_run)).await.remove(0);
        outcome.map(|_| found.map(|(_, id)| id))
    };
    let own = delete((Some(&*topic), None), true).await?;
    if id.is_some_and(|id| own.is_none_or(|own| own.to_string() != id)) {
        return Err(Problem::new(
            StatusCode::CONFLICT,
            format!("topic {topic} has another id, so it is not the one that was meant"),
        ));
    }
    delete((None, own), false).await?;
    Ok(Done)
}

async fn list_partitions(
    call: Call,
    Path(OfTopic { topic }): Path<OfTopic>,
    Query(paging): Query<Paging>,
) -> Answer<List<PartitionReport>> {
    call.list(call.ops().inspect_partitions(call.principal(), &topic).await?, paging, |it| Some(it.partition))
        .await
}
