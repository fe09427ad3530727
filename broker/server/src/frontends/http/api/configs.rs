//! The configs of topics, groups and brokers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use tailrace_metadata::owners::Owned;
use tailrace_rpc::admin::{ConfigReport, ConfigsOf};

use super::{OfGroup, OfTopic, only};
use crate::frontends::http::input::{Body, Path};
use crate::frontends::http::login::Call;
use crate::frontends::http::output::{Answer, Done};
use crate::frontends::http::paging::List;
use crate::frontends::http::problem::{Problem, check_unmanaged};
use crate::frontends::http::routes::Routes;
use crate::ops::{AlterConfigs, ConfigEdit, ConfigResource, EditKind, ResourceKind};

pub fn add(routes: &mut Routes) {
    routes.add("GET /topic-defaults", list_topic_defaults, "The configs of a topic that sets none");
    routes.add("GET /topics/{topic}/configs", list_topic_configs, "A topic's configs, with their defaults");
    routes.add(
        "PATCH /topics/{topic}/configs",
        change_topic_configs,
        "Set or remove some of a topic's configs",
    );
    routes.add("GET /groups/{group}/configs", list_group_configs, "A group's configs, with their defaults");
    routes.add(
        "PATCH /groups/{group}/configs",
        change_group_configs,
        "Set or remove some of a group's configs",
    );
    routes.add(
        "GET /brokers/{broker}/configs",
        list_broker_configs,
        "A broker's settings, with their defaults",
    );
}

#[derive(Deserialize, JsonSchema)]
#[serde(from = "Scalar")]
pub struct ConfigValue(pub String);

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected text, a number, true or false")]
enum Scalar {
    Text(String),
    Whole(i64),
    Number(f64),
    Flag(bool),
}

impl From<Scalar> for ConfigValue {
    fn from(scalar: Scalar) -> ConfigValue {
        ConfigValue(match scalar {
            Scalar::Text(text) => text,
            Scalar::Whole(number) => number.to_string(),
            Scalar::Number(number) => number.to_string(),
            Scalar::Flag(flag) => flag.to_string(),
        })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Changes {
    /// Null puts one back to its default. The others stay.
    configs: BTreeMap<String, Option<ConfigValue>>,
    /// Only check them.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize, JsonSchema)]
struct OfBroker {
    broker: i32,
}

type Configs = Answer<List<ConfigReport>>;

async fn list_topic_defaults(call: Call) -> Configs {
    call.json(List::whole(call.ops().default_topic_configs(call.principal())?)).await
}

async fn list_topic_configs(call: Call, Path(OfTopic { topic }): Path<OfTopic>) -> Configs {
    list(call, ConfigsOf::Topic(topic)).await
}

async fn list_group_configs(call: Call, Path(OfGroup { group }): Path<OfGroup>) -> Configs {
    list(call, ConfigsOf::Group(group)).await
}

async fn list_broker_configs(call: Call, Path(OfBroker { broker }): Path<OfBroker>) -> Configs {
    list(call, ConfigsOf::Broker(broker)).await
}

async fn list(call: Call, asked: ConfigsOf) -> Configs {
    call.json(List::whole(call.ops().report_configs(call.principal(), asked, false).await?)).await
}

async fn change_topic_configs(
    call: Call,
    Path(OfTopic { topic }): Path<OfTopic>,
    Body(changes, _turn): Body<Changes>,
) -> Result<Done, Problem> {
    check_unmanaged("this topic", call.ops().managed_by(call.principal(), Owned::Topic, &topic))?;
    change(call, ConfigResource { kind: ResourceKind::Topic, name: &topic }, changes).await
}

async fn change_group_configs(
    call: Call,
    Path(OfGroup { group }): Path<OfGroup>,
    Body(changes, _turn): Body<Changes>,
) -> Result<Done, Problem> {
    check_unmanaged("this group", call.ops().managed_by(call.principal(), Owned::Group, &group))?;
    change(call, ConfigResource { kind: ResourceKind::Group, name: &group }, changes).await
}

async fn change(
    call: Call,
    resource: ConfigResource<'_>,
    Changes { configs, dry_run }: Changes,
) -> Result<Done, Problem> {
    let edits = configs.iter().map(|(name, value)| match value {
        Some(ConfigValue(value)) => ConfigEdit { name, kind: EditKind::Set, value: Some(value) },
        None => ConfigEdit { name, kind: EditKind::Delete, value: None },
    });
    let asked = [AlterConfigs { resource, edits: edits.collect(), replace: false }];
    only(call.ops().alter_configs(call.principal(), &asked, call.change(dry_run)).await).map(|_| Done)
}
