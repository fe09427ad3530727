//! The command line: a file for each command, or a folder for one with large subcommands.

pub mod cluster;
mod common;
pub mod consume;
pub mod damage;
pub mod groups;
pub mod lag;
pub mod produce;
pub mod recover_quorum;
pub mod serve;
pub mod set_aside;
pub mod topics;
pub mod users;

use common::args::pair;
use common::{address, peer_tls, pem_files, read};
pub use common::{block_on, errors, output};
