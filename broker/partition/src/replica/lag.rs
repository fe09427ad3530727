//! What a leader tells about its log, its readers' backlogs and its followers.

use std::sync::Arc;

use tailrace_log::{FirstRecord, LEAST_PRODUCER_IDLE_MS, Log, TimeQuery};
use tailrace_rpc::peer::{Arrival, PartitionOffsets, PartitionQuery};
use tailrace_types::{BrokerId, Offset, Timestamp};

use super::remote::RemoteTimes;
use super::view_filter::ViewSearch;
use super::{Inner, Replica, Role};

#[derive(Clone, Copy, Default)]
pub struct FollowerLag {
    pub records: u64,
    pub waited_ms: u64,
    pub out_of_sync: u64,
}

fn waited_ms(since: Option<Timestamp>, now: Timestamp) -> u64 {
    since.map_or(0, |since| now.0.saturating_sub(since.0).max(0) as u64)
}

/// What one answer may still read.
pub struct ReadBudget {
    /// For readers that are far from the end.
    pub reads: usize,
    /// In search of views' first matches.
    pub filtered_bytes: usize,
    /// Of batches' headers, to leave markers and aborted records out of a backlog.
    pub gap_count_bytes: usize,
}

impl Replica {
    /// `None` unless a client would be told where the log ends. It may wait for the disk.
    pub fn lag(
        self: &Arc<Self>,
        query: &PartitionQuery,
        (time, remote): (Option<Timestamp>, RemoteTimes),
        through: Option<ViewSearch<'_>>,
        ReadBudget { reads, filtered_bytes, gap_count_bytes }: &mut ReadBudget,
    ) -> Option<PartitionOffsets> {
        let now = self.context.env.now();
        let arrived_at: Vec<_> = query
            .arrivals
            .iter()
            .zip(&remote.arrivals)
            .map(|(it, remote)| self.first_arrived(it, *remote, reads, now))
            .collect();
        let committed = &[&query.committed[..], &arrived_at].concat();
        let (mut answer, searches, by_time, gap_counter) = {
            let inner = self.inner.lock();
            let (answer, log) = (self.describe(&inner, now)?, &inner.log);
            let has_gaps = !committed.is_empty() && log.has_gaps();
            let searches = committed.iter().map(|committed| {
                let from = Offset(*committed).clamp(log.start(), log.high_watermark());
                let search = (through.is_none() && (*reads > 0 || log.is_near_the_end(from)))
                    .then(|| log.search_record(from, has_gaps, now))
                    .flatten();
                *reads = reads.saturating_sub(search.is_some().into());
                (from, search)
            });
            let by_time = time
                .filter(|_| remote.at_time.is_none())
                .map(|time| log.search_time(TimeQuery::AtOrAfter(time), log.high_watermark()));
            let searches: Vec<_> = searches.collect();
            // The producers that wrote an old backlog may be forgotten, and their transactions with them.
            let is_old = |from| waited_ms(log.append_time(from), now) > LEAST_PRODUCER_IDLE_MS as u64;
            let oldest =
                searches.iter().map(|(from, _)| *from).min().filter(|from| *from < log.high_watermark());
            (
                answer,
                searches,
                by_time,
                oldest.filter(|from| has_gaps || is_old(*from)).map(|from| log.gap_counter(from)),
            )
        };
        (answer.arrived_at, answer.offset_at_time) = (arrived_at, remote.at_time.map(|offset| offset.0));
        if let Some(search) = by_time {
            answer.offset_at_time =
                Some(search.run().ok()?.map_or(answer.high_watermark, |hit| hit.offset.0));
        }
        let firsts = searches.into_iter().zip(committed).map(|((from, search), committed)| match &through {
            Some(through) => (from, self.first_match(through, Offset(*committed), from, filtered_bytes)),
            // A read that fails costs only precision, and is reported when a consumer meets it.
            None => (
                from,
                search
                    .and_then(|search| search.run().ok())
                    .unwrap_or(FirstRecord { offset: from, stamped: None }),
            ),
        });
        let firsts: Vec<_> = firsts.collect();
        let end = Offset(answer.high_watermark);
        let gaps = |(_, first): &(_, FirstRecord)| {
            let prefix = self.with_log(|log| self.plan_remote_search(log, first.offset..end));
            gap_counter.as_ref().map_or(0, |it| it.count(first.offset..end, gap_count_bytes))
                + prefix.map_or(0, |prefix| prefix.gaps())
        };
        answer.gaps = firsts.iter().map(gaps).collect();
        self.with_log(|log| {
            firsts.into_iter().for_each(|(from, first)| self.add_backlog(&mut answer, log, from, first, now))
        });
        Some(answer)
    }

    fn first_arrived(
        &self,
        arrival: &Arrival,
        remote: Option<Offset>,
        reads: &mut usize,
        now: Timestamp,
    ) -> i64 {
        let search = self.with_log(|log| log.search_arrival(Timestamp(arrival.since_ms), now));
        let may_read = *reads > 0;
        *reads = reads.saturating_sub(search.reads().into());
        remote.unwrap_or_else(|| if may_read { search.run() } else { search.certain }).0.max(arrival.floor)
    }

    fn describe(&self, inner: &Inner, now: Timestamp) -> Option<PartitionOffsets> {
        let Inner { role: Role::Leader(leading), log, state, .. } = inner else { return None };
        let followers = state.replicas.iter().filter_map(|id| Some((id.0, leading.rules.acked_by(*id)?.0)));
        leading.rules.watermark_is_current().then(|| PartitionOffsets {
            partition: Some(self.id.into()),
            log_start: log.start().0,
            high_watermark: log.high_watermark().0,
            last_stable: log.last_stable().0,
            records_per_second: log.append_rate(now) as f32,
            bytes: log.size_bytes(),
            remote_bytes: self.remote_bytes(log),
            log_ends: followers.chain([(self.context.env.id.0, log.end().0)]).collect(),
            ..PartitionOffsets::default()
        })
    }

    /// Empty unless this broker leads. A follower that has not been heard has no known lag.
    pub fn follower_lags(&self, now: Timestamp) -> Vec<(BrokerId, FollowerLag)> {
        let Inner { role: Role::Leader(leading), log, state, .. } = &*self.inner.lock() else {
            return Vec::new();
        };
        let lag = |id: &BrokerId| {
            let acked = leading.rules.acked_by(*id).unwrap_or(log.end());
            let out_of_sync = (!state.isr.contains(id) && state.original().contains(id)).into();
            let since = log.append_time(acked.max(log.start()));
            (
                *id,
                FollowerLag {
                    records: (log.end() - acked).max(0) as u64,
                    waited_ms: waited_ms(since, now),
                    out_of_sync,
                },
            )
        };
        state.replicas.iter().filter(|id| state.leader != Some(**id)).map(lag).collect()
    }

    fn add_backlog(
        &self,
        answer: &mut PartitionOffsets,
        log: &Log,
        from: Offset,
        first: FirstRecord,
        now: Timestamp,
    ) {
        let gaps = answer.gaps[answer.skipped.len()];
        let unread =
            Some(first).filter(|first| first.offset.0.saturating_add_unsigned(gaps) < answer.high_watermark);
        let headroom = unread
            .and_then(|first| self.headroom_ms(log, first.offset, answer.records_per_second.into(), now));
        answer.skipped.push((first.offset - from) as u64);
        answer.waited_ms.push(waited_ms(unread.and_then(|first| log.appended(first, now)), now));
        answer.headroom_ms.push(headroom.map_or(-1, |ms| ms.try_into().unwrap_or(i64::MAX)));
    }
}
