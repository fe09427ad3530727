//! Creating the topics, and watching the cluster's metadata as an operator would.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::CreateTopicsRequest;
use parking_lot::Mutex;
use tailrace_metadata::Image;
use tailrace_rig::{NewTopic, check};
use tailrace_rpc::Peers;
use tailrace_settings::remote::STORAGE_ENABLE;
use tailrace_types::BrokerId;
use tokio::time::sleep;

use super::{BRIEF, FLUSHED, LEDGER, PLAIN, Stage, TABLE};
use crate::machine::name;
use crate::network::Network;

pub async fn create_topics(stage: &Stage) {
    let topic = |name, partitions| NewTopic::new(name, partitions).replicas(3);
    let topics = [
        topic(PLAIN, 2).config("segment.ms", "7000").config("compression.type", "uncompressed"),
        topic(FLUSHED, 1).config("flush.messages", "1").config("segment.ms", "5000"),
        topic(BRIEF, 1).config("segment.ms", "700").config("retention.ms", "2000"),
        topic(LEDGER, 2).config("compression.type", "uncompressed"),
        topic(TABLE, 1).config("cleanup.policy", "compact").config("segment.ms", "700"),
    ];
    create(stage, topics).await;
}

pub async fn create(stage: &Stage, topics: impl IntoIterator<Item = NewTopic>) {
    let is_tiered = |topic: &NewTopic| stage.tiered.contains(&topic.0.name.as_str());
    let topics = topics.into_iter().map(|it| if is_tiered(&it) { tiered(it).0 } else { it.0 }).collect();
    let request = CreateTopicsRequest::default().with_timeout_ms(2000).with_topics(topics);
    let create = async || {
        let codes = stage
            .any_broker()
            .await?
            .call(7, &request)
            .await?
            .topics
            .into_iter()
            .map(|topic| topic.error_code);
        codes.filter(|code| *code != ResponseError::TopicAlreadyExists.code()).try_for_each(check)
    };
    stage.insist(create).await;
}

fn tiered(mut topic: NewTopic) -> NewTopic {
    topic.0.configs.retain(|config| config.name.as_str() != "segment.ms");
    topic.config(STORAGE_ENABLE, "true").config("local.retention.ms", "300").config("segment.ms", "700")
}

/// The newest metadata that any broker has shown.
#[derive(Default)]
pub struct Observed {
    pub image: Image,
    pub controller: Option<BrokerId>,
    /// The voters whose disks are still in service, by the controller's word.
    pub voters: usize,
    /// The version that each broker has last shown.
    pub versions: BTreeMap<usize, u64>,
}

/// Watches one broker for ever.
pub async fn observe(
    network: Network,
    broker: usize,
    ports: Arc<Mutex<Vec<u16>>>,
    observed: Arc<Mutex<Observed>>,
) {
    let peers = Peers::new(Arc::new(network), None);
    let watch = async || -> Result<()> {
        let address = format!("{}:{}", name(broker), ports.lock()[broker]);
        let cluster =
            peers.client(&address, None).identify().await?.founding.map(|founding| founding.cluster);
        let (client, mut version) = (peers.client(&address, cluster), None);
        loop {
            let description = client.describe(version, Duration::from_secs(1)).await?;
            let mut observed = observed.lock();
            if let Some(image) = description.image {
                version = Some(image.version);
                observed.versions.insert(broker, image.version);
                if image.version > observed.image.version {
                    (observed.image, observed.voters) = (image, 0);
                }
            }
            if version == Some(observed.image.version)
                && description.controller == Some(BrokerId(broker as i32))
            {
                (observed.controller, observed.voters) = (description.controller, description.voters.len());
            }
        }
    };
    loop {
        watch().await.ok();
        sleep(Duration::from_millis(300)).await;
    }
}
