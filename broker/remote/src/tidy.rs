//! Keeping archives short, and deleted records out of shared objects. This file only plans the [`Job`]s.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tailrace_types::{Offset, Timestamp};

use crate::extent::PIECES_PER_PAGE;
use crate::{Archive, Catalog, Extent, Fault, Kind, OWN_OBJECT_BYTES, PieceLimits, Place};

/// This many small pieces of one level become one of the next.
const PIECES_PER_MERGE: usize = 8;

#[derive(Debug, PartialEq)]
pub enum Job {
    /// Lists these pieces in a page.
    Fold(Vec<Extent>),
    Unfold(Extent),
    /// Writes these pieces anew, as one.
    Rewrite(Vec<Extent>, Kind),
    MoveProducers(Place),
}

impl Job {
    /// Those whose batches it needs.
    pub fn pieces(&self) -> &[Extent] {
        if let Job::Rewrite(pieces, _) = self { pieces } else { &[] }
    }
}

/// What a plan goes by, beside the archive.
pub struct Circumstances<'a> {
    pub limits: PieceLimits,
    /// An object that was written before this is rewritten if some of its bytes are no longer needed.
    pub stale_before: Timestamp,
    /// From [`partly_dead_packs`].
    pub partly_dead: &'a BTreeSet<u64>,
    /// The objects of this archive that were found missing or damaged.
    pub faults: &'a [Fault],
}

/// The nonces of shared objects that hold more than the catalog lists.
pub fn partly_dead_packs(catalog: &Catalog) -> BTreeSet<u64> {
    let mut places = BTreeMap::<u64, (u32, BTreeMap<u32, u32>)>::new();
    for archive in catalog.contents.archives.values() {
        let packed = archive.extents.iter().filter(|extent| matches!(extent.kind, Kind::Packed { .. }));
        for place in packed.map(|extent| extent.place).chain(archive.ending.producers) {
            let (_, listed) =
                places.entry(place.object.nonce).or_insert((place.object.bytes, BTreeMap::new()));
            listed.insert(place.position, place.len);
        }
    }
    let is_partly_dead = |bytes: u32, listed: &BTreeMap<u32, u32>| {
        listed.values().map(|len| u64::from(*len)).sum::<u64>() < bytes.into()
    };
    places
        .into_iter()
        .filter(|(_, (bytes, listed))| is_partly_dead(*bytes, listed))
        .map(|(nonce, _)| nonce)
        .collect()
}

/// No two of the jobs share an extent.
pub fn plan(archive: &Archive, given: &Circumstances) -> Vec<Job> {
    let is_stale = |place: &Place| i64::from(place.object.second) * 1000 < given.stale_before.0;
    let is_wasteful = |place: &Place| is_stale(place) && given.partly_dead.contains(&place.object.nonce);
    let is_bad = |extent: &Extent| {
        let is_within = |offsets: &Range<Offset>| extent.base < offsets.end && offsets.start < extent.end;
        let is_it = |fault: &Fault| extent.kind == Kind::Page || extent.key(archive.home) == fault.key;
        given.faults.iter().any(|fault| fault.offsets.as_ref().is_some_and(is_within) && is_it(fault))
    };
    let (mut jobs, mut rest) = (Vec::new(), &archive.extents[..]);
    while let Some(first) = rest.first() {
        let is_head = rest.len() == archive.extents.len();
        let holds_deleted =
            is_head && archive.start > first.base.max(archive.purged_until) && is_stale(&first.place);
        let job = match first.kind {
            // Retention goes by the first pieces.
            Kind::Page => (is_head || is_bad(first)).then(|| Job::Unfold(first.clone())),
            _ if is_bad(first) || holds_deleted => Some(Job::Rewrite(vec![first.clone()], first.kind)),
            Kind::Own => {
                let run = rest.get(..PIECES_PER_PAGE).filter(|_| !is_head);
                run.filter(|run| run.iter().all(|it| it.kind == Kind::Own && !is_bad(it)))
                    .map(|run| Job::Fold(run.into()))
            }
            Kind::Packed { level } => merge(rest, level, given.limits)
                .or_else(|| is_wasteful(&first.place).then(|| Job::Rewrite(vec![first.clone()], first.kind))),
        };
        rest = match &job {
            Some(Job::Fold(extents) | Job::Rewrite(extents, _)) => &rest[extents.len()..],
            _ => &rest[1..],
        };
        jobs.extend(job);
    }
    jobs.extend(archive.ending.producers.filter(is_wasteful).map(Job::MoveProducers));
    jobs
}

fn merge(extents: &[Extent], level: u8, limits: PieceLimits) -> Option<Job> {
    let packed = extents.iter().take_while(|extent| matches!(extent.kind, Kind::Packed { .. })).count();
    // Those before an object of its own can grow no more, and only objects of their own go into pages.
    let is_closed = packed < extents.len();
    let alike = extents.iter().take_while(|extent| extent.kind == Kind::Packed { level }).count();
    let run =
        &extents[..if is_closed { packed } else { Some(alike).filter(|it| *it >= PIECES_PER_MERGE)? }];
    let mut bytes = 0;
    let fits = |(count, extent): &(usize, &Extent)| {
        let fits = *count == 0 || limits.admit(bytes + extent.bytes, run[0].first_append, extent.last_append);
        bytes += if fits { extent.bytes } else { 0 };
        fits
    };
    let count = run.iter().enumerate().take_while(fits).count();
    let is_final = is_closed || count < run.len() || bytes >= OWN_OBJECT_BYTES as u64;
    Some(Job::Rewrite(
        run[..count].into(),
        if is_final { Kind::Own } else { Kind::Packed { level: level.saturating_add(1) } },
    ))
}
