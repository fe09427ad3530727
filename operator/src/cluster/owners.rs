//! Keeping the brokers' record of tenants, and of which resource has each topic and group: [`decide`].

use std::collections::BTreeMap;

use tailrace_metadata::Command;
use tailrace_metadata::owners::{OWNERS_FORMAT, Owned, Owner};
use tailrace_rpc::watch::RedactedImage;

use super::observe::Observed;
use super::plan::Plan;
use crate::Environment;
use crate::resources::Cluster;
use crate::tenants::{self, Tenant};

/// In one reconcile, which then brings the next.
const MAX_CHANGES: usize = 1000;
const MAX_OF_A_TENANT: usize = 1000;
/// Groups that stay a namespace's without a resource.
const MAX_REMEMBERED: usize = 1000;

/// The names that existing resources manage.
pub type Declared = BTreeMap<(Owned, String), Owner>;

/// How many groups, and topics that do not exist, each namespace has on record. Partitions bound the rest.
pub struct Room<'a> {
    image: &'a RedactedImage,
    used: BTreeMap<(Owned, &'a str), usize>,
}

impl<'a> Room<'a> {
    pub fn of(image: &'a RedactedImage) -> Room<'a> {
        let mut room = Room { image, used: BTreeMap::new() };
        for kind in [Owned::Topic, Owned::Group] {
            for (name, owner) in image.owners(kind) {
                room.count(kind, name, &owner.namespace);
            }
        }
        room
    }

    /// Whether a further name may be recorded, so that no tenant uses up the others' room.
    pub fn take(&mut self, kind: Owned, name: &str, namespace: &'a str, cluster: &Cluster) -> bool {
        self.count(kind, name, namespace) <= MAX_OF_A_TENANT
            || cluster.metadata.namespace.as_deref() == Some(namespace)
    }

    fn count(&mut self, kind: Owned, name: &str, namespace: &'a str) -> usize {
        if kind == Owned::Topic && self.image.topic_named(name).is_some() {
            return 0;
        }
        let used = self.used.entry((kind, namespace)).or_default();
        *used += 1;
        *used
    }
}

pub fn decide(cluster: &Cluster, observed: &Observed, environment: &Environment, plan: &mut Plan) {
    let Some(image) =
        observed.metadata().map(|metadata| &metadata.image).filter(|it| it.format() >= OWNERS_FORMAT)
    else {
        return;
    };
    let tenants = tenants::of(cluster, image);
    let (is_paused, is_held) = (cluster.spec.paused, cluster.spec.paused || plan.is_spec_unsafe);
    plan.owners.extend((tenants != *image.tenants() && !is_held).then_some(Command::SetTenants(tenants)));
    let Some(declared) = &observed.declared else { return };
    let mut room = Room::of(image);
    // Even a paused cluster learns of new names, or a client could take one with the wrong layout.
    let new = declared.iter().filter(|((kind, name), owner)| match image.owners(*kind).get(name.as_str()) {
        Some(live) => **live != **owner && !is_paused,
        None => room.take(*kind, name, &owner.namespace, cluster),
    });
    let new = new.map(|((kind, name), owner)| Command::SetOwner(*kind, name.clone(), Some(owner.clone())));
    let released = if is_paused { Vec::new() } else { releases(cluster, image, declared, environment) };
    plan.owners.extend(released.into_iter().chain(new).take(MAX_CHANGES));
}

/// For the names whose resource has gone.
fn releases(
    cluster: &Cluster,
    image: &RedactedImage,
    declared: &Declared,
    environment: &Environment,
) -> Vec<Command> {
    let (mut commands, mut spare) = (Vec::new(), MAX_REMEMBERED);
    for kind in [Owned::Topic, Owned::Group] {
        for (name, owner) in
            image.owners(kind).iter().filter(|(it, _)| !declared.contains_key(&(kind, it.to_string())))
        {
            let tenant = Tenant { cluster, namespace: &owner.namespace };
            let is_allowed = tenant.check_name(name).is_ok();
            if is_allowed && !environment.manages(tenant.namespace) {
                continue;
            }
            // Nothing else shows that the group is the namespace's, should its resource come back.
            let is_remembered = kind == Owned::Group && is_allowed && !tenant.owns(name) && spare > 0;
            spare -= usize::from(is_remembered);
            let next =
                is_remembered.then(|| Owner { namespace: owner.namespace.clone(), ..Owner::default() });
            commands.extend(
                (next.as_ref() != Some(owner)).then(|| Command::SetOwner(kind, name.to_string(), next)),
            );
        }
    }
    commands
}
