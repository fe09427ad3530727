//! Share groups (KIP-932): their members, their records and their offsets.

pub mod alter_share_group_offsets;
mod codec;
pub mod delete_share_group_offsets;
pub mod describe_share_group_offsets;
pub mod share_acknowledge;
pub mod share_fetch;
pub mod share_group_describe;
pub mod share_group_heartbeat;
