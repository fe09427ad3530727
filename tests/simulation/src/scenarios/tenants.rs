//! What the operator has recorded holds through faults, with no operator there.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{CreateTopicsRequest, MetadataRequest};
use tailrace_metadata::Command;
use tailrace_metadata::owners::{Owned, Owner};
use tailrace_metadata::tenants::{Limits, Tenants};
use tailrace_rig::topic_name;
use tailrace_rpc::Peers;

use super::*;
use crate::faults::{cut_power, wipe};
use crate::machine::PEER_PORT;

impl Scene {
    fn submit(&mut self, commands: Vec<Command>) -> Result<()> {
        self.act(async move |stage| {
            let (peers, address) =
                (Peers::new(Arc::new(stage.network.clone()), None), format!("{}:{PEER_PORT}", name(0)));
            let cluster = peers.client(&address, None).identify().await?.founding.map(|it| it.cluster);
            let decided = peers.client(&address, cluster).submit(&commands).await?;
            decided.results.into_iter().try_for_each(|result| Ok(result.map(drop)?))
        })?
    }

    fn has_topic(&self, name: &str) -> bool {
        self.observed.lock().image.topic_named(name).is_some()
    }
}

fn mention(topics: &[&str]) -> MetadataRequest {
    let topics =
        topics.iter().map(|topic| MetadataRequestTopic::default().with_name(Some(topic_name(topic))));
    MetadataRequest::default().with_topics(Some(topics.collect())).with_allow_auto_topic_creation(true)
}

fn claim(topic: &str) -> Command {
    let owner = Owner { namespace: "shop".into(), name: topic.into(), ..Owner::default() };
    Command::SetOwner(Owned::Topic, topic.into(), Some(owner))
}

#[test]
fn a_broker_that_has_not_heard_of_a_claim_cannot_create_the_topic() -> Result<()> {
    let mut scene = Scene::new(&[A, B], &[])?;
    (0..C).for_each(|other| scene.hold(&name(C), &name(other), Duration::from_millis(400)));
    scene.submit(vec![claim("claimed")])?;
    scene.pass(Duration::from_millis(50))?;
    let versions = scene.observed.lock().versions.clone();
    assert!(versions[&C] < versions[&0], "it has heard already");
    scene.call(C, 12, mention(&["claimed", "free"]))?;
    scene.pass(Duration::from_secs(5))?;
    assert_eq!(["claimed", "free"].map(|topic| scene.has_topic(topic)), [false, true]);
    scene.ends_with(&["first"])
}

#[test]
fn claims_and_limits_outlast_a_lost_disk_and_a_power_cut_of_every_voter() -> Result<()> {
    let mut scene = Scene::new(&[A, B, C], &[])?;
    let limits = Limits {
        max_partitions: Some(4),
        replicas: 3..=3,
        max_retention_ms: None,
        bytes_per_second: [].into(),
    };
    let (prefixes, limits) = ([("shop.".into(), "shop".into())].into(), [("shop".into(), limits)].into());
    scene.submit(vec![
        Command::SetTenants(Tenants { prefixes, limits, ..Tenants::default() }),
        claim("claimed"),
    ])?;
    (0..A).for_each(|voter| cut_power(&mut scene, voter, Duration::from_secs(1)));
    scene.pass(Duration::from_secs(10))?;
    wipe(&mut scene, 1, Duration::from_secs(1));
    scene.pass(Duration::from_secs(15))?;
    scene.wait_for_brokers()?;

    let mut codes = Vec::new();
    for broker in 0..=C {
        scene.call(broker, 12, mention(&["claimed"]))?;
        let topics = vec![NewTopic::new(&format!("shop.{broker}"), 2).0];
        let request = CreateTopicsRequest::default().with_timeout_ms(2000).with_topics(topics);
        codes.push(scene.call(broker, 7, request)?.topics[0].error_code);
    }
    let over = ResponseError::PolicyViolation.code();
    assert_eq!((codes, scene.has_topic("claimed")), (vec![0, 0, over, over, over, over], false));
    scene.ends_with(&["first"])
}
