//! Who is asking, for the operations that go by more than a principal: [`Client`], and what they remember
//! of its [`Connection`].

mod alarm;
pub(super) mod empty_stretches;
mod fetch_allowance;
mod outsider;
mod refused_batches;

use crate::services::auth::Principal;
use alarm::Alarm;
use empty_stretches::Stretches;
use outsider::Outsider;
use refused_batches::RefusedBatches;

pub use fetch_allowance::FetchAllowance;

#[derive(Clone, Copy)]
pub struct Client<'a> {
    pub principal: &'a Principal,
    /// As the client names itself, which quotas may go by.
    pub id: &'a [u8],
    pub connection: &'a Connection,
}

#[derive(Default)]
pub struct Connection {
    pub(super) refused_batches: RefusedBatches,
    pub(super) stretches: Stretches,
    pub(super) shares: crate::services::shares::Connection,
    pub(super) outsider: Outsider,
    pub(super) alarm: Alarm,
}
