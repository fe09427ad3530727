//! One connection's way from stranger to user: [`Login`].

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tailrace_host::when;
use tailrace_metadata::users::Mechanism;
use tailrace_security::PLAIN;
use tailrace_security::scram::{self, Hello, Server};
use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep, timeout};

use super::claim::Claim;
use super::listener::ListenerConfig;
use super::principal::Principal;
use super::{Auth, OTHER_MECHANISM};

const LOGIN_TIME: Duration = Duration::from_secs(10);
/// Clients need five. Each more would be a reply that a stranger could leave unread.
const STRANGERS_REQUESTS: u32 = 8;
/// Lets a user who has changed their own password hear that it worked.
const LAST_WORDS: Duration = Duration::from_millis(200);

pub struct Login {
    auth: Arc<Auth>,
    pub config: ListenerConfig,
    peer: SocketAddr,
    /// What the client is if it skips SASL.
    otherwise: Option<Principal>,
    stage: Mutex<Stage>,
    requests: AtomicU32,
    admitted: SetOnce<(Principal, Option<Claim>)>,
}

#[derive(Default)]
enum Stage {
    #[default]
    Fresh,
    /// `scram` is `None` for PLAIN. `is_bare` if the tokens come without Kafka's headers.
    Chosen {
        scram: Option<Mechanism>,
        is_bare: bool,
        challenged: Option<Box<(Server, Claim)>>,
    },
    Over,
}

/// Why a login failed, as the client is told.
pub struct AuthError {
    pub error: ResponseError,
    pub message: String,
}

pub enum Expulsion {
    NoLogin,
    CredentialChanged,
}

impl Expulsion {
    pub fn why(&self) -> &'static str {
        match self {
            Expulsion::NoLogin => "it did not log in within 10 s",
            Expulsion::CredentialChanged => "its user's credential was changed or removed",
        }
    }
}

impl Login {
    /// `subject` is that of a certificate which TLS has verified.
    pub fn new(auth: Arc<Auth>, config: ListenerConfig, peer: SocketAddr, subject: Option<String>) -> Login {
        let certified = subject.map(|subject| Principal::of(auth.broker.env.settings(), &subject, peer.ip()));
        let otherwise = certified.or(config.admits_anyone.then(Principal::unchecked));
        Login {
            auth,
            config,
            peer,
            otherwise,
            stage: Mutex::default(),
            requests: AtomicU32::new(0),
            admitted: SetOnce::new(),
        }
    }

    pub fn principal(&self) -> Option<&Principal> {
        self.admitted.get().map(|(principal, _)| principal)
    }

    /// Whether it must log in before anything else.
    pub fn is_stranger(&self) -> bool {
        self.otherwise.is_none() && self.principal().is_none()
    }

    /// For a request that is not part of a login. False if it may not be served.
    pub fn admit(&self) -> bool {
        if self.principal().is_none()
            && let (Stage::Fresh, Some(principal)) = (&*self.stage.lock(), &self.otherwise)
        {
            self.admitted.set((principal.clone(), None)).ok();
        }
        self.principal().is_some()
    }

    /// For a request that may come before a login. False if there have been too many.
    pub fn tolerate(&self) -> bool {
        !self.is_stranger() || self.requests.fetch_add(1, Ordering::Relaxed) < STRANGERS_REQUESTS
    }

    pub fn awaits_bare_token(&self) -> bool {
        self.principal().is_none() && matches!(*self.stage.lock(), Stage::Chosen { is_bare: true, .. })
    }

    pub async fn choose(&self, mechanism: &str, is_bare: bool) -> Result<(), AuthError> {
        let is_fresh = self.principal().is_none() && matches!(*self.stage.lock(), Stage::Fresh);
        if !is_fresh || self.config.mechanisms.is_empty() {
            return Err(out_of_turn());
        }
        if !self.config.mechanisms.iter().any(|offered| offered == mechanism) {
            let why = "this port does not offer the mechanism";
            self.fail(Instant::now(), OTHER_MECHANISM, None, why).await;
            return Err(AuthError { error: ResponseError::UnsupportedSaslMechanism, message: why.into() });
        }
        *self.stage.lock() = Stage::Chosen { scram: Mechanism::named(mechanism), is_bare, challenged: None };
        Ok(())
    }

    /// Takes the client's next token, and gives ours.
    pub async fn answer(&self, token: &[u8]) -> Result<Vec<u8>, AuthError> {
        let (began, stage) = (Instant::now(), std::mem::replace(&mut *self.stage.lock(), Stage::Over));
        let Stage::Chosen { scram, is_bare, challenged } = stage else { return Err(out_of_turn()) };
        let proven = match (scram, challenged) {
            (None, _) => check_plain(&self.auth, token).await,
            (Some(mechanism), None) => match Hello::parse(token) {
                Ok(hello) => {
                    let claim = Claim::of(&self.auth, &hello.user, &[mechanism]);
                    let nonce = format!("{:032x}", self.auth.broker.env.host.system.random());
                    let (server, challenge) = Server::new(mechanism, hello, claim.credential.clone(), &nonce);
                    let challenged = Some(Box::new((server, claim)));
                    *self.stage.lock() = Stage::Chosen { scram, is_bare, challenged };
                    return Ok(challenge);
                }
                Err(error) => Err((None, error)),
            },
            (Some(_), Some(challenged)) => {
                let (server, claim) = *challenged;
                match server.finish(token) {
                    Ok(last) => Ok((claim, last)),
                    Err(error) => Err((Some(claim), error)),
                }
            }
        };
        let (claim, why) = match proven {
            Ok((claim, last)) if claim.holds_among(&self.auth.users()) => {
                self.admitted
                    .set((
                        Principal::of(self.auth.broker.env.settings(), &claim.user, self.peer.ip()),
                        Some(claim),
                    ))
                    .ok();
                return Ok(last);
            }
            Ok((claim, _)) => (Some(claim), "the credential has just changed".into()),
            Err((Some(claim), _)) if !claim.exists => (Some(claim), "the user has no such credential".into()),
            Err((claim, error)) => (claim, error.to_string()),
        };
        let mechanism = scram.map_or(PLAIN, Mechanism::name);
        self.fail(began, mechanism, claim.as_ref().map(|claim| &*claim.user), &why).await;
        // One answer for every cause, so that it tells nothing of which users exist.
        let message = format!("Authentication failed: wrong user name or password for {mechanism}");
        Err(AuthError { error: ResponseError::SaslAuthenticationFailed, message })
    }

    async fn fail(&self, began: Instant, mechanism: &str, user: Option<&str>, why: &str) {
        *self.stage.lock() = Stage::Over;
        self.auth.fail(began, self.peer, mechanism, user, why).await
    }

    /// Resolves, with the reason, when the connection has lost its right to stay.
    pub async fn until_expelled(&self) -> Expulsion {
        if self.is_stranger() && timeout(LOGIN_TIME, self.admitted.wait()).await.is_err() {
            return Expulsion::NoLogin;
        }
        let (_, Some(claim)) = self.admitted.wait().await else { return std::future::pending().await };
        when(&self.auth.credentials_changed, |()| (!claim.holds_among(&self.auth.users())).then_some(()))
            .await;
        sleep(LAST_WORDS).await;
        Expulsion::CredentialChanged
    }
}

/// RFC 4616. The password is checked against the user's SCRAM credential.
async fn check_plain(auth: &Auth, token: &[u8]) -> Result<(Claim, Vec<u8>), (Option<Claim>, scram::Error)> {
    let parts: Vec<_> = str::from_utf8(token).unwrap_or_default().split('\0').collect();
    let [identity, user, password] = parts[..] else { return Err((None, scram::Error::Malformed)) };
    if !["", user].contains(&identity) {
        return Err((None, scram::Error::OtherIdentity));
    }
    Claim::prove(auth, user, password)
        .await
        .map(|claim| (claim, Vec::new()))
        .map_err(|claim| (Some(claim), scram::Error::WrongProof))
}

fn out_of_turn() -> AuthError {
    let message = "a connection logs in once, before all else, and only where the port offers a mechanism";
    AuthError { error: ResponseError::IllegalSaslState, message: message.into() }
}
