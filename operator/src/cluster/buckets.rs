//! What the pods get of `spec.objectStorage` and `spec.restore`: [`Buckets`].

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::{Value, json};
use tailrace_metadata::restore::RestoreOrder;
use tailrace_metadata::tiering::REMOTE_FORMAT;
use tailrace_rpc::admin::parse_time;
use tailrace_rpc::watch::RedactedImage;
use tailrace_security::access_key::id_of;
use tailrace_settings::remote::{self, BucketUrl, Scheme, check_endpoint};

use super::backup_status::is_restored;
use super::objects::Kind;
use super::observe::Observed;
use super::plan::Plan;
use super::quorum_bootstrap::Order;
use crate::bare_keys;
use crate::conditions::{Condition, listed};
use crate::resources::{Cluster, Key, ObjectStorage, RestoreSpec};

/// A broker takes variables with it for the bucket that it is restored from.
const RESTORE_PREFIX: &str = "RESTORE_";

#[derive(Clone, Debug, Default)]
pub struct Buckets {
    own: Option<ObjectStorage>,
    /// With what it leaves to `objectStorage` filled in.
    source: Option<RestoreSpec>,
    /// It changes with the Secrets, since a process reads its environment once.
    pub keys_digest: Option<String>,
}

impl Buckets {
    pub fn flags(&self) -> Vec<(&'static str, String)> {
        let own = self.own.clone().unwrap_or_default();
        let url = self.own.as_ref().map(|own| own.url.clone());
        let mut settings = vec![
            (remote::URL, url),
            (remote::ENDPOINT, own.endpoint.clone()),
            (remote::REGION, own.region.clone()),
        ];
        let mut flags = Vec::new();
        if let Some(source) = self.source.clone() {
            flags.push(("--restore-from", source.url));
            flags.extend(source.time.map(|time| ("--restore-time", time)));
            let unlike = |value: Option<String>, own| (value != own).then(|| value.unwrap_or_default());
            settings.push((remote::RESTORE_ENDPOINT, unlike(source.endpoint, own.endpoint)));
            settings.push((remote::RESTORE_REGION, unlike(source.region, own.region)));
        }
        flags
            .extend(settings.into_iter().filter_map(|(name, it)| Some(("--set", format!("{name}={}", it?)))));
        flags
    }

    /// A broker must start even if one of these Secrets has been deleted.
    pub fn env_from(&self) -> Vec<Value> {
        let from = |name: &String| json!({"secretRef": {"name": name, "optional": true}});
        let own = self.own.as_ref().and_then(|own| own.secret_name.as_ref());
        let other = self.source.as_ref().and_then(|it| it.secret_name.as_ref()).filter(|it| Some(*it) != own);
        let other = other.map(from).map(|mut variables| {
            variables["prefix"] = RESTORE_PREFIX.into();
            variables
        });
        own.map(from).into_iter().chain(other).collect()
    }
}

/// The Secrets that [`decide`] looks at.
pub fn secret_names(cluster: &Cluster) -> impl Iterator<Item = String> {
    let sources = cluster.spec.restore.iter().chain(earlier_source(cluster)).map(|it| &it.secret_name);
    cluster.spec.object_storage.iter().map(|own| &own.secret_name).chain(sources).flatten().cloned()
}

/// The error is a reason to leave the pods as they are.
pub fn decide(cluster: &Cluster, observed: &Observed, plan: &mut Plan) -> Result<(), Condition> {
    let is_founded = plan.quorum_bootstrap.cluster.is_some();
    let too_early = check_format(cluster, observed, is_founded).err();
    let own = cluster.spec.object_storage.clone().filter(|_| too_early.is_none());
    let source = if is_founded { later_source(cluster, observed) } else { asked_source(cluster) };
    let checked = check_spec(cluster)
        .and_then(|()| check_tiered_topics_stay(cluster, observed))
        .and_then(|()| keys_digest(own.as_ref(), source.as_ref(), observed));
    plan.bucket_obstacle = checked.clone().err().or(too_early.clone());
    plan.unapplied.extend(too_early);
    plan.buckets = Buckets { keys_digest: checked?, own, source: source.clone() };
    plan.restore_source = source;
    Ok(())
}

/// A restore cannot be taken back, so no pod with an earlier spec may take part in its founding. `revision` is the
/// one that pods should have.
pub fn hold_founding(cluster: &Cluster, observed: &Observed, revision: Option<&str>, plan: &mut Plan) {
    let is_asked = cluster.spec.restore.is_some();
    let is_current =
        revision.is_some() && observed.pods.values().all(|it| it.revision.as_deref() == revision);
    plan.quorum_bootstrap.orders.retain(|order| match order {
        Order::Bootstrap(brokers) => {
            brokers.iter().all(|it| it.restore.is_some() == is_asked) && (is_current || !is_asked)
        }
        Order::Record(..) | Order::Offer(..) => true,
    });
}

/// What the cluster was founded from, or `None` while no broker tells.
pub fn founded_from(observed: &Observed) -> Option<Option<&RestoreOrder>> {
    let founding = observed.identities.values().flatten().find_map(|it| it.founding.as_ref());
    founding.map(|founding| founding.restore.as_ref())
}

pub fn tiered_topics(image: &RedactedImage) -> Option<String> {
    let tiered =
        image.topics().filter(|it| it.configs.get(remote::STORAGE_ENABLE).is_some_and(|on| on == "true"));
    listed(tiered.map(|topic| &topic.name))
}

pub fn is_same_url(one: &str, other: &str) -> bool {
    BucketUrl::parse(one) == BucketUrl::parse(other)
}

fn earlier_source(cluster: &Cluster) -> Option<&RestoreSpec> {
    cluster.status.as_ref()?.restore_source.as_ref()
}

fn asked_source(cluster: &Cluster) -> Option<RestoreSpec> {
    let (asked, own) =
        (cluster.spec.restore.clone()?, cluster.spec.object_storage.clone().unwrap_or_default());
    Some(RestoreSpec {
        endpoint: asked.endpoint.or(own.endpoint),
        region: asked.region.or(own.region),
        secret_name: asked.secret_name.or(own.secret_name),
        ..asked
    })
}

/// After the founding, the spec can only mend the way to the same bucket, and brokers keep that while they need it.
fn later_source(cluster: &Cluster, observed: &Observed) -> Option<RestoreSpec> {
    let (asked, earlier) = (asked_source(cluster), earlier_source(cluster));
    let url = match (founded_from(observed), earlier) {
        (Some(order), _) => &order?.url,
        (None, Some(earlier)) => &earlier.url,
        // A Cluster that is applied anew over kept volumes may be in the middle of a restore.
        (None, None) => return asked.filter(|_| template(cluster, observed).is_none()),
    };
    let asked = asked.filter(|asked| is_same_url(&asked.url, url));
    match is_restored(cluster) {
        // Dropping it unasked would restart every broker.
        true => asked.filter(|it| it.secret_name.iter().all(|name| observed.secrets.contains_key(name))),
        false => asked.or(earlier.cloned()),
    }
}

fn template<'a>(cluster: &Cluster, observed: &'a Observed) -> Option<&'a Value> {
    Some(&observed.object(Kind::StatefulSet, &Key::of(cluster).name)?["spec"]["template"])
}

/// An earlier release would stop at the setting. The format shows that none runs, and that none can come back.
fn check_format(cluster: &Cluster, observed: &Observed, is_founded: bool) -> Result<(), Condition> {
    if cluster.spec.object_storage.is_none() {
        return Ok(());
    }
    let needs = format!("spec.objectStorage needs format {REMOTE_FORMAT}");
    let has_url = |template: &Value| template.to_string().contains(remote::URL);
    match observed.metadata().map(|metadata| &metadata.image).filter(|image| !image.brokers.is_empty()) {
        Some(image) if image.format() >= REMOTE_FORMAT => Ok(()),
        Some(image) if image.available_format() >= REMOTE_FORMAT => Err(Condition::no(
            "NotFinalized",
            format!("{needs}; to finalize the upgrade, set spec.format to {}", image.available_format()),
        )),
        Some(_) => {
            Err(Condition::no("ImageTooOld", format!("{needs}, which the brokers' image lacks; upgrade it")))
        }
        // A new cluster starts with the bucket, and an outage changes no pod.
        None if !is_founded || template(cluster, observed).is_none_or(has_url) => Ok(()),
        None => {
            Err(Condition::no("WaitingForController", format!("{needs}, and no broker tells its own yet")))
        }
    }
}

fn check_spec(cluster: &Cluster) -> Result<(), Condition> {
    let invalid = |field: &str, why: &str| Condition::no("InvalidSpec", format!("spec.{field}: {why}"));
    // Without its value, backups would stop, or another cluster would be founded than was meant.
    let is_ours = |path: &String| matches!(path.split('.').next(), Some("objectStorage" | "restore"));
    if let Some(path) = bare_keys::of(cluster).into_iter().find(is_ours) {
        return Err(invalid(&path, "it was applied with no value; give it one, or leave it out"));
    }
    let own = cluster.spec.object_storage.iter().map(|it| ("objectStorage", &it.url, &it.endpoint));
    let source = cluster.spec.restore.iter().map(|it| ("restore", &it.url, &it.endpoint));
    for (field, url, endpoint) in own.chain(source) {
        if BucketUrl::parse(url).map_err(|why| invalid(&format!("{field}.url"), &why))?.scheme == Scheme::File
        {
            let why = "a folder would be lost with the brokers; use s3://, gs:// or az://";
            return Err(invalid(&format!("{field}.url"), why));
        }
        let endpoint = endpoint.as_deref().filter(|it| !it.is_empty());
        endpoint.map_or(Ok(()), check_endpoint).map_err(|why| invalid(&format!("{field}.endpoint"), &why))?;
    }
    let time = cluster.spec.restore.as_ref().and_then(|restore| restore.time.as_deref());
    time.map(parse_time).transpose().map(drop).map_err(|why| invalid("restore.time", &why))
}

/// Only the bucket has the older records of a tiered topic.
fn check_tiered_topics_stay(cluster: &Cluster, observed: &Observed) -> Result<(), Condition> {
    let backup = cluster.status.as_ref().and_then(|status| status.backup.as_ref());
    let used = backup.filter(|it| it.newest_point.is_some()).and_then(|it| it.url.as_deref());
    let is_left =
        |url: &&str| cluster.spec.object_storage.as_ref().is_none_or(|it| !is_same_url(&it.url, url));
    let Some(url) = used.filter(is_left) else { return Ok(()) };
    match observed.metadata().map(|metadata| tiered_topics(&metadata.image)) {
        Some(None) => Ok(()),
        Some(Some(topics)) => Err(Condition::no(
            "TieredTopics",
            format!(
                "spec.objectStorage must go on naming {url}, which holds the older records of {topics}; put it \
                 back, or first turn their tiering off"
            ),
        )),
        None => Err(Condition::no(
            "WaitingForController",
            format!("leaving {url} needs a controller, to tell that no topic is tiered"),
        )),
    }
}

fn keys_digest(
    own: Option<&ObjectStorage>,
    source: Option<&RestoreSpec>,
    observed: &Observed,
) -> Result<Option<String>, Condition> {
    let own = own.map(|it| (&it.url, &it.secret_name));
    let mut all = Vec::new();
    for (url, name) in own.into_iter().chain(source.map(|it| (&it.url, &it.secret_name))) {
        let Some(name) = name else { continue };
        let missing = || {
            Condition::no("WaitingForSecret", format!("there is no Secret {name}, with the keys for {url}"))
        };
        let secret = observed.secrets.get(name).ok_or_else(missing)?;
        check_keys(secret, url)
            .map_err(|why| Condition::no("InvalidSecret", format!("Secret {name} {why}")))?;
        // With the uid, a pod that started while the Secret was gone is restarted too.
        all.push(json!([secret.uid(), secret.data]));
    }
    all.dedup();
    // A checksum would tell something of the keys to whoever may read pods.
    Ok((!all.is_empty()).then(|| id_of(&json!(all).to_string())))
}

/// A broker that finds no keys falls back on its node's identity, and its errors would hide the cause.
fn check_keys(secret: &Secret, url: &str) -> Result<(), String> {
    const AWS: [&str; 2] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
    let (prefix, example) = match BucketUrl::parse(url)?.scheme {
        Scheme::Google => ("GOOGLE_", "GOOGLE_SERVICE_ACCOUNT_KEY".into()),
        Scheme::Azure => ("AZURE_", "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY".into()),
        Scheme::S3 | Scheme::File => ("AWS_", AWS.join(" and ")),
    };
    let variables = Vec::from_iter(secret.data.iter().flatten().filter(|(name, _)| name.starts_with(prefix)));
    let has = |wanted: &str| variables.iter().any(|(name, value)| *name == wanted && !value.0.is_empty());
    // Google's is a JSON file.
    let broken = variables.iter().find(|(_, value)| prefix != "GOOGLE_" && value.0.ends_with(b"\n"));
    if variables.is_empty() || has(AWS[0]) != has(AWS[1]) {
        Err(format!("must hold the keys for {url} as environment variables, such as {example}"))
    } else if let Some((name, _)) = broken {
        Err(format!("has a line break at the end of {name}"))
    } else {
        Ok(())
    }
}
