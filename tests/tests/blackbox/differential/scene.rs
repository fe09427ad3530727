//! One script at one version against one cluster, and the record of its replies: [`Scene`].

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::Debug;
use std::io::{self, ErrorKind};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError::{ConcurrentTransactions, CoordinatorLoadInProgress};
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{ApiKey, BrokerId, TopicName};
use kafka_protocol::protocol::{Request, StrBytes};
use tailrace_tests::*;

use super::mask::{Mask, OWNED};
use super::tree::Tree;

/// The roles of the brokers for each topic that [`Scene::topic`] makes.
pub const LEADER: i32 = 0;
pub const FOLLOWER: i32 = 1;
pub const BYSTANDER: i32 = 2;

/// A topic of two empty partitions, for the scripts that write no records.
pub const COMMON: &str = "common";
/// A topic that nothing creates.
pub const MISSING: &str = "missing";
/// The label of the error that ended a script early.
pub const BROKE_OFF: &str = "the script broke off";

/// For a change to reach the broker that is asked.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Exchange {
    pub script: String,
    pub version: i16,
    pub label: String,
    pub reply: Tree,
}

/// What the scenes on one cluster share.
pub struct Stage {
    pub client: Client,
    pub common: Topic,
    pub group_coordinator: i32,
    pub transaction_coordinator: i32,
    addresses: BTreeMap<i32, String>,
    /// Kafka checks concurrent transactional writes together, and words each refusal for the
    /// version of whichever came first. So they take turns.
    checking: Mutex<()>,
}

#[derive(Clone)]
pub struct Topic {
    pub name: String,
    /// For its id.
    pub listed: MetadataResponseTopic,
}

impl Topic {
    pub fn wire(&self) -> TopicName {
        topic_name(&self.name)
    }
}

impl Stage {
    pub fn set(client: &Client) -> Result<Stage> {
        let common = create(client, COMMON, &[])?;
        let brokers = client.connect()?.metadata(&[])?.brokers;
        let addresses = brokers.iter().map(|it| (it.node_id.0, format!("{}:{}", it.host, it.port))).collect();
        let group_coordinator = Group::find(client, "any", COMMON)?.coordinator;
        let transaction_coordinator = wait::until("the coordinator of transactions", || {
            let found = client.connect()?.call(3, &transaction::find_coordinator("any"))?;
            check(found.error_code).map(|()| found.node_id.0)
        })?;
        for internal in ["__consumer_offsets", "__transaction_state"] {
            client.wait_for(internal, "leaders", Partition::is_whole)?;
            client.leader(internal, 0)?;
        }
        Ok(Stage {
            client: client.clone(),
            common,
            group_coordinator,
            transaction_coordinator,
            addresses,
            checking: Mutex::default(),
        })
    }
}

fn create(client: &Client, name: &str, configs: &[(&str, &str)]) -> Result<Topic> {
    let mut topic =
        configs.iter().fold(NewTopic::new(name, -1), |topic, (name, value)| topic.config(name, value));
    let replicas = vec![BrokerId(LEADER), BrokerId(FOLLOWER)];
    let assign =
        |index| new!(CreatableReplicaAssignment { partition_index: index, broker_ids: replicas.clone() });
    topic.0.assignments = vec![assign(0), assign(1)];
    client.create(topic)?;
    client.leader(name, 1)?;
    Ok(Topic { name: name.into(), listed: client.leader(name, 0)?.metadata(&[name])?.topics.remove(0) })
}

pub struct Scene<'a> {
    pub stage: &'a Stage,
    pub version: i16,
    pub mask: Mask,
    key: ApiKey,
    /// Whether the script has sent its own API at the scene's version.
    has_asked: bool,
    broker: i32,
    connections: BTreeMap<i32, Connection>,
    transcript: Vec<Exchange>,
    faults: Vec<String>,
}

impl<'a> Scene<'a> {
    pub fn new(stage: &'a Stage, key: ApiKey, version: i16) -> Scene<'a> {
        Scene {
            stage,
            version,
            // Of one length, since some names end up in bytes whose size is compared.
            mask: Mask::new(format!("{OWNED}{:02}.{version:02}.", key as i16)),
            key,
            has_asked: false,
            broker: LEADER,
            connections: BTreeMap::new(),
            transcript: Vec::new(),
            faults: Vec::new(),
        }
    }

    /// A name that no other scene uses.
    pub fn name(&self, name: &str) -> StrBytes {
        text(&format!("{}{name}", self.mask.prefix))
    }

    /// Creates a topic of two partitions.
    pub fn topic(&mut self, name: &str, configs: &[(&str, &str)]) -> Result<Topic> {
        let topic = create(&self.stage.client, &self.name(name), configs)?;
        self.mask.number("topic", &topic.listed.topic_id.to_string());
        Ok(topic)
    }

    /// Chooses the broker for this and later requests.
    pub fn at(&mut self, broker: i32) -> &mut Self {
        self.broker = broker;
        self
    }

    pub fn at_groups(&mut self) -> &mut Self {
        self.at(self.stage.group_coordinator)
    }

    pub fn at_transactions(&mut self) -> &mut Self {
        self.at(self.stage.transaction_coordinator)
    }

    /// Turns to a broker other than the present one.
    pub fn elsewhere(&mut self) -> &mut Self {
        self.at((self.broker + 1) % self.stage.addresses.len() as i32)
    }

    /// A connection whose traffic is not recorded.
    pub fn connect(&self) -> Result<Connection> {
        Connection::open(&self.stage.addresses[&self.broker])
    }

    /// Sends a request of the script's own API, at the scene's version.
    pub fn ask<R: Request<Response: Debug + Default> + Debug>(
        &mut self,
        label: &str,
        request: R,
    ) -> R::Response {
        self.ask_at(self.version, label, request)
    }

    pub fn ask_at<R: Request<Response: Debug + Default> + Debug>(
        &mut self,
        version: i16,
        label: &str,
        request: R,
    ) -> R::Response {
        self.until(version, label, request, |_| true)
    }

    /// Repeats a request until `settled` holds, and records the last reply. Like any client, it also
    /// repeats one that the coordinator is too busy for.
    pub fn until<R: Request<Response: Debug + Default> + Debug>(
        &mut self,
        version: i16,
        label: &str,
        request: R,
        settled: impl Fn(&R::Response) -> bool,
    ) -> R::Response {
        let is_checked = R::KEY == ApiKey::TxnOffsetCommit as i16
            || R::KEY == ApiKey::Produce as i16 && format!("{request:?}").contains("transactional_id: Some");
        let _turn = is_checked.then(|| self.stage.checking.lock());
        let mut last = None;
        let waited = wait::within(PATIENCE, label, || {
            let reply =
                last.insert(frame(version, &request).and_then(|frame| self.call::<R>(version, frame)));
            let Ok(reply) = reply else { return Ok(()) };
            let (tree, busy) = (Tree::of(reply), [CoordinatorLoadInProgress, ConcurrentTransactions]);
            ensure!(settled(reply) && !busy.iter().any(|error| tree.has_error(error.code())), "it is {tree}");
            Ok(())
        });
        self.faults.extend(waited.err().map(|error| format!("{error:#}")));
        self.record(version, label, &request, last.expect("there was an attempt"))
    }

    /// Sends a request that was encoded at one version as if it were of another.
    pub fn mislabel<R: Request<Response: Debug + Default> + Debug>(
        &mut self,
        label: &str,
        request: R,
        encoded: i16,
        claimed: i16,
    ) -> Result<()> {
        let mut frame = frame(encoded, &request)?;
        frame[6..8].copy_from_slice(&claimed.to_be_bytes());
        let reply = self.call::<R>(0, frame);
        self.record(claimed, label, &request, reply);
        Ok(())
    }

    /// Like [`Scene::ask`], with each `é` in Latin-1.
    pub fn ask_in_latin1<R: Request<Response: Debug + Default> + Debug>(&mut self, label: &str, request: R) {
        let reply =
            frame_in_latin1(self.version, &request).and_then(|frame| self.call::<R>(self.version, frame));
        self.record(self.version, label, &request, reply);
    }

    fn call<R: Request>(&mut self, version: i16, mut frame: Vec<u8>) -> Result<R::Response> {
        let connection = match self.connections.entry(self.broker) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => place.insert(Connection::open(&self.stage.addresses[&self.broker])?),
        };
        let reply = connection.send_frame(&mut frame).and_then(|()| connection.receive::<R>(version));
        reply.inspect_err(|_| drop(self.connections.remove(&self.broker)))
    }

    /// A closed connection is an answer too, which the script sees as an empty reply.
    pub fn record<R: Request<Response: Debug + Default> + Debug>(
        &mut self,
        version: i16,
        label: &str,
        request: &R,
        reply: Result<R::Response>,
    ) -> R::Response {
        let tree = match &reply {
            Ok(reply) => self.mask.apply("", Tree::of(reply), &format!("{request:?}")),
            Err(error) if is_hang_up(error) => Tree::Value("<closed>".into()),
            Err(error) => {
                self.faults.push(format!("{label}: {error:#}"));
                return R::Response::default();
            }
        };
        self.has_asked |= (R::KEY, version) == (self.key as i16, self.version);
        self.push(label, tree);
        reply.unwrap_or_default()
    }

    fn push(&mut self, label: &str, reply: Tree) {
        self.transcript.push(Exchange {
            script: format!("{:?}", self.key),
            version: self.version,
            label: label.into(),
            reply,
        });
    }

    pub fn end(mut self, ending: Result<()>) -> Vec<Exchange> {
        self.faults.extend(ending.err().map(|error| format!("{error:#}")));
        self.faults.extend((!self.has_asked).then(|| "no script sends this API at this version".into()));
        if !self.faults.is_empty() {
            self.push(BROKE_OFF, Tree::Value(self.faults.join("; ")));
        }
        self.transcript
    }
}

pub fn is_hang_up(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(io::Error::kind);
    matches!(kind, Some(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe))
}
