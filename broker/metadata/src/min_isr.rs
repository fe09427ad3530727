//! Keeping each partition's `min.insync.replicas` in step with its topic, the configs and the policy.

use tailrace_types::TopicId;

use crate::{Image, MetadataDelta, Policy, Record};

impl MetadataDelta {
    pub(crate) fn set_policy(&mut self, policy: &Policy) {
        if self.image.policy != *policy {
            self.emit(Record::Policy(policy.clone()));
            self.update_min_isr(|_| true);
        }
    }

    pub(crate) fn update_min_isr(&mut self, chosen: impl Fn(TopicId) -> bool) {
        let image = self.image.clone();
        self.edit_partitions(
            |id, _| chosen(id.topic),
            |id, partition| {
                partition.set_min_isr(image.min_isr(id.topic, partition.original().len()));
            },
        );
    }
}

impl Image {
    /// Capped by the partition's replicas, never by how many of them are alive.
    pub(crate) fn min_isr(&self, topic: TopicId, replicas: usize) -> u16 {
        let set = self.inherited(&self.topics[&topic].configs, "min.insync.replicas");
        let asked =
            set.and_then(|value| value.parse().ok()).or(self.policy.min_insync_replicas.map(usize::from));
        asked.unwrap_or(replicas.div_ceil(2)).clamp(1, replicas) as u16
    }
}
