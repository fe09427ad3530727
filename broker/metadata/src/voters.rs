//! Who belongs to the quorum, and who votes: [`next_step`].

use std::collections::{BTreeMap, BTreeSet};

use tailrace_types::{BrokerId, DiskId};

use crate::{Broker, Image};

/// Two voters would only double the ways to lose the quorum.
pub fn voter_count(brokers: usize) -> usize {
    if brokers >= 3 { 3 } else { 1 }
}

/// The quorum as its leader sees it.
pub struct QuorumState<'a> {
    pub leader: DiskId,
    pub voters: &'a BTreeSet<DiskId>,
    /// Voters and learners, with their addresses.
    pub members: &'a BTreeMap<DiskId, String>,
    pub caught_up: &'a BTreeSet<DiskId>,
    /// Brokers that have been down for longer than a restart takes.
    pub long_gone: &'a BTreeSet<BrokerId>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Adds a learner, or corrects a member's address.
    Introduce(DiskId, String),
    SetVoters(BTreeSet<DiskId>),
    RemoveLearner(DiskId),
}

/// The one change to make now, if any.
pub fn next_step(image: &Image, state: &QuorumState<'_>) -> Option<Step> {
    let unknown =
        image.brokers.values().find(|broker| state.members.get(&broker.disk) != Some(&broker.peer_address));
    if let Some(broker) = unknown {
        return Some(Step::Introduce(broker.disk, broker.peer_address.clone()));
    }
    if let Some(voters) = better_voters(image, state) {
        return Some(Step::SetVoters(voters));
    }
    let mut learners = state.members.keys().filter(|disk| !state.voters.contains(disk));
    learners.find(|disk| image.broker_on(**disk).is_none()).map(|disk| Step::RemoveLearner(*disk))
}

fn better_voters(image: &Image, state: &QuorumState<'_>) -> Option<BTreeSet<DiskId>> {
    let is_fit = |broker: &&Broker| broker.is_live() && state.caught_up.contains(&broker.disk);
    let fit: Vec<_> = image.staying_brokers().filter(is_fit).map(|broker| broker.disk).collect();
    let score = |voters: &BTreeSet<DiskId>| {
        let brokers = voters.iter().filter_map(|disk| image.broker_on(*disk));
        let present: Vec<_> = brokers.filter(|broker| !state.long_gone.contains(&broker.id)).collect();
        let staying = || present.iter().filter(|broker| broker.leaving.is_none());
        let racks: BTreeSet<_> = staying().filter_map(|broker| broker.rack.name()).collect();
        // Of equals, those that include the leader spare an election.
        (present.len(), staying().count(), racks.len(), voters.contains(&state.leader))
    };
    let with = |voters: &BTreeSet<DiskId>, disk: &DiskId| voters.iter().chain([disk]).copied().collect();

    let wanted = voter_count(image.staying_brokers().count());
    // Founders that have yet to register keep their votes.
    if state.voters.len() > voter_count(image.expected_brokers()) {
        return fit.iter().map(|disk| BTreeSet::from([*disk])).max_by_key(score);
    }
    if state.voters.len() < wanted {
        let mut voters = state.voters.clone();
        while voters.len() < wanted {
            let additions = fit.iter().filter(|disk| !voters.contains(disk));
            voters = additions.map(|disk| with(&voters, disk)).max_by_key(score)?;
        }
        return Some(voters);
    }
    let is_leaving = |disk: DiskId| image.broker_on(disk).is_some_and(|broker| broker.leaving.is_some());
    let replaceable = state.voters.iter().filter(|voter| **voter != state.leader || is_leaving(**voter));
    let swaps = replaceable.flat_map(|leaving| {
        let staying = state.voters.iter().filter(|voter| *voter != leaving).copied().collect();
        let joining = fit.iter().filter(|disk| !state.voters.contains(disk));
        joining.map(move |joining| with(&staying, joining))
    });
    swaps.max_by_key(score).filter(|best| score(best) > score(state.voters))
}
