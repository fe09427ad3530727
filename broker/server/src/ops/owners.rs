//! Which Kubernetes resource manages something, and so would undo a change made by hand.

use tailrace_metadata::acls::Operation::Describe;
use tailrace_metadata::acls::{CLUSTER, Kind};
use tailrace_metadata::owners::{Owned, Owner};
use tailrace_rpc::admin::OwnerOf;

use super::Ops;
use crate::services::auth::Principal;

impl Ops {
    pub fn report_owner(&self, principal: &Principal, asked: &OwnerOf) -> Result<Option<Owner>, String> {
        let (kind, name) = match asked {
            OwnerOf::Named(Owned::Topic, name) => (Kind::Topic, name.as_str()),
            OwnerOf::Named(Owned::Group, name) => (Kind::Group, name.as_str()),
            OwnerOf::Named(Owned::User, _) | OwnerOf::Cluster => (Kind::Cluster, CLUSTER),
        };
        self.authorizer(principal).need(Describe, kind, [name])?;
        let OwnerOf::Named(kind, name) = asked else {
            return Ok(self.broker.node.options.managed.then(Owner::default));
        };
        let owner = self.broker.env.image().owners(*kind).get(name.as_str()).map(|owner| Owner::clone(owner));
        Ok(owner.filter(|owner| !owner.name.is_empty()))
    }
}
