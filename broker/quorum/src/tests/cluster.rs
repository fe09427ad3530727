//! What a broker sees of a quorum whose members come, go and fail.

use std::time::Duration;

use super::faulty_disk::Faults;
use super::harness::{Cluster, disk, eventually, member};
use crate::{MAX_ENTRY_BYTES, Member, QuorumError};

#[tokio::test]
async fn the_leader_commits_and_the_others_refuse() {
    let mut cluster = Cluster::bootstrapped(3, 1000).await;
    cluster.write("one").await;
    cluster.agree().await;

    let (leader, follower) = (&cluster[cluster.leader().await], &cluster[cluster.follower().await]);
    assert_eq!(leader.quorum.propose(Vec::new()).await, Ok(false));
    assert_eq!(leader.quorum.confirm_leadership().await, Ok(()));
    assert_eq!(follower.quorum.propose(b"two".into()).await, Err(QuorumError::NotLeader));
    assert_eq!(follower.quorum.confirm_leadership().await, Err(QuorumError::NotLeader));
    assert_eq!(follower.quorum.add_learner(member(4)).await, Err(QuorumError::NotLeader));
    assert!(follower.quorum.caught_up().is_empty());
    assert_eq!(follower.status(), leader.status());
    assert_eq!(leader.status().voters, [1, 2, 3].map(disk).into());
}

#[tokio::test]
async fn a_dead_leader_is_replaced_and_catches_up() {
    let mut cluster = Cluster::bootstrapped(3, 1000).await;
    for round in 0..3 {
        cluster.write(format!("before {round}")).await;
        let old = cluster.leader().await;
        cluster.kill(old);
        let new = cluster.leader().await;
        assert_eq!(*cluster[new].text.bytes.lock(), cluster.written, "a leader in office is never stale");
        cluster.write(format!("after {round}")).await;
        cluster.start(old).await;
        cluster.agree().await;
    }
}

#[tokio::test]
async fn a_leader_without_a_majority_neither_commits_nor_confirms() {
    let mut cluster = Cluster::bootstrapped(3, 1000).await;
    cluster.write("kept").await;
    let old = cluster.leader().await;
    let others: Vec<u8> = (1..=3).filter(|&n| n != old).collect();
    others.iter().for_each(|&n| cluster.kill(n));
    let quorum = &cluster[old].quorum;
    let outcomes = tokio::join!(quorum.propose(b"lost".into()), quorum.confirm_leadership());
    assert_eq!(outcomes, (Err(QuorumError::Unavailable), Err(QuorumError::Unavailable)));
    assert_eq!(quorum.caught_up(), [disk(old)].into());

    cluster.kill(old);
    for n in others {
        cluster.start(n).await;
    }
    cluster.write("instead").await;
    cluster.start(old).await;
    cluster.agree().await;
}

#[tokio::test]
async fn a_cluster_restarts_whole_from_snapshots_and_logs() {
    for voters in [1, 3] {
        let mut cluster = Cluster::bootstrapped(voters, 8).await;
        for is_clean in [false, true, false] {
            for n in 0..21 {
                cluster.write(format!("{n},")).await;
            }
            for n in 1..=voters {
                if is_clean {
                    cluster[n].quorum.shutdown().await;
                    assert_eq!(cluster[n].quorum.propose(b"late".into()).await, Err(QuorumError::Stopped));
                    assert_eq!(cluster[n].status().fatal, None);
                }
                cluster.kill(n);
            }
            cluster.bootstrap(voters).await;
            let leader = &cluster[cluster.leader().await];
            assert_eq!(*leader.text.bytes.lock(), cluster.written);
            assert_eq!(*leader.text.restores.lock(), 1);
            cluster.agree().await;
        }
    }
}

#[tokio::test]
async fn a_clean_start_has_the_state_without_a_leader() {
    let mut cluster = Cluster::bootstrapped(3, 1000).await;
    cluster.write("known").await;
    cluster.agree().await;
    cluster[1].quorum.shutdown().await;
    (1..=3).for_each(|n| cluster.kill(n));
    cluster.start(1).await;
    assert_eq!(*cluster[1].text.bytes.lock(), b"known");
    assert_ne!(cluster[1].status().leader, Some(disk(1)));
    assert_eq!(cluster[1].status().members.len(), 3);
}

#[tokio::test]
async fn a_learner_joins_through_a_snapshot_and_takes_the_leaders_vote() {
    let mut cluster = Cluster::bootstrapped(3, 8).await;
    for n in 0..30 {
        cluster.write(vec![n; 40 << 10]).await;
    }
    let old = cluster.leader().await;
    let quorum = cluster[old].quorum.clone();
    eventually("the log is purged", || quorum.0.log.read(|log| log.purged)).await;
    let voters = (1..=4).filter(|&n| n != old).map(disk).collect::<std::collections::BTreeSet<_>>();
    assert!(matches!(quorum.set_voters(voters.clone()).await, Err(QuorumError::Invalid(_))));

    quorum.add_learner(member(4)).await.unwrap();
    assert!(!quorum.caught_up().contains(&disk(4)));
    cluster.start(4).await;
    cluster.caught_up(old, 4).await;
    cluster.agree().await;
    assert_eq!(*cluster[4].text.restores.lock(), 1);
    assert!(matches!(quorum.transfer_leadership(disk(4)).await, Err(QuorumError::Invalid(_))));

    quorum.set_voters(voters.clone()).await.unwrap();
    let new = cluster.leader().await;
    assert_ne!(new, old);
    let status = cluster[new].status();
    assert_eq!((status.voters, status.members.len(), status.joint), (voters, 4, false));
    cluster.write("to a learner too").await;
    cluster.agree().await;

    assert!(matches!(cluster[new].quorum.remove_learner(disk(4)).await, Err(QuorumError::Invalid(_))));
    cluster[new].quorum.remove_learner(disk(old)).await.unwrap();
    eventually("the learner is gone", || (cluster[new].status().members.len() == 3).then_some(())).await;
    cluster.kill(old);
    cluster.kill(4);
    cluster.start(4).await;
    cluster.write("after a restart").await;
    cluster.agree().await;
}

#[tokio::test]
async fn a_half_done_swap_is_to_end_without_the_voter_that_leaves() {
    let cluster = Cluster::bootstrapped(1, 1000).await;
    let quorum = cluster[cluster.leader().await].quorum.clone();
    quorum.add_learner(member(2)).await.unwrap();
    tokio::select! {
        outcome = quorum.set_voters([disk(2)].into()) => panic!("{outcome:?}"),
        () = eventually("the change is half done", || cluster[1].status().joint.then_some(())) => {}
    }
    let status = cluster[1].status();
    assert_eq!((status.next_voters, status.settled_voters), ([disk(2)].into(), [].into()));
}

#[tokio::test]
async fn a_half_done_change_of_voters_is_completed_by_the_next_leader() {
    let mut cluster = Cluster::bootstrapped(1, 1000).await;
    let quorum = cluster[cluster.leader().await].quorum.clone();
    quorum.add_learner(member(2)).await.unwrap();
    let voters = [1, 2].map(disk);
    // Member 2 is not running, so the joint configuration cannot commit.
    tokio::select! {
        outcome = quorum.set_voters(voters.into()) => panic!("{outcome:?}"),
        () = eventually("the change is half done", || cluster[1].status().joint.then_some(())) => {}
    }
    quorum.shutdown().await;
    cluster.kill(1);
    cluster.start(1).await;
    cluster.start(2).await;
    let leader = &cluster[cluster.leader().await];
    assert!(leader.status().joint);
    leader.quorum.set_voters(voters.into()).await.unwrap();
    eventually("the change is complete", || (!leader.status().joint).then_some(())).await;
    assert_eq!(leader.status().voters, voters.into());
}

#[tokio::test]
async fn leadership_goes_where_it_is_sent() {
    let mut cluster = Cluster::bootstrapped(3, 1000).await;
    for to in [1, 2, 3, 1] {
        cluster.write("entry").await;
        let leader = cluster.leader().await;
        cluster.caught_up(leader, to).await;
        cluster[leader].quorum.transfer_leadership(disk(to)).await.unwrap();
        assert_eq!(cluster.leader().await, to);
    }
    cluster.agree().await;
}

#[tokio::test]
async fn a_member_is_found_at_its_new_address() {
    let mut cluster = Cluster::bootstrapped(3, 1000).await;
    let (leader, moved) = (cluster.leader().await, cluster.follower().await);
    cluster.kill(moved);
    cluster.start(moved).await;
    let port = cluster.names.lock().remove(&member(moved).address).unwrap();
    cluster.names.lock().insert("elsewhere".into(), port);
    cluster[leader]
        .quorum
        .add_learner(Member { disk: disk(moved), address: "elsewhere".into() })
        .await
        .unwrap();
    cluster.write("entry").await;
    cluster.agree().await;
    let status = cluster[leader].status();
    assert_eq!((status.voters.len(), status.members[&disk(moved)].as_str()), (3, "elsewhere"));
}

#[tokio::test]
async fn a_member_restored_from_an_old_copy_is_refilled() {
    let mut cluster = Cluster::bootstrapped(3, 1000).await;
    cluster.write("old").await;
    cluster.agree().await;
    let restored = cluster.follower().await;
    let log = cluster.dir(restored).join("log");
    cluster.kill(restored);
    let copy = std::fs::read(&log).unwrap();
    cluster.start(restored).await;
    for _ in 0..3 {
        cluster.write("new").await;
        cluster.agree().await;
    }
    cluster.kill(restored);
    std::fs::write(&log, copy).unwrap();
    cluster.start(restored).await;
    cluster.agree().await;
}

#[tokio::test]
async fn a_hung_connection_is_replaced() {
    let mut cluster = Cluster::bootstrapped(1, 1000).await;
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    cluster.names.lock().insert(member(2).address, silent.local_addr().unwrap());
    cluster[cluster.leader().await].quorum.add_learner(member(2)).await.unwrap();
    let _held_open = silent.accept().await.unwrap();
    cluster.start(2).await;
    cluster.write("entry").await;
    cluster.agree().await;
}

#[tokio::test]
async fn slow_disks_elect_a_leader_and_take_the_largest_entries() {
    let mut cluster = Cluster::new(1000);
    for n in 1..=3 {
        cluster.disk(n).set(Faults { sync_time: Duration::from_millis(300), ..Faults::default() });
    }
    cluster.bootstrap(3).await;
    let leader = cluster.leader().await;
    let term = cluster[leader].status().term;
    for n in 0..3 {
        cluster.write(vec![n; MAX_ENTRY_BYTES]).await;
    }
    let too_large = MAX_ENTRY_BYTES + 1;
    assert_eq!(cluster.try_write(vec![0; too_large]).await, Err(QuorumError::TooLarge(too_large)));
    cluster[leader].quorum.confirm_leadership().await.unwrap();
    cluster.agree().await;
    assert_eq!(cluster[leader].status().term, term, "slow syncs caused an election");

    let log = cluster.dir(leader).join("log");
    let is_compacted = || (log.metadata().unwrap().len() < 2 * MAX_ENTRY_BYTES as u64).then_some(());
    eventually("three large entries have brought a snapshot", is_compacted).await;
    cluster.kill(leader);
    cluster.write("after an election").await;
}

#[tokio::test]
async fn a_full_disk_refuses_entries_but_restarts_and_elects() {
    let mut cluster = Cluster::bootstrapped(3, 8).await;
    cluster.write("first").await;
    cluster.agree().await;
    (1..=3).for_each(|n| cluster.disk(n).set(Faults { full: true, ..Faults::default() }));
    for _ in 0..30 {
        cluster.write(vec![1; 100 << 10]).await;
    }
    assert!(matches!(cluster.try_write(vec![2; 1 << 20]).await, Err(QuorumError::NoSpace(_))));

    (1..=3).for_each(|n| cluster.kill(n));
    cluster.bootstrap(3).await;
    cluster.write("a deletion").await;
    cluster.agree().await;
    assert!(!cluster.dir(1).join("snapshot").exists());

    (1..=3).for_each(|n| cluster.disk(n).set(Faults::default()));
    cluster.write(vec![2; 1 << 20]).await;
    eventually("the snapshot is tried again", || cluster.dir(1).join("snapshot").exists().then_some(()))
        .await;
    cluster.agree().await;
}

#[tokio::test]
async fn a_failed_sync_stops_the_member_for_good() {
    let mut cluster = Cluster::bootstrapped(3, 1000).await;
    let broken = cluster.leader().await;
    cluster.disk(broken).set(Faults { sync_fails: true, ..Faults::default() });
    // The followers may commit this without the leader.
    let _ = cluster[broken].quorum.propose(Vec::new()).await;
    let cause = eventually("the member stops", || cluster[broken].status().fatal).await;
    assert!(cause.contains("log: the device is gone"), "{cause}");
    cluster.disk(broken).set(Faults::default());
    assert_ne!(cluster.leader().await, broken);
    cluster.write("entry").await;
    assert!(cluster[broken].quorum.propose(b"entry".into()).await.is_err());
    cluster[broken].quorum.shutdown().await;
    assert_eq!(cluster[broken].status().fatal, Some(cause));
}

#[tokio::test]
async fn an_entry_that_cannot_be_applied_is_fatal() {
    let mut cluster = Cluster::bootstrapped(1, 1000).await;
    assert!(cluster.try_write("poison").await.is_err());
    let cause = eventually("the member stops", || cluster[1].status().fatal).await;
    assert!(cause.contains("the entry is poison"), "{cause}");
}
