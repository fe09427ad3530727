//! One connection's way from stranger to user: [`Login`].

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tailrace_metadata::users::{Credential, Mechanism, Users};
use tailrace_security::PLAIN;
use tailrace_security::scram::{self, Hello, Server};
use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Access, Door, shortened};
use crate::broker::Broker;
use crate::metrics::{OTHER_MECHANISM, Refusal};
use crate::waits::when;

const LOGIN_TIME: Duration = Duration::from_secs(10);
/// Clients need five. Each more would be a reply that a stranger could leave unread.
const STRANGERS_REQUESTS: u32 = 8;
/// Lets a user who has changed their own password hear that it worked.
const LAST_WORDS: Duration = Duration::from_millis(200);

pub struct Login {
    pub door: Door,
    peer: SocketAddr,
    /// What the client is if it skips SASL.
    otherwise: Option<Access>,
    stage: Mutex<Stage>,
    requests: AtomicU32,
    admitted: SetOnce<(Access, Option<Claim>)>,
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

/// Who the client says that it is, and the credential that decides.
struct Claim {
    user: String,
    mechanism: Mechanism,
    credential: Credential,
    exists: bool,
}

/// Why a login failed, as the client is told.
pub struct Rebuff {
    pub error: ResponseError,
    pub message: String,
}

impl Login {
    /// `subject` is that of a certificate which TLS has verified.
    pub fn new(broker: &Broker, door: Door, peer: SocketAddr, subject: Option<String>) -> Login {
        let certified = subject.map(|subject| Access::of(broker, &subject, peer.ip()));
        let otherwise = certified.or(door.admits_anyone.then(Access::unchecked));
        Login {
            door,
            peer,
            otherwise,
            stage: Mutex::default(),
            requests: AtomicU32::new(0),
            admitted: SetOnce::new(),
        }
    }

    pub fn access(&self) -> Option<&Access> {
        self.admitted.get().map(|(access, _)| access)
    }

    /// Whether it must log in before anything else.
    pub fn is_stranger(&self) -> bool {
        self.otherwise.is_none() && self.access().is_none()
    }

    /// For a request that is not part of a login. False if it may not be served.
    pub fn admit(&self) -> bool {
        if self.access().is_none()
            && let (Stage::Fresh, Some(access)) = (&*self.stage.lock(), &self.otherwise)
        {
            self.admitted.set((access.clone(), None)).ok();
        }
        self.access().is_some()
    }

    /// For a request that may come before a login. False if there have been too many.
    pub fn tolerate(&self) -> bool {
        !self.is_stranger() || self.requests.fetch_add(1, Ordering::Relaxed) < STRANGERS_REQUESTS
    }

    pub fn awaits_bare_token(&self) -> bool {
        self.access().is_none() && matches!(*self.stage.lock(), Stage::Chosen { is_bare: true, .. })
    }

    pub async fn choose(&self, broker: &Broker, mechanism: &str, is_bare: bool) -> Result<(), Rebuff> {
        let is_fresh = self.access().is_none() && matches!(*self.stage.lock(), Stage::Fresh);
        if !is_fresh || self.door.mechanisms.is_empty() {
            return Err(out_of_turn());
        }
        if !self.door.mechanisms.iter().any(|offered| offered == mechanism) {
            let why = "this port does not offer the mechanism";
            self.fail(broker, Instant::now(), OTHER_MECHANISM, None, why).await;
            return Err(Rebuff { error: ResponseError::UnsupportedSaslMechanism, message: why.into() });
        }
        *self.stage.lock() = Stage::Chosen { scram: Mechanism::named(mechanism), is_bare, challenged: None };
        Ok(())
    }

    /// Takes the client's next token, and gives ours.
    pub async fn answer(&self, broker: &Broker, token: &[u8]) -> Result<Vec<u8>, Rebuff> {
        let (began, stage) = (Instant::now(), std::mem::replace(&mut *self.stage.lock(), Stage::Over));
        let Stage::Chosen { scram, is_bare, challenged } = stage else { return Err(out_of_turn()) };
        let proven = match (scram, challenged) {
            (None, _) => check_plain(broker, token).await,
            (Some(mechanism), None) => match Hello::parse(token) {
                Ok(hello) => {
                    let claim = Claim::of(broker, &hello.user, &[mechanism]);
                    let nonce = format!("{:032x}", broker.node.host.system.random());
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
            Ok((claim, last)) if claim.holds_among(&broker.users.borrow()) => {
                self.admitted.set((Access::of(broker, &claim.user, self.peer.ip()), Some(claim))).ok();
                return Ok(last);
            }
            Ok((claim, _)) => (Some(claim), "the credential has just changed".into()),
            Err((Some(claim), _)) if !claim.exists => (Some(claim), "the user has no such credential".into()),
            Err((claim, error)) => (claim, error.to_string()),
        };
        let mechanism = scram.map_or(PLAIN, Mechanism::name);
        self.fail(broker, began, mechanism, claim.as_ref().map(|claim| &*claim.user), &why).await;
        // One answer for every cause, so that it tells nothing of which users exist.
        let message = format!("Authentication failed: wrong user name or password for {mechanism}");
        Err(Rebuff { error: ResponseError::SaslAuthenticationFailed, message })
    }

    /// The delay counts from `began`, which hides how long the checks took.
    async fn fail(&self, broker: &Broker, began: Instant, mechanism: &str, user: Option<&str>, why: &str) {
        *self.stage.lock() = Stage::Over;
        broker.node.metrics.guards.login_failed(mechanism);
        if broker.gatekeeper.may_log() {
            tracing::warn!(peer = %self.peer, mechanism, user = user.map(shortened), why, "a login failed");
        }
        sleep_until(began + broker.node.settings().failed_login_delay).await;
    }

    /// Resolves, with the reason, when the connection has lost its right to stay.
    pub async fn until_expelled(&self, broker: &Broker) -> &'static str {
        if self.is_stranger() && timeout(LOGIN_TIME, self.admitted.wait()).await.is_err() {
            broker.node.metrics.guards.refused(Refusal::NoLogin);
            return "it did not log in within 10 s";
        }
        let (_, Some(claim)) = self.admitted.wait().await else { return std::future::pending().await };
        when(&broker.users, |users| (!claim.holds_among(users)).then_some(())).await;
        sleep(LAST_WORDS).await;
        "its user's credential was changed or removed"
    }
}

impl Claim {
    /// By the first of `mechanisms` that the user has a credential for, or else by a decoy.
    fn of(broker: &Broker, user: &str, mechanisms: &[Mechanism]) -> Claim {
        // Made for every user, so that those who exist take no less time. All brokers know the
        // founders' disks, and no stranger does.
        let founding = broker.node.data.founding().borrow().clone();
        let founders = founding.iter().flat_map(|founding| &founding.founders);
        let secret: Vec<_> = founders.flat_map(|founder| founder.disk.0.to_be_bytes()).collect();
        let decoy = (mechanisms[0], scram::decoy(mechanisms[0], &secret, user));
        let credentials = broker.users.borrow().get(user).cloned().unwrap_or_default();
        let known = mechanisms.iter().find_map(|it| Some((*it, credentials.get(it)?.clone())));
        let (exists, (mechanism, credential)) = (known.is_some(), known.unwrap_or(decoy));
        Claim { user: user.into(), mechanism, credential, exists }
    }

    fn holds_among(&self, users: &Users) -> bool {
        users.get(&*self.user).and_then(|credentials| credentials.get(&self.mechanism))
            == Some(&self.credential)
    }
}

/// RFC 4616. The password is checked against the user's SCRAM credential.
async fn check_plain(
    broker: &Broker,
    token: &[u8],
) -> Result<(Claim, Vec<u8>), (Option<Claim>, scram::Error)> {
    let parts: Vec<_> = str::from_utf8(token).unwrap_or_default().split('\0').collect();
    let [identity, user, password] = parts[..] else { return Err((None, scram::Error::Malformed)) };
    if !["", user].contains(&identity) {
        return Err((None, scram::Error::OtherIdentity));
    }
    let (claim, password) =
        (Claim::of(broker, user, &[Mechanism::Sha512, Mechanism::Sha256]), password.to_owned());
    let turn = broker.gatekeeper.hashing.clone().acquire_owned().await;
    let check = move || {
        // The job goes on if the client hangs up, so it holds the turn.
        let _turn = turn;
        match scram::matches(claim.mechanism, &claim.credential, password.as_bytes()) {
            true => Ok((claim, Vec::new())),
            false => Err((Some(claim), scram::Error::WrongProof)),
        }
    };
    broker.node.host.blocking(check).await
}

fn out_of_turn() -> Rebuff {
    let message = "a connection logs in once, before all else, and only where the port offers a mechanism";
    Rebuff { error: ResponseError::IllegalSaslState, message: message.into() }
}
