//! Users' credentials. The client salts a password, so we never see it.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{self, DuplicateResource, ResourceNotFound, UnacceptableCredential};
use tailrace_metadata::acls::Operation::{Alter, Describe};
use tailrace_metadata::users::Mechanism;
use tailrace_metadata::{Command, Image, Outcome};
use tailrace_partition::{ApiError, refuse};
use tailrace_security::scram;

use super::Ops;
use super::changes::{Answers, ChangeOptions};
use crate::services::auth::Principal;

/// `None` deletes the mechanism's credential.
pub type CredentialChange<'a> = Result<(Mechanism, Option<SaltedPassword<'a>>), ApiError>;

#[derive(Clone, Copy)]
pub struct SaltedPassword<'a> {
    pub salted: &'a [u8],
    pub salt: &'a [u8],
    pub iterations: u32,
}

/// A user, and the iterations of each of its mechanisms.
type Described = (String, Result<Vec<(Mechanism, u32)>, ApiError>);

impl Ops {
    /// Each user comes once, with all that the request has for it.
    pub async fn alter_users(
        &self,
        principal: &Principal,
        users: &[(&str, Vec<CredentialChange<'_>>)],
        options: ChangeOptions,
    ) -> Answers<Outcome> {
        let checked = self.authorizer(principal).on_cluster(Alter);
        let plan = |image: &Image, _, (user, changes): &(&str, Vec<CredentialChange>)| {
            checked?;
            let [change] = &changes[..] else {
                return refuse(DuplicateResource, "a request changes one credential of a user");
            };
            if user.is_empty() {
                return refuse(UnacceptableCredential, "the user's name is empty");
            }
            let (mechanism, password) = change.clone()?;
            let credential =
                password.map(|it| scram::from_salted(mechanism, it.salted, it.salt, it.iterations));
            if credential.is_none()
                && image.users().get(*user).is_none_or(|has| !has.contains_key(&mechanism))
            {
                return refuse(ResourceNotFound, "the user has no such credential");
            }
            Ok(Command::AlterUser((*user).into(), vec![(mechanism, credential)]))
        };
        self.decide(users, |(user, _)| *user, plan, options).await
    }

    /// Of these, or with none of all. It shows nothing secret.
    pub fn describe_users(
        &self,
        principal: &Principal,
        asked: &[&str],
    ) -> Result<Vec<Described>, ResponseError> {
        self.authorizer(principal).on_cluster(Describe)?;
        let (image, mut mentions) = (self.broker.env.image(), BTreeMap::<&str, usize>::new());
        let all = image.users().keys().map(|name| &**name).filter(|_| asked.is_empty());
        asked.iter().copied().chain(all).for_each(|name| *mentions.entry(name).or_default() += 1);
        let describe = |name, count| match image.users().get(name) {
            _ if count > 1 => refuse(DuplicateResource, "the request names the user more than once"),
            Some(credentials) => {
                Ok(credentials.iter().map(|(mechanism, it)| (*mechanism, it.iterations)).collect())
            }
            None => refuse(ResourceNotFound, "the user has no credential"),
        };
        Ok(mentions.into_iter().map(|(name, count)| (name.into(), describe(name, count))).collect())
    }
}
