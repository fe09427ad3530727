//! Counts the records that a group will never get, and has its coordinator store that.
//!
//! Only a partition's leader can tell records from markers or run a view's filter, and only before they are
//! deleted. So `expiring` asks for the groups' positions before a log's start moves, and `unreadable` after a
//! filter has failed. Both tell the coordinators through `noting`. A rewind has what it skips counted through
//! `counting`. A share group's queue keeps counts of its own.

pub mod counting;
pub mod expiring;
pub mod noting;
mod unreadable;

use std::sync::Arc;

use crate::broker::Broker;

pub fn spawn(broker: &Arc<Broker>) {
    broker.node.spawn(expiring::apply_retention(broker.clone()));
    broker.node.spawn(unreadable::charge_groups(broker.clone()));
}
