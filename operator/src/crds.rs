//! The CustomResourceDefinitions, as they are committed in `crds/` and in the chart.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, JSON};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, CustomResourceExt, ResourceExt};
use semver::Version;
use serde_json::{Value, json};

use crate::conditions::listed;
use crate::context::explain;
use crate::resources::{Cluster, ClusterSpec, ConsumerGroup, Topic, User};

const HEADER: &str = "# Generated from operator/src/resources by `cargo xtask crds`.\n";
const VERSION_ANNOTATION: &str = "tailrace.dev/version";
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Helm 4 applies a chart's definitions on the server, and stops at fields that another manager has.
const FIELD_MANAGER: &str = "helm";

/// Each definition's file name and YAML.
pub fn files() -> Result<Vec<(String, String)>> {
    let file = |crd: CustomResourceDefinition| {
        Ok((format!("{}.yaml", crd.name_any()), format!("{HEADER}{}", serde_saphyr::to_string(&crd)?)))
    };
    definitions()?.into_iter().map(file).collect()
}

pub(crate) fn definitions() -> Result<[CustomResourceDefinition; 4]> {
    let mut all = [cluster()?, Topic::crd(), ConsumerGroup::crd(), User::crd()];
    all.iter_mut()
        .for_each(|crd| _ = crd.annotations_mut().insert(VERSION_ANNOTATION.into(), VERSION.into()));
    Ok(all)
}

/// Helm installs definitions, and never upgrades them. The API server drops the fields that a definition
/// lacks, so none is ever taken back to an earlier release, and none that is older is worked with.
pub(crate) async fn prepare(client: &Client, may_upgrade: bool) -> Result<()> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    for own in definitions()? {
        let name = own.name_any();
        let live =
            api.get_opt(&name).await.map_err(explain).with_context(|| format!("cannot read CRD {name}"))?;
        if live.as_ref().is_some_and(|live| is_newer(live, &own)) {
            tracing::info!(name, "this CRD is of a later release, and stays as it is");
        } else if may_upgrade {
            // Nor is one that has changed since it was read.
            let mut own = own;
            own.metadata.resource_version = live.and_then(|live| live.resource_version());
            let applied =
                api.patch(&name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(&own)).await;
            applied.map_err(explain).with_context(|| {
                format!("cannot upgrade CRD {name}; if something else owns it, set crds.manage=false")
            })?;
        } else if let Some(lacking) =
            listed(fields(&own).difference(&live.as_ref().map(fields).unwrap_or_default()))
        {
            bail!("CRD {name} lacks {lacking}; apply this release's crds/, or set crds.manage=true");
        }
    }
    Ok(())
}

fn is_newer(live: &CustomResourceDefinition, own: &CustomResourceDefinition) -> bool {
    let version =
        |crd: &CustomResourceDefinition| Version::parse(crd.annotations().get(VERSION_ANNOTATION)?).ok();
    let (theirs, ours) = (fields(live), fields(own));
    version(live) > version(own) || (theirs.is_superset(&ours) && theirs != ours)
}

/// The path of every field.
fn fields(crd: &CustomResourceDefinition) -> BTreeSet<String> {
    fn add(paths: &mut BTreeSet<String>, parent: &str, schema: &Value) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{parent}.{name}");
            add(paths, &path, field.get("items").unwrap_or(field));
            paths.insert(path);
        }
    }
    let mut paths = BTreeSet::new();
    for version in &crd.spec.versions {
        add(&mut paths, &version.name, &json!(version.schema)["openAPIV3Schema"]);
    }
    paths
}

/// Whether Kubernetes is deleting every resource of a kind because their definition goes.
pub(crate) async fn is_going<K: CustomResourceExt>(client: &Client) -> Result<bool> {
    let found = Api::<CustomResourceDefinition>::all(client.clone()).get_metadata_opt(K::crd_name()).await;
    let found =
        found.map_err(explain).with_context(|| format!("cannot read the definition {}", K::crd_name()))?;
    Ok(found.is_none_or(|crd| crd.metadata.deletion_timestamp.is_some()))
}

/// Every field of a Cluster has a default, so its spec may be left out too.
fn cluster() -> Result<CustomResourceDefinition> {
    let mut crd = Cluster::crd();
    let root = crd.spec.versions[0].schema.as_mut().and_then(|schema| schema.open_api_v3_schema.as_mut());
    let root = root.context("a Cluster has a schema")?;
    root.required = None;
    let spec = root.properties.as_mut().and_then(|fields| fields.get_mut("spec"));
    spec.context("a Cluster has a spec")?.default = Some(JSON(serde_json::to_value(ClusterSpec::default())?));
    Ok(crd)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    /// `kubectl apply` keeps a copy in an annotation, and annotations hold 256 KiB.
    const MAX_BYTES: usize = 256 << 10;

    #[test]
    fn a_later_version_or_further_fields_make_a_definition_newer() {
        let [own, ..] = definitions().unwrap();
        let edited = |version: Option<&str>, edit: fn(&mut serde_json::Map<String, Value>)| {
            let mut crd = json!(own);
            crd["metadata"]["annotations"] = version.map_or(json!({}), |it| json!({VERSION_ANNOTATION: it}));
            let spec = crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties");
            edit(spec.unwrap().as_object_mut().unwrap());
            is_newer(&serde_json::from_value(crd).unwrap(), &own)
        };
        assert!(edited(Some("100.0.0"), |_| {}));
        assert!(edited(Some(VERSION), |spec| _ = spec.insert("future".into(), json!({"type": "string"}))));
        assert!(!edited(Some(VERSION), |_| {}) && !edited(Some("0.4.10"), |_| {}));
        assert!(!edited(None, |spec| _ = spec.remove("autoSpread")));
    }

    #[test]
    fn the_committed_definitions_are_current_and_small_enough_to_apply() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let reference = std::fs::read_to_string(root.join("docs/resources.md")).unwrap_or_default();
        assert!(
            reference == crate::reference::page().unwrap(),
            "docs/resources.md is stale; run `cargo xtask crds`"
        );
        for (name, yaml) in super::files().unwrap() {
            assert!(yaml.len() < MAX_BYTES, "{name} has {} bytes", yaml.len());
            for folder in ["crds", "charts/tailrace/crds"] {
                let committed = std::fs::read_to_string(root.join(folder).join(&name)).unwrap_or_default();
                assert!(committed == yaml, "{folder}/{name} is stale; run `cargo xtask crds`");
            }
        }
    }
}
