//! One broker whose metadata has lost a topic that its logs still hold.

use tailrace_rpc::Peers;
use tailrace_rpc::admin::{AdminCall, SetAside, TakeBack};

use super::*;
use crate::faults::cut_power;
use crate::machine::PEER_PORT;
use crate::{deletions, quorum_files};

const MOMENT: Duration = Duration::from_millis(100);

/// Returns also the quorum's log from before the topic.
fn alone(seed: u64) -> Result<(Scene, Vec<u8>)> {
    let mut scene = Scene(World::new(Rng::with_seed(seed), 1, &[])?);
    scene.wait_for_brokers()?;
    let before = quorum_files::used_bytes(&scene.machines[0].disk);
    let topic = NewTopic::on(PLAIN, &[0]).config("flush.messages", "1");
    scene.act(async |stage| clients::create(&stage, [topic]).await)?;
    scene.values()?;
    scene.write(0, Acks::All, "first")?;
    scene.pass(5 * MOMENT)?;
    Ok((scene, before))
}

fn restart(scene: &mut Scene) -> Result<()> {
    scene.run_until(PATIENCE, |world| world.is_calm() && world.machines[0].process.is_some())?;
    // The observer believes no version below one that it has seen.
    scene.observed.lock().image.version = 0;
    scene.wait_for_brokers()
}

async fn admin<Q: AdminCall>(stage: Arc<Stage>, question: Q) -> Result<Q::Answer> {
    let (peers, address) =
        (Peers::new(Arc::new(stage.network.clone()), None), format!("{}:{PEER_PORT}", name(0)));
    let cluster = peers.client(&address, None).identify().await?.founding.map(|founding| founding.cluster);
    peers.client(&address, cluster).admin(question, false).await?.map_err(anyhow::Error::msg)
}

async fn take_back(stage: Arc<Stage>) -> Result<()> {
    admin(stage, TakeBack { topic: PLAIN.into(), ..TakeBack::default() }).await.map(drop)
}

fn ends_whole(mut scene: Scene) -> Result<()> {
    scene.act(take_back)??;
    assert_eq!(scene.values()?, ["first"]);
    assert_eq!(scene.write(0, Acks::All, "second")?, 1);
    let left = scene.act(async |stage| admin(stage, SetAside { topic: Some(PLAIN.into()) }).await)??;
    assert!(left.entries.is_empty(), "{left:?}");
    deletions::check(&scene)
}

#[test]
fn damage_anywhere_in_a_lone_brokers_quorum_log_loses_no_record() -> Result<()> {
    let mut lost_topics = 0;
    for seed in 0..12 {
        let (mut scene, _) = alone(seed)?;
        let bits = 1 + seed as usize % 2;
        quorum_files::strike(&mut scene, 0, MOMENT, bits);
        restart(&mut scene)?;
        assert!(bits > 1 || scene.partition().is_some(), "one bit cost a topic");
        lost_topics += usize::from(scene.partition().is_none());
        ends_whole(scene).with_context(|| format!("seed {seed}"))?;
    }
    assert!(lost_topics > 0, "the damage never bit");
    Ok(())
}

#[test]
fn a_take_back_can_lose_power_at_any_step_and_be_repeated() -> Result<()> {
    let (mut interrupted, mut finished) = (0, 0);
    for operations in (0..).step_by(4).take(30) {
        let (mut scene, before) = alone(operations)?;
        scene.kill(0, MOMENT);
        quorum_files::restore(&scene.machines[0].disk, &before)?;
        restart(&mut scene)?;
        assert!(scene.partition().is_none());

        scene.may_fail[0] += 1;
        scene.machines[0].disk.fail_after(operations);
        let attempt = scene.start(take_back);
        scene.run_until(10 * MOMENT, |_| attempt.borrow().is_some())?;
        *(if matches!(attempt.take(), Some(Ok(()))) { &mut finished } else { &mut interrupted }) += 1;
        cut_power(&mut scene, 0, MOMENT);
        restart(&mut scene)?;
        ends_whole(scene).with_context(|| format!("after {operations} operations"))?;
        if finished > 0 {
            break;
        }
    }
    assert!(interrupted > 5 && finished > 0, "{interrupted} were interrupted, and {finished} finished");
    Ok(())
}
