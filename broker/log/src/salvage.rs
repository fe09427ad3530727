//! Opening a log that has lost its checkpoint or a segment, when no other replica can stand in for it.

use std::io;
use std::sync::Arc;

use tailrace_host::Open;
use tailrace_types::Offset;

use crate::checkpoint::Snapshot;
use crate::error::damage;
use crate::folder::{Folder, LOG, PRODUCERS, REMOTE, Tombstone, parse_name};
use crate::producers::Producers;
use crate::segment::{Files, Segment};
use crate::state::State;

/// The base of each segment that the names show, and its latest rewrite. A rewrite gets its name
/// only once it is whole.
pub fn segments_in(names: &[String]) -> Vec<(Offset, u32)> {
    let rewrites = |extension: &str| match extension.split_once('.') {
        Some((rewrites, LOG)) => rewrites.parse().ok(),
        _ => (extension == LOG).then_some(0),
    };
    let first = names.iter().filter_map(|name| Some(Tombstone::parse(name)?.base)).max().unwrap_or_default();
    let named = names.iter().filter_map(|name| parse_name(name)).filter(|(base, _)| *base >= first);
    let mut segments: Vec<_> =
        named.filter_map(|(base, extension)| Some((base, rewrites(extension)?))).collect();
    segments.sort_by_key(|(base, rewrites)| (*base, std::cmp::Reverse(*rewrites)));
    segments.dedup_by_key(|(base, _)| *base);
    segments
}

/// The state before the first segment, from which all else is read again.
pub fn first_state(folder: &Arc<Folder>, names: &[String]) -> io::Result<State> {
    let (base, rewrites) = *segments_in(names).first().ok_or_else(|| damage("it has no segment either"))?;
    let has_snapshot = names.iter().any(|name| parse_name(name) == Some((base, PRODUCERS)));
    let producers = match has_snapshot && rewrites == 0 {
        true => {
            let empty = Segment::new(folder, base, &Producers::default());
            Snapshot::read(&Segment { snapshot: Snapshot::Stored, ..empty })?
        }
        false => Producers::default(),
    };
    let mut state = State::starting_at(folder, base, Default::default(), Default::default(), producers);
    state.segments[0].files = Files::new(folder, base, rewrites);
    if names
        .iter()
        .any(|name| name == REMOTE || Tombstone::parse(name).is_some_and(|it| it.has_remote_prefix))
    {
        // The bucket knows where it starts.
        state.start = Offset(0);
    }
    Ok(state)
}

/// Gives a segment its size again, so that what it lacks is damage like any other.
pub fn pad(segment: &Segment) -> io::Result<()> {
    segment.files.log.change(Open::OrCreate, |file| match file.size()? < segment.size {
        true => file.set_size(segment.size),
        false => Ok(()),
    })
}
