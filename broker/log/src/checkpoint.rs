//! The files that are replaced whole: a log's [`Checkpoint`], and a segment's producer [`Snapshot`].

use std::io;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use tailrace_host::sealed::Format;
use tailrace_types::{Offset, Timestamp};

use crate::aborts::Aborts;
use crate::append_times::AppendTimeIndex;
use crate::cleaner::CleanerCheckpoint;
use crate::epochs::Epochs;
use crate::error::{Malformed, damage, is_damage};
use crate::folder::{CHECKPOINT, CHECKPOINTED, Folder, MAX_OFFSET, PRODUCERS, REMOTE};
use crate::index::Index;
use crate::producers::Producers;
use crate::segment::{Files, Segment};
use crate::state::State;

/// Its version also stands for the folder's segments, indexes, append times and marker files. Version 2
/// adds transactions and compaction, at the end. A log that has met neither is written as version 1.
/// Version 3 is for a log with a remote prefix, and adds one byte.
const CHECKPOINT_FORMAT: Format = Format { tag: *b"TRLC", version: 3 };
const SNAPSHOT_FORMAT: Format = Format { tag: *b"TRLP", version: 2 };

fn oldest_that_fits(format: Format, is_extended: bool) -> Format {
    Format { version: 1 + u16::from(is_extended), ..format }
}

#[derive(Clone)]
pub enum Snapshot {
    NoProducers,
    /// In memory until the next checkpoint.
    Held(Format, Arc<[u8]>),
    Stored,
}

impl Snapshot {
    pub fn of(producers: &Producers) -> Self {
        if producers.len() == 0 {
            return Self::NoProducers;
        }
        let (mut bytes, is_extended) = (Vec::new(), producers.has_transactions());
        producers.encode(&mut bytes, is_extended);
        Self::Held(oldest_that_fits(SNAPSHOT_FORMAT, is_extended), bytes.into())
    }

    /// The producers as they were at the segment's base.
    pub fn read(segment: &Segment) -> io::Result<Producers> {
        let decode = |mut bytes: &[u8]| Ok(Producers::decode(&mut bytes, segment.base)?);
        let folder = &segment.files.folder;
        match &segment.snapshot {
            Self::NoProducers => Ok(Producers::default()),
            Self::Held(_, bytes) => decode(bytes),
            Self::Stored => SNAPSHOT_FORMAT
                .read(folder.disk(), &folder.segment_path(segment.base, PRODUCERS))
                .and_then(|bytes| decode(&bytes.ok_or_else(|| damage("it is missing"))?)),
        }
    }

    /// Like [`Snapshot::read`], for a segment that has none before it to work them out from.
    pub fn load(segment: &Segment) -> io::Result<Producers> {
        let path = segment.files.folder.segment_path(segment.base, PRODUCERS);
        match Self::read(segment) {
            // Like expiry, this lets the producers continue at any sequence. To refuse would keep
            // the replica out of service for as long as the segment lives. But to forget an open
            // transaction could show its records after an abort.
            Err(error)
                if is_damage(&error) && !segment.files.is_retired() && !segment.begins_in_transaction =>
            {
                tracing::warn!(?path, %error, "forgetting the producers that wrote only before this segment");
                Ok(Producers::default())
            }
            loaded => loaded,
        }
    }
}

/// A log's state, encoded. Its end is the recovery point, so it may be stored only once the
/// segments and their indexes are synced.
pub struct Checkpoint {
    format: Format,
    content: Vec<u8>,
    snapshots: Vec<(Offset, Format, Arc<[u8]>)>,
    /// Those of the closed segments.
    aborts: Vec<(Offset, Aborts)>,
    pub has_remote_prefix: bool,
}

impl Checkpoint {
    /// Leaves out the first `skipped` segments.
    pub fn of(state: &State, skipped: usize) -> Self {
        let (mut out, mut snapshots) = (Vec::new(), Vec::new());
        let segments = &state.segments[skipped..];
        out.put_i64(state.start.0);
        out.put_i64(state.high_watermark.0);
        out.put_i64(segments[0].base.0);
        out.put_u32(segments.len() as u32);
        for segment in segments {
            out.put_i64(segment.end.0);
            out.put_u64(segment.size);
            out.put_i64(segment.max_timestamp.0);
            out.put_i64(segment.first_append.0);
            out.put_i64(segment.last_append.0);
            segment.index.encode(&mut out);
            out.put_u8(u8::from(!matches!(segment.snapshot, Snapshot::NoProducers)));
            if let Snapshot::Held(format, bytes) = &segment.snapshot {
                snapshots.push((segment.base, *format, bytes.clone()));
            }
        }
        state.epochs.encode(&mut out);
        state.append_times.encode(&mut out);
        let has_remote_prefix = state.start < segments[0].base;
        let is_extended = has_remote_prefix
            || state.producers.has_transactions()
            || state.cleaner != CleanerCheckpoint::default()
            || segments
                .iter()
                .any(|it| it.files.rewrites > 0 || it.begins_in_transaction || !it.aborts.is_empty());
        state.producers.encode(&mut out, is_extended);
        if is_extended {
            state.cleaner.encode(&mut out);
            for segment in segments {
                out.put_u32(segment.files.rewrites);
                out.put_u8(segment.begins_in_transaction.into());
                segment.aborts.encode(&mut out, segment.base == state.active().base);
            }
        }
        out.extend(has_remote_prefix.then_some(u8::from(state.was_tiered)));
        let closed = segments[..segments.len() - 1].iter();
        let aborts = closed.map(|segment| (segment.base, segment.aborts.clone())).collect();
        let format = match has_remote_prefix {
            true => CHECKPOINT_FORMAT,
            false => oldest_that_fits(CHECKPOINT_FORMAT, is_extended),
        };
        Self { format, content: out, snapshots, aborts, has_remote_prefix }
    }

    /// After an error, the disk holds this checkpoint or the one before.
    pub fn store(&self, folder: &Folder) -> io::Result<()> {
        for (base, format, bytes) in &self.snapshots {
            format.write(folder.disk(), &folder.segment_path(*base, PRODUCERS), bytes)?;
        }
        self.aborts.iter().try_for_each(|(base, aborts)| aborts.store(folder, *base))?;
        if self.has_remote_prefix {
            folder.touch(REMOTE)?;
        }
        self.format.write(folder.disk(), &folder.dir.join(CHECKPOINT), &self.content)?;
        // The checkpoint stands without its marker, and the next one tries again.
        let _ = folder.touch(CHECKPOINTED);
        Ok(())
    }

    pub fn load(folder: &Arc<Folder>) -> io::Result<Option<State>> {
        let content = CHECKPOINT_FORMAT.read(folder.disk(), &folder.dir.join(CHECKPOINT))?;
        Ok(content.map(|content| decode(folder, &mut &content[..])).transpose()?)
    }
}

fn decode(folder: &Arc<Folder>, bytes: &mut &[u8]) -> Result<State, Malformed> {
    let (start, high_watermark) = (Offset(bytes.try_get_i64()?), Offset(bytes.try_get_i64()?));
    let first = Offset(bytes.try_get_i64()?);
    let (mut segments, mut end) = (Vec::new(), first);
    for _ in 0..bytes.try_get_u32()? {
        let segment = Segment {
            files: Files::new(folder, end, 0),
            base: end,
            end: Offset(bytes.try_get_i64()?),
            size: bytes.try_get_u64()?,
            max_timestamp: Timestamp(bytes.try_get_i64()?),
            first_append: Timestamp(bytes.try_get_i64()?),
            last_append: Timestamp(bytes.try_get_i64()?),
            index: Index::decode(bytes)?,
            snapshot: if bytes.try_get_u8()? == 0 { Snapshot::NoProducers } else { Snapshot::Stored },
            begins_in_transaction: false,
            aborts: Aborts::default(),
        };
        Malformed::unless(segment.base <= segment.end && segment.index.fits(segment.size))?;
        end = segment.end;
        segments.push(segment);
    }
    Malformed::unless(!segments.is_empty())?;
    Malformed::unless(
        [Offset(0), first.min(start), first.max(start), high_watermark, end, MAX_OFFSET].is_sorted(),
    )?;
    let (epochs, append_times) = (Epochs::decode(bytes, end)?, AppendTimeIndex::decode(bytes, end)?);
    let producers = Producers::decode(bytes, end)?;
    let mut cleaner = CleanerCheckpoint::default();
    if !bytes.is_empty() {
        cleaner = CleanerCheckpoint::decode(bytes)?;
        let active = segments.len() - 1;
        for (place, segment) in segments.iter_mut().enumerate() {
            segment.files = Files::new(folder, segment.base, bytes.try_get_u32()?);
            segment.begins_in_transaction = bytes.try_get_u8()? != 0;
            segment.aborts = Aborts::decode(bytes, place == active)?;
        }
    }
    let was_tiered = start < first && bytes.try_get_u8()? != 0;
    Malformed::unless(bytes.is_empty())?;
    Ok(State {
        start,
        evicted_until: Offset(0),
        was_tiered,
        high_watermark,
        segments,
        epochs,
        append_times,
        producers,
        ending: Default::default(),
        displaced: Default::default(),
        exact_from: end,
        cleaner,
    })
}
