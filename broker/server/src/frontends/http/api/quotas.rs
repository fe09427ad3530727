//! Clients' quotas.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_metadata::acls::user_named;
use tailrace_metadata::quotas::{self, Entity, Flow};
use tailrace_schema::present;

use super::only;
use crate::frontends::http::input::{Body, Query, Whole};
use crate::frontends::http::login::Call;
use crate::frontends::http::output::{Answer, Done};
use crate::frontends::http::paging::{List, Paging};
use crate::frontends::http::problem::{Problem, check_unmanaged};
use crate::frontends::http::routes::Routes;
use crate::ops::ManagedBy;

pub fn add(routes: &mut Routes) {
    routes.add("GET /quotas", list_quotas, "The limits on users' and clients' rates, at each broker");
    routes.add("PATCH /quotas", change_quota, "Set or remove a quota");
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
enum Pick {
    /// All share the quota.
    #[default]
    All,
    /// Each that has no quota of its own gets this much.
    Default,
    Name(String),
}

#[derive(Default, Serialize, JsonSchema)]
struct Quota {
    user: Pick,
    client_id: Pick,
    produce_bytes_per_second: Option<u64>,
    fetch_bytes_per_second: Option<u64>,
    /// The resource that sets one of the two, or both.
    managed_by: Option<ManagedBy>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Change {
    #[serde(default)]
    user: Pick,
    #[serde(default)]
    client_id: Pick,
    /// For each of the two, null removes the limit, and without the field it stays.
    #[serde(default, deserialize_with = "present")]
    produce_bytes_per_second: Option<Option<Whole<u64>>>,
    #[serde(default, deserialize_with = "present")]
    fetch_bytes_per_second: Option<Option<Whole<u64>>>,
}

impl From<quotas::Pick> for Pick {
    fn from(pick: quotas::Pick) -> Pick {
        match pick {
            quotas::Pick::All => Pick::All,
            quotas::Pick::Default => Pick::Default,
            quotas::Pick::Named(name) => Pick::Name(name),
        }
    }
}

impl From<Pick> for quotas::Pick {
    fn from(pick: Pick) -> quotas::Pick {
        match pick {
            Pick::All => quotas::Pick::All,
            Pick::Default => quotas::Pick::Default,
            Pick::Name(name) => quotas::Pick::Named(name),
        }
    }
}

fn owner(call: &Call, entity: &Entity, flow: Flow) -> Option<ManagedBy> {
    let Entity { user: quotas::Pick::Named(user), client: quotas::Pick::All } = entity else { return None };
    call.ops().rights_managed_by(call.principal(), user, Some(flow))
}

async fn list_quotas(call: Call, Query(paging): Query<Paging>) -> Answer<List<Quota>> {
    let mut all = BTreeMap::<Entity, Quota>::new();
    for quotas::Quota { entity, flow, bytes_per_second } in
        call.ops().describe_quotas(call.principal(), Ok(|_: &Entity| true))?
    {
        let quota = all.entry(entity.clone()).or_default();
        quota.managed_by = quota.managed_by.take().or_else(|| owner(&call, &entity, flow));
        (quota.user, quota.client_id) = (entity.user.into(), entity.client.into());
        match flow {
            Flow::Produce => quota.produce_bytes_per_second = Some(bytes_per_second),
            Flow::Fetch => quota.fetch_bytes_per_second = Some(bytes_per_second),
        }
    }
    call.list(Vec::from_iter(all.into_values()), paging, |it| Some((it.user.clone(), it.client_id.clone())))
        .await
}

async fn change_quota(call: Call, Body(change, _turn): Body<Change>) -> Result<Done, Problem> {
    let user = match change.user {
        Pick::Name(name) => Pick::Name(user_named(&name).into()),
        other => other,
    };
    let entity = Entity { user: user.into(), client: change.client_id.into() };
    let rates =
        [(Flow::Produce, change.produce_bytes_per_second), (Flow::Fetch, change.fetch_bytes_per_second)];
    let rates: Vec<_> =
        rates.into_iter().filter_map(|(flow, rate)| Some((flow, rate?.map(|it| it.0)))).collect();
    rates.iter().try_for_each(|(flow, _)| check_unmanaged("this quota", owner(&call, &entity, *flow)))?;
    only(call.ops().alter_quotas(call.principal(), &[((), Ok((entity, rates)))], call.change(false)).await)
        .map(|_| Done)
}
