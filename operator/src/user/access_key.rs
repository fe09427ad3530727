//! The access key that a User's Secret holds for RocketMQ's clients: [`SecretKey`].

use k8s_openapi::api::core::v1::Secret;
use tailrace_metadata::Command;
use tailrace_metadata::access_keys::AccessKey;
use tailrace_rpc::watch::RedactedImage;
use tailrace_security::access_key::{id_of, new_secret};

use crate::secrets::{self, Files};

pub const ACCESS_KEY: &str = "accessKey";
pub const SECRET_KEY: &str = "secretKey";
pub const ENDPOINTS: &str = "endpoints";
/// It ends the id of each key that the operator makes, and of none from `tailrace users add-key`. So a key whose
/// Secret is gone can still be found, and the user's other keys are left alone.
const MARK: &str = "K8S";

pub struct SecretKey(String);

impl SecretKey {
    /// The one in the Secret, or else a new one. What was written there by hand may be weak, or another user's.
    pub fn kept(user: &str, own: Option<&Secret>, image: &RedactedImage) -> SecretKey {
        let new = new_secret();
        let held = own.and_then(|own| str::from_utf8(secrets::file(own, SECRET_KEY).ok()?).ok());
        held.filter(|held| held.len() == new.len() && held.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .map(|held| SecretKey(held.into()))
            .filter(|held| image.access_keys().get(&*held.id()).is_none_or(|live| *live.user == *user))
            .unwrap_or(SecretKey(new))
    }

    /// It follows from the secret, so the brokers' list of ids tells whether they hold this one.
    fn id(&self) -> String {
        id_of(&self.0) + MARK
    }

    pub fn files(&self, endpoint: String) -> Files {
        let texts = [(ACCESS_KEY, self.id()), (SECRET_KEY, self.0.clone()), (ENDPOINTS, endpoint)];
        secrets::files(texts.map(|(name, text)| (name, text.into_bytes())))
    }

    pub fn registration(&self, user: &str, image: &RedactedImage) -> Option<Command> {
        let (id, key) = (self.id(), AccessKey { user: user.into(), secret: self.0.clone() });
        (!image.access_keys().contains_key(&*id)).then_some(Command::SetAccessKey(id, Some(key)))
    }
}

/// The ids of the keys that the operator has made for the user, but for `wanted`.
pub fn obsolete(user: &str, wanted: Option<&SecretKey>, image: &RedactedImage) -> Vec<String> {
    let wanted = wanted.map(SecretKey::id);
    let made = image.access_keys_of(user).filter(|id| id.ends_with(MARK));
    made.filter(|id| Some(*id) != wanted.as_deref()).map(Into::into).collect()
}
