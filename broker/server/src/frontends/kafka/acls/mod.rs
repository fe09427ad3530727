//! The APIs about ACLs, and what they share: who may call them, and [`Filter`].

pub mod create_acls;
pub mod delete_acls;
pub mod describe_acls;

use kafka_protocol::ResponseError::{InvalidRequest, SecurityDisabled};
use tailrace_metadata::acls::{Acl, Kind, Operation, Pattern, Permission};

use super::Call;
use crate::refused::{Refused, refuse};

const ANY: i8 = 1;
/// As a pattern: every ACL that applies to the name.
const MATCH: i8 = 2;

pub fn check(call: &Call, operation: Operation) -> Result<(), Refused> {
    call.on_cluster(operation)?;
    if call.broker().node.options.authenticates() {
        return Ok(());
    }
    refuse(SecurityDisabled, "the cluster has no authentication, so ACLs would not apply")
}

/// Kafka's codes, and `None` for any.
pub struct Filter<'a> {
    pub kind: i8,
    pub name: Option<&'a str>,
    pub pattern: i8,
    pub principal: Option<&'a str>,
    pub host: Option<&'a str>,
    pub operation: i8,
    pub permission: i8,
}

impl Filter<'_> {
    pub fn check(&self) -> Result<(), Refused> {
        let is_known = (self.kind == ANY || Kind::from_code(self.kind).is_some())
            && ([ANY, MATCH].contains(&self.pattern) || Pattern::from_code(self.pattern).is_some())
            && (self.operation == ANY || Operation::from_code(self.operation).is_some())
            && (self.permission == ANY || Permission::from_code(self.permission).is_some());
        if is_known { Ok(()) } else { refuse(InvalidRequest, "the filter holds a code that is unknown") }
    }

    pub fn matches(&self, acl: &Acl) -> bool {
        let is_named = |name| if self.pattern == MATCH { acl.covers(name) } else { name == acl.name };
        [ANY, acl.kind as i8].contains(&self.kind)
            && [ANY, MATCH, acl.pattern as i8].contains(&self.pattern)
            && [ANY, acl.operation as i8].contains(&self.operation)
            && [ANY, acl.permission as i8].contains(&self.permission)
            && self.name.is_none_or(is_named)
            && self.principal.is_none_or(|principal| principal == acl.principal)
            && self.host.is_none_or(|host| host == acl.host)
    }
}
