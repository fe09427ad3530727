//! Counts the records that a group will never get, and has its coordinator store that: [`MissedRecords`].
//!
//! Only a partition's leader can tell records from markers or run a view's filter, and only before they are
//! deleted. So `retention` asks for the groups' positions before a log's start moves, and `unreadable` after a
//! filter has failed. Both tell the coordinators through `losses`. A rewind has what it skips counted through
//! `count`. A share group's queue keeps counts of its own.

pub mod count;
pub mod losses;
pub mod retention;
mod unreadable;

use std::sync::Arc;

use super::groups::GroupCoordinator;
use super::lag::LagService;
use super::shares::ShareManager;
use super::timers::TimerService;
use crate::cluster::Broker;

pub struct MissedRecords {
    broker: Arc<Broker>,
    coordinator: Arc<GroupCoordinator>,
    lag: Arc<LagService>,
    shares: Arc<ShareManager>,
}

impl MissedRecords {
    pub fn new(
        coordinator: Arc<GroupCoordinator>,
        lag: Arc<LagService>,
        shares: Arc<ShareManager>,
    ) -> MissedRecords {
        MissedRecords { broker: coordinator.broker().clone(), coordinator, lag, shares }
    }

    pub fn start(self: &Arc<Self>, timers: Arc<TimerService>) {
        self.broker.env.spawn(retention::apply_retention(self.clone(), timers));
        self.broker.env.spawn(unreadable::charge_groups(self.clone()));
    }
}
