//! What sort of topic one is: [`TopicKind`]. Other code asks the questions here, and so needs no case for each kind.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use tailrace_settings::SCHEDULE_TARGET;
use tailrace_types::PartitionId;

use crate::internal::{self, InternalTopic};
use crate::{Image, Partition, Topic, views};

#[derive(Clone, Copy, Debug)]
pub enum TopicKind<'a> {
    Plain,
    /// It has no partitions of its own, and shows the records of `source` that pass its filter.
    View {
        source: &'a str,
    },
    /// Its records go to `target` when they are due.
    Schedule {
        target: &'a str,
    },
    Internal(&'static InternalTopic),
}

impl fmt::Display for TopicKind<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            TopicKind::Plain => "a plain topic",
            TopicKind::View { .. } => "a view",
            TopicKind::Schedule { .. } => "a schedule topic",
            TopicKind::Internal(_) => "an internal topic",
        })
    }
}

impl<'a> TopicKind<'a> {
    /// Of a topic that has, or is to have, this name and these configs.
    pub fn of(name: &str, configs: &'a BTreeMap<String, String>) -> TopicKind<'a> {
        match (internal::named(name), configs.get(views::SOURCE)) {
            (Some(row), _) => TopicKind::Internal(row),
            (None, Some(source)) => TopicKind::View { source },
            (None, None) => {
                configs.get(SCHEDULE_TARGET).map_or(TopicKind::Plain, |target| TopicKind::Schedule { target })
            }
        }
    }

    /// Where its records go, if it is a schedule topic.
    pub fn target(self) -> Option<&'a str> {
        match self {
            TopicKind::Schedule { target } => Some(target),
            TopicKind::Plain | TopicKind::View { .. } | TopicKind::Internal(_) => None,
        }
    }

    /// The topic whose records it shows, if it stores none itself.
    pub fn source(self) -> Option<&'a str> {
        match self {
            TopicKind::View { source } => Some(source),
            TopicKind::Plain | TopicKind::Schedule { .. } | TopicKind::Internal(_) => None,
        }
    }

    /// Whether it has logs of its own, and so replicas and retention.
    pub fn stores_records(self) -> bool {
        self.source().is_none()
    }

    pub fn is_internal(self) -> bool {
        matches!(self, TopicKind::Internal(_))
    }

    /// Whether clients may add and delete its records. The error is for people.
    pub fn check_writable(self) -> Result<(), &'static str> {
        match self {
            TopicKind::Plain | TopicKind::Schedule { .. } => Ok(()),
            TopicKind::View { .. } => Err("the topic is a view; write to its source"),
            TopicKind::Internal(_) => Err("only brokers write to an internal topic"),
        }
    }

    /// Whether a client's transaction may include its partitions.
    pub fn joins_transactions(self) -> bool {
        match self {
            TopicKind::Plain | TopicKind::Schedule { .. } => true,
            TopicKind::View { .. } => false,
            TopicKind::Internal(row) => row.joins_transactions,
        }
    }
}

impl Topic {
    pub fn kind(&self) -> TopicKind<'_> {
        TopicKind::of(&self.name, &self.configs)
    }
}

impl Image {
    /// The topic that holds its records: a view's source, and any other topic itself.
    pub fn backing<'a>(&'a self, topic: &'a Topic) -> &'a Topic {
        topic.kind().source().and_then(|name| self.topic_named(name)).map_or(topic, |source| source)
    }

    /// As consumers see them: for a view, its source's under its own id.
    pub fn shown_partitions<'a>(
        &'a self,
        topic: &'a Topic,
    ) -> impl Iterator<Item = (PartitionId, &'a Arc<Partition>)> {
        self.backing(topic).partitions().map(|(id, state)| (PartitionId { topic: topic.id, ..id }, state))
    }

    pub fn shown_partition(&self, id: PartitionId) -> Option<&Arc<Partition>> {
        self.backing(self.topic(id.topic)?).partition(id.index)
    }
}
