//! What each client has used of its quota on this broker: [`Quotas`].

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

/// By a hash of the user and client id, or `None` for what clients share.
#[derive(Default)]
pub struct Quotas(Mutex<Accounts>);

#[derive(Default)]
struct Accounts {
    by_client: BTreeMap<(Flow, Option<u64>), Account>,
    swept: Option<Instant>,
}

/// The quota that one request falls under.
pub struct Allowance {
    pub bytes_per_second: u64,
    key: (Flow, Option<u64>),
}

impl Quotas {
    pub fn find(&self, image: &Image, user: &str, client_id: &[u8], flow: Flow) -> Option<Allowance> {
        if image.quotas().is_empty() {
            return None;
        }
        let client_id = &*tailrace_wire::lossy(client_id);
        let quota = image.quota_of(user, client_id, flow)?;
        let (Entity { user: by_user, client: by_client }, mut hasher) = (&quota.entity, DefaultHasher::new());
        ((*by_user != Pick::All).then_some(user), (*by_client != Pick::All).then_some(client_id))
            .hash(&mut hasher);
        Some(Allowance { bytes_per_second: quota.bytes_per_second, key: (flow, Some(hasher.finish())) })
    }

    pub fn charge(&self, allowance: &Allowance, bytes: usize) -> Duration {
        let (Accounts { by_client, swept }, now) = (&mut *self.0.lock(), Instant::now());
        if by_client.len() >= MAX_ACCOUNTS && swept.is_none_or(|at| now - at >= super::BURST) {
            by_client.retain(|_, account| !account.is_settled(now));
            *swept = Some(now);
        }
        let fits = by_client.len() < MAX_ACCOUNTS || by_client.contains_key(&allowance.key);
        let key = if fits { allowance.key } else { (allowance.key.0, None) };
        by_client.entry(key).or_default().charge(bytes, allowance.bytes_per_second as f64, now)
    }
}
