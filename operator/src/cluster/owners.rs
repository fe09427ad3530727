//! Keeping the brokers' record of tenants, and of which resource has each topic and group: [`decide`].

use std::collections::BTreeMap;

use tailrace_metadata::Command;
use tailrace_metadata::owners::{OWNERS_FORMAT, Owned, Owner};

use super::observe::Observed;
use super::plan::Plan;
use crate::Environment;
use crate::resources::Cluster;
use crate::tenants::{self, Tenant};

/// In one reconcile, which then brings the next.
const MAX_CHANGES: usize = 1000;
/// Groups that stay a namespace's without a resource.
const MAX_REMEMBERED: usize = 1000;

/// What the resources that exist claim.
pub type Declared = BTreeMap<(Owned, String), Owner>;

pub fn decide(cluster: &Cluster, observed: &Observed, environment: &Environment, plan: &mut Plan) {
    let Some(image) = observed.view().map(|view| &view.image).filter(|it| it.format() >= OWNERS_FORMAT)
    else {
        return;
    };
    let tenants = tenants::of(cluster, image);
    plan.owners.extend(
        (tenants != *image.tenants() && !cluster.spec.paused).then_some(Command::SetTenants(tenants)),
    );
    let Some(declared) = &observed.declared else { return };
    // Even a paused cluster learns of new names, or a client could take one with the wrong layout.
    let new = declared.iter().filter(|((kind, name), owner)| {
        image.owners(*kind).get(name.as_str()).is_none_or(|live| **live != **owner && !cluster.spec.paused)
    });
    let new = new.map(|((kind, name), owner)| Command::SetOwner(*kind, name.clone(), Some(owner.clone())));

    let mut room = MAX_REMEMBERED;
    let live = [Owned::Topic, Owned::Group].map(|kind| image.owners(kind).iter().map(move |it| (kind, it)));
    let left =
        live.into_iter().flatten().filter(|_| !cluster.spec.paused).filter_map(|(kind, (name, owner))| {
            let tenant = Tenant { cluster, namespace: &owner.namespace };
            let is_allowed = tenant.check_name(name).is_ok();
            if declared.contains_key(&(kind, name.to_string()))
                || (is_allowed && !environment.manages(tenant.namespace))
            {
                return None;
            }
            // Nothing else shows that the group is the namespace's, should its resource come back.
            let is_remembered = kind == Owned::Group && is_allowed && !tenant.owns(name) && room > 0;
            room -= usize::from(is_remembered);
            let next =
                is_remembered.then(|| Owner { namespace: owner.namespace.clone(), ..Owner::default() });
            (next.as_ref() != Some(owner)).then(|| Command::SetOwner(kind, name.to_string(), next))
        });
    plan.owners.extend(left.chain(new).take(MAX_CHANGES));
}
