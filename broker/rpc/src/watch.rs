//! What the operator watches, [`RedactedImage`], and how it checks a password without seeing a credential.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tailrace_metadata::Image;
use tailrace_metadata::encoding::encode;
use tailrace_metadata::users::{Credential, Credentials, Mechanism, Users};
use tailrace_security::scram;
use tonic::Code;

use crate::client::CALL_TIMEOUT;
use crate::peer::{CheckPasswordRequest, CheckPasswordResponse, CredentialCheck, DescribeResponse};
use crate::{CallError, Description, PeerClient};

/// The cluster's state without credentials. The controller's rules run on the [`Image`] that it
/// dereferences to, in which there are no users.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RedactedImage {
    image: Image,
    users: BTreeMap<Arc<str>, RedactedUser>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RedactedUser {
    pub mechanisms: Mechanisms,
    /// It changes with the credentials. It also differs from one broker's process to the next.
    pub fingerprint: u64,
}

pub type Mechanisms = BTreeSet<Mechanism>;

impl RedactedImage {
    pub fn of(image: &Image) -> RedactedImage {
        static SECRET: LazyLock<[u8; 16]> = LazyLock::new(|| scram::random().to_be_bytes());
        let redact = |credentials: &Credentials| RedactedUser {
            mechanisms: credentials.keys().copied().collect(),
            fingerprint: scram::fingerprint(&*SECRET, credentials),
        };
        let users = image.users().iter().map(|(name, credentials)| (name.clone(), redact(credentials)));
        RedactedImage { image: image.redacted(), users: users.collect() }
    }

    /// Those that have a password.
    pub fn users(&self) -> &BTreeMap<Arc<str>, RedactedUser> {
        &self.users
    }
}

impl Deref for RedactedImage {
    type Target = Image;

    fn deref(&self) -> &Image {
        &self.image
    }
}

/// A broker's answer to Describe, with only the image filled in.
pub fn describe(image: &Image, redacted: bool) -> DescribeResponse {
    let mut response = DescribeResponse::default();
    match redacted {
        true => response.redacted_image = Some(encode(&RedactedImage::of(image)).into()),
        false => response.image = Some(encode(image).into()),
    }
    response
}

/// A broker's answer to CheckPassword.
pub fn check_password(image: &Image, request: &CheckPasswordRequest) -> CheckPasswordResponse {
    let check = |(mechanism, known): (&Mechanism, &Credential)| CredentialCheck {
        mechanism: *mechanism as i32,
        salt: known.salt.clone().into(),
        iterations: known.iterations,
        matches: (request.stored_keys.get(&(*mechanism as i32)))
            .is_some_and(|key| scram::has_stored_key(known, key)),
    };
    let credentials = image.users().get(request.user.as_str()).into_iter().flat_map(|all| all.iter());
    CheckPasswordResponse { credentials: credentials.map(check).collect(), version: image.version }
}

/// The mechanisms by which a user logs in with this password.
pub fn matching(users: &Users, user: &str, password: &str) -> Mechanisms {
    let credentials = users.get(user).into_iter().flat_map(|all| all.iter());
    let matched = credentials.filter(|(mechanism, it)| scram::matches(**mechanism, it, password.as_bytes()));
    matched.map(|(mechanism, _)| *mechanism).collect()
}

#[derive(Debug, PartialEq)]
pub struct PasswordCheck {
    /// Those by which the user logs in with the password.
    pub matching: Mechanisms,
    /// Of the image that was asked.
    pub version: u64,
}

impl PeerClient {
    /// Like [`PeerClient::describe`], without credentials.
    pub async fn watch(
        &self,
        known_version: Option<u64>,
        wait: Duration,
    ) -> Result<Description<RedactedImage>, CallError> {
        let reply = self.ask_description(known_version, wait, true).await?;
        let image = match (&reply.redacted_image, &reply.image) {
            (Some(redacted), _) => Some(self.document(redacted)?),
            // 0.5.0 sends all, and its credentials get no further than this.
            (None, Some(whole)) => Some(RedactedImage::of(&self.document(whole)?)),
            (None, None) => None,
        };
        Ok(Description::of(image, reply))
    }

    /// The password is not sent, and the slow part of the check is done here.
    pub async fn check_password(&self, user: &str, password: &str) -> Result<PasswordCheck, CallError> {
        let ask = |stored_keys| {
            let request = CheckPasswordRequest { user: user.into(), stored_keys };
            self.call(request, CALL_TIMEOUT, |mut stub, it| async move { stub.check_password(it).await })
        };
        let salts = match ask(Default::default()).await {
            Err(error) if error.code == Code::Unimplemented => {
                return self.check_in_whole_image(user, password).await;
            }
            answer => answer?.credentials,
        };
        let mechanism =
            |it: &CredentialCheck| Mechanism::ALL.into_iter().find(|known| *known as i32 == it.mechanism);
        let keys = salts.iter().filter_map(|it| {
            let derived = scram::credential(mechanism(it)?, password.as_bytes(), &it.salt, it.iterations);
            Some((it.mechanism, derived.stored_key.into()))
        });
        let CheckPasswordResponse { credentials, version } = ask(keys.collect()).await?;
        if !credentials.iter().map(|it| CredentialCheck { matches: false, ..it.clone() }).eq(salts) {
            return Err(self.error(Code::Aborted, format!("the password of {user} changed during the check")));
        }
        let matching = credentials.iter().filter(|it| it.matches).filter_map(mechanism).collect();
        Ok(PasswordCheck { matching, version })
    }

    /// 0.5.0 has no other way to ask. The credentials are dropped before this returns.
    async fn check_in_whole_image(&self, user: &str, password: &str) -> Result<PasswordCheck, CallError> {
        #[derive(Deserialize)]
        struct Logins {
            version: u64,
            users: Users,
        }
        let reply = self.ask_description(None, Duration::ZERO, false).await?;
        let Logins { version, users } = self.document(&reply.image.unwrap_or_default())?;
        Ok(PasswordCheck { matching: matching(&users, user, password), version })
    }
}
