//! The one member of a group, which commits ever higher offsets. Those of the second partition follow its records.
//!
//! After any failure it joins anew, as a restarted consumer would. That fences its own delayed
//! commits, and shows that the coordinator it then asks is the current one.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{JoinGroupRequest, OffsetCommitRequest, OffsetFetchRequest, SyncGroupRequest};
use kafka_protocol::protocol::StrBytes;
use tailrace_client::{Connection, CoordinatorKey};
use tailrace_rig::{check, text, topic_name};

use super::{Logs, PLAIN, Stage};
use crate::timeline::Cut;

const GROUP: &str = "group";
const INSTANCE: &str = "only";

struct Member {
    coordinator: Connection,
    id: StrBytes,
    generation: i32,
}

pub async fn run(stage: Arc<Stage>) {
    // The highest offset sent, and the highest known to be committed.
    let (mut sent, mut committed, mut era) = (-1, -1, Default::default());
    let commit = async || {
        let mut member = Member::join(&stage).await?;
        let found = committed_offsets(&mut member.coordinator).await?[0];
        if found < committed {
            stage.history.lock().offset_went_back(era, format!("from {committed} to {found}"));
        }
        (committed, era) = (found, stage.history.lock().era());
        while !stage.is_stopping() {
            sent += 1;
            stage.history.lock().timeline.offsets_sent.note(sent);
            let end = stage.history.lock().acknowledged_end(PLAIN, 1);
            member.commit([sent, end]).await?;
            stage.history.lock().timeline.offsets_committed.note(sent);
            committed = sent;
            stage.history.lock().progressed("committer");
            stage.history.lock().count("offsets committed");
            stage.pause(150).await;
        }
        Ok(())
    };
    stage.insist(commit).await;
}

impl Member {
    async fn join(stage: &Stage) -> Result<Member> {
        let mut coordinator = stage.coordinator(CoordinatorKey::Group(GROUP)).await?;
        let join = JoinGroupRequest::default()
            .with_group_id(text(GROUP).into())
            .with_group_instance_id(Some(text(INSTANCE)))
            .with_session_timeout_ms(10_000)
            .with_rebalance_timeout_ms(10_000)
            .with_protocol_type(text("simulation"))
            .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(text("all"))]);
        let joined = coordinator.call(5, &join).await?;
        check(joined.error_code)?;
        let sync = SyncGroupRequest::default()
            .with_group_id(text(GROUP).into())
            .with_group_instance_id(Some(text(INSTANCE)))
            .with_member_id(joined.member_id.clone())
            .with_generation_id(joined.generation_id);
        check(coordinator.call(3, &sync).await?.error_code)?;
        Ok(Member { coordinator, id: joined.member_id, generation: joined.generation_id })
    }

    async fn commit(&mut self, offsets: [i64; 2]) -> Result<()> {
        let partition = |(index, offset)| {
            OffsetCommitRequestPartition::default().with_partition_index(index).with_committed_offset(offset)
        };
        let request = OffsetCommitRequest::default()
            .with_group_id(text(GROUP).into())
            .with_group_instance_id(Some(text(INSTANCE)))
            .with_member_id(self.id.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_topics(vec![
                OffsetCommitRequestTopic::default()
                    .with_name(topic_name(PLAIN))
                    .with_partitions((0..).zip(offsets).map(partition).collect()),
            ]);
        let reply = self.coordinator.call(8, &request).await?;
        check(
            reply.topics.first().and_then(|topic| topic.partitions.first()).context("no answer")?.error_code,
        )
    }
}

/// -1 where there is none.
async fn committed_offsets(coordinator: &mut Connection) -> Result<[i64; 2]> {
    let request = OffsetFetchRequest::default().with_group_id(text(GROUP).into()).with_topics(None);
    let reply = coordinator.call(7, &request).await?;
    check(reply.error_code)?;
    let partitions = || reply.topics.iter().flat_map(|topic| &topic.partitions);
    Ok([0, 1].map(|index| {
        partitions().find(|it| it.partition_index == index).map_or(-1, |it| it.committed_offset)
    }))
}

/// The inner error is a broken promise.
pub async fn check_restored(stage: &Stage, old: &Stage, cut: Cut, logs: &Logs) -> Result<Result<()>> {
    let [count, position] =
        committed_offsets(&mut stage.coordinator(CoordinatorKey::Group(GROUP)).await?).await?;
    let (timeline, end) = (&old.history.lock().timeline, logs[PLAIN][1].end);
    let least = timeline.offsets_committed.before(cut.from).last().map_or(-1, |it| *it);
    let most = timeline.offsets_sent.before(cut.until + 1).last().map_or(-1, |it| *it);
    let judge = || {
        ensure!(
            (least..=most).contains(&count),
            "the group's offset is {count}, and was {least} to {most} at {cut:?}"
        );
        ensure!(position <= end, "the group has committed {position}, in a log that ends at {end}");
        Ok(())
    };
    Ok(judge())
}
