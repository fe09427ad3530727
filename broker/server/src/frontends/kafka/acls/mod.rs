//! The APIs about ACLs, and the [`Filter`] that two of them take.

pub mod create_acls;
pub mod delete_acls;
pub mod describe_acls;

use kafka_protocol::ResponseError::InvalidRequest;
use tailrace_metadata::acls::{Kind, Operation, Pattern, Permission};
use tailrace_partition::{ApiError, refuse};

use crate::ops::{AclFilter, PatternFilter};

const ANY: i8 = 1;
/// As a pattern: every ACL that applies to the name.
const MATCH: i8 = 2;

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

impl<'a> Filter<'a> {
    pub fn translate(self) -> Result<AclFilter<'a>, ApiError> {
        fn one<T>(code: i8, known: fn(i8) -> Option<T>) -> Result<Option<T>, ApiError> {
            match known(code) {
                None if code != ANY => refuse(InvalidRequest, "the filter holds a code that is unknown"),
                found => Ok(found),
            }
        }
        let pattern = match self.pattern {
            MATCH => PatternFilter::Match,
            code => one(code, Pattern::from_code)?.map_or(PatternFilter::Any, PatternFilter::Only),
        };
        Ok(AclFilter {
            kind: one(self.kind, Kind::from_code)?,
            name: self.name,
            pattern,
            principal: self.principal,
            host: self.host,
            operation: one(self.operation, Operation::from_code)?,
            permission: one(self.permission, Permission::from_code)?,
        })
    }
}
