//! Keeps a consumer that is no member of its group from undoing a rewind: [`Outsider`].
//!
//! One that assigns partitions itself cannot be told of a rewind, and would go on committing its old position.
//! So a connection that committed before a rewind may not commit after it, until it has read the offsets again,
//! as a consumer does when it starts.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tailrace_types::Timestamp;

/// A consumer has one. A connection that commits for more is a tool's.
const MAX_GROUPS: usize = 4;

/// For each group that the connection has committed for, the time of the latest rewind then.
#[derive(Default)]
pub struct Outsider(Mutex<BTreeMap<Box<str>, Option<Timestamp>>>);

impl Outsider {
    pub fn may_commit(&self, group: &str, rewound_at: Option<Timestamp>) -> bool {
        let mut groups = self.0.lock();
        match groups.get(group) {
            // Without a rewind, the group has been deleted since.
            Some(seen) => *seen == rewound_at || rewound_at.is_none(),
            None => {
                if groups.len() < MAX_GROUPS {
                    groups.insert(group.into(), rewound_at);
                }
                true
            }
        }
    }

    /// It has read the offsets, and with them any rewind.
    pub fn has_read(&self, group: &str, rewound_at: Option<Timestamp>) {
        self.0.lock().get_mut(group).into_iter().for_each(|seen| *seen = rewound_at);
    }
}
