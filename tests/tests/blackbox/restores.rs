//! Folders that have gone back in time, and the forks that they can cause.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use tailrace_tests::*;

/// Copies a broker's folder as a volume snapshot would: all as of one instant.
pub fn back_up(cluster: &mut Cluster, id: i32) -> Result<PathBuf> {
    let (copy, broker) = (cluster.data_dir().join(format!("backup-{id}")), &mut cluster[id]);
    let is_running = broker.process().is_ok();
    if is_running {
        broker.pause()?;
    }
    ensure!(Command::new("cp").arg("-a").arg(&broker.data_dir).arg(&copy).status()?.success(), "cp failed");
    if is_running {
        broker.resume()?;
    }
    Ok(copy)
}

/// Puts back a part of the copy, or with `""` all of it.
pub fn restore(broker: &Broker, copy: &Path, part: &str) -> Result<()> {
    let (from, to) = (copy.join(part), broker.data_dir.join(part));
    fs::remove_dir_all(&to)?;
    ensure!(Command::new("cp").arg("-a").arg(from.join(".")).arg(&to).status()?.success(), "cp failed");
    Ok(fs::remove_dir_all(copy)?)
}

/// The folders in which the broker keeps its former disks.
pub fn former_disks(broker: &Broker) -> Vec<PathBuf> {
    let kept = fs::read_dir(broker.data_dir.join("set-aside")).into_iter().flatten().flatten();
    kept.filter(|it| it.file_name().to_string_lossy().starts_with("disk-")).map(|it| it.path()).collect()
}

pub fn wait_until_unready(broker: &Broker, phrase: &str) -> Result<()> {
    wait::until(&format!("broker {} to say: {phrase}", broker.id), || {
        let answer = broker.get("/readyz").unwrap_or_else(|error| error.to_string());
        ensure!(answer.contains("503") && answer.contains(phrase), "{answer}");
        Ok(())
    })
}

fn recover(cluster: &Cluster, flags: &str) -> Result<Ran> {
    let peers: Vec<_> = cluster.brokers().iter().map(|broker| broker.ports.peer.as_str()).collect();
    tailrace(&format!("recover-quorum --peers {}{flags}", peers.join(",")))
}

fn write(cluster: &Cluster, topic: &str, value: &str) -> Result<()> {
    cluster.client().append(topic, 0, Batch::of([value])).map(drop)
}

/// Three voters, with a record in a topic on all and in one on each of brokers 0 and 1 alone.
fn cluster_with_records() -> Result<TestCluster> {
    let settings = ["broker.session.timeout.ms=2000", "broker.heartbeat.interval.ms=200"];
    let cluster = TestCluster::running(3, &settings)?;
    cluster.wait_for_voters()?;
    for (topic, replicas) in [("early", &[0, 1, 2][..]), ("only-0", &[0]), ("only-1", &[1])] {
        cluster.client().create(NewTopic::on(topic, replicas))?;
        write(&cluster, topic, "first")?;
    }
    Ok(cluster)
}

/// With broker 1 down, creates a topic and writes. Then stops the others.
fn go_on_without_broker_1(cluster: &mut Cluster) -> Result<()> {
    cluster.client().wait_for("early", "broker 1 to leave", |it| it.isr == [0, 2])?;
    cluster.client().create(NewTopic::on("late", &[0, 2]))?;
    write(cluster, "late", "first")?;
    write(cluster, "early", "second")?;
    cluster[0].terminate()?;
    cluster[2].terminate()
}

fn check_records(cluster: &Cluster, expected: &[(&str, &[&str])]) -> Result<()> {
    for (topic, values) in expected {
        cluster.client().wait_for(topic, "every replica to be in sync", Partition::is_whole)?;
        assert_eq!(cluster.client().values(topic, 0)?, *values, "{topic}");
    }
    cluster.wait_for_voters()
}

const WHOLE: &[(&str, &[&str])] =
    &[("early", &["first", "second"]), ("late", &["first"]), ("only-0", &["first"]), ("only-1", &["first"])];

#[test]
fn a_restored_folder_makes_no_quorum_with_a_stale_broker_that_can_tell() -> Result<()> {
    let mut cluster = cluster_with_records()?;
    cluster[0].terminate()?;
    let copy = back_up(&mut cluster, 0)?;
    cluster.start()?;
    cluster[1].terminate()?;
    go_on_without_broker_1(&mut cluster)?;
    restore(&cluster[0], &copy, "")?;

    cluster[0].spawn()?;
    cluster[1].spawn()?;
    wait_until_unready(&cluster[0], "gone back in time")?;
    assert_eq!(cluster[0].metric("tailrace_disk_behind")?, 1.0);
    // A restarted voter names its last controller until it has missed that one's heartbeats.
    wait::until("broker 1 to have no controller", || {
        ensure!(cluster[1].metric("tailrace_quorum_has_leader")? == 0.0, "it has one");
        Ok(())
    })?;
    assert!(cluster[1].get("/readyz").is_err() && former_disks(&cluster[0]).is_empty());
    cluster.start()?;
    check_records(&cluster, WHOLE)?;
    assert!(former_disks(&cluster[0])[0].join("quorum/log").exists());
    assert!(former_disks(&cluster[1]).is_empty() && former_disks(&cluster[2]).is_empty());
    Ok(())
}

#[test]
fn a_restored_quorum_folder_gives_itself_away() -> Result<()> {
    let mut cluster = cluster_with_records()?;
    cluster[1].kill()?;
    let copy = back_up(&mut cluster, 0)?;
    go_on_without_broker_1(&mut cluster)?;
    restore(&cluster[0], &copy, "quorum")?;

    cluster[0].spawn()?;
    wait_until_unready(&cluster[0], "gone back in time")?;
    cluster.start()?;
    check_records(&cluster, WHOLE)
}

#[test]
fn a_cluster_that_is_all_restored_from_one_cold_backup_starts() -> Result<()> {
    let mut cluster = cluster_with_records()?;
    cluster.kill_together(&[0, 1, 2])?;
    let copies = [back_up(&mut cluster, 0)?, back_up(&mut cluster, 1)?, back_up(&mut cluster, 2)?];
    cluster.start()?;
    write(&cluster, "early", "after the backup")?;
    cluster.kill_together(&[0, 1, 2])?;
    cluster.brokers().iter().zip(copies).try_for_each(|(broker, copy)| restore(broker, &copy, ""))?;

    cluster.start()?;
    check_records(&cluster, &[("early", &["first"]), ("only-0", &["first"])])?;
    assert!(cluster.brokers().iter().all(|broker| former_disks(broker).is_empty()));
    Ok(())
}

#[test]
fn with_most_voters_restored_the_whole_one_takes_over() -> Result<()> {
    let mut cluster = cluster_with_records()?;
    let copies = [back_up(&mut cluster, 0)?, back_up(&mut cluster, 1)?];
    cluster.client().create(NewTopic::on("late", &[2, 0, 1]))?;
    write(&cluster, "late", "first")?;
    write(&cluster, "early", "second")?;
    [1, 2, 0].into_iter().try_for_each(|id| cluster[id].terminate())?;
    cluster.brokers().iter().zip(copies).try_for_each(|(broker, copy)| restore(broker, &copy, ""))?;

    cluster[2].spawn()?;
    cluster[0].spawn()?;
    wait_until_unready(&cluster[0], "gone back in time")?;
    cluster.start()?;
    check_records(&cluster, WHOLE)
}

#[test]
fn a_restored_voter_beside_a_lost_one_waits_for_an_order() -> Result<()> {
    let mut cluster = cluster_with_records()?;
    let copy = back_up(&mut cluster, 0)?;
    cluster[1].terminate()?;
    go_on_without_broker_1(&mut cluster)?;
    restore(&cluster[0], &copy, "")?;
    cluster[1].wipe()?;
    cluster.brokers_mut().iter_mut().try_for_each(Broker::spawn)?;
    wait_until_unready(&cluster[0], "recover-quorum")?;
    wait::until("the order to be taken", || {
        let ran = recover(&cluster, "")?;
        ensure!(ran.status == 0 && ran.stderr.contains("broker 2 restarts"), "{}", ran.stderr);
        Ok(())
    })?;
    cluster.start()?;
    check_records(&cluster, &WHOLE[..3])
}

#[test]
fn a_voter_whose_quorum_log_is_cut_at_damage_refills() -> Result<()> {
    let mut cluster = cluster_with_records()?;
    cluster[0].terminate()?;
    crate::set_aside::damage_quorum_log(&cluster[0], 0xff, |bytes| bytes.len() / 2)?;
    cluster.start()?;
    assert_eq!(former_disks(&cluster[0]).len(), 1);
    check_records(&cluster, &[("early", &["first"]), ("only-0", &["first"])])
}

#[test]
fn a_copy_from_before_the_cluster_grew_hears_of_the_others_before_it_leads() -> Result<()> {
    let mut cluster = TestCluster::plan(1, &[])?;
    // By a name, since a broker at a loopback IP does not wait.
    let address = cluster[0].ports.peer.replace("127.0.0.1", "localhost");
    cluster[0].flags.push(format!("--peer-advertise={address}"));
    cluster.start()?;
    cluster.client().create(NewTopic::on("only-0", &[0]))?;
    write(&cluster, "only-0", "first")?;
    let copy = back_up(&mut cluster, 0)?;
    for _ in 0..2 {
        cluster.add()?.flags.push(format!("--peers={address}"));
    }
    cluster.start()?;
    cluster.wait_for_voters()?;
    cluster.client().create(NewTopic::on("late", &[1, 2, 0]))?;
    write(&cluster, "late", "first")?;
    cluster[0].terminate()?;
    restore(&cluster[0], &copy, "")?;

    cluster.start()?;
    assert_eq!(former_disks(&cluster[0]).len(), 1);
    check_records(&cluster, &WHOLE[1..3])
}

#[test]
fn a_copy_of_a_replaced_disk_has_its_logs_set_aside_even_if_it_has_gone_back_too() -> Result<()> {
    let mut cluster = cluster_with_records()?;
    for is_cut in [false, true] {
        let topic = format!("cut-{is_cut}");
        cluster.client().create(NewTopic::on(&topic, &[0]))?;
        write(&cluster, &topic, "first")?;
        cluster[0].terminate()?;
        let copy = back_up(&mut cluster, 0)?;
        cluster[0].wipe()?;
        cluster.start()?;
        cluster.wait_for_voters()?;
        cluster[0].terminate()?;
        restore(&cluster[0], &copy, "")?;
        if is_cut {
            crate::set_aside::damage_quorum_log(&cluster[0], 0xff, |bytes| bytes.len() / 2)?;
        }

        cluster.start()?;
        check_records(&cluster, &[("early", &["first"]), (&topic, &[])])?;
        let (bootstrap, back) = (cluster.client().bootstrap(), format!("{topic}-back"));
        let ran = tailrace(&format!("set-aside take-back {topic} --as {back} -b {bootstrap}"))?;
        assert_eq!(ran.status, 0, "{}", ran.stderr);
        check_records(&cluster, &[(&back, &["first"])])?;
    }
    Ok(())
}

/// Broker 1 stops before the copy is made, so it cannot tell. Both sides then write at the same offsets.
/// The side that is whole holds this many more `elections`.
fn forked(elections: usize) -> Result<TestCluster> {
    let mut cluster = cluster_with_records()?;
    cluster[1].kill()?;
    let copy = back_up(&mut cluster, 0)?;
    go_on_without_broker_1(&mut cluster)?;
    for _ in 0..elections {
        [0, 2].into_iter().try_for_each(|id| cluster[id].spawn())?;
        [0, 2].into_iter().try_for_each(|id| cluster[id].wait_ready())?;
        [0, 2].into_iter().try_for_each(|id| cluster[id].terminate())?;
    }
    restore(&cluster[0], &copy, "")?;
    cluster[0].spawn()?;
    cluster[1].spawn()?;
    cluster.client().wait_for("only-1", "a leader", Partition::is_whole)?;
    cluster.client().create(NewTopic::on("forked", &[0, 1]))?;
    write(&cluster, "forked", "first")?;
    write(&cluster, "only-1", "second")?;

    cluster[2].spawn()?;
    for broker in cluster.brokers() {
        wait_until_unready(broker, "the metadata has forked")?;
        wait::until("the metric and the log", || {
            ensure!(broker.metric("tailrace_metadata_forked")? == 1.0, "the metric is 0");
            ensure!(
                fs::read_to_string(&broker.log)?.contains("the metadata has forked"),
                "the log is silent"
            );
            Ok(())
        })?;
    }
    wait_for_both_sides(&cluster)?;
    Ok(cluster)
}

fn wait_for_both_sides(cluster: &Cluster) -> Result<()> {
    wait::until("a description of both sides", || {
        let Ran { status, stderr, .. } = recover(cluster, "")?;
        ensure!(status == 1 && stderr.contains("side: late") && stderr.contains("side: forked"), "{stderr}");
        Ok(())
    })
}

fn logs_set_aside(broker: &Broker) -> Result<usize> {
    Ok(fs::read_dir(former_disks(broker)[0].join("logs"))?.flatten().filter(|it| it.path().is_dir()).count())
}

fn keep(cluster: &mut Cluster, id: i32) -> Result<()> {
    // A starting broker tells of the fork before it has opened the quorum's log.
    wait_for_both_sides(cluster)?;
    let ran = recover(cluster, &format!(" --keep {id}"))?;
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    cluster.start()
}

#[test]
fn a_fork_stops_every_broker_until_the_whole_history_is_chosen() -> Result<()> {
    let mut cluster = forked(0)?;
    // Neither a restart nor the other side's absence ends it.
    cluster.kill_together(&[0, 1, 2])?;
    for id in [0, 1] {
        cluster[id].spawn()?;
        wait_until_unready(&cluster[id], "the metadata has forked")?;
    }
    cluster[2].spawn()?;
    wait_until_unready(&cluster[2], "the metadata has forked")?;

    keep(&mut cluster, 2)?;
    write(&cluster, "only-1", "third")?;
    check_records(&cluster, &[&WHOLE[..3], &[("only-1", &["first", "second", "third"])]].concat())?;
    assert!(cluster.client().new_producer()?.id >= 1_000_000_000, "the other side may have used lower ids");
    for id in [0, 1] {
        assert_eq!(logs_set_aside(&cluster[id])?, 2, "broker {id} must keep its logs of early and forked");
    }
    Ok(())
}

#[test]
fn the_side_of_a_fork_that_has_a_majority_can_be_chosen_too() -> Result<()> {
    let mut cluster = forked(0)?;
    keep(&mut cluster, 1)?;
    check_records(
        &cluster,
        &[("early", &["first"]), ("forked", &["first"]), ("only-1", &["first", "second"])],
    )?;
    assert_eq!(logs_set_aside(&cluster[2])?, 2);
    Ok(())
}

#[test]
fn the_side_with_the_restored_folder_can_be_chosen_though_the_other_has_the_higher_term() -> Result<()> {
    let mut cluster = forked(3)?;
    keep(&mut cluster, 1)?;
    check_records(
        &cluster,
        &[
            ("early", &["first"]),
            ("forked", &["first"]),
            ("only-0", &["first"]),
            ("only-1", &["first", "second"]),
        ],
    )
}
