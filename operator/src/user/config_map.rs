//! The users' owners in a cluster at format 4, which 0.5.0 keeps in a ConfigMap beside the Cluster.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams};
use serde_json::json;

use super::owners::Entry;
use crate::cluster::{CLUSTER_LABEL, kept_labels};
use crate::context::{Context, explain};
use crate::resources::Key;

#[derive(Debug, thiserror::Error)]
#[error("ConfigMap {0} exists beside the Cluster and is not the operator's; remove or rename it")]
pub struct NameTaken(String);

/// By the user's name.
pub type Entries = BTreeMap<String, Entry>;

pub async fn read(cluster: &Key, context: &Context) -> Result<Option<Entries>> {
    let name = name(cluster);
    let found = context.api::<ConfigMap>(&cluster.namespace).get_opt(&name).await;
    let found = found.map_err(explain).with_context(|| format!("cannot read ConfigMap {name}"))?;
    let Some(found) = found else { return Ok(None) };
    ensure!(found.labels().get(CLUSTER_LABEL) == Some(&cluster.name), NameTaken(name));
    let parse = |(key, text): (String, String)| {
        let entry: Entry =
            serde_json::from_str(&text).with_context(|| format!("{key} in ConfigMap {name} is damaged"))?;
        Ok((entry.user.clone(), entry))
    };
    found.data.into_iter().flatten().map(parse).collect::<Result<_>>().map(Some)
}

/// Writes what `entries` now has for the user.
pub async fn write(user: &str, entries: &Entries, cluster: &Key, context: &Context) -> Result<()> {
    let text = |entry: &Entry| json!(entry).to_string();
    let patch = Patch::Merge(json!({"data": {data_key(user): entries.get(user).map(text)}}));
    let (api, name) = (context.api::<ConfigMap>(&cluster.namespace), name(cluster));
    let written = match api.patch(&name, &PatchParams::default(), &patch).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => {
            let (name, labels) = (Some(name.clone()), Some(kept_labels(cluster, "users")));
            let whole = ConfigMap {
                metadata: ObjectMeta { name, labels, ..ObjectMeta::default() },
                data: Some(entries.values().map(|it| (data_key(&it.user), text(it))).collect()),
                ..ConfigMap::default()
            };
            api.create(&PostParams::default(), &whole).await
        }
        patched => patched,
    };
    written.map(drop).map_err(explain).with_context(|| format!("cannot write ConfigMap {name}"))
}

pub async fn delete(cluster: &Key, context: &Context) -> Result<()> {
    let name = name(cluster);
    let deleted = context.api::<ConfigMap>(&cluster.namespace).delete(&name, &DeleteParams::default()).await;
    deleted.map(drop).map_err(explain).with_context(|| format!("cannot delete ConfigMap {name}"))
}

fn name(cluster: &Key) -> String {
    format!("{}-users", cluster.name)
}

/// A ConfigMap's keys allow fewer characters than users' names do.
fn data_key(user: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"-.".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("_{byte:02x}"),
    };
    user.bytes().map(escape).collect()
}
