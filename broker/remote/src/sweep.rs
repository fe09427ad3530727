//! Deleting what no point from the horizon on needs: dropped objects, orphans, and the old points themselves.
//!
//! It goes from one snapshot to the next. An object that the later one lacks is needed by no later point either,
//! unless a snapshot that revives objects lists it. Objects of later eras are never touched, so a sweep that runs on
//! after its cluster was taken over does no harm.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tailrace_types::PartitionId;

use crate::error::unless_bad;
use crate::object::{DATA, Name, POINTS, POINTS_PER_FOLDER, era_folder, point_key};
use crate::{Archive, Catalog, Error, Extent, Kind, Repository, Result, Snapshot, SnapshotKind};

/// Keys that are held in memory before they are judged.
const KEYS_AT_ONCE: usize = 10_000;

/// Whether the bucket's owner is still the one that sweeps.
pub trait Fence: Sync {
    fn holds(&self) -> impl Future<Output = Result<bool>> + Send;
}

/// Takes one step towards the horizon, and returns the point that it has reached.
pub async fn step(repository: &Repository, catalog: &Catalog, fence: &impl Fence) -> Result<u64> {
    let (snapshots, horizon) = (&catalog.contents.snapshots, catalog.header.horizon.number);
    let Some(from) = snapshots.first() else { return Ok(horizon) };
    let mut next = None;
    for to in snapshots[1..].iter().filter(|it| it.at.number <= horizon).collect::<Vec<_>>() {
        let read = repository.catalog(to.at.number, None).await;
        let read = if to.at.number < horizon { unless_bad(read)? } else { Some(read?) };
        if let Some(catalog) = read {
            next = Some((to, catalog));
            break;
        }
    }
    let Some((to, kept)) = next else { return Ok(horizon) };
    let (revivers, keys) = (revivers(repository, snapshots, to, horizon).await?, Vec::new());
    let mut sweep = Sweep { repository, fence, kept: Listed::of(kept), revivers, keys };
    let knows_dropped = match unless_bad(repository.catalog(from.at.number, None).await)? {
        Some(old) => sweep.add_dropped(&old).await?,
        None => false,
    };
    let eras = match knows_dropped && to.era.checked_sub(from.era) == Some(1) {
        true => vec![from.era.into()],
        // What was dropped may lie in any of them.
        false => repository.numbers_in(DATA, 0..to.era.into()).await?,
    };
    for folder in eras.into_iter().map(|era| era_folder(era as u32)) {
        for name in repository.list(&folder).await? {
            sweep.add([format!("{folder}/{name}")]).await?;
        }
    }
    sweep.flush().await?;
    let is_fence = |number: &u64| {
        snapshots.iter().any(|it| it.at.number == *number && it.kind == SnapshotKind::TakesOver)
    };
    let (first, end) = (from.at.number, to.at.number);
    let folders = first / POINTS_PER_FOLDER..end.div_ceil(POINTS_PER_FOLDER);
    for folder in repository.numbers_in(POINTS, folders).await?.into_iter().rev() {
        let points = first.max(folder * POINTS_PER_FOLDER)..end.min((folder + 1) * POINTS_PER_FOLDER);
        sweep.delete(&Vec::from_iter(points.rev().filter(|it| !is_fence(it)).map(point_key))).await?;
    }
    Ok(end)
}

/// The snapshots after `to` that may list what that one lacks.
async fn revivers(
    repository: &Repository,
    all: &[Snapshot],
    to: &Snapshot,
    horizon: u64,
) -> Result<Vec<u64>> {
    let (mut revivers, mut follows_bad) = (Vec::new(), false);
    for &Snapshot { at, kind, .. } in all.iter().filter(|it| it.at.number > to.at.number) {
        if kind != SnapshotKind::Plain || follows_bad {
            // Of what an expired one has revived, only what the next one lists is still needed.
            follows_bad =
                at.number < horizon && unless_bad(repository.catalog(at.number, None).await)?.is_none();
            revivers.extend((!follows_bad).then_some(at.number));
        }
    }
    Ok(revivers)
}

struct Sweep<'a, F> {
    repository: &'a Repository,
    fence: &'a F,
    kept: Listed,
    revivers: Vec<u64>,
    keys: Vec<String>,
}

impl<F: Fence> Sweep<'_, F> {
    /// Returns false if a bad page has hidden some.
    async fn add_dropped(&mut self, old: &Catalog) -> Result<bool> {
        let mut is_complete = true;
        self.add(old.header.metadata.map(|it| it.place.object.key())).await?;
        for archive in old.contents.archives.values() {
            self.add(archive.ending.producers.map(|place| place.object.key())).await?;
            for extent in &archive.extents {
                if extent.kind == Kind::Page && !self.kept.has_whole(archive.home, extent) {
                    let pieces = unless_bad(self.repository.page(extent).await)?;
                    is_complete &= pieces.is_some();
                    self.add(
                        pieces.iter().flatten().map(|piece| piece.key(archive.home)).collect::<Vec<_>>(),
                    )
                    .await?;
                }
                self.add([extent.key(archive.home)]).await?;
            }
        }
        Ok(is_complete)
    }

    async fn add(&mut self, keys: impl IntoIterator<Item = String>) -> Result<()> {
        let is_unlisted =
            |key: &String| Name::parse(key).is_some_and(|name| !self.kept.nonces.contains(&name.nonce));
        self.keys.extend(keys.into_iter().filter(is_unlisted));
        if self.keys.len() >= KEYS_AT_ONCE { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<()> {
        let mut seen = BTreeSet::new();
        let mut keys = std::mem::take(&mut self.keys);
        keys.retain(|key| seen.insert(key.clone()));
        keys = self.kept.without(self.repository, keys).await?;
        for number in &self.revivers {
            if !keys.is_empty() {
                let reviver = Listed::of(self.repository.catalog(*number, None).await?);
                keys = reviver.without(self.repository, keys).await?;
            }
        }
        self.delete(&keys).await
    }

    async fn delete(&self, keys: &[String]) -> Result<()> {
        match keys.is_empty() || self.fence.holds().await? {
            true => self.repository.delete(keys).await,
            false => Err(Error::Refused("another cluster has taken the bucket over".into())),
        }
    }
}

/// The objects that one snapshot needs.
struct Listed {
    /// All but those that only pages list.
    nonces: BTreeSet<u64>,
    by_home: BTreeMap<PartitionId, Vec<Arc<Archive>>>,
}

impl Listed {
    fn of(catalog: Catalog) -> Listed {
        let mut nonces = BTreeSet::from_iter(catalog.header.metadata.map(|it| it.place.object.nonce));
        let mut by_home = BTreeMap::<_, Vec<_>>::new();
        for archive in catalog.contents.archives.into_values() {
            let places = archive.extents.iter().map(|extent| extent.place).chain(archive.ending.producers);
            nonces.extend(places.map(|place| place.object.nonce));
            by_home.entry(archive.home).or_default().push(archive);
        }
        Listed { nonces, by_home }
    }

    fn has_whole(&self, home: PartitionId, page: &Extent) -> bool {
        self.by_home
            .get(&home)
            .into_iter()
            .flatten()
            .any(|archive| archive.extent_at(page.base) == Some(page))
    }

    /// The keys that it does not need, in their order.
    async fn without(&self, repository: &Repository, keys: Vec<String>) -> Result<Vec<String>> {
        let mut needed = BTreeSet::new();
        let mut pages = BTreeMap::new();
        for (home, base) in keys.iter().filter_map(|key| Name::parse(key)?.own) {
            let covering =
                self.by_home.get(&home).into_iter().flatten().filter_map(|archive| archive.extent_at(base));
            pages.extend(
                covering
                    .filter(|it| it.kind == Kind::Page)
                    .map(|it| ((home, it.place.object.nonce, it.end), it)),
            );
        }
        let mut unreadable = Vec::new();
        for ((home, ..), page) in pages {
            match unless_bad(repository.page(page).await)? {
                Some(pieces) => needed.extend(pieces.iter().map(|piece| piece.place.object.nonce)),
                None => unreadable.push((home, page.offsets())),
            }
        }
        // What a bad page may list is all that is left of those records.
        let is_needed = |name: Name| {
            let may_be_listed = name
                .own
                .is_some_and(|(home, base)| unreadable.iter().any(|it| it.0 == home && it.1.contains(&base)));
            may_be_listed || self.nonces.contains(&name.nonce) || needed.contains(&name.nonce)
        };
        Ok(keys.into_iter().filter(|key| !Name::parse(key).is_none_or(is_needed)).collect())
    }
}
