//! Writing, reading and deleting records.

mod clients;
pub mod delete_records;
pub mod fetch;
pub mod list_offsets;
pub mod offset_for_leader_epoch;
pub mod produce;

const READ_COMMITTED: i8 = 1;
