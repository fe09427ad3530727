//! A broker's life in its cluster: finding it, joining, staying in touch, and leaving.

mod admission;
mod belonging;
mod cut_log;
mod discovery;
mod gossip;
mod heartbeat;
mod join;
mod leave;

pub use admission::abandon;
pub use gossip::{Gossip, hear, report, store as store_gossip};
pub use heartbeat::send_heartbeats;
pub use join::join;
pub use leave::leave;
