//! The cluster as a whole: its brokers, its quorum and its format, and this broker's data folder.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use tailrace_host::Space;
use tailrace_metadata as metadata;
use tailrace_metadata::acls::Operation::{Alter, Describe};
use tailrace_metadata::{Command, Image};
use tailrace_partition::{ApiError, refuse};
use tailrace_types::{BrokerId, ClusterId, Timestamp};
use tailrace_wire::TopicRef;
use tokio::time::Instant;

use super::Ops;
use super::authorizer::Checked;
use super::changes::ChangeOptions;
use crate::cluster::controller;
use crate::services::auth::Principal;

pub struct ClusterInfo {
    pub id: ClusterId,
    /// Where clients should send administration.
    pub controller: BrokerId,
    pub image: Arc<Image>,
}

pub struct Quorum {
    pub controller: Option<BrokerId>,
    pub term: u64,
    /// How many commits there are.
    pub version: u64,
    pub members: Vec<QuorumMember>,
}

pub struct QuorumMember {
    pub broker: metadata::Broker,
    pub votes: bool,
    /// How many commits it has applied, and when it said so. `None` if it gave no answer.
    pub progress: Option<(u64, Timestamp)>,
}

pub struct LogDir {
    pub path: String,
    pub topics: Vec<TopicSizes>,
    pub space: io::Result<Space>,
}

/// A topic, and its partitions here with their bytes.
type TopicSizes = (Arc<str>, Vec<(i32, u64)>);

impl Ops {
    /// Anyone may know it.
    pub fn describe_cluster(&self) -> ClusterInfo {
        let image = self.broker.env.image();
        ClusterInfo {
            id: self.broker.cluster,
            controller: controller::id_for_clients(&self.broker.node, &image),
            image,
        }
    }

    pub async fn describe_quorum(
        &self,
        principal: &Principal,
        request: Result<(), ResponseError>,
        deadline: Instant,
    ) -> Result<Quorum, ResponseError> {
        self.authorizer(principal).on_cluster(Describe).and(request)?;
        let (node, image) =
            (&self.broker.node, self.current_image(deadline).await.map_err(|refused| refused.error)?);
        let (status, controller, version) =
            (node.quorum_status.borrow().clone(), controller::id(node, &image), image.version);
        let members = image.brokers.values().map(|broker| async {
            let described = node.env.peer(&broker.peer_address).describe(Some(version), Duration::ZERO).await;
            let applied =
                described.ok().map(|it| it.image.map_or(version, |image| image.version.min(version)));
            let progress = applied.map(|applied| (applied, node.env.now()));
            QuorumMember { broker: broker.clone(), votes: status.voters.contains(&broker.disk), progress }
        });
        Ok(Quorum { controller, term: status.term, version, members: join_all(members).await })
    }

    /// Finalizes an upgrade. `None` asks for no change.
    pub async fn finalize_format(
        &self,
        principal: &Principal,
        format: Result<Option<u16>, ApiError>,
        options: ChangeOptions,
    ) -> Result<(), ApiError> {
        self.authorizer(principal).on_cluster(Alter)?;
        let Some(command) = format?.map(Command::Finalize) else { return Ok(()) };
        let command = if options.validate_only { Command::Validate(command.into()) } else { command };
        match self.broker.submit_one(command, options.deadline).await {
            Err(ApiError { error: ResponseError::InvalidRequest, message }) => {
                refuse(ResponseError::InvalidUpdateVersion, message)
            }
            other => other.map(drop),
        }
    }

    /// With `None`, of all partitions here.
    pub async fn describe_log_dir(
        &self,
        principal: &Principal,
        asked: Option<BTreeSet<(&str, i32)>>,
    ) -> Result<LogDir, ResponseError> {
        self.authorizer(principal).on_cluster(Describe)?;
        let (metadata, node) = (self.broker.metadata(), self.broker.node.clone());
        let topics = metadata.image.topics().map(|topic| {
            let held = topic.partitions().filter_map(|(id, _)| metadata.replica(id));
            let wanted = held
                .filter(|it| asked.as_ref().is_none_or(|asked| asked.contains(&(&*topic.name, it.id.index))));
            (
                topic.name.clone(),
                Vec::from_iter(wanted.map(|it| (it.id.index, it.with_log(|log| log.size_bytes())))),
            )
        });
        let topics = topics.filter(|(_, partitions)| !partitions.is_empty()).collect();
        let space = self.broker.env.host.blocking(move || node.env.host.disk.space(&node.options.data_dir));
        Ok(LogDir { path: self.log_dir(), topics, space: space.await })
    }

    /// Each is a folder, a topic and a partition. A broker has one folder, so a replica can only stay in it.
    pub fn move_to_log_dirs<'a>(
        &self,
        principal: &Principal,
        moves: impl Iterator<Item = (&'a str, &'a str, i32)>,
    ) -> Vec<Checked> {
        let (checked, metadata, own) =
            (self.authorizer(principal).on_cluster(Alter), self.broker.metadata(), self.log_dir());
        let stay = |(folder, topic, index): (&str, &str, i32)| match checked
            .and(metadata.held(&TopicRef::Name(topic.into()), index))
        {
            _ if checked.is_ok() && folder != own => Err(ResponseError::LogDirNotFound),
            Err(ResponseError::NotLeaderOrFollower) => Err(ResponseError::ReplicaNotAvailable),
            held => held.map(drop),
        };
        moves.map(stay).collect()
    }

    /// As tools name it.
    pub(super) fn log_dir(&self) -> String {
        let folder = &self.broker.node.options.data_dir;
        std::path::absolute(folder).as_ref().unwrap_or(folder).display().to_string()
    }
}
