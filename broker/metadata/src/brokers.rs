//! Registering, fencing and stopping brokers.

use std::collections::BTreeSet;

use tailrace_types::{BrokerEpoch, BrokerId};

use crate::RefusalKind::{BrokerIdTaken, InvalidRequest, OverLimit, RetiredDisk, StaleBroker};
use crate::encoding::FORMAT;
use crate::{Broker, BrokerState, Endpoint, MetadataDelta, Outcome, Rack, Record, Refusal, Registration};

const MAX_BROKERS: usize = 1000;
const MAX_RACK_BYTES: usize = 255;
const MAX_HOST_BYTES: usize = 255;

impl MetadataDelta {
    /// Starts a new run of a broker, fenced until it has caught up and sends a heartbeat.
    pub(crate) fn register(&mut self, new: &Registration) -> Result<Outcome, Refusal> {
        let id = new.id;
        let previous = self.image.brokers.get(&id).cloned();
        self.check_registration(new, previous.as_ref())?;
        if self.image.brokers.is_empty() {
            // A new cluster has no earlier release to go back to.
            self.finalize(new.newest_format.min(FORMAT))?;
        }
        let leaving = previous.as_ref().and_then(|previous| previous.leaving);
        let (mut rack, mut external_address) = (new.rack.clone(), new.external_address.clone());
        let mut clean = false;
        if let Some(previous) = previous {
            if (previous.disk, previous.incarnation) == (new.disk, new.incarnation) {
                return Ok(Outcome::Registered(previous.epoch));
            } else if new.replaces != Some(previous.epoch) {
                return Ok(Outcome::MustReplace(previous.epoch));
            } else if previous.disk != new.disk {
                self.emit(Record::RetireDisk(previous.disk));
            } else {
                clean = new.clean_epoch == Some(previous.epoch);
            }
            // What the operator has said holds until it says otherwise.
            if rack == Rack::Awaited {
                rack = previous.rack;
                external_address = external_address.or(previous.external_address);
            }
        }
        // Two runs may register within one commit, so the version alone would not tell them apart.
        let latest =
            self.image.brokers.values().map(|broker| broker.epoch).max().max(self.image.forgotten_epoch);
        let epoch = latest.unwrap_or_default().next();
        self.emit(Record::Broker(Broker {
            id,
            epoch,
            disk: new.disk,
            incarnation: new.incarnation,
            client_address: new.client_address.clone(),
            tls_address: new.tls_address.clone(),
            external_address,
            peer_address: new.peer_address.clone(),
            rack,
            state: BrokerState::Fenced,
            newest_format: new.newest_format,
            leaving,
        }));
        let damaged: BTreeSet<_> = new.damaged.iter().collect();
        self.edit_partitions(
            |_, partition| partition.replicas.contains(&id),
            |partition_id, partition| match clean && !damaged.contains(&partition_id) {
                true => partition.leave_isr(id),
                false => partition.distrust(id),
            },
        );
        Ok(Outcome::Registered(epoch))
    }

    fn check_registration(&self, new: &Registration, previous: Option<&Broker>) -> Result<(), Refusal> {
        let id = new.id;
        check_rack(new.rack.name())?;
        if new.newest_format < self.image.format() {
            return InvalidRequest.because(format!(
                "the cluster has finalized format {}, and broker {id} reads up to {}; run a newer release",
                self.image.format(),
                new.newest_format
            ));
        }
        if let Some(holder) = previous.filter(|holder| holder.disk != new.disk && holder.is_live()) {
            return BrokerIdTaken.because(format!(
                "broker id {id} belongs to the running broker at {}; stop that one or choose another --id",
                holder.peer_address
            ));
        }
        if self.image.retired_disks.contains(&new.disk) {
            return RetiredDisk.because(format!("disk {} was replaced as the disk of broker {id}", new.disk));
        }
        if let Some(owner) = self.image.broker_on(new.disk).filter(|owner| owner.id != id) {
            return InvalidRequest
                .because(format!("this data folder belongs to broker {}, not {id}", owner.id));
        }
        if previous.is_none() && self.image.brokers.len() >= MAX_BROKERS {
            return OverLimit.because(format!("a cluster holds at most {MAX_BROKERS} brokers"));
        }
        Ok(())
    }

    /// One commit moves all of a broker's leaderships and takes it out of every ISR.
    pub(crate) fn set_state(
        &mut self,
        id: BrokerId,
        epoch: BrokerEpoch,
        state: BrokerState,
    ) -> Result<(), Refusal> {
        let Some(broker) = self.image.brokers.get(&id).filter(|broker| broker.epoch == epoch) else {
            return StaleBroker.because(format!("broker {id} is not registered with epoch {epoch}"));
        };
        if broker.state == state || broker.state == BrokerState::Stopped {
            return Ok(());
        }
        self.emit(Record::Broker(Broker { state, ..broker.clone() }));
        match state {
            BrokerState::Live => self.edit_partitions(|_, partition| partition.leader.is_none(), |_, _| {}),
            BrokerState::Fenced | BrokerState::Stopped => self.edit_partitions(
                |_, partition| partition.isr.contains(&id),
                |_, partition| partition.leave_isr(id),
            ),
        }
        Ok(())
    }

    pub(crate) fn set_rack(&mut self, id: BrokerId, rack: Option<String>) -> Result<(), Refusal> {
        check_rack(rack.as_deref())?;
        let (broker, rack) = (self.registered(id)?, Rack::from(rack));
        if broker.rack != rack {
            self.emit(Record::Broker(Broker { rack, ..broker }));
        }
        Ok(())
    }

    pub(crate) fn set_external_address(
        &mut self,
        id: BrokerId,
        address: &Option<Endpoint>,
    ) -> Result<(), Refusal> {
        if address.as_ref().is_some_and(|address| !(1..=MAX_HOST_BYTES).contains(&address.host.len())) {
            return InvalidRequest.because(format!("a host's name has 1 to {MAX_HOST_BYTES} bytes"));
        }
        let broker = self.registered(id)?;
        if broker.external_address != *address {
            self.emit(Record::Broker(Broker { external_address: address.clone(), ..broker }));
        }
        Ok(())
    }
}

fn check_rack(name: Option<&str>) -> Result<(), Refusal> {
    match name {
        Some(name) if name.is_empty() || name.len() > MAX_RACK_BYTES => {
            InvalidRequest.because(format!("a rack's name has 1 to {MAX_RACK_BYTES} bytes"))
        }
        _ => Ok(()),
    }
}
