//! Reading every point and every object that a restore could need, a part at a time.

use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tailrace_types::{Offset, PartitionId};
use tokio::time::Instant;

use crate::{Catalog, Change, Error, Extent, Fault, Kind, ObjectId, Point, Repository, Result, SnapshotKind};

const AT_ONCE: usize = 6;
const MAX_FINDINGS: usize = 100;

/// A point, and how many of its objects have been checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub point: u64,
    pub objects: usize,
}

#[derive(Default)]
pub struct Checked {
    /// `None` once the last point has been checked.
    pub next: Option<Cursor>,
    pub objects: u64,
    pub bytes: u64,
    pub findings: Vec<Finding>,
}

pub struct Finding {
    pub fault: Fault,
    /// Empty for an object without records.
    pub held: Vec<(PartitionId, Range<Offset>)>,
}

/// One thing to check.
enum Item {
    /// It has been read already.
    Point(Option<Fault>),
    Object(Object),
}

struct Object {
    key: String,
    id: ObjectId,
    held: Vec<(PartitionId, Range<Offset>)>,
    /// With the home of its pieces.
    page: Option<(PartitionId, Extent)>,
}

/// Goes on from `from` up to the point `until`, and stops soon after the deadline. `catalog` is the newest.
pub async fn check(
    repository: &Repository,
    catalog: &Catalog,
    from: Cursor,
    until: u64,
    deadline: Instant,
) -> Result<Checked> {
    let horizon = catalog.header.horizon.number;
    let from = if from.point < horizon { Cursor { point: horizon, objects: 0 } } else { from };
    let items_of = async |number: u64| {
        let items = match repository.point(number).await {
            Ok(point) => [Item::Point(None)].into_iter().chain(objects_of(&point, catalog)).collect(),
            Err(Error::Object(fault)) => vec![Item::Point(Some(fault))],
            Err(error) => return Err(error),
        };
        let cursors = (1..).map(move |objects| Cursor { point: number, objects });
        let left = cursors.zip(items).skip(if number == from.point { from.objects } else { 0 });
        Ok(stream::iter(left.map(Ok)))
    };
    let items = stream::iter(from.point..=until).map(items_of).buffered(AT_ONCE).try_flatten();
    let checks = items.map_ok(|(next, item)| async move { Ok((next, check_item(repository, item).await?)) });
    let (mut checks, mut all) = (std::pin::pin!(checks.try_buffered(AT_ONCE)), Checked::default());
    while let Some((next, one)) = checks.try_next().await? {
        (all.objects, all.bytes) = (all.objects + one.objects, all.bytes + one.bytes);
        all.findings.extend(one.findings);
        if Instant::now() >= deadline || all.findings.len() >= MAX_FINDINGS {
            return Ok(Checked { next: Some(next), ..all });
        }
    }
    Ok(all)
}

/// All that a point needs if the points before it do not vouch for that, and otherwise what it adds.
fn objects_of(point: &Point, newest: &Catalog) -> Vec<Item> {
    let number = point.header.at.number;
    let revives =
        newest.contents.snapshots.iter().any(|it| it.at.number == number && it.kind != SnapshotKind::Plain);
    let contents = point.contents.as_ref().filter(|_| revives || number == newest.header.horizon.number);
    let mut objects = BTreeMap::<u64, Object>::new();
    let mut add = |key: String, id: ObjectId, held: Option<(PartitionId, Range<Offset>)>, page| {
        let object =
            objects.entry(id.nonce).or_insert_with(|| Object { key, id, held: Vec::new(), page: None });
        object.held.extend(held);
        // A copy shares the page, and either may have truncated it.
        object.page = object.page.take().into_iter().chain(page).max_by_key(|(_, page)| page.end);
    };
    let mut lists = Vec::new();
    match contents {
        Some(contents) => lists.extend(
            contents.archives.iter().map(|(id, it)| (*id, it.home, &it.extents[..], it.ending.producers)),
        ),
        None => {
            for Change { partition, home, edits } in &point.edits {
                lists.extend(edits.iter().map(|edit| (*partition, *home, edit.extents(), edit.producers())));
            }
        }
    }
    for (id, home, extents, producers) in lists {
        for extent in extents {
            // A page that this point makes lists pieces which earlier points have added.
            let page = (extent.kind == Kind::Page && contents.is_some()).then(|| (home, extent.clone()));
            add(extent.key(home), extent.place.object, Some((id, extent.offsets())), page);
        }
        producers.into_iter().for_each(|place| add(place.object.key(), place.object, None, None));
    }
    let metadata = point.header.metadata.filter(|_| contents.is_some() || point.has_new_metadata);
    metadata.into_iter().for_each(|it| add(it.place.object.key(), it.place.object, None, None));
    objects.into_values().map(Item::Object).collect()
}

async fn check_item(repository: &Repository, item: Item) -> Result<Checked> {
    let mut checked = Checked::default();
    let object = match item {
        Item::Object(object) => object,
        Item::Point(fault) => {
            let findings = fault.map(|fault| Finding { fault, held: Vec::new() }).into_iter().collect();
            return Ok(Checked { objects: 1, findings, ..checked });
        }
    };
    checked.add(repository, &object.key, object.id, &object.held).await?;
    if let Some((home, page)) = object.page.filter(|_| checked.findings.is_empty()) {
        let pieces = match repository.page(&page).await {
            Err(Error::Object(fault)) => {
                return Ok(Checked { findings: vec![Finding { fault, held: object.held }], ..checked });
            }
            pieces => pieces?,
        };
        for piece in pieces {
            let holders = object.held.iter().filter(|(_, offsets)| piece.base < offsets.end);
            let held =
                Vec::from_iter(holders.map(|(id, offsets)| (*id, piece.base..piece.end.min(offsets.end))));
            checked.add(repository, &piece.key(home), piece.place.object, &held).await?;
        }
    }
    Ok(checked)
}

impl Checked {
    async fn add(
        &mut self,
        repository: &Repository,
        key: &str,
        id: ObjectId,
        held: &[(PartitionId, Range<Offset>)],
    ) -> Result<()> {
        // One byte more shows an object that has grown.
        let read =
            repository.get(key, Some(0..u64::from(id.bytes) + 1)).await.and_then(|bytes| match bytes.len() {
                len if len != id.bytes as usize => {
                    Err(Error::damaged(key, format!("it does not have its {} bytes", id.bytes)))
                }
                _ if crc_fast::crc32_iscsi(&bytes) != id.crc => {
                    Err(Error::damaged(key, "its checksum does not match"))
                }
                _ => Ok(()),
            });
        (self.objects, self.bytes) = (self.objects + 1, self.bytes + u64::from(id.bytes));
        match read {
            Err(Error::Object(fault)) => self.findings.push(Finding { fault, held: held.into() }),
            read => read?,
        }
        Ok(())
    }
}
