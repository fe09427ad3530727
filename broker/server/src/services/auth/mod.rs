//! Who gets in.
//!
//! A [`ListenerConfig`] says what a listener demands, and a [`Login`] takes one connection through that. The
//! [`Principal`] that results is what the operations hold to the ACLs.

mod claim;
mod http;
mod listener;
mod login;
mod principal;
mod signatures;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::{IntCounter, IntCounterVec, Registry};
use tailrace_host::when;
use tailrace_metadata::users::{Mechanism, Users};
use tailrace_partition::{LocalMetadata, labelled_counters, registered};
use tailrace_security::PLAIN;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep_until};

use crate::cluster::Broker;

pub use http::{Admitted, Proof, Visitor};
pub use listener::{ListenerConfig, Port};
pub use login::{AuthError, Expulsion, Login};
pub use principal::Principal;

/// A client that is turned away tends to try again at once. The counters miss none.
const LOG_LINES_PER_SECOND: u32 = 20;

/// What a login is counted under if it names a mechanism that the port does not offer.
const OTHER_MECHANISM: &str = "other";
/// RocketMQ's.
const ACCESS_KEY: &str = "access_key";
/// The HTTP port's.
const BASIC: &str = "basic";
const BEARER: &str = "bearer";

pub struct Auth {
    broker: Arc<Broker>,
    pub limits: Arc<AuthLimits>,
    /// It wakes connections only when a credential changes.
    credentials_changed: watch::Sender<()>,
}

impl Auth {
    pub fn new(broker: Arc<Broker>, limits: Arc<AuthLimits>) -> Auth {
        Auth { broker, limits, credentials_changed: watch::Sender::default() }
    }

    fn users(&self) -> Arc<Users> {
        self.broker.brief_metadata().image.users().clone()
    }

    /// All brokers know the founders' disks, and no stranger does.
    fn cluster_secret(&self) -> Vec<u8> {
        let founding = self.broker.env.data.founding().borrow().clone();
        let founders = founding.iter().flat_map(|founding| &founding.founders);
        founders.flat_map(|founder| founder.disk.0.to_be_bytes()).collect()
    }

    /// Counts a failed login. The delay counts from `began`, which hides how long the checks took.
    async fn fail(&self, began: Instant, peer: SocketAddr, mechanism: &str, user: Option<&str>, why: &str) {
        self.limits.failed_logins.with_label_values(&[mechanism]).inc();
        if self.limits.may_log() {
            tracing::warn!(%peer, mechanism, user = user.map(shortened), why, "a login failed");
        }
        sleep_until(began + self.broker.env.settings().failed_login_delay).await;
    }

    pub async fn follow_credentials(self: Arc<Self>) {
        let mut known = self.users();
        loop {
            self.credentials_changed.send_replace(());
            let changed = |metadata: &Arc<LocalMetadata>| {
                Some(metadata.image.users()).filter(|users| !Arc::ptr_eq(users, &known)).cloned()
            };
            known = when(&self.broker.replicas.updates, changed).await;
        }
    }
}

/// Bounds and counts what failed logins and denials cost.
pub struct AuthLimits {
    /// PLAIN costs thousands of hashes, on threads that the disk needs too.
    hashing: Arc<Semaphore>,
    logged: Mutex<(Instant, u32)>,
    failed_logins: IntCounterVec,
    pub denials: IntCounter,
}

impl AuthLimits {
    pub fn new(registry: &Registry) -> AuthLimits {
        let mechanisms =
            [&Mechanism::ALL.map(Mechanism::name)[..], &[PLAIN, ACCESS_KEY, BASIC, BEARER, OTHER_MECHANISM]]
                .concat();
        let denials = IntCounter::new("tailrace_authorization_denials_total", "Uses that no ACL allowed.");
        AuthLimits {
            hashing: Arc::new(Semaphore::new(1)),
            logged: Mutex::new((Instant::now(), 0)),
            failed_logins: labelled_counters(
                registry,
                "tailrace_authentication_failures_total",
                "Logins that failed.",
                "mechanism",
                &mechanisms,
            ),
            denials: registered(registry, denials),
        }
    }

    pub fn may_log(&self) -> bool {
        let (since, lines) = &mut *self.logged.lock();
        if since.elapsed() >= Duration::from_secs(1) {
            (*since, *lines) = (Instant::now(), 0);
        }
        *lines = lines.saturating_add(1);
        *lines <= LOG_LINES_PER_SECOND
    }
}

/// As much of a client's name as a log line takes.
pub fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(256)]
}
