//! A consumer that follows a partition's end, and now and then reads it again.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use tailrace_client::fetch::Isolation;
use tailrace_client::{Connection, list_offsets};
use tailrace_rig::{EARLIEST, LATEST, batch, check, fetch_request};

use super::{BRIEF, Place, Stage};

/// The shortest `retention.ms`, less what two brokers' clocks may differ by.
const LEAST_STAY: Duration = Duration::from_millis(1600);

struct Reader {
    place: Place,
    epoch: i32,
    leader: Connection,
}

pub async fn run(stage: Arc<Stage>, place: Place) {
    let (name, mut epoch) = (format!("consumer of {place}"), 0);
    // The furthest that the log has been seen to reach.
    let (mut next, mut reached, mut era) = (0, 0, Default::default());
    let consume = async || {
        let mut reader = Reader::connect(&stage, place, &mut epoch).await?;
        let (start, end) =
            (reader.offset_at(&stage, EARLIEST).await?, reader.offset_at(&stage, LATEST).await?);
        if end < reached {
            stage.history.lock().lost(
                place,
                era,
                format!("the end offset was taken back, from {reached} to {end}"),
            );
        }
        (reached, era) = (end, stage.history.lock().era());
        // What lies just below the end is what a failover puts at risk.
        next = (next.min(end) - stage.rng.lock().i64(0..40)).max(start);
        // And what lies further back may be only in the bucket.
        if stage.tiered.contains(&place.topic) && stage.rng.lock().bool() {
            next = stage.rng.lock().i64(start..=next);
        }
        while !stage.is_stopping() {
            for (offset, value) in reader.fetch(&stage, next).await? {
                stage.history.lock().read(place, offset, &value);
                (next, reached) = (offset + 1, reached.max(offset + 1));
            }
            stage.history.lock().progressed(&name);
        }
        Ok(())
    };
    stage.insist(consume).await;
}

/// The log's start, and every value from there.
pub async fn read_whole_log(stage: &Stage, place: Place) -> (i64, Vec<String>) {
    let mut epoch = 0;
    let read = async || {
        let mut reader = Reader::connect(stage, place, &mut epoch).await?;
        let (start, end) = (reader.offset_at(stage, EARLIEST).await?, reader.offset_at(stage, LATEST).await?);
        let mut values = Vec::new();
        while start + (values.len() as i64) < end {
            for (offset, value) in reader.fetch(stage, start + values.len() as i64).await? {
                ensure!(offset == start + values.len() as i64, "the log skips to offset {offset}");
                values.push(value);
            }
        }
        Ok((start, values))
    };
    stage.insist(read).await
}

impl Reader {
    async fn connect(stage: &Stage, place: Place, epoch: &mut i32) -> Result<Reader> {
        let leader = stage.leader(place, epoch).await?;
        Ok(Reader { place, epoch: *epoch, leader })
    }

    async fn offset_at(&mut self, stage: &Stage, timestamp: i64) -> Result<i64> {
        let Reader { place, epoch, leader } = self;
        let mut request =
            list_offsets::request(place.topic, place.index, timestamp, Isolation::ReadUncommitted);
        request.topics[0].partitions[0].current_leader_epoch = *epoch;
        let offset = list_offsets::offset(leader.call(7, &request).await?)?;
        if timestamp == EARLIEST && offset != 0 && place.topic != BRIEF {
            stage
                .history
                .lock()
                .violated(format!("{place}: the log starts at {offset}, though nothing has expired"));
        }
        if timestamp == EARLIEST {
            stage.history.lock().check_start(*place, offset, LEAST_STAY);
        }
        Ok(offset)
    }

    async fn fetch(&mut self, stage: &Stage, from: i64) -> Result<Vec<(i64, String)>> {
        let mut request = fetch_request(self.place.topic, [(self.place.index, from)], 300);
        request.topics[0].partitions[0].current_leader_epoch = self.epoch;
        let reply = self.leader.call(12, &request).await?;
        let answer = reply.responses.first().and_then(|topic| topic.partitions.first());
        let answer = answer.ok_or(ResponseError::UnknownServerError)?;
        check(answer.error_code)?;
        let mut records = Vec::new();
        let batches = whole_batches(answer.records.clone().unwrap_or_default(), from).inspect_err(|why| {
            let why = format!("{}: a fetch from {from} got falsified records: {why}", self.place);
            stage.history.lock().violated(why);
        })?;
        for stored in batches {
            records
                .extend((stored.base_offset..).zip(stored.values()?).filter(|(offset, _)| *offset >= from));
        }
        Ok(records)
    }
}

/// The checks that librdkafka leaves out.
fn whole_batches(records: Bytes, from: i64) -> Result<Vec<batch::Stored>> {
    let batches = batch::split(records.clone())?;
    ensure!(batches.iter().map(|it| it.bytes.len()).sum::<usize>() == records.len(), "a length is wrong");
    let mut next = batches.first().map_or(from, |first| first.base_offset);
    ensure!(
        batches.first().is_none_or(|first| (next..next + first.count).contains(&from)),
        "it begins at {next}"
    );
    for stored in &batches {
        ensure!(
            stored.base_offset == next && stored.bytes[batch::MAGIC_AT] == 2,
            "no batch follows at {next}"
        );
        next += stored.count;
    }
    Ok(batches)
}
