//! Looking at the backup, checking it, and restoring a topic from it.

use std::time::Duration;

use tailrace_metadata::Image;
use tailrace_metadata::acls::Operation::{Alter, Create, Describe};
use tailrace_metadata::acls::{CLUSTER, Kind};
use tailrace_partition::ApiError;
use tailrace_rpc::admin::{BackupReport, BadObject, RestoreTopic, RestoredTopic, Verified, VerifyBackup};
use tokio::time::Instant;

use super::{ChangeOptions, Ops, take_turn};
use crate::services::auth::Principal;

/// For the controller, and then for the partitions to serve.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(15);

impl Ops {
    pub async fn backup_status(&self, principal: &Principal) -> Result<BackupReport, ApiError> {
        let acls = self.authorizer(principal);
        acls.need(Describe, Kind::Cluster, [CLUSTER])?;
        let _turn = take_turn(&self.reports).await?;
        let mut report = self.services.backup.status().await;
        report.holes.retain(|hole| acls.sees_topic(&hole.records.topic));
        report.deleted_topics.retain(|topic| acls.sees_topic(&topic.name));
        report.left_out.retain(|topic| acls.sees_topic(topic));
        self.hide_topics(principal, &mut report.bad_objects);
        let image = self.broker.env.image();
        let is_hidden = |name: &str| image.topic_named(name).is_some() && !acls.sees_topic(name);
        report.problems.iter_mut().for_each(|problem| *problem = without_partitions(problem, is_hidden));
        Ok(report)
    }

    /// It reads the whole bucket, which costs money, and has it repaired.
    pub async fn verify_backup(
        &self,
        principal: &Principal,
        asked: VerifyBackup,
    ) -> Result<Verified, ApiError> {
        self.authorizer(principal).need(Alter, Kind::Cluster, [CLUSTER])?;
        let mut verified = self.services.backup.verify(asked).await?;
        self.hide_topics(principal, &mut verified.bad_objects);
        Ok(verified)
    }

    /// It is for the cluster's administrators. It brings back records that were deleted on purpose, and today's ACLs
    /// do not tell whose they were.
    pub async fn restore_topic(
        &self,
        principal: &Principal,
        asked: RestoreTopic,
    ) -> Result<RestoredTopic, ApiError> {
        let acls = self.authorizer(principal);
        acls.need(Alter, Kind::Cluster, [CLUSTER])?;
        acls.on_topic_or_cluster(Create, &asked.new_name)
            .or_else(|_| acls.need(Create, Kind::Topic, [&asked.new_name]))?;
        let turn = take_turn(&self.reports).await?;
        let (command, restored) = self.services.backup.plan_restore(&asked).await?;
        drop(turn);
        let options =
            ChangeOptions { validate_only: asked.validate_only, deadline: Instant::now() + RESTORE_TIMEOUT };
        let plan = |_: &Image, _, _: &()| Ok(command.clone());
        self.decide(&[()], |()| (), plan, options).await.into_iter().try_for_each(|(_, it)| it.map(drop))?;
        let is_serving = !asked.validate_only && self.services.backup.await_restored(options.deadline).await;
        Ok(RestoredTopic { is_serving, ..restored })
    }

    fn hide_topics(&self, principal: &Principal, objects: &mut [BadObject]) {
        let acls = self.authorizer(principal);
        objects.iter_mut().for_each(|object| object.held.retain(|held| acls.sees_topic(&held.topic)));
    }
}

/// A problem names a topic only as one of its partitions.
fn without_partitions(problem: &str, is_hidden: impl Fn(&str) -> bool) -> String {
    let words = problem.split(' ').map(|word| {
        let partition = word.trim_end_matches([':', ';', ',']);
        match partition
            .rsplit_once('-')
            .is_some_and(|(topic, index)| index.parse::<u32>().is_ok() && is_hidden(topic))
        {
            true => word.replace(partition, "a partition"),
            false => word.into(),
        }
    });
    Vec::from_iter(words).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_problem_names_only_the_topics_that_may_be_seen() {
        let problem = "cannot read: pay-roll-12: slow; orders-0 has no leader; pay-roll-3 has none";
        let shown = "cannot read: a partition: slow; orders-0 has no leader; a partition has none";
        assert_eq!(without_partitions(problem, |topic| topic == "pay-roll"), shown);
    }
}
