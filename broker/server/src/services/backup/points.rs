//! Making the next point from a catalog and what a round has brought: [`Draft`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tailrace_metadata::Image;
use tailrace_metadata::restore::Source;
use tailrace_partition::Proposal;
use tailrace_remote::{
    Archive, Catalog, Change, DeletedTopic, Edit, Error, Point, Repository, Result, SnapshotKind, Writer,
};
use tailrace_types::{Offset, PartitionId, Timestamp, TopicId};

use crate::cluster::backup_source::read_saved;

/// Use it where object storage has its threads.
pub struct Draft {
    pub repository: Arc<Repository>,
    pub catalog: Catalog,
    pub point: Point,
}

impl Draft {
    /// It is not whole unless it is declared so.
    pub fn after(
        repository: Arc<Repository>,
        catalog: &Catalog,
        time: Timestamp,
        behind_since: Timestamp,
    ) -> Draft {
        let mut point = catalog.next(time);
        point.header.behind_since = point.header.behind_since.into_iter().chain([behind_since]).min();
        Draft { repository, catalog: catalog.clone(), point }
    }

    /// Returns false if the edits were meant for another state.
    pub fn edit(&mut self, change: Change) -> bool {
        let fits = self.catalog.edit(change.partition, &change.edits);
        self.point.edits.extend(fits.then_some(change));
        fits
    }

    /// Only a partition's present leader may change its archive.
    pub fn take(&mut self, image: &Image, Proposal { change, epoch, era }: Proposal) -> bool {
        image.partition(change.partition).is_some_and(|state| state.leader_epoch == epoch)
            && era.is_none_or(|era| era == self.catalog.header.era)
            && self.edit(change)
    }

    /// `saved` is the image's encoded metadata, if the bucket lacks it.
    pub async fn declare_whole(&mut self, image: &Image, saved: Option<&[u8]>) -> Result<()> {
        let header = &mut self.point.header;
        header.behind_since = None;
        if header.whole.is_none() && header.horizon.number > 1 {
            // Since the bucket was emptied, the points have listed objects that are gone.
            header.horizon = header.at;
        }
        let epochs = image.partitions().map(|(_, state)| state.leader_epoch);
        header.leader_epoch = epochs.fold(header.leader_epoch, Ord::max);
        header.next_producer = header.next_producer.max(image.next_producer_id);
        if let Some(saved) = saved {
            self.note_deleted_topics(image).await?;
            let mut writer = Writer::new(self.repository.clone(), self.catalog.header.era, usize::MAX);
            let (mut metadata, written) = (writer.add_metadata(saved).await, writer.finish().await);
            written.failure.clone().map_or(Ok(()), Err)?;
            written.complete_place(&mut metadata.place);
            (self.point.header.metadata, self.point.has_new_metadata) = (Some(metadata), true);
        }
        for (partition, home) in deleted_archives(&self.catalog, image) {
            self.edit(Change { partition, home, edits: vec![Edit::Remove] });
        }
        Ok(())
    }

    async fn note_deleted_topics(&mut self, image: &Image) -> Result<()> {
        let Some(last) = self.catalog.header.whole else { return Ok(()) };
        let before = match read_saved(&self.repository, &self.catalog.header).await {
            // Then that point cannot restore them anyway.
            Err(Error::Object(_) | Error::Refused(_)) => return Ok(()),
            before => before?,
        };
        let gone = before.topics.into_iter().filter(|topic| image.topic(topic.id).is_none());
        self.point.deleted.extend(gone.map(|topic| DeletedTopic { id: topic.id, name: topic.name, last }));
        Ok(())
    }

    /// Gives the partitions of restored topics the archives of those that they are copies of.
    pub async fn add_copies(&mut self, copies: Vec<Copy>) -> Result<()> {
        for Copy { partitions, of, point } in copies {
            let source = match self.repository.catalog(point, None).await {
                _ if point < self.catalog.header.horizon.number => Catalog::default(),
                Err(Error::Object(_)) => Catalog::default(),
                source => source?,
            };
            for partition in partitions {
                // An empty one leaves the partition waiting, and the status says so.
                let archive = source.archive(PartitionId { topic: of, index: partition.index });
                let archive =
                    archive.map_or_else(|| Archive::at(partition, Offset(0), None), |it| Archive::clone(it));
                self.edit(Change {
                    partition,
                    home: archive.home,
                    edits: vec![Edit::Put(Box::new(archive))],
                });
            }
        }
        Ok(())
    }

    /// Returns whether that has changed anything.
    pub fn age(&mut self, retention: Duration, swept: u64) -> bool {
        let (now, header) = (self.point.header.at.time, &mut self.point.header);
        let horizon = self.catalog.due_horizon(retention, now).filter(|it| it.number > header.horizon.number);
        let has_swept = swept > header.swept;
        if let Some(horizon) = horizon {
            (header.horizon, header.oldest_whole) = (horizon, Some(horizon));
        }
        header.swept = header.swept.max(swept);
        horizon.is_some() || has_swept
    }

    /// For a bucket that has lost the points so far.
    pub fn forget_history(&mut self) {
        let header = &mut self.point.header;
        (header.horizon, header.swept) = (header.at, header.at.number);
        (header.whole, header.oldest_whole, header.metadata) = (None, None, None);
    }

    /// `None` if another has created a point of its number.
    pub async fn create(mut self, snapshot: Option<SnapshotKind>) -> Result<Option<Catalog>> {
        self.catalog.finish(&mut self.point, snapshot);
        Ok(self.repository.create(&self.point).await?.then_some(self.catalog))
    }
}

/// A restored topic whose partitions the catalog lacks.
pub struct Copy {
    partitions: Vec<PartitionId>,
    of: TopicId,
    point: u64,
}

pub fn missing_copies(catalog: &Catalog, image: &Image) -> Vec<Copy> {
    let missing = image.origins().iter().filter_map(|(&topic, origin)| {
        let Source::Copy { topic: of, point } = origin.source else { return None };
        let partitions = origin.partitions.iter().map(|&index| PartitionId { topic, index });
        Some(Copy { partitions: partitions.filter(|id| catalog.archive(*id).is_none()).collect(), of, point })
    });
    missing.filter(|copy| !copy.partitions.is_empty()).collect()
}

/// Each with its home. A topic that the metadata merely lacks keeps its archives.
pub fn deleted_archives(catalog: &Catalog, image: &Image) -> BTreeMap<PartitionId, PartitionId> {
    let topics = BTreeSet::from_iter(catalog.contents.archives.keys().map(|id| id.topic));
    let deleted =
        topics.into_iter().filter(|topic| image.topic(*topic).is_none() && image.was_deleted(*topic));
    let archives = deleted.flat_map(|topic| {
        catalog
            .contents
            .archives
            .range(PartitionId { topic, index: 0 }..=PartitionId { topic, index: i32::MAX })
    });
    archives.map(|(id, archive)| (*id, archive.home)).collect()
}
