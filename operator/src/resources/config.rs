//! Settings as YAML holds them: [`Config`].

use std::collections::BTreeMap;

use kube::core::Rule;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Above this, a float no longer holds every whole number.
const EXACT_FLOATS: f64 = (1u64 << 53) as f64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Config(BTreeMap<String, Value>);

impl Config {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The values as Kafka spells them.
    pub fn as_text(&self) -> Result<BTreeMap<String, String>, String> {
        let (pairs, faults) = self.as_text_with_faults();
        if faults.is_empty() { Ok(pairs) } else { Err(faults.join("\n")) }
    }

    /// Those that can be spelled, and what is wrong with each of the others.
    pub fn as_text_with_faults(&self) -> (BTreeMap<String, String>, Vec<String>) {
        let (mut pairs, mut faults) = (BTreeMap::new(), Vec::new());
        for (name, value) in &self.0 {
            match value {
                Value::Bool(_) | Value::Number(_) => {
                    _ = pairs.insert(name.clone(), without_exponent(value.to_string()))
                }
                Value::String(text) => _ = pairs.insert(name.clone(), without_exponent(text.clone())),
                _ => faults.push(format!("{name:?} must be a number, a boolean or a string")),
            }
        }
        (pairs, faults)
    }
}

/// A rule can see only the settings that the schema names.
pub(super) fn schema(_: &mut SchemaGenerator) -> Schema {
    let minimum = json!({"x-kubernetes-int-or-string": true, "nullable": true, "maxLength": 32, "description": "At most the number of replicas."});
    json_schema!({
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
        "properties": {"min.insync.replicas": minimum},
    })
}

pub(super) fn broker_schema(generator: &mut SchemaGenerator) -> Schema {
    let (mut schema, about) = (schema(generator), "The replicas of a topic that asks for no number.");
    let named = schema.get_mut("properties").expect("it names a setting");
    named["default.replication.factor"] =
        json!({"x-kubernetes-int-or-string": true, "nullable": true, "maxLength": 32, "description": about});
    schema
}

/// The rules, for a new spec and for an edit, that `config` asks for no more replicas in sync than `most`,
/// which is a field or a setting. A spec that breaks them already can still be edited.
pub(super) fn minimum_fits(most: &str) -> [Rule; 2] {
    let fits = |spec: &str| {
        let [minimum, most] = ["min.insync.replicas", most].map(|name| match name.contains('.') {
            true => format!("{spec}.config.{}", name.replace('.', "__dot__")),
            false => format!("{spec}.{name}"),
        });
        let is_number = |path: &str| format!("has({path}) && string({path}).matches('^[0-9]{{1,9}}$')");
        let has_most = if most.contains("config") { is_number(&most) } else { format!("has({most})") };
        format!(
            "!(has({spec}.config) && {} && {has_most} && int({minimum}) > int({most}))",
            is_number(&minimum)
        )
    };
    let rules = [
        Rule::new(format!("{} || oldSelf.hasValue()", fits("self"))).optional_old_self(true),
        Rule::new(format!("{} || !({})", fits("self"), fits("oldSelf"))),
    ];
    rules.map(|rule| rule.message(&*format!("config: min.insync.replicas is more than {most}")))
}

/// Helm renders 604800000 as 6.048e+08, in quotes or not.
fn without_exponent(text: String) -> String {
    match text.parse::<f64>() {
        Ok(number) if number.fract() == 0.0 && number.abs() < EXACT_FLOATS => number.to_string(),
        _ => text,
    }
}
