//! A broker's life in its cluster: finding it, joining, staying in touch, and leaving.

mod cut_log;
mod discovery;
mod heartbeat;
mod join;
mod leave;

pub use heartbeat::send_heartbeats;
pub use join::join;
pub use leave::leave;
