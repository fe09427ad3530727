use std::collections::BTreeSet;

use super::*;
use crate::voters::{QuorumState, Step, next_step};

/// Follows the steps from these voters until there are none, and returns the voters and members.
fn settle(cluster: &Cluster, voters: &[u128], long_gone: &[i32]) -> (Vec<u128>, Vec<u128>) {
    let mut voters: BTreeSet<_> = voters.iter().copied().map(DiskId).collect();
    let mut members: BTreeMap<_, _> = voters.iter().map(|disk| (*disk, "old address".to_string())).collect();
    let long_gone = &ids(long_gone).into_iter().collect();
    for _ in 0..20 {
        let caught_up = &members.keys().copied().collect();
        let state =
            QuorumState { leader: DiskId(0), voters: &voters, members: &members, caught_up, long_gone };
        match next_step(&cluster.image, &state) {
            Some(Step::Introduce(disk, address)) => drop(members.insert(disk, address)),
            Some(Step::RemoveLearner(disk)) => drop(members.remove(&disk)),
            Some(Step::SetVoters(next)) => voters = next,
            None => {
                return (
                    voters.iter().map(|disk| disk.0).collect(),
                    members.keys().map(|disk| disk.0).collect(),
                );
            }
        }
    }
    panic!("the quorum never settles");
}

#[test]
fn one_broker_votes_until_there_are_three() {
    assert_eq!(settle(&Cluster::of(2), &[0], &[]), (vec![0], vec![0, 1]));
    assert_eq!(settle(&Cluster::of(3), &[0], &[]), (vec![0, 1, 2], vec![0, 1, 2]));
}

#[test]
fn a_new_disk_takes_the_vote_of_the_one_it_replaces() {
    let mut cluster = Cluster::of(3);
    cluster.fence(2);
    let registration = Registration { disk: DiskId(99), ..cluster.registration(2, false) };
    cluster.start_as(registration);
    assert_eq!(settle(&cluster, &[0, 1, 2], &[]), (vec![0, 1, 99], vec![0, 1, 99]));
}

#[test]
fn voters_spread_over_racks_and_outlast_a_restart() {
    let mut cluster = Cluster::in_racks(4, 3);
    assert_eq!(settle(&cluster, &[0, 1, 3], &[]).0, [0, 1, 2]);
    cluster.fence(2);
    assert_eq!(settle(&cluster, &[0, 1, 2], &[]).0, [0, 1, 2]);
    assert_eq!(settle(&cluster, &[0, 1, 2], &[2]).0, [0, 1, 3]);
}

#[test]
fn brokers_that_leave_give_up_their_votes_even_as_leader() {
    let mut cluster = Cluster::of(5);
    cluster.drain(&[0, 4]);
    assert_eq!(settle(&cluster, &[0, 1, 4], &[]).0, [1, 2, 3]);
    cluster.drain(&[2, 3]);
    assert_eq!(settle(&cluster, &[0, 2, 3], &[]).0, [1]);
}

#[test]
fn founders_keep_their_votes_while_they_arrive() {
    let mut cluster = Cluster::of(1);
    cluster.submit(Command::SetPolicy(Policy { founders: 3, ..Policy::default() })).unwrap();
    assert_eq!(settle(&cluster, &[0, 1, 2], &[]).0, [0, 1, 2]);
}
