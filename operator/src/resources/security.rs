//! A Cluster's `spec.security`.

use kube::KubeSchema;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{duration, free_form, secret_name};

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[x_kube(
    // kubectl drops a key that has no value. Other tools send it as null, which only the object's size shows.
    validation = Rule::new("has(self.tls) || has(self.authentication) || has(self.networkPolicy) || has(self.insecure) && self.insecure")
        .message("security turns nothing on, since a key with no value counts as left out; write `tls: {}` and `authentication: {}`, or set insecure: true"),
    validation = Rule::new(
        "has(self.tls) && has(self.authentication) || has(self.insecure) && self.insecure || size(dyn(self)) == size([has(self.tls), has(self.authentication), has(self.allowPlaintext), has(self.insecure), has(self.certificateLifetime), has(self.networkPolicy)].filter(it, it))"
    ).message("a key of security has no value; write it as `tls: {}`, `authentication: {}` or `networkPolicy: {}`, or leave it out"),
    validation = Rule::new(
        "has(self.tls) || !has(self.authentication) || !has(self.authentication.mechanisms) || !('PLAIN' in self.authentication.mechanisms)"
    ).message("PLAIN sends the password itself, so it needs security.tls"),
    validation = Rule::new(
        "has(self.tls) || !has(self.authentication) || !has(self.authentication.clientCaSecretName)"
    ).message("client certificates need security.tls")
)]
#[serde(rename_all = "camelCase")]
pub struct Security {
    /// Serves clients over TLS on port 9094, and encrypts replication.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
    /// Makes clients log in, and denies them what no User or ACL allows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authentication: Option<Authentication>,
    /// Keeps port 9092 open to anyone, with no login and no checks, while clients move over.
    #[serde(default)]
    pub allow_plaintext: bool,
    /// Needed to turn tls or authentication off again, or allowPlaintext on again. It turns nothing off by itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub insecure: bool,
    /// How long the certificates that the operator issues last once tls or authentication is on. They are
    /// renewed halfway. Left out: 90d.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration")]
    pub certificate_lifetime: Option<String>,
    /// Makes a NetworkPolicy that opens the peer port only to the brokers and the operator. A Cluster that is confined has one anyway.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_policy: Option<NetworkPolicy>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// A Secret of yours with tls.crt, tls.key and ca.crt, such as cert-manager makes. Left out, the
    /// operator runs an authority.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "secret_name")]
    pub secret_name: Option<String>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Authentication {
    /// Any of SCRAM-SHA-512, SCRAM-SHA-256 and PLAIN. Users' Secrets name the first. Left out: SCRAM-SHA-512.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 3))]
    pub mechanisms: Option<Vec<SaslMechanism>>,
    /// A Secret whose ca.crt signs clients' certificates. Such a client logs in as its certificate's subject.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "secret_name")]
    pub client_ca_secret_name: Option<String>,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SaslMechanism {
    #[serde(rename = "SCRAM-SHA-512")]
    ScramSha512,
    #[serde(rename = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "PLAIN")]
    Plain,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NetworkPolicy {
    /// Whether a port that needs no login admits only the Cluster's namespace and its allowedNamespaces. Left
    /// out: true, unless 0.5.0 founded the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confine: Option<bool>,
    /// Who may reach ports 9092 and 9094, and 8081 unless there is spec.external, as in a NetworkPolicy's "from".
    /// It takes the place of confine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "peers")]
    pub clients: Option<Vec<Value>>,
    /// Who may reach the metrics, which name topics and groups. Left out: anyone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "peers")]
    pub metrics: Option<Vec<Value>>,
}

/// Kubernetes would take an empty list to mean anyone.
fn peers(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "minItems": 1, "maxItems": 100, "items": free_form(generator)})
}

impl Security {
    /// Whether clients notice it.
    pub fn is_on(&self) -> bool {
        self.tls.is_some() || self.authentication.is_some()
    }

    /// Empty without authentication.
    pub fn mechanisms(&self) -> &[SaslMechanism] {
        let Some(authentication) = &self.authentication else { return &[] };
        authentication.mechanisms.as_deref().unwrap_or(&[SaslMechanism::ScramSha512])
    }

    pub fn own_certificate(&self) -> Option<&str> {
        self.tls.as_ref()?.secret_name.as_deref()
    }

    pub fn client_authority(&self) -> Option<&str> {
        self.authentication.as_ref()?.client_ca_secret_name.as_deref()
    }
}

impl SaslMechanism {
    pub fn name(self) -> &'static str {
        match self {
            SaslMechanism::ScramSha512 => "SCRAM-SHA-512",
            SaslMechanism::ScramSha256 => "SCRAM-SHA-256",
            SaslMechanism::Plain => "PLAIN",
        }
    }
}
