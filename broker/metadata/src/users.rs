//! Who may log in, and what proves it: [`Credential`].

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::RefusalKind::{BadCredential, OverLimit};
use crate::{Image, MetadataDelta, Record, Refusal};

pub const MAX_USERS: usize = 10_000;
pub const MAX_NAME_BYTES: usize = 256;
/// Kafka's range.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16_384;
const MAX_SALT_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Mechanism {
    // Kafka's codes.
    Sha256 = 1,
    Sha512 = 2,
}

/// What SCRAM keeps of a password (RFC 5802). It cannot be used to log in.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    pub salt: Vec<u8>,
    pub iterations: u32,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}

pub type Credentials = BTreeMap<Mechanism, Credential>;
pub type Users = BTreeMap<Arc<str>, Arc<Credentials>>;

impl Mechanism {
    pub const ALL: [Mechanism; 2] = [Mechanism::Sha256, Mechanism::Sha512];

    pub fn name(self) -> &'static str {
        match self {
            Mechanism::Sha256 => "SCRAM-SHA-256",
            Mechanism::Sha512 => "SCRAM-SHA-512",
        }
    }

    pub fn named(name: &str) -> Option<Mechanism> {
        Mechanism::ALL.into_iter().find(|mechanism| mechanism.name() == name)
    }

    pub fn key_bytes(self) -> usize {
        match self {
            Mechanism::Sha256 => 32,
            Mechanism::Sha512 => 64,
        }
    }
}

/// The keys would let a reader of logs guess at the password.
impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").field("iterations", &self.iterations).finish_non_exhaustive()
    }
}

impl Image {
    /// The same pointer until a credential changes.
    pub fn users(&self) -> &Arc<Users> {
        &self.users
    }

    pub(crate) fn set_user(&mut self, name: Arc<str>, credentials: Credentials) {
        let users = Arc::make_mut(&mut self.users);
        match credentials.is_empty() {
            true => users.remove(&name),
            false => users.insert(name, Arc::new(credentials)),
        };
    }
}

impl MetadataDelta {
    pub(crate) fn alter_user(
        &mut self,
        name: &str,
        changes: &[(Mechanism, Option<Credential>)],
    ) -> Result<(), Refusal> {
        check_user_name(name)?;
        let before = self.image.users.get(name).map(|it| Credentials::clone(it)).unwrap_or_default();
        let mut after = before.clone();
        for (mechanism, credential) in changes {
            match credential {
                Some(credential) => after.insert(*mechanism, checked(*mechanism, credential)?),
                None => after.remove(mechanism),
            };
        }
        if after == before {
            return Ok(());
        }
        let (limit, remedy) = (self.capacity.fit(MAX_USERS), self.capacity.remedy());
        if before.is_empty() && self.image.users.len() >= limit {
            return OverLimit.because(format!("a cluster has at most {limit} users{remedy}"));
        }
        self.emit(Record::User(name.into(), after));
        Ok(())
    }
}

pub(crate) fn check_user_name(name: &str) -> Result<(), Refusal> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.chars().any(char::is_control) {
        return BadCredential
            .because(format!("a user's name has 1 to {MAX_NAME_BYTES} bytes, and no control characters"));
    }
    // ACLs and quotas give these names another meaning.
    if ["*", crate::acls::ANONYMOUS].contains(&name) {
        return BadCredential.because(format!("{name} cannot be a user's name"));
    }
    Ok(())
}

fn checked(mechanism: Mechanism, credential: &Credential) -> Result<Credential, Refusal> {
    if !ITERATIONS.contains(&credential.iterations) {
        let (least, most) = ITERATIONS.into_inner();
        return BadCredential.because(format!("a credential has {least} to {most} iterations"));
    }
    if !(1..=MAX_SALT_BYTES).contains(&credential.salt.len()) {
        return BadCredential.because(format!("a salt has 1 to {MAX_SALT_BYTES} bytes"));
    }
    if [&credential.stored_key, &credential.server_key].iter().any(|key| key.len() != mechanism.key_bytes()) {
        return BadCredential.because(format!("the keys are not those of {}", mechanism.name()));
    }
    Ok(credential.clone())
}
