//! Users as a whole, and what they may do.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use kafka_protocol::ResponseError::{ResourceNotFound, UnacceptableCredential};
use schemars::JsonSchema;
use serde::Serialize;
use tailrace_metadata::access_keys::AccessKey;
use tailrace_metadata::acls::Operation::{self, Alter, Create, Describe};
use tailrace_metadata::acls::{Acl, CLUSTER, Kind, Permission, USER, WILDCARD};
use tailrace_metadata::owners::Owned;
use tailrace_metadata::quotas::Flow;
use tailrace_metadata::users::Mechanism;
use tailrace_metadata::{Command, Image};
use tailrace_partition::{ApiError, refuse};
use tailrace_security::{access_key, scram};

use super::changes::ChangeOptions;
use super::{ManagedBy, Ops};
use crate::services::auth::Principal;

const MAX_PASSWORD_BYTES: usize = 1024;

#[derive(Default, Serialize, JsonSchema)]
pub struct UserReport {
    pub name: String,
    /// Those that it has a password for.
    pub mechanisms: Vec<&'static str>,
    /// The ids of its keys for RocketMQ's clients.
    pub access_keys: Vec<String>,
    /// No ACL applies to it.
    pub is_super_user: bool,
    /// How many ACLs name it.
    pub acls: usize,
    pub managed_by: Option<ManagedBy>,
    /// Whether that resource also sets its ACLs, and its two quotas.
    pub has_managed_acls: bool,
    pub has_managed_produce_quota: bool,
    pub has_managed_fetch_quota: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Abilities {
    /// What the user may do with the cluster.
    pub may: Vec<Operation>,
    /// At least under some names.
    pub may_create_topics: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct AccessCheck {
    pub allowed: bool,
    pub reason: &'static str,
    /// Those that decide.
    pub rules: Vec<Acl>,
    /// Those that would have a say from another host.
    pub other_hosts: Vec<Acl>,
}

impl Ops {
    pub fn abilities(&self, principal: &Principal) -> Abilities {
        use Operation::{AlterConfigs, DescribeConfigs};
        let may = [Describe, Alter, Create, DescribeConfigs, AlterConfigs]
            .into_iter()
            .filter(|it| self.may_on_cluster(principal, *it));
        let may: Vec<_> = may.collect();
        Abilities {
            may_create_topics: may.contains(&Create) || self.authorizer(principal).may_on_some_topic(Create),
            may,
        }
    }

    pub(super) fn may_on_cluster(&self, principal: &Principal, operation: Operation) -> bool {
        self.authorizer(principal).may(operation, Kind::Cluster, CLUSTER)
    }

    /// All that have a credential, an ACL or a resource, and the super users.
    pub async fn list_users(&self, principal: &Principal) -> Result<Vec<UserReport>, ApiError> {
        self.authorizer(principal).need(Describe, Kind::Cluster, [CLUSTER])?;
        let (image, supers) = (self.broker.env.image(), self.broker.env.settings().super_users.clone());
        Ok(self.broker.env.host.blocking(move || users(&image, &supers)).await)
    }

    /// Anyone may ask about themselves. Without a host, that is their own, and for another user one that no ACL names.
    pub fn check_access(
        &self,
        principal: &Principal,
        (user, host): (&str, Option<IpAddr>),
        (operation, kind, name): (Operation, Kind, &str),
    ) -> Result<AccessCheck, ApiError> {
        let is_own = user == principal.user();
        if !is_own {
            self.authorizer(principal).need(Describe, Kind::Cluster, [CLUSTER])?;
        }
        let address =
            host.unwrap_or(if is_own { principal.caller().address() } else { Ipv4Addr::UNSPECIFIED.into() });
        let asked = Principal::of(self.broker.env.settings(), user, address);
        let without_rules =
            |reason| Ok(AccessCheck { allowed: true, reason, rules: Vec::new(), other_hosts: Vec::new() });
        if !self.broker.node.options.authenticates() {
            return without_rules("the cluster has no logins, so anyone may do anything");
        } else if !asked.is_checked() {
            return without_rules("super.users names the user, so no ACL applies");
        }
        // Creating and deleting a topic can also be granted for the whole cluster.
        let acls = self.authorizer(&asked);
        let is_for_all = kind == Kind::Topic
            && matches!(operation, Create | Operation::Delete)
            && self.may_on_cluster(&asked, operation);
        let (kind, name) = if is_for_all { (Kind::Cluster, CLUSTER) } else { (kind, name) };
        let (allowed, image) = (acls.may(operation, kind, name), self.broker.metadata().image.clone());
        let (here, elsewhere): (Vec<_>, Vec<_>) =
            image.acls().bearing_on(asked.caller(), operation, kind, name).partition(|(_, applies)| *applies);
        let deciding = if allowed { Permission::Allow } else { Permission::Deny };
        let rules: Vec<_> =
            here.iter().map(|(acl, _)| *acl).filter(|acl| acl.permission == deciding).cloned().collect();
        let reason = match (allowed, rules.is_empty()) {
            (true, false) => "an ACL allows it",
            (true, true) => "no ACL names the resource, and allow.everyone.if.no.acl.found is true",
            (false, false) => "an ACL denies it, which wins over any that allows it",
            (false, true) if here.is_empty() => "no ACL allows it",
            (false, true) => {
                "this topic holds other topics' records, so reading it also needs Alter on the cluster"
            }
        };
        Ok(AccessCheck {
            allowed,
            reason,
            rules,
            other_hosts: elsewhere.into_iter().map(|(acl, _)| acl.clone()).collect(),
        })
    }

    /// For both mechanisms. It creates the user if need be.
    pub async fn set_password(
        &self,
        principal: &Principal,
        user: &str,
        password: String,
        options: ChangeOptions,
    ) -> Result<(), ApiError> {
        self.authorizer(principal).need(Alter, Kind::Cluster, [CLUSTER])?;
        if !(1..=MAX_PASSWORD_BYTES).contains(&password.len()) || password.contains(char::is_control) {
            return refuse(
                UnacceptableCredential,
                format!("a password is one line of 1 to {MAX_PASSWORD_BYTES} bytes"),
            );
        }
        let salts =
            Mechanism::ALL.map(|mechanism| (mechanism, scram::salt(self.broker.env.host.system.random())));
        let hash = move || {
            salts.map(|(it, salt)| {
                (it, Some(scram::credential(it, password.as_bytes(), &salt, scram::DEFAULT_ITERATIONS)))
            })
        };
        let credentials = self.broker.env.host.blocking(hash).await;
        self.decide_all(vec![Command::AlterUser(user.into(), credentials.into())], options).await
    }

    /// Its password and its access keys. Its ACLs stay.
    pub async fn delete_user(
        &self,
        principal: &Principal,
        user: &str,
        options: ChangeOptions,
    ) -> Result<(), ApiError> {
        self.authorizer(principal).need(Alter, Kind::Cluster, [CLUSTER])?;
        let image = self.current_image(options.deadline).await?;
        let mut commands: Vec<_> =
            image.access_keys_of(user).map(|id| Command::SetAccessKey(id.into(), None)).collect();
        if image.users().contains_key(user) {
            commands.push(Command::AlterUser(user.into(), Mechanism::ALL.map(|it| (it, None)).into()));
        }
        match commands.is_empty() {
            true => {
                refuse(ResourceNotFound, format!("user {user:?} has neither a password nor an access key"))
            }
            false => self.decide_all(commands, options).await,
        }
    }

    /// Returns its id and its secret, which nothing shows again.
    pub async fn add_access_key(
        &self,
        principal: &Principal,
        user: &str,
        options: ChangeOptions,
    ) -> Result<(String, String), ApiError> {
        self.authorizer(principal).need(Alter, Kind::Cluster, [CLUSTER])?;
        let secret = access_key::new_secret();
        let (id, key) = (access_key::id_of(&secret), AccessKey { user: user.into(), secret: secret.clone() });
        self.decide_all(vec![Command::SetAccessKey(id.clone(), Some(key))], options).await?;
        Ok((id, secret))
    }

    pub async fn delete_access_key(
        &self,
        principal: &Principal,
        user: &str,
        id: &str,
        options: ChangeOptions,
    ) -> Result<(), ApiError> {
        self.authorizer(principal).need(Alter, Kind::Cluster, [CLUSTER])?;
        if self.current_image(options.deadline).await?.access_keys_of(user).all(|own| own != id) {
            return refuse(ResourceNotFound, format!("user {user:?} has no such access key"));
        }
        self.decide_all(vec![Command::SetAccessKey(id.into(), None)], options).await
    }

    /// The resource that sets the user's ACLs, or with a flow that quota.
    pub fn rights_managed_by(
        &self,
        principal: &Principal,
        user: &str,
        quota: Option<Flow>,
    ) -> Option<ManagedBy> {
        let owner = self.broker.brief_metadata().image.owners(Owned::User).get(user).cloned()?;
        self.managed_by(principal, Owned::User, user)
            .filter(|_| quota.map_or(owner.acls, |flow| owner.quotas.contains(&flow)))
    }

    pub(super) async fn decide_all(
        &self,
        commands: Vec<Command>,
        options: ChangeOptions,
    ) -> Result<(), ApiError> {
        let numbered = Vec::from_iter(commands.into_iter().enumerate());
        let answers = self
            .decide(&numbered, |(place, _)| *place, |_, _, (_, command)| Ok(command.clone()), options)
            .await;
        answers.into_iter().try_for_each(|(_, answer)| answer.map(drop))
    }
}

fn users(image: &Image, super_users: &[String]) -> Vec<UserReport> {
    let mut all = BTreeMap::<&str, UserReport>::new();
    for (name, credentials) in image.users().iter() {
        all.entry(name).or_default().mechanisms = credentials.keys().map(|it| it.name()).collect();
    }
    for (id, key) in image.access_keys() {
        all.entry(&key.user).or_default().access_keys.push(id.to_string());
    }
    for name in image
        .acls()
        .iter()
        .filter_map(|acl| acl.principal.strip_prefix(USER))
        .filter(|name| *name != WILDCARD)
    {
        all.entry(name).or_default().acls += 1;
    }
    for name in super_users.iter().filter_map(|name| name.strip_prefix(USER)) {
        all.entry(name).or_default().is_super_user = true;
    }
    for (name, owner) in image.owners(Owned::User) {
        let user = all.entry(name).or_default();
        (user.managed_by, user.has_managed_acls) = (ManagedBy::of(image, Owned::User, name), owner.acls);
        [user.has_managed_produce_quota, user.has_managed_fetch_quota] =
            [Flow::Produce, Flow::Fetch].map(|it| owner.quotas.contains(&it));
    }
    all.into_iter().map(|(name, user)| UserReport { name: name.into(), ..user }).collect()
}
