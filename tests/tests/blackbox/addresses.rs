//! Brokers on new peer addresses, and folders that do not belong where they are started.

use std::collections::BTreeMap;
use std::fs;
use std::mem::swap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tailrace_tests::*;

use crate::restores::wait_until_unready;

/// Gives every broker's next start the peer addresses that the brokers have now.
pub fn update_peers(cluster: &mut Cluster) {
    let peers: Vec<_> = cluster.brokers().iter().map(|broker| broker.ports.peer.clone()).collect();
    for broker in cluster.brokers_mut() {
        broker.flags.retain(|flag| !flag.starts_with("--peers="));
        broker.flags.push(format!("--peers={}", peers.join(",")));
    }
}

pub fn cluster_id(cluster: &Cluster) -> Result<String> {
    Ok(cluster.client().connect()?.metadata(&[])?.cluster_id.context("there is no cluster id")?.to_string())
}

/// A second cluster, with logs of its own.
pub fn plan_another(size: usize) -> Result<Cluster> {
    Cluster::plan(program()?, &log_dir()?.join("other"), size, &[])
}

fn files(dir: &Path) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        found.extend(if path.is_dir() { files(&path)? } else { [(path.clone(), fs::read(&path)?)].into() });
    }
    Ok(found)
}

/// Starts a stopped broker on this folder. It must exit with all of `words`, and change no file.
pub fn check_refused(broker: &mut Broker, folder: &Path, words: &[&str]) -> Result<()> {
    let (before, log) = (files(folder)?, log_dir()?.join("refused.log"));
    fs::write(&log, "")?;
    let own = std::mem::replace(&mut broker.data_dir, folder.into());
    let mut command = broker.command();
    broker.data_dir = own;
    let exit = Process::spawn(&mut command, &log)?.wait()?;
    let message = fs::read_to_string(log)?;
    ensure!(exit.code() == Some(1) && words.iter().all(|word| message.contains(word)), "{exit}: {message}");
    ensure!(files(folder)? == before, "the folder has changed");
    Ok(())
}

fn with_a_record(cluster: &mut Cluster) -> Result<()> {
    cluster.start()?;
    cluster.client().create(NewTopic::new("t", 1))?;
    cluster.client().append("t", 0, Batch::of(["0"])).map(drop)
}

/// The metadata can change, and the records are there.
fn check_works(cluster: &Cluster, records: usize) -> Result<()> {
    let client = cluster.client();
    client.create(NewTopic::new(&format!("after-{records}"), 1).replicas(1))?;
    client.append("t", 0, Batch::of([records.to_string()]))?;
    assert_eq!(client.values("t", 0)?, Vec::from_iter((0..=records).map(|n| n.to_string())));
    Ok(())
}

#[test]
fn brokers_form_a_quorum_on_new_peer_addresses() -> Result<()> {
    let mut cluster = TestCluster::plan(3, &[])?;
    with_a_record(&mut cluster)?;
    let mut reserved = Vec::new();
    for (records, moved) in (1..).zip([&[0, 1, 2][..], &[0, 2], &[1]]) {
        cluster.kill_together(moved)?;
        for &id in moved {
            let mut ports = Ports::reserve()?;
            swap(&mut cluster[id].ports.peer, &mut ports.peer);
            reserved.push(ports);
        }
        update_peers(&mut cluster);
        cluster.start()?;
        cluster.client().wait_for("t", "every replica to be in sync", Partition::is_whole)?;
        check_works(&cluster, records)?;
    }
    Ok(())
}

#[test]
fn brokers_form_a_quorum_on_one_anothers_peer_addresses() -> Result<()> {
    let mut cluster = TestCluster::plan(3, &[])?;
    with_a_record(&mut cluster)?;
    cluster.kill_together(&[0, 1, 2])?;
    let [first, second, third] = cluster.brokers_mut() else { unreachable!() };
    swap(&mut first.ports.peer, &mut second.ports.peer);
    swap(&mut first.ports.peer, &mut third.ports.peer);
    cluster.start()?;
    cluster.client().wait_for("t", "every replica to be in sync", Partition::is_whole)?;
    check_works(&cluster, 1)
}

#[test]
fn a_folder_of_another_cluster_is_refused_and_disturbs_neither() -> Result<()> {
    let (mut ours, mut theirs) = (TestCluster::plan(3, &[])?, plan_another(3)?);
    with_a_record(&mut ours)?;
    with_a_record(&mut theirs)?;
    let (our_id, their_id) = (cluster_id(&ours)?, cluster_id(&theirs)?);
    let folder = crate::restores::back_up(&mut theirs, 0)?;
    ours[0].terminate()?;
    check_refused(&mut ours[0], &folder, &[&our_id, &their_id, "--peers"])?;

    // With none of its peers up, it waits for them rather than join the cluster that it can reach.
    theirs[0].terminate()?;
    ours.kill_together(&[1, 2])?;
    let own = std::mem::replace(&mut ours[0].data_dir, folder);
    ours[0].spawn()?;
    wait_until_unready(&ours[0], "new to its --peers")?;
    ours[1].spawn()?;
    ours[2].spawn()?;
    ensure!(ours[0].wait_stopped().is_err(), "it must exit with an error");
    [1, 2].into_iter().try_for_each(|id| ours[id].wait_ready())?;
    check_works(&ours, 1)?;

    ours[0].data_dir = own;
    ours.start()?;
    theirs.start()?;
    check_works(&theirs, 1)
}

#[test]
fn a_folder_of_a_cluster_without_peers_is_refused_by_other_peers_and_joined_by_blank_ones() -> Result<()> {
    let (mut ours, mut single) = (TestCluster::running(3, &[])?, plan_another(1)?);
    with_a_record(&mut single)?;
    let single_id = cluster_id(&single)?;
    single[0].terminate()?;
    ours[0].terminate()?;
    let our_id = cluster_id(&ours)?;
    check_refused(&mut ours[0], &single[0].data_dir, &[&our_id, &single_id])?;

    single.add()?;
    single.add()?;
    update_peers(&mut single);
    single.start()?;
    assert_eq!(cluster_id(&single)?, single_id);
    check_works(&single, 1)
}

#[test]
fn a_copy_of_a_running_brokers_folder_is_refused() -> Result<()> {
    let mut cluster = TestCluster::plan(3, &[])?;
    with_a_record(&mut cluster)?;
    let (folder, original) = (crate::restores::back_up(&mut cluster, 1)?, cluster[1].ports.peer.clone());
    let beside = cluster.add()?;
    beside.id = 1;
    check_refused(beside, &folder, &["is a copy", &original])?;
    beside.flags.retain(|flag| !flag.starts_with("--peers="));
    check_refused(beside, &folder, &["is a copy", &original])?;
    cluster.check_alive()?;
    check_works(&cluster, 1)
}

#[test]
fn one_stranger_among_the_peers_stops_no_broker() -> Result<()> {
    let (mut ours, mut stranger) = (TestCluster::plan(3, &[])?, plan_another(1)?);
    with_a_record(&mut ours)?;
    ours.kill_together(&[0, 1, 2])?;
    stranger[0].ports.peer = ours[0].ports.peer.clone();
    stranger.start()?;
    ours[1].spawn()?;
    wait_until_unready(&ours[1], "waiting for another voter")?;
    ours[2].spawn()?;
    // Broker 0 may hold records that the others lack, so only the metadata goes on.
    wait::until("a controller", || ours.client().create(NewTopic::on("later", &[1, 2])))?;

    // Nor does a new broker join the stranger, though that comes first among its peers.
    let id = cluster_id(&ours)?;
    let newcomer = ours.add()?;
    newcomer.spawn()?;
    newcomer.wait_ready()?;
    assert_eq!(newcomer.connect()?.metadata(&[])?.cluster_id.as_deref(), Some(&*id));
    stranger.check_alive()
}
