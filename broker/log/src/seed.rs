//! Starting a blank log from a backup, with all of its records as a remote prefix: [`Seed`].

use std::io;
use std::ops::Range;

use bytes::Bytes;
use tailrace_types::{LeaderEpoch, Offset, ProducerId, Timestamp};

use crate::append_times::AppendTimeIndex;
use crate::batch::{Marker, Outcome};
use crate::epochs::Epochs;
use crate::error::Malformed;
use crate::folder::MAX_OFFSET;
use crate::producers::Producers;
use crate::state::State;
use crate::{AppendTime, Log};

pub struct Seed {
    pub offsets: Range<Offset>,
    /// Each with where it begins.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    pub append_times: Vec<AppendTime>,
    /// As [`crate::CutState`] has them.
    pub producers: Bytes,
    /// The open transactions that were decided to commit. The others are aborted.
    pub committed: Vec<ProducerId>,
    /// The records were another topic's, so their producers' sequences do not go on here.
    pub is_copy: bool,
}

impl Log {
    /// Slow. Continues from the seed, and ends its open transactions as the leader of `epoch`. A crash or an error
    /// leaves all of that or none.
    pub fn seed(&mut self, seed: Seed, epoch: LeaderEpoch, now: Timestamp) -> io::Result<()> {
        self.folder.usable()?;
        let state = self.decode_seed(&seed)?;
        let open = state.producers.iter().filter(|producer| producer.open_since.is_some());
        let markers = Vec::from_iter(open.map(|producer| Marker {
            producer: producer.id,
            producer_epoch: producer.epoch,
            outcome: Outcome { committed: seed.committed.contains(&producer.id), coordinator_epoch: 0 },
            decided: now,
        }));
        self.folder.begin_wipe()?;
        let mut fill = || {
            self.folder.clear()?;
            self.replace(state.clone());
            for marker in &markers {
                self.append(&marker.to_batch(), epoch, now).map_err(io::Error::other)?;
            }
            let done = self.maintenance(None).run();
            self.finish_maintenance(done)?;
            self.folder.sync_changed_names()?;
            self.folder.end_wipe()
        };
        fill().inspect_err(|_| _ = self.wipe().map_err(|error| self.folder.fail(error)))
    }

    fn decode_seed(&self, seed: &Seed) -> io::Result<State> {
        let Range { start, end } = seed.offsets;
        Malformed::unless([Offset(0), start, end, MAX_OFFSET].is_sorted())?;
        Malformed::unless(seed.epochs.is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1))?;
        Malformed::unless(seed.epochs.iter().all(|(epoch, _)| epoch.0 >= 0))?;
        let (mut epochs, mut append_times) = (Epochs::default(), AppendTimeIndex::default());
        let is_within = |offset: Offset| (Offset(0)..end).contains(&offset);
        seed.epochs
            .iter()
            .filter(|(_, first)| is_within(*first))
            .for_each(|(epoch, first)| epochs.note(*epoch, *first));
        seed.append_times
            .iter()
            .filter(|entry| is_within(entry.offset))
            .for_each(|entry| append_times.push(*entry));
        let producers = match &seed.producers[..] {
            [] => Producers::default(),
            mut bytes if seed.is_copy => Producers::decode(&mut bytes, end)?.without_sequences(),
            mut bytes => Producers::decode(&mut bytes, end)?,
        };
        Ok(State { start, ..State::starting_at(&self.folder, end, epochs, append_times, producers) })
    }
}
