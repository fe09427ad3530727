//! The token that stands in for a password while someone uses the console: [`Session`].
//!
//! It is signed with the user's credential, so every broker can check it, none stores it, and a new password ends it.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::hmac;
use tailrace_metadata::users::Credential;

#[derive(Debug, PartialEq)]
pub struct Session {
    pub user: String,
    pub expires_ms: i64,
}

impl Session {
    /// Without `cluster_secret`, a stolen token could be used to test guesses at the password.
    pub fn token(&self, credential: &Credential, cluster_secret: &[u8]) -> String {
        let claims = self.claims();
        format!("{claims}.{}", BASE64.encode(hmac::sign(&key(credential, cluster_secret), claims.as_bytes())))
    }

    /// What a token claims, and its signature, which has yet to be checked.
    pub fn parse(token: &str) -> Option<(Session, Vec<u8>)> {
        let ["tr1", user, expires_ms, signature] = token.splitn(4, '.').collect::<Vec<_>>()[..] else {
            return None;
        };
        let user = String::from_utf8(BASE64.decode(user).ok()?).ok()?;
        Some((Session { user, expires_ms: expires_ms.parse().ok()? }, BASE64.decode(signature).ok()?))
    }

    pub fn is_signed(&self, signature: &[u8], credential: &Credential, cluster_secret: &[u8]) -> bool {
        hmac::verify(&key(credential, cluster_secret), self.claims().as_bytes(), signature).is_ok()
    }

    fn claims(&self) -> String {
        format!("tr1.{}.{}", BASE64.encode(&self.user), self.expires_ms)
    }
}

fn key(credential: &Credential, cluster_secret: &[u8]) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, &[b"session", &credential.server_key[..], cluster_secret].concat())
}

#[cfg(test)]
mod tests {
    use tailrace_metadata::users::Mechanism;

    use super::*;
    use crate::scram::credential;

    #[test]
    fn a_token_holds_only_for_its_user_time_password_and_cluster() {
        let [own, newer] = [b"old", b"new"].map(|it| credential(Mechanism::Sha256, it, b"salt", 1));
        let session = || Session { user: "a.é".into(), expires_ms: 5 };
        let (claimed, signature) = Session::parse(&session().token(&own, b"cluster")).unwrap();
        assert_eq!(claimed, session());
        assert!(claimed.is_signed(&signature, &own, b"cluster"));
        assert!(!claimed.is_signed(&signature, &newer, b"cluster"));
        assert!(!claimed.is_signed(&signature, &own, b"another"));
        assert!(!Session { expires_ms: 6, ..session() }.is_signed(&signature, &own, b"cluster"));
        assert!(!Session { user: "b".into(), ..session() }.is_signed(&signature, &own, b"cluster"));
    }
}
