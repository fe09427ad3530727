//! The questions that operations put to the ACLs: [`Authorizer`].

use std::sync::Arc;

use kafka_protocol::ResponseError;
use tailrace_metadata::acls::Operation::{self, *};
use tailrace_metadata::acls::{Acls, CLUSTER, Kind};
use tailrace_metadata::{Image, internal};
use tailrace_partition::{ApiError, LocalMetadata, refuse};
use tailrace_wire::TopicRef;

use super::Ops;
use crate::services::auth::{Principal, shortened};

pub(super) type Checked = Result<(), ResponseError>;

#[derive(Clone, Copy)]
pub(super) struct Authorizer<'a> {
    ops: &'a Ops,
    principal: &'a Principal,
}

impl Ops {
    pub(super) fn authorizer<'a>(&'a self, principal: &'a Principal) -> Authorizer<'a> {
        Authorizer { ops: self, principal }
    }

    /// What the principal may do with a resource (KIP-430).
    pub fn authorized_operations(&self, principal: &Principal, kind: Kind, name: &str) -> Vec<Operation> {
        let acls = self.authorizer(principal);
        let is_hidden = kind == Kind::Cluster && !acls.may(Describe, kind, name);
        let possible = if is_hidden { &[] } else { kind.operations() };
        possible.iter().copied().filter(|it| acls.may(*it, kind, name)).collect()
    }
}

/// What one principal may know of, for going through very many names on another thread.
pub(super) struct Sight {
    principal: Principal,
    image: Arc<Image>,
    is_open: bool,
}

impl Sight {
    pub fn of(&self, kind: Kind) -> impl Fn(&str) -> bool + use<'_> {
        let allows = self.image.acls().allowing(self.principal.caller(), Describe, kind, self.is_open);
        move |name| !self.principal.is_checked() || allows(name)
    }
}

impl Authorizer<'_> {
    pub fn sight(&self) -> Sight {
        let broker = &self.ops.broker;
        let (image, is_open) =
            (broker.brief_metadata().image.clone(), broker.env.settings().allow_everyone_without_acl);
        Sight { principal: self.principal.clone(), image, is_open }
    }

    /// For choosing what to show, and for a right that another can stand in for. It leaves no trace.
    pub fn may(&self, operation: Operation, kind: Kind, name: &str) -> bool {
        self.allows(|acls, open| acls.allows(self.principal.caller(), operation, kind, name, open))
            // It holds the records of all schedule topics, whatever their own ACLs say.
            && ((operation, kind, name) != (Read, Kind::Topic, internal::TIMERS.name) || self.may(Alter, Kind::Cluster, CLUSTER))
    }

    pub fn may_write_some_topic(&self) -> bool {
        self.may_on_some_topic(Write)
    }

    pub fn may_on_some_topic(&self, operation: Operation) -> bool {
        self.allows(|acls, open| acls.allows_some(self.principal.caller(), operation, Kind::Topic, open))
    }

    fn allows(&self, ask: impl FnOnce(&Acls, bool) -> bool) -> bool {
        let broker = &self.ops.broker;
        !self.principal.is_checked()
            || ask(broker.brief_metadata().image.acls(), broker.env.settings().allow_everyone_without_acl)
    }

    /// For what was asked for by name. A denial is counted and logged.
    fn require(&self, operation: Operation, kind: Kind, name: &str) -> Checked {
        if self.may(operation, kind, name) {
            return Ok(());
        }
        let limits = &self.ops.services.auth.limits;
        limits.denials.inc();
        if limits.may_log() {
            let (user, name) = (shortened(self.principal.user()), shortened(name));
            tracing::info!(user, ?operation, ?kind, name, "denied a request that no ACL allows");
        }
        Err(match kind {
            Kind::Topic => ResponseError::TopicAuthorizationFailed,
            Kind::Group => ResponseError::GroupAuthorizationFailed,
            Kind::TransactionalId => ResponseError::TransactionalIdAuthorizationFailed,
            Kind::Cluster | Kind::DelegationToken | Kind::User => ResponseError::ClusterAuthorizationFailed,
        })
    }

    /// Its refusal names the right that is missing.
    pub fn need(
        &self,
        operation: Operation,
        kind: Kind,
        names: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<(), ApiError> {
        names.into_iter().try_for_each(|name| {
            let name = name.as_ref();
            self.require(operation, kind, name).or_else(|error| {
                refuse(error, format!("not authorized: this needs {operation:?} on {kind:?} {name:?}"))
            })
        })
    }

    pub fn sees_topic(&self, name: &str) -> bool {
        self.may(Describe, Kind::Topic, name)
    }

    pub fn on_topic(&self, operation: Operation, name: &str) -> Checked {
        self.require(operation, Kind::Topic, name)
    }

    /// An id that `image` lacks passes, so the request must be served from that same image.
    pub fn on_topic_in(&self, operation: Operation, image: &Image, topic: &TopicRef) -> Checked {
        match topic {
            _ if !self.principal.is_checked() => Ok(()),
            TopicRef::Name(name) => self.on_topic(operation, name),
            TopicRef::Id(_) => {
                LocalMetadata::topic_in(image, topic).map_or(Ok(()), |it| self.on_topic(operation, &it.name))
            }
        }
    }

    pub fn on_group(&self, operation: Operation, id: &str) -> Checked {
        self.require(operation, Kind::Group, id)
    }

    pub fn on_transaction(&self, operation: Operation, id: &str) -> Checked {
        self.require(operation, Kind::TransactionalId, id)
    }

    pub fn on_cluster(&self, operation: Operation) -> Checked {
        self.require(operation, Kind::Cluster, CLUSTER)
    }

    /// Creating and deleting can be granted for one topic, or for the whole cluster.
    pub fn on_topic_or_cluster(&self, operation: Operation, name: &str) -> Checked {
        if self.may(operation, Kind::Cluster, CLUSTER) { Ok(()) } else { self.on_topic(operation, name) }
    }
}
