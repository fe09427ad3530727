//! What `spec.allowedNamespaces` gives each namespace: its names and its limits.

use std::collections::BTreeMap;

use tailrace_metadata::Scope;
use tailrace_metadata::quotas::Flow;
use tailrace_metadata::tenants::{Limits, Tenants};
use tailrace_rpc::admin::parse_duration;
use tailrace_rpc::watch::RedactedImage;
use tailrace_settings::BrokerSettings;

use crate::conditions::{Condition, listed};
use crate::configs::Configs;
use crate::resources::{AllowedNamespace, Cluster, Key, NamespaceLimits, byte_rate};

/// More would keep the platform from scaling down to three brokers.
const USUAL_MAX_REPLICAS: usize = 3;

/// One namespace, as a Cluster sees it.
#[derive(Clone, Copy)]
pub struct Tenant<'a> {
    pub cluster: &'a Cluster,
    pub namespace: &'a str,
}

impl<'a> Tenant<'a> {
    fn is_home(self) -> bool {
        self.cluster.metadata.namespace.as_deref() == Some(self.namespace)
    }

    fn entries(self) -> impl Iterator<Item = &'a AllowedNamespace> {
        guests(self.cluster).filter(move |entry| entry.name == self.namespace)
    }

    pub fn may_use_any_name(self) -> bool {
        self.is_home() || self.entries().any(AllowedNamespace::allows_any_name)
    }

    /// The exact names that other namespaces list.
    pub fn foreign_names(self) -> impl Iterator<Item = &'a String> {
        guests(self.cluster).filter(move |entry| entry.name != self.namespace).flat_map(|entry| &entry.names)
    }

    fn has_prefix_of(self, name: &str) -> bool {
        self.entries().flat_map(AllowedNamespace::all_prefixes).any(|prefix| name.starts_with(prefix))
    }

    /// Whether a topic or group of this name is the namespace's, whoever made it.
    pub fn owns(self, name: &str) -> bool {
        let is_listed = || self.entries().any(|entry| entry.names.iter().any(|own| own == name));
        self.is_home()
            || (name != "*"
                && (self.has_prefix_of(name) || is_listed())
                && self.foreign_names().all(|it| it != name))
    }

    pub fn check_name(self, name: &str) -> Result<(), Condition> {
        self.check(self.owns(name), name)
    }

    /// For all the names that begin with it.
    pub fn check_prefix(self, prefix: &str) -> Result<(), Condition> {
        self.check(self.has_prefix_of(prefix), prefix)
    }

    fn check(self, is_own: bool, name: &str) -> Result<(), Condition> {
        if is_own || self.may_use_any_name() {
            return Ok(());
        }
        let (key, namespace) = (Key::of(self.cluster), self.namespace);
        let prefixes = self.entries().flat_map(AllowedNamespace::all_prefixes);
        let names = self.entries().flat_map(|entry| &entry.names).map(|it| format!("the name {it:?}"));
        let own = listed(prefixes.map(|it| format!("names that begin with {it:?}")).chain(names));
        Err(Condition::no(
            "NotAllowed",
            match own {
                None => format!("Cluster {key} does not list {namespace} in spec.allowedNamespaces"),
                Some(_) if self.foreign_names().any(|it| it == name) => {
                    format!("Cluster {key} lists the name {name} for another namespace")
                }
                Some(own) => format!("Cluster {key} allows {namespace} only {own}"),
            },
        ))
    }

    /// The strictest of its entries'. The schema leaves only a duration that is too long to read.
    pub fn limits(self) -> Option<Limits> {
        let all: Vec<_> = self.entries().filter_map(|entry| entry.limits.as_ref()).collect();
        let counts = |of: fn(&NamespaceLimits) -> Option<i32>| {
            all.iter().filter_map(move |it| Some(of(it)?.max(0) as usize))
        };
        let least = counts(|it| it.min_replicas).fold(1, usize::max);
        let most = counts(|it| it.max_replicas).min().unwrap_or(USUAL_MAX_REPLICAS).max(least);
        let retentions = all.iter().filter_map(|it| it.max_retention.as_deref());
        let millis = |text| parse_duration(text).ok().map(|it| it.as_millis() as u64);
        let rate = |flow: Flow| {
            let given = all.iter().filter_map(|it| match flow {
                Flow::Produce => it.produce_bytes_per_second.as_ref(),
                Flow::Fetch => it.consume_bytes_per_second.as_ref(),
            });
            Some((flow, given.map(|rate| byte_rate(rate).unwrap_or(1.0) as u64).min()?))
        };
        all.first().map(|_| Limits {
            max_partitions: counts(|it| it.max_partitions).min(),
            replicas: least..=most,
            max_retention_ms: retentions.filter_map(millis).min(),
            bytes_per_second: [Flow::Produce, Flow::Fetch].into_iter().filter_map(rate).collect(),
        })
    }
}

/// An entry for the Cluster's own namespace changes nothing.
fn guests(cluster: &Cluster) -> impl Iterator<Item = &AllowedNamespace> {
    cluster.spec.allowed_namespaces.iter().filter(|it| cluster.metadata.namespace.as_ref() != Some(&it.name))
}

/// The brokers' settings, as far as the spec and the metadata tell.
pub fn settings(cluster: &Cluster, image: &RedactedImage) -> BrokerSettings {
    let given = cluster.settings().unwrap_or_default();
    given.with_dynamic(Configs::new(), image.configs(&Scope::AllBrokers).clone())
}

/// As the brokers are to hold them.
pub fn of(cluster: &Cluster, image: &RedactedImage) -> Tenants {
    let mut tenants = Tenants::default();
    for entry in guests(cluster) {
        let namespace = &entry.name;
        for prefix in entry.all_prefixes() {
            tenants.prefixes.entry(prefix.into()).or_insert(namespace.clone());
        }
        for name in &entry.names {
            let lister = tenants.names.entry(name.clone()).or_insert(Some(namespace.clone()));
            lister.take_if(|other| other != namespace);
        }
        tenants.limits.extend(Tenant { cluster, namespace }.limits().map(|it| (namespace.clone(), it)));
    }
    if tenants != Tenants::default() {
        let settings = settings(cluster, image);
        tenants.dead_letter_prefix = settings.dead_letter_prefix();
        tenants.default_retention_ms = settings.topic(&Configs::new()).retention_ms.map(|ms| ms as u64);
    }
    tenants
}

/// Whether each namespace keeps to its own names and limits.
pub fn confined(cluster: &Cluster, image: Option<&RedactedImage>) -> Condition {
    let open = guests(cluster).filter(|entry| entry.allows_any_name());
    let (meant, unmeant): (Vec<_>, Vec<_>) = open.partition(|entry| entry.unrestricted);
    let named = |entries: Vec<&AllowedNamespace>| listed(entries.iter().map(|entry| &entry.name));
    if let Some(namespaces) = named(unmeant) {
        let message = format!(
            "these allowedNamespaces have no prefix, so their Users can be granted every topic: {namespaces}. \
             Give each a prefix or names, or unrestricted: true"
        );
        return Condition::no("NoPrefix", message);
    }
    let tenants = of(cluster, image.unwrap_or(&RedactedImage::default()));
    let flaw = overlap(cluster, &tenants)
        .or_else(|| unenforced(cluster, &tenants, image?))
        .or_else(|| excess(&tenants, image?));
    flaw.unwrap_or_else(|| match named(meant) {
        Some(namespaces) => Condition::yes("Unrestricted", format!("these may use any name: {namespaces}")),
        None => Condition::yes("Confined", "each allowed namespace has only its own names"),
    })
}

fn overlap(cluster: &Cluster, tenants: &Tenants) -> Option<Condition> {
    if let Some(names) = listed(tenants.names.iter().filter(|(_, it)| it.is_none()).map(|(name, _)| name)) {
        let message = format!("several namespaces list these names, so none has them: {names}");
        return Some(Condition::no("NameListedTwice", message));
    }
    let prefixes = || guests(cluster).flat_map(|entry| entry.all_prefixes().map(|it| (it, &entry.name)));
    let letters =
        prefixes().map(|(prefix, namespace)| (format!("{}{prefix}", tenants.dead_letter_prefix), namespace));
    let all: Vec<_> =
        prefixes().map(|(prefix, namespace)| (prefix.to_owned(), namespace)).chain(letters).collect();
    // Two topics cannot differ only in these.
    let alike = |name: &str| name.replace('_', ".");
    let overlaps = prefixes().flat_map(|(wide, one)| {
        let covered = all
            .iter()
            .filter(move |(narrow, other)| *other != one && alike(narrow).starts_with(&alike(wide)));
        covered.map(move |(narrow, other)| format!("{wide} of {one} covers {narrow} of {other}"))
    });
    listed(overlaps).map(|overlaps| Condition::no("PrefixesOverlap", overlaps))
}

fn unenforced(cluster: &Cluster, tenants: &Tenants, image: &RedactedImage) -> Option<Condition> {
    if guests(cluster).next().is_some() && settings(cluster, image).allow_everyone_without_acl {
        let message = "allow.everyone.if.no.acl.found lets every tenant use whatever has no ACL";
        return Some(Condition::no("OpenWithoutAcls", message));
    }
    let short = tenants.limits.iter().filter(|(_, it)| *it.replicas.start() > cluster.spec.brokers as usize);
    let namespaces = listed(short.map(|(namespace, _)| namespace))?;
    Some(Condition::no(
        "TooFewBrokers",
        format!("minReplicas is more than brokers, so these can make no topic: {namespaces}"),
    ))
}

/// What was there before its limit, and cannot be taken away without deleting records.
fn excess(tenants: &Tenants, image: &RedactedImage) -> Option<Condition> {
    let partitions: BTreeMap<_, _> = tenants.partitions(image);
    let too_many = tenants.limits.iter().filter_map(|(namespace, limits)| {
        let (has, most) = (*partitions.get(namespace.as_str())?, limits.max_partitions?);
        (has > most).then(|| format!("{namespace} has {has} partitions of {most}"))
    });
    let too_long = image.topics().filter(|topic| {
        let allowance = tenants.allowance_for(&topic.name, image);
        allowance.is_some_and(|it| it.check_retention(None, &topic.configs).is_err())
    });
    let too_long = too_long.map(|topic| format!("{} keeps records for longer than maxRetention", topic.name));
    listed(too_many.chain(too_long)).map(|excess| Condition::no("OverLimit", excess))
}
