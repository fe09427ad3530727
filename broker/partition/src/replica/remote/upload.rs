//! Writing what a cut has to the bucket.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use futures_util::TryStreamExt;
use tailrace_log::{Aborted, Chunk, CompletedTxn};
use tailrace_remote::{Access, Change, Edit, Ending, Error, Extent, Kind, OWN_OBJECT_BYTES, Piece, Writer};
use tailrace_types::{LeaderEpoch, Offset, PartitionId, Timestamp};
use tokio::time::Instant;

use super::{PartitionCut, piece_limits};
use crate::replica::Replica;

pub struct Uploaded {
    /// Its places are those of the writer.
    pub change: Change,
    /// Records that left the log before they were backed up.
    pub hole: Option<Range<Offset>>,
    /// Why the change does not reach the cut, for people.
    pub shortfall: Option<String>,
}

/// The pieces of one upload so far.
struct Appending {
    home: PartitionId,
    own_bytes: usize,
    end: Offset,
    extents: Vec<Extent>,
    epochs: Vec<(LeaderEpoch, Offset)>,
    /// Among the records of the last piece, and those before it.
    aborted: Vec<CompletedTxn>,
}

impl PartitionCut {
    /// It begins no piece after the deadline. Run it where object storage has its threads.
    pub async fn upload(self, writer: &mut Writer, deadline: Instant) -> Uploaded {
        let PartitionCut { replica, epoch, difference, cut, committed } = self;
        let (home, new, mut edits) = (difference.home, difference.new, difference.edits);
        let limit = piece_limits(&replica.inner.lock().settings).bytes as usize;
        let (extents, epochs, aborted) = Default::default();
        let mut appending = Appending {
            home,
            own_bytes: OWN_OBJECT_BYTES.min(limit / 2),
            end: new.start,
            extents,
            epochs,
            aborted,
        };
        let mut outcome = Ok(());
        while appending.end < new.end && outcome.is_ok() && !writer.has_failed() && Instant::now() < deadline
        {
            let offsets = appending.end..new.end;
            outcome = match replica
                .with_log(|log| log.remote_prefix())
                .is_some_and(|it| it.contains(&offsets.start))
            {
                true => replica
                    .copy_prefix(offsets, &mut appending, writer, deadline)
                    .await
                    .map_err(|error| format!("cannot be copied: {error}")),
                false => match replica.read_piece(offsets, limit, epoch).await {
                    Ok((piece, aborted)) => {
                        appending.add(piece, aborted, writer).await;
                        Ok(())
                    }
                    Err(error) => Err(format!("cannot be read: {error}")),
                },
            };
        }
        let Appending { end, extents, epochs, aborted, .. } = appending;
        // A compaction that the disk could not wait for has judged these records by later ones.
        let is_overtaken = !new.is_empty() && replica.with_log(|log| log.rewritten_until()) > new.end;
        let shortfall = outcome
            .err()
            .or_else(|| (end < new.end || is_overtaken).then(|| "is still being uploaded".into()));
        let has_grown = !extents.is_empty();
        edits.extend(has_grown.then_some(Edit::Append { extents, epochs }));
        let is_left_out = matches!(&edits[..], [Edit::Put(archive)] if archive.is_left_out);
        if (has_grown || end == cut.end) && !is_left_out {
            let state = cut.state_at(end, &aborted);
            let producers = match state.producers.is_empty() {
                true => None,
                false => Some(writer.add_to_pack(vec![state.producers.into()]).await),
            };
            let first_open = state.open.iter().map(|(_, first)| *first).min();
            edits.push(Edit::End(Ending { producers, first_open, committed }));
        }
        Uploaded { change: Change { partition: replica.id, home, edits }, hole: difference.hole, shortfall }
    }
}

impl Appending {
    async fn add(&mut self, piece: Piece, aborted: Vec<CompletedTxn>, writer: &mut Writer) {
        // What follows an object of its own would only be written once more.
        let is_own = piece.chunk.batches.len() >= self.own_bytes
            || self.extents.last().is_some_and(|it| it.kind == Kind::Own);
        let kind = if is_own { Kind::Own } else { Kind::Packed { level: 0 } };
        self.extents.push(writer.add_piece(self.home, &piece, kind).await);
        for (epoch, first) in piece.chunk.epochs() {
            if self.epochs.last().is_none_or(|(last, _)| *last < epoch) {
                self.epochs.push((epoch, first));
            }
        }
        (self.end, self.aborted) = (piece.chunk.offsets.end, aborted);
    }
}

impl Replica {
    /// The first batches of these offsets, as the leader of this epoch has them.
    pub(super) async fn read_piece(
        self: &Arc<Self>,
        offsets: Range<Offset>,
        max_bytes: usize,
        epoch: LeaderEpoch,
    ) -> io::Result<(Piece, Vec<CompletedTxn>)> {
        let (now, this) = (self.context.env.now(), self.clone());
        let read = move || {
            let (chunk, aborted) = this.with_log(|log| log.read_chunk(offsets, max_bytes)).run()?;
            let records = chunk.count_records(chunk.offsets.start, &Aborted::of(aborted.clone()));
            Ok((Piece { records, appended: this.appended(&chunk, now), chunk }, aborted))
        };
        let piece =
            self.context.env.host.blocking(read).await.inspect_err(|error| self.suspect_cause_of(error))?;
        if self.leader_epoch() == Some(epoch) {
            Ok(piece)
        } else {
            Err(io::Error::other("its leader has changed"))
        }
    }

    fn appended(&self, chunk: &Chunk, now: Timestamp) -> (Timestamp, Timestamp) {
        self.with_log(|log| {
            let first = log.append_time(chunk.offsets.start.max(log.start())).unwrap_or(now);
            (first, log.latest_arrival(chunk.offsets.end + -1, now).max(first))
        })
    }

    /// From the backup that the cluster is a copy of.
    async fn copy_prefix(
        &self,
        offsets: Range<Offset>,
        appending: &mut Appending,
        writer: &mut Writer,
        deadline: Instant,
    ) -> Result<(), Error> {
        let prefix = self.with_log(|log| self.prefix(log));
        let (reader, agreed) = self.reader_for(&prefix, offsets.start, Access::Waiting).await?;
        let offsets = offsets.start..offsets.end.min(agreed);
        let mut chunks = std::pin::pin!(reader.chunks(offsets.clone()));
        while let Some((extent, chunk)) = chunks.try_next().await? {
            let chunk = chunk.clipped(offsets.clone()).map_err(|why| Error::Refused(why.to_string()))?;
            let aborted = reader.aborts_among(&chunk).await?;
            appending.add(Piece::replacing(&[extent], chunk), aborted, writer).await;
            if writer.has_failed() || Instant::now() >= deadline {
                break;
            }
        }
        Ok(())
    }
}
