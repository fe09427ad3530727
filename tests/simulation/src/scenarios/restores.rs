//! Disks that go back in time, and brokers that move.

use tailrace_rpc::{Peers, Trouble};

use super::*;
use crate::faults::{black_out, cut_from_brokers};
use crate::machine::PEER_PORT;

fn addresses(brokers: impl IntoIterator<Item = usize>) -> Vec<String> {
    brokers.into_iter().map(|broker| format!("{}:{PEER_PORT}", name(broker))).collect()
}

impl Scene {
    fn trouble_of(&mut self, broker: usize) -> Result<Option<Trouble>> {
        self.act(async move |stage| {
            let peers = Peers::new(Arc::new(stage.network.clone()), None);
            peers.client(&addresses([broker])[0], None).identify().await.ok()?.report?.trouble
        })
    }

    fn former_disks(&self) -> usize {
        self.observed.lock().image.retired_disks.len()
    }
}

#[test]
fn a_learner_keeps_a_restored_voter_from_electing_a_stale_one() -> Result<()> {
    let mut scene = Scene::new(&[0, 2, 1], &[])?;
    scene.kill(1, Duration::from_secs(12));
    let backup = scene.machines[0].disk.back_up();
    scene.wait_for_isr(&[0, 2])?;
    scene.write(0, Acks::All, "unknown to the copy")?;
    scene.pass(Duration::from_secs(2))?;
    scene.kill(2, FOR_GOOD);
    scene.kill(0, Duration::from_secs(1));
    scene.put_in(0, &backup);
    scene.pass(Duration::from_secs(20))?;
    assert_eq!(scene.trouble_of(0)?, Some(Trouble::Behind));
    assert_eq!(scene.former_disks(), 0);
    scene.end_faults();
    scene.pass(Duration::from_secs(10))?;
    assert_eq!(scene.former_disks(), 1);
    scene.ends_with(&["first", "unknown to the copy"])
}

#[test]
fn a_broker_that_runs_through_a_fork_keeps_its_history_until_that_is_chosen() -> Result<()> {
    let mut scene = Scene::new(&[0, 2, 1], &[])?;
    [1, A, B, C].into_iter().for_each(|broker| scene.kill(broker, Duration::from_secs(10)));
    let backup = scene.machines[0].disk.back_up();
    scene.wait_for_isr(&[0, 2])?;
    scene.write(0, Acks::All, "unknown to the copy")?;
    cut_from_brokers(&mut scene, 2, Duration::from_secs(20));
    scene.kill(0, Duration::from_secs(1));
    scene.put_in(0, &backup);
    scene.pass(Duration::from_secs(30))?;
    for broker in 0..=C {
        assert!(matches!(scene.trouble_of(broker)?, Some(Trouble::Forked(..))), "broker {broker}");
    }
    let losers = scene.act(async |stage| {
        Peers::new(Arc::new(stage.network.clone()), None).keep_history(&addresses(0..=C), id(2)).await
    })?;
    assert_eq!(losers, Ok([0, 1, A, B, C].map(id).into()));
    // The abandoned history may have counted further.
    scene.pass(Duration::from_secs(1))?;
    scene.observed.lock().image = Default::default();
    scene.pass(Duration::from_secs(10))?;
    scene.ends_with(&["first", "unknown to the copy"])
}

#[test]
fn power_cuts_in_the_middle_of_commits_raise_no_false_alarm() -> Result<()> {
    let mut scene = Scene::new(&[0, 1, 2], &[("flush.messages", "1")])?;
    for round in 0..8 {
        black_out(&mut scene, 0, Duration::from_millis(200));
        scene.pass(Duration::from_millis(500 + 190 * round))?;
    }
    scene.wait_for_brokers()?;
    assert_eq!(scene.former_disks(), 0);
    scene.ends_with(&["first"])
}
