//! The bucket for backups and tiering: [`RemoteSettings`] for a broker, and [`Tiering`] for a topic.

use std::fmt;
use std::time::Duration;

use crate::broker::Given;
use crate::error::shortened;

pub const URL: &str = "tailrace.remote.url";
pub const ENDPOINT: &str = "tailrace.remote.endpoint";
pub const REGION: &str = "tailrace.remote.region";
pub const RESTORE_ENDPOINT: &str = "tailrace.restore.endpoint";
pub const RESTORE_REGION: &str = "tailrace.restore.region";
pub(crate) const SYSTEM_ENABLE: &str = "remote.log.storage.system.enable";

pub const BACKUP_ENABLE: &str = "tailrace.backup.enable";
pub const STORAGE_ENABLE: &str = "remote.storage.enable";
pub const COPY_DISABLE: &str = "remote.log.copy.disable";
pub const DELETE_ON_DISABLE: &str = "remote.log.delete.on.disable";

#[derive(Clone, Debug, PartialEq)]
pub struct RemoteSettings {
    pub url: Option<BucketUrl>,
    pub access: Access,
    /// For the bucket that the cluster is restored from.
    pub restore_access: Access,
    pub backup_interval: Duration,
    pub backup_retention: Duration,
    /// `None`: derived from the container's limit.
    pub cache_bytes: Option<usize>,
    /// `None`: no limit.
    pub copy_bytes_per_second: Option<u64>,
    pub fetch_bytes_per_second: Option<u64>,
    pub lookup_timeout: Duration,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    pub endpoint: Option<String>,
    pub region: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scheme {
    S3,
    Google,
    Azure,
    File,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BucketUrl {
    pub scheme: Scheme,
    /// Empty for a folder.
    pub bucket: String,
    /// Without a slash at either end.
    pub prefix: String,
}

/// What a topic that has `remote.storage.enable` keeps on the disks. `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tiering {
    pub local_retention_ms: Option<i64>,
    pub local_retention_bytes: Option<u64>,
    /// Nothing more leaves the disks.
    pub is_paused: bool,
}

const SCHEMES: [(&str, Scheme); 4] =
    [("s3", Scheme::S3), ("gs", Scheme::Google), ("az", Scheme::Azure), ("file", Scheme::File)];

impl BucketUrl {
    /// The error is for people. It never repeats a URL that may hold a secret.
    pub fn parse(text: &str) -> Result<BucketUrl, String> {
        if text.contains(['@', '?', '#']) {
            return Err("a bucket's URL has no keys and no query; give keys in the environment, such as AWS_ACCESS_KEY_ID".into());
        }
        let refuse = |why: &str| Err(format!("{:?} is no bucket's URL: {why}", shortened(text)));
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        let Some((_, scheme)) = SCHEMES.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(scheme))
        else {
            return refuse(
                "write s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///FOLDER",
            );
        };
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        let parts = Vec::from_iter(path.split('/').filter(|part| !part.is_empty()));
        let is_name = bucket.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it));
        match scheme {
            Scheme::File if !bucket.is_empty() || parts.is_empty() => {
                refuse("give a folder's whole path, as in file:///var/backups")
            }
            _ if scheme != Scheme::File && (bucket.is_empty() || !is_name) => {
                refuse("a bucket's name follows the scheme; a host goes into the endpoint")
            }
            _ if parts.iter().any(|part| [".", ".."].contains(part) || part.contains(char::is_control)) => {
                refuse("its path has a part that is no name")
            }
            _ => Ok(BucketUrl { scheme, bucket: bucket.into(), prefix: parts.join("/") }),
        }
    }
}

impl fmt::Display for BucketUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = SCHEMES.iter().find(|(_, scheme)| *scheme == self.scheme).map_or("", |(name, _)| name);
        write!(
            f,
            "{scheme}://{}{}{}",
            self.bucket,
            if self.prefix.is_empty() { "" } else { "/" },
            self.prefix
        )
    }
}

/// The error is for people.
pub fn check_endpoint(text: &str) -> Result<(), String> {
    let uri = text.parse::<http::Uri>().ok().filter(|_| !text.contains(['@', '?', '#']));
    match uri.is_some_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some()) {
        true => Ok(()),
        false => {
            Err("an endpoint is a URL such as https://minio:9000, with its scheme and without keys".into())
        }
    }
}

impl RemoteSettings {
    pub(crate) fn of(given: &Given) -> RemoteSettings {
        let text = |name| Some(given.get::<String>(name)).filter(|text| !text.is_empty());
        let endpoint = |name| text(name).map(|url| url.trim_end_matches('/').to_owned());
        let rate = |name| Some(given.get::<u64>(name)).filter(|rate| *rate < i64::MAX as u64);
        let access = Access { endpoint: endpoint(ENDPOINT), region: text(REGION) };
        // An empty value stands for the cloud's own, where the cluster's bucket is elsewhere.
        let restore_access = Access {
            endpoint: if given.0.contains_key(RESTORE_ENDPOINT) {
                endpoint(RESTORE_ENDPOINT)
            } else {
                access.endpoint.clone()
            },
            region: if given.0.contains_key(RESTORE_REGION) {
                text(RESTORE_REGION)
            } else {
                access.region.clone()
            },
        };
        RemoteSettings {
            url: text(URL).and_then(|url| BucketUrl::parse(&url).ok()),
            access,
            restore_access,
            backup_interval: given.millis("tailrace.backup.interval.ms"),
            backup_retention: given.millis("tailrace.backup.retention.ms"),
            cache_bytes: given.optional("tailrace.remote.cache.bytes"),
            copy_bytes_per_second: rate("remote.log.manager.copy.max.bytes.per.second"),
            fetch_bytes_per_second: rate("remote.log.manager.fetch.max.bytes.per.second"),
            lookup_timeout: given.millis("remote.list.offsets.request.timeout.ms"),
        }
    }

    /// Whether restoring from there takes over the cluster's own bucket.
    pub fn is_own(&self, url: &str) -> bool {
        self.url.is_some()
            && self.url == BucketUrl::parse(url).ok()
            && self.access.endpoint == self.restore_access.endpoint
    }
}

pub(crate) fn conflicts(given: &Given) -> Vec<String> {
    let text = |name| given.0.get(name).filter(|text| !text.is_empty());
    let mut all = Vec::from_iter(
        text(URL).and_then(|url| BucketUrl::parse(url).err()).map(|why| format!("{URL}: {why}")),
    );
    for name in [ENDPOINT, RESTORE_ENDPOINT] {
        all.extend(text(name).and_then(|url| check_endpoint(url).err()).map(|why| format!("{name}: {why}")));
    }
    match (text(SYSTEM_ENABLE).map(String::as_str), text(URL)) {
        (Some("true"), None) => all.push(format!("{SYSTEM_ENABLE}=true needs a bucket; set {URL}")),
        (Some("false"), Some(_)) => {
            all.push(format!("{SYSTEM_ENABLE}=false contradicts {URL}; remove one of them"))
        }
        _ => {}
    }
    all
}
