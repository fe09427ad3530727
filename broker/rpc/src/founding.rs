//! The order that makes blank disks a cluster: [`Founding`].

use serde::{Deserialize, Serialize};
use tailrace_metadata::restore::RestoreOrder;
use tailrace_metadata::voters::voter_count;
use tailrace_types::{BrokerId, ClusterId, DiskId};

use crate::Identity;

/// Every disk of a cluster keeps a copy, and shows it to blank disks that come to join.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Founding {
    pub cluster: ClusterId,
    pub founders: Vec<Founder>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<RestoreOrder>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Founder {
    pub broker: BrokerId,
    pub disk: DiskId,
    pub address: String,
}

impl Founding {
    /// Fails, with a message for people, unless the brokers are all blank and all different.
    pub fn of(cluster: ClusterId, brokers: &[Identity]) -> Result<Founding, String> {
        let mut founders: Vec<Founder> = Vec::new();
        for Identity { broker, disk, address, founding, .. } in brokers {
            if let Some(founding) = founding {
                return Err(format!(
                    "the broker at {address} already belongs to cluster {}",
                    founding.cluster
                ));
            }
            match founders.iter().find(|other| other.broker == *broker) {
                Some(same) if same.disk == *disk => {}
                Some(other) => {
                    return Err(format!(
                        "the brokers at {} and {address} both have id {broker}; give each its own --id",
                        other.address
                    ));
                }
                None => founders.push(Founder { broker: *broker, disk: *disk, address: address.clone() }),
            }
        }
        let first = brokers.first().ok_or("a cluster needs at least one broker")?;
        if let Some(other) = brokers.iter().find(|other| other.restore != first.restore) {
            return Err(format!(
                "the brokers at {} and {} differ in --restore-from or --restore-time; give all the same",
                first.address, other.address
            ));
        }
        Ok(Founding { cluster, founders, restore: first.restore.clone() })
    }

    /// The first voters. The controller moves votes later, as racks become known.
    pub fn voters(&self) -> impl Iterator<Item = &Founder> {
        self.founders.iter().take(voter_count(self.founders.len()))
    }
}
