//! A Cluster's bucket, the backup that it is restored from, and what its status says of both.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::KubeSchema;
use kube::core::Rule;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::secret_name;

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectStorage {
    /// s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX. The bucket must exist, and each cluster needs a prefix of its own.
    #[schemars(length(max = 1024))]
    #[x_kube(validation = is_bucket())]
    pub url: String,
    /// For a store that is not the cloud's own, such as https://minio.storage.svc:9000. With http:// it goes without TLS.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    #[x_kube(validation = is_endpoint())]
    pub endpoint: Option<String>,
    /// The region of an s3:// bucket.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub region: Option<String>,
    /// A Secret whose keys are the cloud's environment variables, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. A change
    /// to it restarts the brokers, one at a time. Left out, they use their pod's workload identity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "secret_name")]
    pub secret_name: Option<String>,
}

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RestoreSpec {
    /// The objectStorage.url of the cluster that made the backup.
    #[schemars(length(max = 1024))]
    #[x_kube(validation = is_bucket())]
    pub url: String,
    /// Such as 2027-01-05T09:00:00Z: the cluster comes back at the last backup point up to then. Left out: the newest.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub time: Option<String>,
    /// Left out, it is that of objectStorage. An empty one is the cloud's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    #[x_kube(validation = is_endpoint())]
    pub endpoint: Option<String>,
    /// Left out, it is that of objectStorage.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub region: Option<String>,
    /// The keys for this bucket, as in objectStorage. Left out, they are those of objectStorage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "secret_name")]
    pub secret_name: Option<String>,
}

fn is_bucket() -> Rule {
    Rule::new("self.matches('^(s3|gs|az)://[^@?#]+$')").message(
        "url must be s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX, with no keys in it; a file:// folder would be lost with the brokers",
    )
}

fn is_endpoint() -> Rule {
    Rule::new("self.matches('^(https?://[^@?#]+)?$')")
        .message("endpoint must be a URL such as https://minio:9000, with its scheme and without keys")
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackupSummary {
    /// The bucket that the brokers use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The earliest time that can be restored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_point: Option<String>,
    /// The time of the latest backup point. None is made while nothing changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub newest_point: Option<String>,
    /// Of the records that the bucket holds for the present topics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<i64>,
    /// When these last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated: Option<Time>,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RestoreProgress {
    /// The time of the backup point that the cluster came back at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub point: Option<String>,
    /// Whether it has taken that bucket over. Otherwise it is a copy, and only reads it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub takes_over: Option<bool>,
    /// Partitions that do not serve yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_partitions: Option<i64>,
    /// What replicas have yet to copy to their volumes. They serve it from the bucket meanwhile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_to_copy: Option<i64>,
    /// When these last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated: Option<Time>,
}
