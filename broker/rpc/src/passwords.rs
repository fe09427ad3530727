//! How the operator checks a password without seeing a credential: [`PasswordChecker`], and the broker's end.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use tailrace_metadata::Image;
use tailrace_metadata::users::{Credential, MAX_USERS, Mechanism, Users};
use tailrace_security::scram;
use tonic::Code;

use crate::client::CALL_TIMEOUT;
use crate::peer::{CheckPasswordRequest, CheckPasswordResponse, CredentialCheck};
use crate::watch::Mechanisms;
use crate::{CallError, PeerClient};

/// How long checks share the credentials that a broker of 0.5.0 has sent.
const LOGINS_KEPT_FOR: Duration = Duration::from_secs(10);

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

/// Checks passwords in one cluster.
#[derive(Default)]
pub struct PasswordChecker {
    hasher: RandomState,
    /// Deriving a key is slow on purpose. By a hash of all that goes into it.
    derived_keys: Mutex<BTreeMap<u64, Vec<u8>>>,
    logins: Arc<Mutex<Option<Arc<Logins>>>>,
}

/// The part of a whole image that a check needs.
#[derive(Deserialize)]
struct Logins {
    version: u64,
    users: Users,
}

impl PasswordChecker {
    /// The password is not sent, and the slow part of the check is done here. `version` is the oldest metadata that will do.
    pub async fn check(
        &self,
        broker: &PeerClient,
        user: &str,
        password: &str,
        version: u64,
    ) -> Result<PasswordCheck, CallError> {
        let ask = |stored_keys| {
            let request = CheckPasswordRequest { user: user.into(), stored_keys };
            broker.call(request, CALL_TIMEOUT, |mut stub, it| async move { stub.check_password(it).await })
        };
        let salts = match ask(Default::default()).await {
            Err(error) if error.code == Code::Unimplemented => {
                let logins = self.logins(broker, version).await?;
                return Ok(PasswordCheck {
                    matching: matching(&logins.users, user, password),
                    version: logins.version,
                });
            }
            answer => answer?.credentials,
        };
        let mechanism =
            |it: &CredentialCheck| Mechanism::ALL.into_iter().find(|known| *known as i32 == it.mechanism);
        let keys = salts
            .iter()
            .filter_map(|it| Some((it.mechanism, self.stored_key(mechanism(it)?, password, it).into())));
        let CheckPasswordResponse { credentials, version } = ask(keys.collect()).await?;
        if !credentials.iter().map(|it| CredentialCheck { matches: false, ..it.clone() }).eq(salts) {
            return Err(
                broker.error(Code::Aborted, format!("the password of {user} changed during the check"))
            );
        }
        let matching = credentials.iter().filter(|it| it.matches).filter_map(mechanism).collect();
        Ok(PasswordCheck { matching, version })
    }

    fn stored_key(
        &self,
        mechanism: Mechanism,
        password: &str,
        CredentialCheck { salt, iterations, .. }: &CredentialCheck,
    ) -> Vec<u8> {
        let mut keys = self.derived_keys.lock();
        if keys.len() > 4 * MAX_USERS {
            keys.clear();
        }
        let derive = || scram::credential(mechanism, password.as_bytes(), salt, *iterations).stored_key;
        keys.entry(self.hasher.hash_one((mechanism as i32, password, salt, iterations)))
            .or_insert_with(derive)
            .clone()
    }

    /// 0.5.0 has no other way to ask than for its whole image.
    async fn logins(&self, broker: &PeerClient, version: u64) -> Result<Arc<Logins>, CallError> {
        if let Some(known) = self.logins.lock().clone().filter(|it| it.version >= version) {
            return Ok(known);
        }
        let reply = broker.ask_description(None, Duration::ZERO, false).await?;
        let logins: Arc<Logins> = Arc::new(broker.document(&reply.image.unwrap_or_default())?);
        if self.logins.lock().replace(logins.clone()).is_none() {
            let kept = self.logins.clone();
            tokio::spawn(async move {
                tokio::time::sleep(LOGINS_KEPT_FOR).await;
                kept.lock().take();
            });
        }
        Ok(logins)
    }
}
