//! Real buckets, through the `object_store` crate: [`ObjectStores`].

mod bucket;

use std::sync::Arc;
use std::time::Duration;

use bucket::StoreBucket;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{BackoffConfig, ObjectStore, RetryConfig};
use tailrace_host::{Bucket, BucketRole, Buckets};
use tailrace_settings::remote::{Access, BucketUrl, RemoteSettings, Scheme};

/// Begins the environment variables that hold other keys for the bucket that is restored from.
const RESTORE_PREFIX: &str = "RESTORE_";

pub struct ObjectStores {
    settings: RemoteSettings,
}

impl ObjectStores {
    pub fn new(settings: &RemoteSettings) -> ObjectStores {
        // It fails only if one is installed already.
        tailrace_security::tls::crypto_provider().install_default().ok();
        ObjectStores { settings: settings.clone() }
    }
}

impl Buckets for ObjectStores {
    fn open(&self, url: &str, role: BucketRole) -> Result<Arc<dyn Bucket>, String> {
        let url = BucketUrl::parse(url)?;
        let access = match role {
            BucketRole::Remote => &self.settings.access,
            BucketRole::Restore => &self.settings.restore_access,
        };
        let prefix = Path::parse(&url.prefix).map_err(|error| format!("{url}: {error}"))?;
        let store = build(&url, access, role).map_err(|error| format!("{url}: {error}"))?;
        Ok(Arc::new(StoreBucket { store, prefix }))
    }
}

fn build(url: &BucketUrl, access: &Access, role: BucketRole) -> object_store::Result<Arc<dyn ObjectStore>> {
    // Whoever asks tries again later, and until then should know why it failed.
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..BackoffConfig::default() };
    let retry = RetryConfig { backoff, max_retries: 5, retry_timeout: Duration::from_secs(10) };
    let is_plain = access.endpoint.as_ref().is_some_and(|it| it.starts_with("http://"));

    // The three builders are alike, and share no trait.
    macro_rules! cloud {
        ($builder:ty, $variables:literal, $endpoint:literal) => {{
            let own = variables(role, $variables);
            let mut builder = if own.is_empty() { <$builder>::from_env() } else { <$builder>::new() };
            let given = [
                ($endpoint, access.endpoint.clone()),
                ("aws_region", access.region.clone()),
                ("allow_http", is_plain.then(|| "true".into())),
            ];
            let given = given.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
            for (name, value) in own.into_iter().chain(given) {
                if let Ok(key) = name.parse() {
                    builder = builder.with_config(key, value);
                }
            }
            builder.with_retry(retry)
        }};
    }

    Ok(match url.scheme {
        Scheme::S3 => {
            let builder = cloud!(AmazonS3Builder, "AWS_", "aws_endpoint_url_s3");
            // Every object has checksums of its own, and a signature would read it all once more.
            Arc::new(builder.with_bucket_name(&url.bucket).with_unsigned_payload(true).build()?)
        }
        Scheme::Google => {
            let builder = cloud!(GoogleCloudStorageBuilder, "GOOGLE_", "google_base_url");
            Arc::new(builder.with_bucket_name(&url.bucket).build()?)
        }
        Scheme::Azure => {
            let builder = cloud!(MicrosoftAzureBuilder, "AZURE_", "azure_storage_endpoint");
            Arc::new(builder.with_container_name(&url.bucket).build()?)
        }
        Scheme::File => Arc::new(LocalFileSystem::new().with_fsync(true).with_automatic_cleanup(true)),
    })
}

/// Those that stand in for the usual ones, as `object_store` names its settings.
fn variables(role: BucketRole, cloud: &str) -> Vec<(String, String)> {
    let all = std::env::vars_os().filter(|_| role == BucketRole::Restore);
    all.filter_map(|(name, value)| {
        let name = name.to_str()?.strip_prefix(RESTORE_PREFIX).filter(|name| name.starts_with(cloud))?;
        Some((name.to_ascii_lowercase(), value.into_string().ok()?))
    })
    .collect()
}
