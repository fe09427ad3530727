//! The last look before a pod or a claim is deleted: [`Check`].

use anyhow::{Context as _, Result};
use tailrace_metadata::Command;
use tailrace_types::BrokerId;

use super::volumes;
use crate::admin_client::AdminClient;

/// What must still hold at the last moment, since a plan's copy of the state may be behind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    Nothing,
    /// The broker is not live.
    Down,
    /// The controller can spare it.
    Restart,
    /// The controller can spare it, and this many other replicas of each of its partitions are in sync.
    Wipe(usize),
}

impl Check {
    /// If it does not, the next plan says what is awaited.
    pub async fn holds(self, broker: BrokerId, admin: Option<&AdminClient>) -> Result<bool> {
        let metadata = || admin.and_then(|admin| admin.last_poll()?.ok());
        match self {
            Check::Nothing => return Ok(true),
            Check::Down => return Ok(metadata().is_none_or(|metadata| !metadata.image.is_live(broker))),
            Check::Restart | Check::Wipe(_) => {}
        }
        let admin = admin.context("the link to the brokers has closed")?;
        let answers = admin.submit(&[Command::CheckRestart(broker)]).await;
        let is_spared =
            answers.context("cannot ask the controller about a restart")?.iter().all(Result::is_ok);
        // The metadata is now at least as new as the state on which the controller answered.
        Ok(is_spared
            && match self {
                Check::Wipe(copies) => {
                    metadata().is_some_and(|it| volumes::check_wipe(&it, broker, copies).is_ok())
                }
                _ => true,
            })
    }
}
