//! Kafka's access control lists, and the decision that they make: [`Acls`].

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::RefusalKind::{InvalidRequest, OverLimit};
use crate::{Image, MetadataDelta, Record, Refusal};

pub const MAX_ACLS: usize = 50_000;
/// Enough for a certificate's subject.
const MAX_TEXT_BYTES: usize = 1024;
/// The name of the one resource of [`Kind::Cluster`].
pub const CLUSTER: &str = "kafka-cluster";
/// As a literal name, a user or a host, it stands for all.
pub const WILDCARD: &str = "*";
/// The user of a client that has not logged in.
pub const ANONYMOUS: &str = "ANONYMOUS";
/// A principal is this and a user's name.
pub const USER: &str = "User:";

/// People type a user as a principal too.
pub fn user_named(text: &str) -> &str {
    text.strip_prefix(USER).unwrap_or(text)
}

/// Defines an enum whose variants have the codes that Kafka's protocol gives them.
macro_rules! coded {
    ($name:ident { $($variant:ident = $code:literal),* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum $name { $($variant = $code),* }

        impl $name {
            pub fn from_code(code: i8) -> Option<$name> {
                [$($name::$variant),*].into_iter().find(|it| *it as i8 == code)
            }
        }
    };
}

coded!(Kind { Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7 });
coded!(Pattern { Literal = 3, Prefixed = 4 });
coded!(Permission { Deny = 2, Allow = 3 });
coded!(Operation {
    All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8, ClusterAction = 9,
    DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12, CreateTokens = 13, DescribeTokens = 14,
    TwoPhaseCommit = 15
});

impl Kind {
    /// Those that mean something for it.
    pub fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Kind::Topic => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Kind::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Kind::Cluster => {
                &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite]
            }
            Kind::TransactionalId => &[Write, Describe],
            Kind::DelegationToken | Kind::User => &[],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Acl {
    /// Such as `User:billing`.
    pub principal: String,
    pub kind: Kind,
    pub pattern: Pattern,
    pub name: String,
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

/// Who asks.
#[derive(Clone, Debug)]
pub struct Caller {
    principal: String,
    address: IpAddr,
}

/// Kept by principal, so that a decision reads only its caller's and those for all users.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<Acl>", into = "Vec<Acl>")]
pub struct Acls {
    by_principal: BTreeMap<String, Arc<BTreeSet<Acl>>>,
    /// How many ACLs name each resource.
    resources: BTreeMap<(Kind, Pattern), BTreeMap<String, usize>>,
    count: usize,
}

impl Caller {
    pub fn new(user: &str, address: IpAddr) -> Caller {
        Caller { principal: format!("{USER}{user}"), address: address.to_canonical() }
    }

    pub fn principal(&self) -> &str {
        &self.principal
    }

    pub fn address(&self) -> IpAddr {
        self.address
    }

    pub fn user(&self) -> &str {
        &self.principal[USER.len()..]
    }
}

impl Acl {
    /// Lets the user do this from any host.
    pub fn allowing(user: &str, operation: Operation, kind: Kind, pattern: Pattern, name: &str) -> Acl {
        let (principal, host) = (format!("{USER}{user}"), WILDCARD.into());
        Acl { principal, kind, pattern, name: name.into(), host, operation, permission: Permission::Allow }
    }

    pub fn covers(&self, name: &str) -> bool {
        match self.pattern {
            Pattern::Literal => self.name == name || self.name == WILDCARD,
            Pattern::Prefixed => name.starts_with(&self.name),
        }
    }

    fn address(&self) -> Option<IpAddr> {
        self.host.parse().ok().map(|address: IpAddr| address.to_canonical())
    }

    fn applies_at(&self, address: IpAddr) -> bool {
        self.host == WILDCARD || self.address() == Some(address)
    }

    /// An allowance implies others; a denial does not.
    fn concerns(&self, operation: Operation) -> bool {
        use Operation::*;
        let implies = matches!(
            (self.operation, operation),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        [All, operation].contains(&self.operation) || (implies && self.permission == Permission::Allow)
    }

    fn check(&self) -> Result<(), Refusal> {
        if self.name.is_empty() {
            return InvalidRequest.because("Invalid empty resource name");
        }
        if self.kind == Kind::Cluster && self.name != CLUSTER {
            return InvalidRequest
                .because(format!("The only valid name for the CLUSTER resource is {CLUSTER}"));
        }
        if !self.principal.contains(':') {
            return InvalidRequest.because("a principal is a type and a name, such as User:billing");
        }
        // A denial for a host that can never match would seem to protect, and would not.
        if self.permission == Permission::Deny && self.host != WILDCARD && self.address().is_none() {
            return InvalidRequest.because("a denial's host is one address, or * for all");
        }
        if [&self.name, &self.principal, &self.host].iter().any(|text| text.len() > MAX_TEXT_BYTES) {
            return InvalidRequest.because(format!(
                "an ACL's name, principal and host have at most {MAX_TEXT_BYTES} bytes each"
            ));
        }
        Ok(())
    }
}

impl Acls {
    pub fn iter(&self) -> impl Iterator<Item = &Acl> {
        self.by_principal.values().flat_map(|acls| acls.iter())
    }

    pub fn of(&self, principal: &str) -> impl Iterator<Item = &Acl> + use<'_> {
        self.by_principal.get(principal).into_iter().flat_map(|acls| acls.iter())
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        self.by_principal.get(&acl.principal).is_some_and(|acls| acls.contains(acl))
    }

    /// A denial wins. With `open`, a resource that no ACL names is everyone's.
    pub fn allows(&self, caller: &Caller, operation: Operation, kind: Kind, name: &str, open: bool) -> bool {
        let mut allowed = false;
        for acl in self.concerning(caller, kind).filter(|acl| acl.concerns(operation) && acl.covers(name)) {
            if acl.permission == Permission::Deny {
                return false;
            }
            allowed = true;
        }
        allowed || (open && !self.names(kind, name))
    }

    /// Those that have a say when the caller asks for this, from whatever host, each with whether it applies to the
    /// caller's.
    pub fn bearing_on<'a>(
        &'a self,
        caller: &'a Caller,
        operation: Operation,
        kind: Kind,
        name: &'a str,
    ) -> impl Iterator<Item = (&'a Acl, bool)> {
        let acls = self.of(&caller.principal).chain(self.of("User:*"));
        acls.filter(move |acl| acl.kind == kind && acl.concerns(operation) && acl.covers(name))
            .map(|acl| (acl, acl.applies_at(caller.address)))
    }

    /// [`Self::allows`] for many names. It reads the caller's ACLs once.
    pub fn allowing<'a>(
        &'a self,
        caller: &Caller,
        operation: Operation,
        kind: Kind,
        open: bool,
    ) -> impl Fn(&str) -> bool + use<'a> {
        let (mut said, mut lengths) = (BTreeSet::new(), BTreeSet::new());
        for acl in self.concerning(caller, kind).filter(|acl| acl.concerns(operation)) {
            said.insert((acl.permission, acl.pattern, &*acl.name));
            lengths.extend((acl.pattern == Pattern::Prefixed).then_some(acl.name.len()));
        }
        move |name| {
            let says = |permission| {
                let mut prefixes = lengths.range(..=name.len()).filter_map(|end| name.get(..*end));
                [name, WILDCARD].iter().any(|it| said.contains(&(permission, Pattern::Literal, it)))
                    || prefixes.any(|it| said.contains(&(permission, Pattern::Prefixed, it)))
            };
            !says(Permission::Deny) && (says(Permission::Allow) || (open && !self.names(kind, name)))
        }
    }

    /// Whether there is any resource of this kind on which the caller may do this.
    pub fn allows_some(&self, caller: &Caller, operation: Operation, kind: Kind, open: bool) -> bool {
        let concerning = self.concerning(caller, kind).filter(|acl| acl.concerns(operation));
        let (denials, allowances): (Vec<_>, Vec<_>) =
            concerning.partition(|acl| acl.permission == Permission::Deny);
        let is_denied = |acl: &&Acl| {
            let is_wider = |denial: &&&Acl| {
                denial.name == WILDCARD
                    || denial.pattern == Pattern::Prefixed && acl.name != WILDCARD
                    || acl.pattern == Pattern::Literal && denial.pattern == Pattern::Literal
            };
            denials.iter().filter(is_wider).any(|denial| denial.covers(&acl.name))
        };
        !allowances.iter().all(is_denied) || (open && self.allows(caller, operation, kind, "\0", true))
    }

    /// Whether a decision for this user may depend on its address.
    pub fn names_a_host_for(&self, user: &str) -> bool {
        self.of(&format!("{USER}{user}")).chain(self.of("User:*")).any(|acl| acl.host != WILDCARD)
    }

    fn concerning(&self, caller: &Caller, kind: Kind) -> impl Iterator<Item = &Acl> + use<'_> {
        let address = caller.address;
        let acls = self.of(&caller.principal).chain(self.of("User:*"));
        acls.filter(move |acl| acl.kind == kind && acl.applies_at(address))
    }

    fn names(&self, kind: Kind, name: &str) -> bool {
        let has = |pattern, name: &str| {
            self.resources.get(&(kind, pattern)).is_some_and(|names| names.contains_key(name))
        };
        let mut prefixes = (1..=name.len().min(MAX_TEXT_BYTES)).filter_map(|end| name.get(..end));
        has(Pattern::Literal, name)
            || has(Pattern::Literal, WILDCARD)
            || prefixes.any(|prefix| has(Pattern::Prefixed, prefix))
    }

    pub(crate) fn insert(&mut self, acl: Acl) {
        let (resource, name) = ((acl.kind, acl.pattern), acl.name.clone());
        if Arc::make_mut(self.by_principal.entry(acl.principal.clone()).or_default()).insert(acl) {
            *self.resources.entry(resource).or_default().entry(name).or_default() += 1;
            self.count += 1;
        }
    }

    pub(crate) fn remove(&mut self, acl: &Acl) {
        let Some(acls) = self.by_principal.get_mut(&acl.principal).filter(|acls| acls.contains(acl)) else {
            return;
        };
        Arc::make_mut(acls).remove(acl);
        if acls.is_empty() {
            self.by_principal.remove(&acl.principal);
        }
        self.count -= 1;
        let names = self.resources.entry((acl.kind, acl.pattern)).or_default();
        match names.get_mut(&acl.name) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(names.remove(&acl.name)),
        }
        self.resources.retain(|_, names| !names.is_empty());
    }
}

impl From<Vec<Acl>> for Acls {
    fn from(all: Vec<Acl>) -> Acls {
        let mut acls = Acls::default();
        all.into_iter().for_each(|acl| acls.insert(acl));
        acls
    }
}

impl From<Acls> for Vec<Acl> {
    fn from(acls: Acls) -> Vec<Acl> {
        acls.iter().cloned().collect()
    }
}

impl Image {
    pub fn acls(&self) -> &Acls {
        &self.acls
    }
}

impl MetadataDelta {
    pub(crate) fn alter_acls(&mut self, add: &[Acl], remove: &[Acl]) -> Result<(), Refusal> {
        add.iter().try_for_each(Acl::check)?;
        let present = &self.image.acls;
        let remove: BTreeSet<_> = remove.iter().filter(|acl| present.contains(acl)).cloned().collect();
        let add: BTreeSet<_> = add.iter().filter(|acl| !present.contains(acl)).cloned().collect();
        let (limit, remedy) = (self.capacity.fit(MAX_ACLS), self.capacity.remedy());
        if add.len() > remove.len() && present.count + add.len() - remove.len() > limit {
            return OverLimit.because(format!("a cluster has at most {limit} ACLs{remedy}"));
        }
        remove.into_iter().for_each(|acl| self.emit(Record::RemoveAcl(acl)));
        add.into_iter().for_each(|acl| self.emit(Record::Acl(acl)));
        Ok(())
    }
}
