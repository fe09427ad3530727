//! What each client has used of its quota on this broker: [`ClientQuotas`].

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_metadata::Image;
use tailrace_metadata::quotas::{Entity, Flow, Pick};
use tokio::time::Instant;

use super::Account;

/// Past this many, new clients share one.
const MAX_ACCOUNTS: usize = 10_000;

/// By a hash of the user and client id or of the namespace, or `None` for what clients share.
#[derive(Default)]
pub struct ClientQuotas(Mutex<Accounts>);

#[derive(Default)]
struct Accounts {
    by_client: BTreeMap<(Flow, Option<u64>), Account>,
    swept: Option<Instant>,
}

/// The quotas that one request falls under: its own, and the one that its user's namespace shares.
pub struct Allowance([Option<Rate>; 2]);

struct Rate {
    bytes_per_second: u64,
    key: (Flow, Option<u64>),
}

impl Rate {
    fn new(bytes_per_second: u64, flow: Flow, holder: impl Hash) -> Rate {
        let mut hasher = DefaultHasher::new();
        holder.hash(&mut hasher);
        Rate { bytes_per_second, key: (flow, Some(hasher.finish())) }
    }
}

impl Allowance {
    pub fn bytes_per_second(&self) -> u64 {
        self.0.iter().flatten().map(|rate| rate.bytes_per_second).fold(u64::MAX, u64::min)
    }
}

impl ClientQuotas {
    pub fn find(&self, image: &Image, user: &str, client_id: &[u8], flow: Flow) -> Option<Allowance> {
        if image.quotas().is_empty() && image.tenants().limits.is_empty() {
            return None;
        }
        let client_id = &*tailrace_wire::lossy(client_id);
        let own = image.quota_of(user, client_id, flow).map(|quota| {
            let Entity { user: by_user, client: by_client } = &quota.entity;
            let holder =
                ((*by_user != Pick::All).then_some(user), (*by_client != Pick::All).then_some(client_id));
            Rate::new(quota.bytes_per_second, flow, holder)
        });
        let shared =
            image.shared_quota_of(user, flow).map(|(namespace, rate)| Rate::new(rate, flow, namespace));
        (own.is_some() || shared.is_some()).then_some(Allowance([own, shared]))
    }

    pub fn charge(&self, allowance: &Allowance, bytes: usize) -> Duration {
        let (Accounts { by_client, swept }, now) = (&mut *self.0.lock(), Instant::now());
        if by_client.len() >= MAX_ACCOUNTS && swept.is_none_or(|at| now - at >= super::BURST) {
            by_client.retain(|_, account| !account.is_settled(now));
            *swept = Some(now);
        }
        let pauses = allowance.0.iter().flatten().map(|rate| {
            let fits = by_client.len() < MAX_ACCOUNTS || by_client.contains_key(&rate.key);
            let key = if fits { rate.key } else { (rate.key.0, None) };
            by_client.entry(key).or_default().charge(bytes, rate.bytes_per_second as f64, now)
        });
        pauses.max().unwrap_or_default()
    }
}
