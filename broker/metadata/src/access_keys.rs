//! What RocketMQ's clients log in with: [`AccessKey`]. Checking a login needs the secret itself.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::RefusalKind::{BadCredential, OverLimit};
use crate::users::{MAX_USERS, check_user_name};
use crate::{Image, MetadataDelta, Record, Refusal};

/// From it on, a cluster serves RocketMQ's clients.
pub const ROCKETMQ_FORMAT: u16 = 5;
/// A second lets clients move over before the first is deleted.
pub const MAX_KEYS_OF_USER: usize = 4;
const ID_BYTES: RangeInclusive<usize> = 1..=64;
/// Too long to be a person's password.
const SECRET_BYTES: RangeInclusive<usize> = 32..=128;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct AccessKey {
    pub user: Arc<str>,
    /// It is empty in every image that leaves the brokers.
    pub secret: String,
}

/// By id.
pub type AccessKeys = BTreeMap<Arc<str>, AccessKey>;

impl fmt::Debug for AccessKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AccessKey").field("user", &self.user).finish_non_exhaustive()
    }
}

impl Image {
    pub fn access_keys(&self) -> &AccessKeys {
        &self.access_keys
    }

    pub fn access_keys_of<'a>(&'a self, user: &'a str) -> impl Iterator<Item = &'a str> {
        self.access_keys.iter().filter(move |(_, key)| *key.user == *user).map(|(id, _)| &**id)
    }

    pub fn without_access_secrets(&self) -> Image {
        let mut image = self.clone();
        Arc::make_mut(&mut image.access_keys).values_mut().for_each(|key| key.secret.clear());
        image
    }
}

impl MetadataDelta {
    pub(crate) fn set_access_key(&mut self, id: &str, key: Option<&AccessKey>) -> Result<(), Refusal> {
        let before = self.image.access_keys.get(id);
        if before == key {
            return Ok(());
        }
        if let Some(AccessKey { user, secret }) = key {
            self.image.require_format(ROCKETMQ_FORMAT, "an access key")?;
            check_user_name(user)?;
            let is_id = ID_BYTES.contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
            if before.is_some() || !is_id || !SECRET_BYTES.contains(&secret.len()) {
                return BadCredential.because("an access key has a new id, and a generated secret");
            }
            if self.image.access_keys_of(user).count() >= MAX_KEYS_OF_USER {
                return OverLimit
                    .because(format!("a user has at most {MAX_KEYS_OF_USER} access keys; delete one"));
            }
            let (limit, remedy) = (self.capacity.fit(MAX_USERS), self.capacity.remedy());
            if self.image.access_keys.len() >= limit {
                return OverLimit.because(format!("a cluster has at most {limit} access keys{remedy}"));
            }
        }
        self.emit(Record::AccessKey(id.into(), key.cloned()));
        Ok(())
    }
}
