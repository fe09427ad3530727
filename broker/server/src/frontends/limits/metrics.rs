//! Counts the clients that were turned away: [`Guards`].

use prometheus::{IntCounter, IntCounterVec, Opts, Registry};
use tailrace_metadata::users::Mechanism;
use tailrace_security::PLAIN;

use super::counters::registered;

pub struct Guards {
    failed_logins: IntCounterVec,
    denials: IntCounter,
    refusals: IntCounterVec,
    closures: IntCounterVec,
}

/// Why a connection was not served.
#[derive(Clone, Copy)]
pub enum Refusal {
    TooMany,
    TooManyFromAddress,
    Handshake,
    NoLogin,
}

/// Why a connection had to give up what it held.
#[derive(Clone, Copy)]
pub enum Closure {
    Idle,
    DeletedSegment,
    OpenFiles,
    ReplyMemory,
    UnreadReplies,
}

const CLOSURES: [&str; 5] = ["idle", "deleted_segment", "open_files", "reply_memory", "unread_replies"];
const REFUSALS: [&str; 4] = ["max_connections", "max_connections_per_ip", "tls_handshake", "no_login"];
/// What a login is counted under if it names a mechanism that the port does not offer.
pub const OTHER_MECHANISM: &str = "other";

impl Guards {
    pub(super) fn new(registry: &Registry) -> Guards {
        let counters = |name, help, label, values: &[&str]| {
            let counters = registered(registry, IntCounterVec::new(Opts::new(name, help), &[label]));
            values.iter().for_each(|value| drop(counters.with_label_values(&[value])));
            counters
        };
        let denials = IntCounter::new("tailrace_authorization_denials_total", "Uses that no ACL allowed.");
        Guards {
            failed_logins: counters(
                "tailrace_authentication_failures_total",
                "Logins that failed.",
                "mechanism",
                &[&Mechanism::ALL.map(Mechanism::name)[..], &[PLAIN, OTHER_MECHANISM]].concat(),
            ),
            denials: registered(registry, denials),
            refusals: counters(
                "tailrace_connections_refused_total",
                "Connections that were closed unserved.",
                "reason",
                &REFUSALS,
            ),
            closures: counters(
                "tailrace_connections_evicted_total",
                "Connections that were closed to free what they held.",
                "reason",
                &CLOSURES,
            ),
        }
    }

    pub fn login_failed(&self, mechanism: &str) {
        self.failed_logins.with_label_values(&[mechanism]).inc();
    }

    pub fn denied(&self) {
        self.denials.inc();
    }

    pub fn closed(&self, why: Closure, count: usize) {
        self.closures.with_label_values(&[CLOSURES[why as usize]]).inc_by(count as u64);
    }

    pub fn refused(&self, why: Refusal) {
        self.refusals.with_label_values(&[REFUSALS[why as usize]]).inc();
    }
}
