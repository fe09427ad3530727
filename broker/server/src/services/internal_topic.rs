//! Creating an internal topic on its first use: [`LazyTopic`].

use std::sync::Arc;

use kafka_protocol::ResponseError;
use tailrace_metadata::internal::InternalTopic;
use tailrace_metadata::{Command, NewTopic, Topic};
use tailrace_partition::ApiError;
use tailrace_types::TopicId;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::cluster::Broker;

pub struct LazyTopic {
    row: InternalTopic,
    /// Held while the topic is being created, so that a crowd of clients sends one command.
    creating: Mutex<()>,
}

impl LazyTopic {
    pub fn new(row: InternalTopic) -> LazyTopic {
        LazyTopic { row, creating: Mutex::default() }
    }

    pub async fn get(&self, broker: &Broker, deadline: Instant) -> Result<Arc<Topic>, ApiError> {
        let (row, env) = (&self.row, &broker.env);
        let existing = || env.image().topic_named(row.name).cloned();
        let mut why = "the controller did not answer in time".to_owned();
        if existing().is_none() && broker.replicas.set_aside.lost_internal_topics.borrow().contains(row.name)
        {
            why = "its logs are being taken back from set-aside/".into();
        } else if existing().is_none()
            && let Ok(_creating) = timeout_at(deadline, self.creating.lock()).await
            && existing().is_none()
        {
            let command = Command::CreateTopic(NewTopic {
                id: TopicId::from_random(env.host.system.random()),
                name: row.name.into(),
                layout: row.layout(env.settings(), &env.image()),
                configs: row.configs(env.settings()),
            });
            if let Err(refused) = broker.submit_one(command, deadline).await {
                why = refused.message;
            }
        }
        existing().ok_or_else(|| ApiError {
            error: ResponseError::CoordinatorNotAvailable,
            message: format!("{} cannot be created yet: {why}", row.name),
        })
    }
}
