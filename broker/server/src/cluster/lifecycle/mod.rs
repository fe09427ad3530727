//! A broker's life in its cluster: `bootstrap` finds or founds it, `join` registers, `heartbeat` stays in touch, and
//! `shutdown` leaves.

mod admission;
mod belonging;
mod bootstrap;
mod cut_log;
mod heartbeat;
mod join;
mod shutdown;

pub use admission::abandon;
pub use join::{announce, join};
pub use shutdown::shut_down;
