//! The questions that APIs put to the ACLs.

use kafka_protocol::ResponseError;
use tailrace_metadata::Image;
use tailrace_metadata::acls::Operation::{self, *};
use tailrace_metadata::acls::{CLUSTER, Kind};
use tailrace_wire::TopicRef;

use super::Call;
use crate::access::Access;
use crate::replica::View;

pub type Checked = Result<(), ResponseError>;

impl Call {
    pub fn access(&self) -> &Access {
        self.session.login.access().expect("only the calls of a login are served before it")
    }

    /// For choosing what to show, and for a right that another can stand in for.
    pub fn may(&self, operation: Operation, kind: Kind, name: &str) -> bool {
        self.access().may(self.broker(), operation, kind, name)
    }

    pub fn sees_topic(&self, name: &str) -> bool {
        self.may(Describe, Kind::Topic, name)
    }

    pub fn on_topic(&self, operation: Operation, name: &str) -> Checked {
        self.access().require(self.broker(), operation, Kind::Topic, name)
    }

    /// An id that `image` lacks passes, so the request must be served from that same image.
    pub fn on_topic_in(&self, operation: Operation, image: &Image, topic: &TopicRef) -> Checked {
        match topic {
            _ if !self.access().is_checked() => Ok(()),
            TopicRef::Name(name) => self.on_topic(operation, name),
            TopicRef::Id(_) => {
                View::topic_in(image, topic).map_or(Ok(()), |it| self.on_topic(operation, &it.name))
            }
        }
    }

    pub fn on_group(&self, operation: Operation, id: &str) -> Checked {
        self.access().require(self.broker(), operation, Kind::Group, id)
    }

    pub fn on_transaction(&self, operation: Operation, id: &str) -> Checked {
        self.access().require(self.broker(), operation, Kind::TransactionalId, id)
    }

    pub fn on_cluster(&self, operation: Operation) -> Checked {
        self.access().require(self.broker(), operation, Kind::Cluster, CLUSTER)
    }

    /// Creating and deleting can be granted for one topic, or for the whole cluster.
    pub fn on_topic_or_cluster(&self, operation: Operation, name: &str) -> Checked {
        if self.may(operation, Kind::Cluster, CLUSTER) { Ok(()) } else { self.on_topic(operation, name) }
    }

    /// What the client may do with a resource, as one bit for each operation (KIP-430).
    pub fn operations_on(&self, kind: Kind, name: &str) -> i32 {
        let possible: &[_] = match kind {
            Kind::Topic => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Kind::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            _ if !self.may(Describe, kind, name) => &[],
            _ => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
        };
        possible.iter().filter(|it| self.may(**it, kind, name)).map(|it| 1 << *it as i32).sum()
    }
}
