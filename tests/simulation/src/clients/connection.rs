//! One connection to a broker, and finding a partition's leader: [`Connection`].

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use tailrace_host::{Network, Stream};
use tailrace_metadata::encoding;
use tailrace_rig::{check, frame, topic_name};
use tailrace_rpc::admin::AdminCall;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::{Place, Stage};
use crate::machine::{CLIENT_PORT, name};

const ADMIN_KEY: i16 = 21586;
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
pub const REQUEST_TIMEOUT: Duration = Duration::from_millis(2500);

pub struct Connection(Box<dyn Stream>);

impl Connection {
    pub async fn to(stage: &Stage, broker: i32) -> Result<Connection> {
        ensure!(broker >= 0, "there is no such broker now");
        let address = format!("{}:{CLIENT_PORT}", name(broker as usize));
        Ok(Connection(timeout(CONNECT_TIMEOUT, stage.network.connect(&address)).await??))
    }

    pub async fn to_any(stage: &Stage) -> Result<Connection> {
        let broker = stage.rng.lock().usize(..stage.brokers);
        Connection::to(stage, broker as i32).await
    }

    /// Like a stock client, it ignores metadata with an older leader epoch than `epoch`.
    pub async fn to_leader(stage: &Stage, place: Place, epoch: &mut i32) -> Result<Connection> {
        let topic = Connection::to_any(stage).await?.topic(place.topic).await?;
        let partition = topic.partitions.get(place.index as usize).context("no partition")?;
        ensure!(partition.leader_epoch >= *epoch, "the metadata is stale");
        *epoch = partition.leader_epoch;
        Connection::to(stage, partition.leader_id.0).await
    }

    pub async fn topic(&mut self, name: &str) -> Result<MetadataResponseTopic> {
        let topic = MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request =
            MetadataRequest::default().with_topics(Some(vec![topic])).with_allow_auto_topic_creation(false);
        let topic = self.call(12, &request).await?.topics.pop().context("no topic")?;
        check(topic.error_code).map(|()| topic)
    }

    pub async fn to_coordinator(stage: &Stage, request: &FindCoordinatorRequest) -> Result<Connection> {
        let found = Connection::to_any(stage).await?.call(3, request).await?;
        check(found.error_code)?;
        Connection::to(stage, found.node_id.0).await
    }

    pub async fn call<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        self.send(version, request).await?;
        self.receive::<R>(version).await
    }

    pub async fn send<R: Request>(&mut self, version: i16, request: &R) -> Result<()> {
        Ok(timeout(REQUEST_TIMEOUT, self.0.write_all(&frame(version, request)?)).await??)
    }

    pub async fn receive<R: Request>(&mut self, version: i16) -> Result<R::Response> {
        let mut frame = self.read_frame().await?;
        ResponseHeader::decode(&mut frame, R::Response::header_version(version))?;
        R::Response::decode(&mut frame, version)
    }

    /// Asks as the `tailrace` command does.
    pub async fn admin<Q: AdminCall>(&mut self, question: Q) -> Result<Q::Answer> {
        let mut request = Vec::new();
        RequestHeader::default().with_request_api_key(ADMIN_KEY).encode(&mut request, 1)?;
        request.extend(encoding::encode(&question.into_request()));
        let frame = [&(request.len() as u32).to_be_bytes(), &request[..]].concat();
        timeout(REQUEST_TIMEOUT, self.0.write_all(&frame)).await??;
        let mut reply = self.read_frame().await?;
        ResponseHeader::decode(&mut reply, 0)?;
        encoding::decode::<Result<Q::Answer, String>>(&reply)?.map_err(anyhow::Error::msg)
    }

    async fn read_frame(&mut self) -> Result<Bytes> {
        let read = async {
            let mut frame = vec![0; self.0.read_u32().await? as usize];
            self.0.read_exact(&mut frame).await.map(|_| Bytes::from(frame))
        };
        Ok(timeout(REQUEST_TIMEOUT, read).await??)
    }
}
