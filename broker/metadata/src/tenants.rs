//! The namespaces that share a cluster, their names and their limits: [`Tenants`].
//!
//! The controller holds a tenant to its limits, so they count for Kafka's tools as for resources.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeInclusive};

use serde::{Deserialize, Serialize};

use crate::RefusalKind::OverLimit;
use crate::owners::{OWNERS_FORMAT, Owned};
use crate::quotas::Flow;
use crate::{Image, MetadataDelta, Record, Refusal, Topic, internal, views};

/// More than a Kubernetes resource holds.
const MAX_BYTES: usize = 4 << 20;
/// A shorter limit may be a slip, such as 6m for months, so a topic gets it only by asking.
const LEAST_UNASKED_RETENTION_MS: u64 = 3_600_000;
const RETENTION: &str = "retention.ms";

type Configs = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tenants {
    /// Each prefix's namespace.
    pub prefixes: BTreeMap<String, String>,
    /// Each exact name's namespace, which outranks a prefix. A name that several list has none.
    pub names: BTreeMap<String, Option<String>>,
    /// By namespace.
    pub limits: BTreeMap<String, Limits>,
    /// A tenant's own name follows this in the names of its dead-letter topics.
    pub dead_letter_prefix: String,
    /// The brokers' own. `None` is for ever.
    pub default_retention_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// Of all its topics together.
    pub max_partitions: Option<usize>,
    pub replicas: RangeInclusive<usize>,
    pub max_retention_ms: Option<u64>,
    /// Of all its users together, on each broker.
    pub bytes_per_second: BTreeMap<Flow, u64>,
}

/// What one namespace may still do.
#[derive(Clone, Copy)]
pub struct Allowance<'a> {
    pub namespace: &'a str,
    pub limits: &'a Limits,
    tenants: &'a Tenants,
    image: &'a Image,
}

impl Tenants {
    /// The namespace that an exact name or the longest prefix gives this name to.
    pub fn namespace_of(&self, kind: Owned, name: &str) -> Option<&str> {
        let plain = |name: &str| match self.names.get(name) {
            Some(listed) => listed.as_deref(),
            None => (self.prefixes.range::<str, _>((Bound::Unbounded, Bound::Included(name))).rev())
                .take_while(|(prefix, _)| prefix.bytes().next() == name.bytes().next())
                .find_map(|(prefix, namespace)| name.starts_with(prefix).then_some(namespace.as_str())),
        };
        let rest = name.strip_prefix(&self.dead_letter_prefix).filter(|_| kind == Owned::Topic);
        rest.filter(|_| !self.names.contains_key(name)).and_then(plain).or_else(|| plain(name))
    }

    pub fn allowance<'a>(&'a self, namespace: &str, image: &'a Image) -> Option<Allowance<'a>> {
        let (namespace, limits) = self.limits.get_key_value(namespace)?;
        Some(Allowance { namespace, limits, tenants: self, image })
    }

    /// That of the namespace which has the topic.
    pub fn allowance_for<'a>(&'a self, topic: &str, image: &'a Image) -> Option<Allowance<'a>> {
        self.allowance(
            image.namespace_among(self, Owned::Topic, topic).filter(|_| internal::named(topic).is_none())?,
            image,
        )
    }

    /// How many each namespace has, those of its views included.
    pub fn partitions<'a>(&'a self, image: &'a Image) -> BTreeMap<&'a str, usize> {
        let mut counts = BTreeMap::new();
        for topic in image.topics() {
            if let Some(namespace) = image.namespace_among(self, Owned::Topic, &topic.name) {
                *counts.entry(namespace).or_default() += image.backing(topic).partitions.len();
            }
        }
        counts
    }

    /// Only compaction shortens a compacted topic, and a view stores nothing.
    fn retention_ms(&self, configs: &Configs) -> u64 {
        let is_kept_by_key = configs.get("cleanup.policy").is_some_and(|policy| policy == "compact");
        let own = configs.get(RETENTION).map(|ms| ms.parse().ok());
        match is_kept_by_key || configs.contains_key(views::SOURCE) {
            true => 0,
            false if configs.get("cleanup.policy").is_some_and(String::is_empty) => u64::MAX,
            false => own.unwrap_or(self.default_retention_ms).unwrap_or(u64::MAX),
        }
    }
}

impl Allowance<'_> {
    pub fn check_partitions(&self, added: usize) -> Result<(), Refusal> {
        let present = || self.tenants.partitions(self.image).get(self.namespace).copied().unwrap_or(0);
        match self.limits.max_partitions.map(|most| (most, present())) {
            Some((most, present)) if present + added > most => self.refuse(format!(
                "{most} partitions (maxPartitions); it has {present}, and {added} more were asked for"
            )),
            _ => Ok(()),
        }
    }

    /// For partitions that are added to a topic, and so to each of its views.
    pub fn check_growth(&self, topic: &Topic, added: usize) -> Result<(), Refusal> {
        self.check_partitions(self.image.with_views(topic, added))
    }

    pub fn check_replicas(&self, replicas: usize) -> Result<(), Refusal> {
        let (least, most) = (*self.limits.replicas.start(), *self.limits.replicas.end());
        match replicas {
            _ if replicas < least => {
                self.refuse(format!("at least {least} replicas (minReplicas), not {replicas}"))
            }
            _ if replicas > most => {
                self.refuse(format!("at most {most} replicas (maxReplicas), not {replicas}"))
            }
            _ => Ok(()),
        }
    }

    /// The allowed number that is nearest to this one.
    pub fn nearest_replicas(&self, replicas: usize) -> usize {
        replicas.min(*self.limits.replicas.end()).max(*self.limits.replicas.start())
    }

    /// Settles and checks the retention of a topic that is to be created.
    pub fn admit_retention(&self, configs: &mut Configs) -> Result<(), Refusal> {
        self.cap_default_retention(configs);
        self.check_retention(None, configs)
    }

    /// Gives a new topic the longest retention that is allowed, if the brokers' own is longer.
    fn cap_default_retention(&self, configs: &mut Configs) {
        if self.limits.max_retention_ms < Some(LEAST_UNASKED_RETENTION_MS) {
            return;
        }
        if let Some(most) =
            self.limits.max_retention_ms.filter(|most| self.tenants.retention_ms(configs) > *most)
        {
            configs.entry(RETENTION.into()).or_insert(most.to_string());
        }
    }

    /// A topic that is over the limit already may stay so, since shortening it would delete records.
    pub fn check_retention(&self, before: Option<&Configs>, after: &Configs) -> Result<(), Refusal> {
        let (was, asked) =
            (before.map_or(0, |it| self.tenants.retention_ms(it)), self.tenants.retention_ms(after));
        match self.limits.max_retention_ms.filter(|most| asked > was.max(*most)) {
            Some(most) if asked == u64::MAX => {
                self.refuse(format!("{RETENTION}={most} (maxRetention), and cannot keep records for ever"))
            }
            Some(most) => self.refuse(format!("{RETENTION}={most} (maxRetention), not {asked}")),
            None => Ok(()),
        }
    }

    fn refuse(&self, limit: String) -> Result<(), Refusal> {
        OverLimit.because(format!("namespace {} is limited to {limit}", self.namespace))
    }
}

impl Image {
    pub fn tenants(&self) -> &Tenants {
        &self.tenants
    }

    /// Like [`Image::namespace_of`], with tenants that the image may not hold yet.
    pub fn namespace_among<'a>(&'a self, tenants: &'a Tenants, kind: Owned, name: &str) -> Option<&'a str> {
        let declared = self.owners(kind).get(name).map(|owner| owner.namespace.as_str());
        declared.or_else(|| tenants.namespace_of(kind, name))
    }

    /// A user's namespace, and the rate that all its users share.
    pub fn shared_quota_of(&self, user: &str, flow: Flow) -> Option<(&str, u64)> {
        let namespace = &self.owners(Owned::User).get(user)?.namespace;
        Some((namespace, *self.tenants.limits.get(namespace)?.bytes_per_second.get(&flow)?))
    }

    /// For a new topic that asks for no number.
    pub fn default_replicas(&self, allowance: Option<Allowance<'_>>) -> usize {
        let usual = self.default_replication_factor() as usize;
        allowance.map_or(usual, |it| it.nearest_replicas(usual))
    }

    pub(crate) fn allowance_for(&self, topic: &str) -> Option<Allowance<'_>> {
        self.tenants.allowance_for(topic, self)
    }
}

impl MetadataDelta {
    pub(crate) fn set_tenants(&mut self, tenants: &Tenants) -> Result<(), Refusal> {
        self.image.require_format(OWNERS_FORMAT, "a tenant")?;
        if crate::encoding::encode(tenants).len() > MAX_BYTES {
            return OverLimit.because(format!("the tenants' names take at most {MAX_BYTES} bytes"));
        }
        if *tenants != *self.image.tenants {
            self.emit(Record::Tenants(tenants.clone()));
        }
        Ok(())
    }
}
