//! Keys that were written with no value. `kubectl apply` drops them before the API server sees them, and
//! only its copy of the manifest shows the slip.

use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Each one's path below `spec`, with dots. One that has been given a value since is left out.
pub fn of(resource: &(impl Resource + Serialize)) -> Vec<String> {
    fn add(found: &mut Vec<String>, path: &str, written: &Value, stored: &Value) {
        let mut below = |key: &str, written, stored| {
            add(found, format!("{path}.{key}").trim_start_matches('.'), written, stored)
        };
        match written {
            Value::Object(fields) => fields.iter().for_each(|(key, it)| below(key, it, &stored[key])),
            Value::Array(items) => {
                (items.iter().enumerate()).for_each(|(n, it)| below(&n.to_string(), it, &stored[n]))
            }
            Value::Null if stored.is_null() => found.push(path.into()),
            _ => {}
        }
    }
    let mut found = Vec::new();
    if let Some(applied) = resource.annotations().get(LAST_APPLIED).filter(|text| text.contains("null")) {
        let applied: Value = serde_json::from_str(applied).unwrap_or_default();
        add(&mut found, "", &applied["spec"], &json!(resource)["spec"]);
    }
    found
}

/// A config that leaves the spec is removed, and without its retention a topic may lose records. So a whole
/// `config` with no value counts too, if the resource has set any.
pub fn config_faults(resource: &(impl Resource + Serialize), has_set_any: bool) -> Vec<String> {
    let bare = of(resource)
        .into_iter()
        .filter(|path| path.starts_with("config.") || (path == "config" && has_set_any));
    bare.map(|path| format!("{path} was applied with no value; give it one, or leave it out")).collect()
}
