//! Leaders that have probably died, though the controller has yet to say so: [`Suspects`].

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_metadata::Image;
use tailrace_types::{BrokerEpoch, BrokerId};
use tokio::time::Instant;

/// A client asks for metadata the moment that its leader dies, which is before any election. If it
/// is sent back to the dead broker, librdkafka does not ask again for up to a second. If it is told
/// that there is no leader, it asks again soon.
///
/// A follower's stream closes at that same moment, so the follower knows. It changes only what
/// clients are told, and never who leads.
#[derive(Default)]
pub struct Suspects(Mutex<BTreeMap<BrokerId, (BrokerEpoch, Instant)>>);

impl Suspects {
    /// Suspects this run of a broker for `time`, by when the controller should have decided.
    pub(super) fn add(&self, id: BrokerId, epoch: BrokerEpoch, time: Duration) {
        self.0.lock().insert(id, (epoch, Instant::now() + time));
    }

    pub(super) fn clear(&self, id: BrokerId) {
        self.0.lock().remove(&id);
    }

    /// Those that `image` still takes for live.
    pub fn among(&self, image: &Image) -> Vec<BrokerId> {
        let suspects = self.0.lock();
        let current = suspects
            .iter()
            .filter(|(id, (epoch, until))| image.is_live_at(**id, *epoch) && Instant::now() < *until);
        current.map(|(id, _)| *id).collect()
    }
}
