//! Causing one fault, seeing it bite, and ending it: [`inflict`].

use std::fs::File;
use std::io::Write;
use std::thread::sleep;

use anyhow::{Result, ensure};
use tailrace_tests::*;

use super::damage;
use super::folders;
use super::schedule::{Fault, Kind};
use super::stage::{BROKERS, Stage};

/// Less than a broker keeps in reserve.
const NEARLY_NOTHING_BYTES: u64 = 2 << 20;

/// Returns what the fault was seen to do. One that does nothing is an error.
pub fn inflict(stage: &mut Stage, writer: &Writer, fault: Fault) -> Result<String> {
    let controller = stage.cluster.controller()?;
    let victim = (controller + fault.victim) % BROKERS;
    let second = (victim + fault.second) % BROKERS;
    let before = stage.wait_for_both_roles(victim)?;
    for broker in stage.cluster.brokers() {
        let line =
            format!("=== {:?}: victim {victim}, second {second}, controller {controller}\n", fault.kind);
        File::options().append(true).open(&broker.log)?.write_all(line.as_bytes())?;
    }
    let bite = Attack { stage, writer, fault, victim, second, before }.run()?;
    Ok(format!("broker {victim}{}; {bite}", if victim == controller { " (the controller)" } else { "" }))
}

struct Attack<'a> {
    stage: &'a mut Stage,
    writer: &'a Writer,
    fault: Fault,
    victim: i32,
    second: i32,
    before: Vec<Partition>,
}

impl Attack<'_> {
    fn run(&mut self) -> Result<String> {
        let (victim, peers) = (self.victim, self.stage.network.peers_of(self.victim));
        let seed = self.fault.linger.as_millis() as u64;
        match self.fault.kind {
            Kind::Kill => self.while_down(Broker::kill),
            Kind::Sigterm => self.while_down(Broker::terminate),
            Kind::Wipe => self.while_down(|broker| broker.kill().and_then(|()| broker.wipe())),
            Kind::Restore => folders::restore_folder(self.stage, victim, self.fault.second == 1, ""),
            Kind::RestoreQuorum => {
                folders::restore_folder(self.stage, victim, self.fault.second == 1, "quorum")
            }
            Kind::NewAddresses => folders::move_brokers(self.stage, victim, BROKERS - self.fault.victim),
            Kind::ForeignFolder => folders::start_on_foreign_folder(self.stage, victim),
            Kind::Bounce => self.crash(&[victim]),
            Kind::KillTwo => self.crash(&[victim, self.second]),
            Kind::KillAll => self.crash(&Vec::from_iter(0..BROKERS)),
            Kind::Sigstop => {
                self.stage.cluster[victim].pause()?;
                let bite = self.wait_for_takeover()?;
                self.stage.cluster[victim].resume().map(|()| bite)
            }
            Kind::Freeze => super::freeze::freeze(self.stage, victim),
            Kind::QuorumBit => super::quorum_log::flip_bits(self.stage, victim, self.fault, 0x10),
            Kind::QuorumByte => super::quorum_log::flip_bits(self.stage, victim, self.fault, 0xff),
            Kind::CutOff => self.while_cut(|network| network.cut_off(victim), Self::wait_for_takeover),
            Kind::CutFromPeers => {
                self.while_cut(|network| network.cut(victim, &peers, &peers), Self::wait_for_takeover)
            }
            Kind::Deaf => self.while_cut(|network| network.cut(victim, &peers, &[]), Self::wait_for_takeover),
            Kind::Mute => self.while_cut(|network| network.cut(victim, &[], &peers), Self::wait_for_takeover),
            Kind::CutLink => {
                let other = [End::Host(self.second)];
                self.while_cut(|network| network.cut(victim, &other, &other), Self::wait_for_split)
            }
            Kind::Flood => super::crowds::flood(self.stage, self.writer, victim),
            Kind::StuckConsumers => super::crowds::stuck_consumers(self.stage, victim),
            Kind::NearlyFull => self.while_full(NEARLY_NOTHING_BYTES),
            Kind::Full => self.while_full(0),
            Kind::FlipBit => damage::flip_bit(self.stage, victim, seed),
            Kind::FlipAndKillAll => damage::flip_each_and_kill_all(self.stage, victim, seed),
            Kind::FlipCompacted => damage::flip_compacted(self.stage, victim),
            Kind::DeleteFolder => damage::delete_folder(self.stage, self.writer, victim),
            Kind::ShortenSegment => damage::shorten_segment(self.stage, self.writer, victim, seed),
        }
    }

    fn while_down(&mut self, stop: impl FnOnce(&mut Broker) -> Result<()>) -> Result<String> {
        stop(&mut self.stage.cluster[self.victim])?;
        let bite = self.wait_for_takeover()?;
        self.stage.cluster.start().map(|()| bite)
    }

    fn while_cut(
        &self,
        cut: impl FnOnce(&Network) -> Result<()>,
        wait_for_bite: fn(&Self) -> Result<String>,
    ) -> Result<String> {
        cut(&self.stage.network)?;
        let bite = wait_for_bite(self)?;
        Ok(format!("{bite}; {} packets dropped", self.stage.network.heal()?))
    }

    /// Kills brokers at one instant, and starts them again.
    fn crash(&mut self, ids: &[i32]) -> Result<String> {
        let cluster = &mut self.stage.cluster;
        cluster.kill_together(ids)?;
        sleep(self.fault.linger);
        cluster.start()?;
        let lost = |before: &Partition| ids.contains(&before.leader);
        self.stage.wait_as_seen_by(self.victim, "new leader epochs", |partitions| {
            partitions.iter().zip(&self.before).all(|(now, before)| !lost(before) || now.epoch > before.epoch)
        })?;
        Ok(format!(
            "{ids:?} killed, and {} leaderships ended",
            self.before.iter().filter(|it| lost(it)).count()
        ))
    }

    /// The others have room, so they take over and writes go on.
    fn while_full(&self, spare_bytes: u64) -> Result<String> {
        let volume = &self.stage.volumes[self.victim as usize];
        volume.fill(spare_bytes)?;
        let is_out = |partition: &Partition| !partition.isr.contains(&self.victim);
        let partitions =
            self.stage.wait_as_seen_by(self.second, "the full broker to fall behind", |all| {
                all.iter().any(is_out) && all.iter().all(|it| it.leader != self.victim)
            })?;
        self.keep_writing()?;
        let free_bytes = self.stage.cluster[self.victim].metric("tailrace_disk_free_bytes")?;
        volume.make_room()?;
        let left = partitions.iter().filter(|it| is_out(it)).count();
        Ok(format!("with {free_bytes} bytes free it left {left} in-sync sets"))
    }

    /// The others must take over all that the victim did, and take writes without it.
    fn wait_for_takeover(&self) -> Result<String> {
        self.stage.wait_as_seen_by(self.second, "the others to take over", |partitions| {
            partitions
                .iter()
                .all(|it| it.leader >= 0 && it.leader != self.victim && !it.isr.contains(&self.victim))
        })?;
        self.keep_writing()?;
        Ok(format!("{} leaders moved", self.before.iter().filter(|it| it.leader == self.victim).count()))
    }

    /// Two brokers that cannot talk cannot stay in sync where one of them leads.
    fn wait_for_split(&self) -> Result<String> {
        let third = (0..BROKERS).find(|id| ![self.victim, self.second].contains(id)).unwrap_or_default();
        let shrunk = wait::until("an in-sync set to shrink", || {
            let shrunk = self.stage.view_of(third)?.iter().filter(|partition| !partition.is_whole()).count();
            ensure!(shrunk > 0, "all are whole");
            Ok(shrunk)
        })?;
        self.keep_writing()?;
        Ok(format!("cut from {}, and {shrunk} in-sync sets shrank", self.second))
    }

    fn keep_writing(&self) -> Result<()> {
        self.writer.wait_for_progress()?;
        sleep(self.fault.linger);
        Ok(())
    }
}
