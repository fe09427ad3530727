//! Bounds the pages of records that are being put together, and the large bodies that are being read: [`Turns`].

use std::collections::BTreeMap;
use std::sync::Arc;

use http::StatusCode;
use parking_lot::Mutex;

use super::problem::Problem;
use crate::cluster::Options;

/// A page's records, and their JSON. All pages share an eighth of the broker's memory.
const TURN_BYTES: u64 = 4 << 20;
const MIN_TURNS: usize = 8;
const MAX_TURNS: usize = 256;

pub struct Turns {
    all: usize,
    /// With logins, one user gets at most half.
    each: usize,
    taken: Mutex<BTreeMap<String, usize>>,
}

pub struct Turn(Arc<Turns>, String);

impl Turns {
    pub fn new(options: &Options) -> Turns {
        let all = ((options.memory_bytes / 8 / TURN_BYTES) as usize).clamp(MIN_TURNS, MAX_TURNS);
        Turns { all, each: if options.authenticates() { all / 2 } else { all }, taken: Mutex::default() }
    }

    pub fn take(self: &Arc<Self>, user: &str) -> Result<Turn, Problem> {
        let mut taken = self.taken.lock();
        if taken.values().sum::<usize>() >= self.all || taken.get(user).is_some_and(|own| *own >= self.each) {
            let why = format!(
                "too many searches, tails, exports and large writes are running: this broker takes {}, and {} of one user; try again",
                self.all, self.each
            );
            return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, why));
        }
        *taken.entry(user.into()).or_default() += 1;
        Ok(Turn(self.clone(), user.into()))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut taken = self.0.taken.lock();
        taken.entry(self.1.clone()).and_modify(|own| *own -= 1);
        taken.retain(|_, own| *own > 0);
    }
}
