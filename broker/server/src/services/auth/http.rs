//! Who gets in at the HTTP port, each of whose requests brings its own proof.

use std::net::SocketAddr;

use tailrace_security::session::Session;
use tokio::time::Instant;

use super::claim::{ANY_MECHANISM, Claim};
use super::{Auth, BASIC, BEARER, Principal};

/// A working day.
const SESSION_MS: i64 = 12 * 60 * 60 * 1000;

pub enum Proof<'a> {
    Password { user: &'a str, password: &'a str },
    Token(&'a str),
}

/// What a connection has shown of itself.
pub struct Visitor {
    pub address: SocketAddr,
    pub is_encrypted: bool,
    /// Of a certificate that TLS has verified.
    pub subject: Option<String>,
}

pub struct Admitted {
    pub principal: Principal,
    claim: Option<Claim>,
    /// Of a token.
    expires_ms: Option<i64>,
}

impl Auth {
    pub fn takes_passwords(&self) -> bool {
        !self.broker.env.settings().sasl_mechanisms.is_empty()
    }

    /// The error is for the client.
    pub async fn admit_http(
        &self,
        visitor: &Visitor,
        proof: Option<Proof<'_>>,
    ) -> Result<Admitted, &'static str> {
        let (began, address, settings) = (Instant::now(), visitor.address.ip(), self.broker.env.settings());
        let unproven = |principal| Ok(Admitted { principal, claim: None, expires_ms: None });
        if !self.broker.node.options.authenticates() {
            return unproven(Principal::anyone_at(address));
        } else if !visitor.is_encrypted && !address.to_canonical().is_loopback() {
            return Err(
                "without TLS a password could be read on its way, so logins are taken only on loopback; \
                        give the brokers a certificate, or forward the port",
            );
        }
        let (mechanism, told, (claim, proven)) =
            match (proof.filter(|_| self.takes_passwords()), &visitor.subject) {
                (None, Some(subject)) => return unproven(Principal::of(settings, subject, address)),
                (None, None) => return Err("log in with a user's name and password, or with a token"),
                (Some(Proof::Password { user, password }), _) => {
                    let checked = match Claim::prove(self, user, password).await {
                        Ok(claim) => (Some(claim), Ok(None)),
                        Err(claim) => (Some(claim), Err("the password is wrong")),
                    };
                    (BASIC, "wrong user name or password", checked)
                }
                (Some(Proof::Token(token)), _) => {
                    (BEARER, "the token is not valid, or has expired; log in again", self.check_token(token))
                }
            };
        let why = match (&claim, proven) {
            (Some(own), Ok(expires_ms)) if own.holds_among(&self.users()) => {
                return Ok(Admitted {
                    principal: Principal::of(settings, &own.user, address),
                    claim,
                    expires_ms,
                });
            }
            (_, Ok(_)) => "the credential has just changed",
            (Some(own), Err(_)) if !own.exists => "the user has no such credential",
            (_, Err(why)) => why,
        };
        self.fail(began, visitor.address, mechanism, claim.as_ref().map(|claim| &*claim.user), why).await;
        Err(told)
    }

    /// Whom it names, and when it ends if it is valid.
    fn check_token(&self, token: &str) -> (Option<Claim>, Result<Option<i64>, &'static str>) {
        let Some((session, signature)) = Session::parse(token) else {
            return (None, Err("the token is malformed"));
        };
        let claim = Claim::of(self, &session.user, &ANY_MECHANISM);
        let proven = if !session.is_signed(&signature, &claim.credential, &self.cluster_secret()) {
            Err("the token is forged, or older than the password")
        } else if session.expires_ms <= self.broker.env.now().0 {
            Err("the token has expired")
        } else {
            Ok(Some(session.expires_ms))
        };
        (Some(claim), proven)
    }

    /// False once its password has changed, or its token has expired.
    pub fn still_admits(&self, admitted: &Admitted) -> bool {
        admitted.claim.as_ref().is_none_or(|claim| claim.holds_among(&self.users()))
            && admitted.expires_ms.is_none_or(|expires_ms| expires_ms > self.broker.env.now().0)
    }

    /// A token and its end. Only a password gets one, or a stolen token could renew itself for ever.
    pub fn begin_session(&self, admitted: &Admitted) -> Option<(String, i64)> {
        let claim = admitted.claim.as_ref().filter(|_| admitted.expires_ms.is_none())?;
        let session = Session { user: claim.user.clone(), expires_ms: self.broker.env.now().0 + SESSION_MS };
        Some((session.token(&claim.credential, &self.cluster_secret()), session.expires_ms))
    }
}
