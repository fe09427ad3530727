//! What one client may do: [`Access`].

use std::net::{IpAddr, Ipv4Addr};

use kafka_protocol::ResponseError;
use tailrace_metadata::acls::{ANONYMOUS, Caller, Kind, Operation};

use super::shortened;
use crate::broker::Broker;

#[derive(Clone)]
pub struct Access {
    caller: Caller,
    is_checked: bool,
}

impl Access {
    pub fn of(broker: &Broker, user: &str, address: IpAddr) -> Access {
        let caller = Caller::new(user, address);
        let is_super = broker.node.settings().super_users.iter().any(|name| name == caller.principal());
        Access { caller, is_checked: !is_super }
    }

    /// For a client of a door that admits anyone, and for the peer port.
    pub fn unchecked() -> Access {
        Access { caller: Caller::new(ANONYMOUS, Ipv4Addr::UNSPECIFIED.into()), is_checked: false }
    }

    pub fn user(&self) -> &str {
        self.caller.user()
    }

    pub fn is_checked(&self) -> bool {
        self.is_checked
    }

    /// For choosing what to show. It leaves no trace.
    pub fn may(&self, broker: &Broker, operation: Operation, kind: Kind, name: &str) -> bool {
        let open = broker.node.settings().allow_everyone_without_acl;
        !self.is_checked || broker.brief_view().image.acls().allows(&self.caller, operation, kind, name, open)
    }

    pub fn may_write_some_topic(&self, broker: &Broker) -> bool {
        let (view, open) = (broker.brief_view(), broker.node.settings().allow_everyone_without_acl);
        !self.is_checked || view.image.acls().allows_some(&self.caller, Operation::Write, Kind::Topic, open)
    }

    /// For what the client asked for by name. A denial is counted and logged.
    pub fn require(
        &self,
        broker: &Broker,
        operation: Operation,
        kind: Kind,
        name: &str,
    ) -> Result<(), ResponseError> {
        if self.may(broker, operation, kind, name) {
            return Ok(());
        }
        broker.node.metrics.guards.denied();
        if broker.gatekeeper.may_log() {
            let (user, name) = (shortened(self.user()), shortened(name));
            tracing::info!(user, ?operation, ?kind, name, "denied a request that no ACL allows");
        }
        Err(match kind {
            Kind::Topic => ResponseError::TopicAuthorizationFailed,
            Kind::Group => ResponseError::GroupAuthorizationFailed,
            Kind::TransactionalId => ResponseError::TransactionalIdAuthorizationFailed,
            Kind::Cluster | Kind::DelegationToken | Kind::User => ResponseError::ClusterAuthorizationFailed,
        })
    }
}
