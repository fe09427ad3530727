//! How a broker leaves for good: it drains, is released, stops, and is then forgotten.

use serde::{Deserialize, Serialize};
use tailrace_types::BrokerId;

use crate::RefusalKind::{NotSafe, StaleBroker};
use crate::{Broker, Image, MetadataDelta, Record, Refusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Leaving {
    /// New partitions avoid it, and it gives up its vote.
    Draining,
    /// It holds no replica and no vote, and can get none, so it may stop.
    Released,
}

impl Image {
    pub fn staying_brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values().filter(|broker| broker.leaving.is_none())
    }

    /// Whether a broker has ever been forgotten.
    pub fn has_shrunk(&self) -> bool {
        self.forgotten_epoch.is_some()
    }

    /// Counts founders that have yet to register, so that defaults do not depend on who came first.
    pub fn expected_brokers(&self) -> usize {
        let staying = self.staying_brokers().count();
        let is_shrinking = self.has_shrunk() || staying < self.brokers.len();
        if is_shrinking { staying } else { staying.max(self.policy.founders.into()) }
    }

    pub fn replicas_on(&self, broker: BrokerId) -> usize {
        self.partitions().filter(|(_, partition)| partition.replicas.contains(&broker)).count()
    }
}

impl MetadataDelta {
    pub(crate) fn set_leaving(&mut self, id: BrokerId, leaving: Option<Leaving>) -> Result<(), Refusal> {
        let broker = self.registered(id)?;
        if leaving.is_some() && self.image.staying_brokers().all(|other| other.id == id) {
            return NotSafe.because(format!("broker {id} is the last that stays"));
        }
        if leaving == Some(Leaving::Released) {
            let replicas = self.image.replicas_on(id);
            if replicas > 0 {
                return NotSafe.because(format!("broker {id} still holds {replicas} replicas"));
            } else if broker.leaving.is_none() || self.votes.any.contains(&broker.disk) {
                return NotSafe.because(format!("broker {id} may still vote"));
            }
        }
        if broker.leaving != leaving {
            self.emit(Record::Broker(Broker { leaving, ..broker }));
        }
        Ok(())
    }

    /// Its disk may come back later, as a new broker that holds nothing.
    pub(crate) fn forget(&mut self, id: BrokerId) -> Result<(), Refusal> {
        match self.image.brokers.get(&id) {
            None => {}
            Some(broker) if broker.is_live() || broker.leaving != Some(Leaving::Released) => {
                return NotSafe.because(format!("broker {id} must first be released, and stop"));
            }
            Some(_) => self.emit(Record::ForgetBroker(id)),
        }
        Ok(())
    }

    pub(crate) fn registered(&self, id: BrokerId) -> Result<Broker, Refusal> {
        match self.image.brokers.get(&id) {
            Some(broker) => Ok(broker.clone()),
            None => StaleBroker.because(format!("broker {id} has not registered")),
        }
    }
}
