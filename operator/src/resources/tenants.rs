//! A Cluster's `spec.allowedNamespaces`.

use kube::KubeSchema;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{duration, quantity};

/// The API server takes a rule only if its worst case is cheap, and overlaps are found pair by pair.
const MAX_ENTRIES: usize = 64;
const MAX_PREFIXES: usize = 256;
const ZERO: &str = "a retention or a rate must be above 0; for no limit, leave it out";

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new(
    "!has(self.unrestricted) || !self.unrestricted || !(has(self.prefix) || has(self.prefixes) || has(self.names))"
).message("unrestricted: true allows every name; leave it out, or else prefix, prefixes and names"))]
pub struct AllowedNamespace {
    /// The namespace.
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The namespace has the topics, groups, users and transactional ids whose names begin with this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "prefix")]
    pub prefix: Option<String>,
    /// Up to 8 prefixes, in place of one or beside it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "prefixes")]
    pub prefixes: Vec<String>,
    /// Exact names that it has too, even under another namespace's prefix.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "names")]
    pub names: Vec<String>,
    /// Lets it use any name, and grant its Users every topic and group.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unrestricted: bool,
    /// How much of the cluster it may use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<NamespaceLimits>,
}

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas")
    .message("minReplicas is more than maxReplicas"))]
#[x_kube(
    validation = Rule::new("!has(self.maxRetention) || self.maxRetention.matches('[1-9]')").message(ZERO),
    validation = Rule::new(above_zero("self.produceBytesPerSecond")).message(ZERO),
    validation = Rule::new(above_zero("self.consumeBytesPerSecond")).message(ZERO)
)]
#[serde(rename_all = "camelCase")]
pub struct NamespaceLimits {
    /// Of all its topics and views together.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 50000))]
    pub max_partitions: Option<i32>,
    /// A topic that has fewer is given more. Left out: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub min_replicas: Option<i32>,
    /// A topic that has more loses some. Left out: 3, or minReplicas if that is more.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub max_replicas: Option<i32>,
    /// The longest retention.ms that a topic may be given, such as 30d. No existing topic is shortened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration")]
    pub max_retention: Option<String>,
    /// What all its Users together may write to each broker, such as 50Mi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rate")]
    pub produce_bytes_per_second: Option<Value>,
    /// What all its Users together may read from each broker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rate")]
    pub consume_bytes_per_second: Option<Value>,
}

impl AllowedNamespace {
    pub fn all_prefixes(&self) -> impl Iterator<Item = &str> {
        self.prefix.iter().chain(&self.prefixes).map(String::as_str).filter(|prefix| !prefix.is_empty())
    }

    /// Also true of an entry that 0.5.0 stored with no prefix.
    pub fn allows_any_name(&self) -> bool {
        self.unrestricted || (self.all_prefixes().next().is_none() && self.names.is_empty())
    }
}

/// With a length, or the API server would reckon that its rule may cost too much.
fn rate(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = quantity(generator);
    schema.insert("maxLength".into(), 32.into());
    schema
}

fn above_zero(field: &str) -> String {
    format!("!has({field}) || string({field}).matches('^[0-9.]*[1-9]')")
}

fn plain_text(max_length: usize, message: &str) -> Schema {
    json_schema!({
        "type": "string",
        "maxLength": max_length,
        "x-kubernetes-validations": [{"rule": "self != '' && !self.contains('*')", "message": message}],
    })
}

fn prefix(_: &mut SchemaGenerator) -> Schema {
    let mut schema = plain_text(64, "a prefix is the plain start of a name, such as shop. with no *");
    let apart = json!({"rule": "self == '' || !('dlq.'.startsWith(self) || '__'.startsWith(self))", "message": "this prefix overlaps every namespace's dead-letter topics, or the brokers' own topics"});
    schema
        .get_mut("x-kubernetes-validations")
        .and_then(Value::as_array_mut)
        .expect("it has a rule")
        .push(apart);
    schema
}

fn prefixes(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "minItems": 1, "maxItems": 8, "items": prefix(generator)})
}

fn names(_: &mut SchemaGenerator) -> Schema {
    let name = plain_text(255, "a name is exact, with no *; use prefixes for the rest");
    json_schema!({"type": "array", "minItems": 1, "maxItems": 500, "items": name})
}

/// Rules that compare with the stored list spare what 0.5.0 let in, so that others can still be edited.
pub(super) fn allowed_namespaces(generator: &mut SchemaGenerator) -> Schema {
    let confined =
        "has(a.prefix) || has(a.prefixes) || has(a.names) || has(a.unrestricted) && a.unrestricted";
    let was_open = "oldSelf.exists(o, o.name == a.name && !has(o.prefix) && !has(o.prefixes) && !has(o.names) && !has(o.unrestricted))";
    let unconfined = "each new entry needs a prefix, prefixes or names; with unrestricted: true in their place, its Users can be granted every topic";
    let overlap = "the prefixes of two namespaces overlap, so one could grant itself the other's topics";
    let pairs = |first: &str, second: &str, holds: &str| {
        format!(
            "self.all(a, !has(a.{first}) || self.all(b, a.name == b.name || !has(b.{second}) || {holds}))"
        )
    };
    let apart = "!a.prefix.startsWith(b.prefix)";
    let when_new = |rule: String, message: &str| json!({"rule": format!("oldSelf.hasValue() || {rule}"), "optionalOldSelf": true, "message": message});
    let rule = |rule: String, message: &str| json!({"rule": rule, "message": message});
    let rules = [
        when_new(format!("self.all(a, {confined})"), unconfined),
        rule(format!("self.all(a, {confined} || {was_open})"), unconfined),
        rule(
            format!("self.map(a, has(a.prefixes) ? size(a.prefixes) : 0).sum() <= {MAX_PREFIXES}"),
            &format!("all entries together have at most {MAX_PREFIXES} prefixes"),
        ),
        when_new(pairs("prefix", "prefix", apart), overlap),
        rule(pairs("prefix", "prefix", &format!("{apart} || a in oldSelf && b in oldSelf")), overlap),
        rule(
            pairs(
                "prefix",
                "prefixes",
                "b.prefixes.all(p, !p.startsWith(a.prefix) && !a.prefix.startsWith(p))",
            ),
            overlap,
        ),
        rule(
            pairs("prefixes", "prefixes", "a.prefixes.all(p, b.prefixes.all(q, !p.startsWith(q)))"),
            overlap,
        ),
    ];
    json_schema!({
        "type": "array",
        "maxItems": MAX_ENTRIES,
        "items": AllowedNamespace::json_schema(generator),
        "x-kubernetes-validations": rules,
    })
}
