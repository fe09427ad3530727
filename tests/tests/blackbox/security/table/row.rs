//! A request and the ACLs that it needs: [`Row`].

use std::fmt::Debug;
use std::ops::RangeInclusive;

use anyhow::Result;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::{ApiKey, GroupId, TopicName};
use kafka_protocol::protocol::Request;
use tailrace_tests::acl::{CLUSTER, Kind, Operation};
use tailrace_tests::*;
use uuid::Uuid;

use crate::differential::Tree;

pub const DENIALS: [ResponseError; 4] = [
    TopicAuthorizationFailed,
    GroupAuthorizationFailed,
    ClusterAuthorizationFailed,
    TransactionalIdAuthorizationFailed,
];
pub const NEWEST: i16 = i16::MAX;

type Ask = dyn Fn(&mut Connection, &Subject, i16) -> Result<Tree>;
type Prepare = fn(&Client, &Subject) -> Result<()>;

pub struct Row {
    pub key: i16,
    case: &'static str,
    pub versions: RangeInclusive<i16>,
    /// In the order in which they are checked.
    pub needs: Vec<Need>,
    pub prepare: Prepare,
    pub ask: Box<Ask>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Need {
    pub operation: Operation,
    pub on: On,
    pub denial: Denial,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Denial {
    Code(ResponseError),
    /// The reply leaves this out.
    Hides(On),
}

/// One of a [`Subject`]'s resources.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum On {
    Topic,
    Other,
    Group,
    Transaction,
    Cluster,
}

/// One row's resources. Only the topic exists unless the row prepares more; it has one record.
pub struct Subject {
    pub topic: String,
    pub id: Uuid,
    /// A second topic, with a name that dead letters may go to.
    pub other: String,
    pub group: String,
    pub transaction: String,
}

pub fn row<R: Request<Response: Debug>>(
    needs: &[Need],
    request: impl Fn(&Subject, i16) -> R + 'static,
) -> Row {
    exchange::<R>(needs, move |user, subject, version| user.call(version, &request(subject, version)))
}

/// For a request that others must precede on its connection.
pub fn exchange<R: Request<Response: Debug>>(
    needs: &[Need],
    ask: impl Fn(&mut Connection, &Subject, i16) -> Result<R::Response> + 'static,
) -> Row {
    Row {
        key: R::KEY,
        case: "",
        versions: 0..=NEWEST,
        needs: needs.into(),
        prepare: |_, _| Ok(()),
        ask: Box::new(move |user, subject, version| Ok(Tree::of(&ask(user, subject, version)?))),
    }
}

impl Row {
    /// Tells it from the API's other rows.
    pub fn case(self, case: &'static str) -> Row {
        Row { case, ..self }
    }

    pub fn at(self, versions: RangeInclusive<i16>) -> Row {
        Row { versions, ..self }
    }

    pub fn after(self, prepare: Prepare) -> Row {
        Row { prepare, ..self }
    }

    pub fn title(&self) -> String {
        let api = ApiKey::try_from(self.key).map_or("Consult".into(), |key| format!("{key:?}"));
        format!("{api} {}", self.case).trim_end().into()
    }
}

impl On {
    pub fn to(self, operation: Operation) -> Need {
        let error = match self {
            On::Topic | On::Other => TopicAuthorizationFailed,
            On::Group => GroupAuthorizationFailed,
            On::Transaction => TransactionalIdAuthorizationFailed,
            On::Cluster => ClusterAuthorizationFailed,
        };
        Need { operation, on: self, denial: Denial::Code(error) }
    }
}

impl Need {
    /// For a need whose lack is reported as that of another resource.
    pub fn denied_as(self, on: On) -> Need {
        Need { denial: on.to(self.operation).denial, ..self }
    }

    pub fn hiding(self, on: On) -> Need {
        Need { denial: Denial::Hides(on), ..self }
    }
}

impl Subject {
    pub fn new(admin: &Client, number: usize) -> Result<Subject> {
        let [topic, other, group, transaction] =
            ["topic", "dlq", "group", "transaction"].map(|kind| format!("{kind}.{number:03}"));
        admin.create(NewTopic::new(&topic, 1))?;
        admin.append(&topic, 0, Batch::of(["first"]))?;
        let id = admin.connect()?.metadata(&[&topic])?.topics[0].topic_id;
        Ok(Subject { topic, id, other, group, transaction })
    }

    pub fn resource(&self, on: On) -> (Kind, &str) {
        match on {
            On::Topic => (Kind::Topic, &self.topic),
            On::Other => (Kind::Topic, &self.other),
            On::Group => (Kind::Group, &self.group),
            On::Transaction => (Kind::TransactionalId, &self.transaction),
            On::Cluster => (Kind::Cluster, CLUSTER),
        }
    }

    pub fn name(&self) -> TopicName {
        topic_name(&self.topic)
    }

    pub fn group_id(&self) -> GroupId {
        text(&self.group).into()
    }
}
