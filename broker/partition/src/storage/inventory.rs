//! What lies under `set-aside/`, whoever put it there: [`Inventory`]. Every method waits for the disk.
//!
//! An entry is a file or a folder there, or a log in the `logs/` of a disk that was set aside whole.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use tailrace_host::{Disk, Open};
use tailrace_log::{Log, LogConfig, Store};
use tailrace_metadata::Label;
use tailrace_metadata::rollback::last_producer;
use tailrace_rpc::admin::{Content, Entry};
use tailrace_types::{BrokerId, Offset, PartitionId, Timestamp};

use super::catalog::Catalog;
use super::data_dir::{DataDir, unless_missing};
use super::note::Note;
use super::read_only::ReadOnly;

/// One answer, of some hundred bytes for each, must fit in a message between brokers.
const MAX_LISTED: usize = 50_000;
/// Entries hardly change, and measuring one opens all its files.
const MEASURE_EVERY_MS: i64 = 600_000;
/// Deeper than anything that a broker puts there, and it ends a loop of links.
const MAX_DEPTH: usize = 8;
const ID_CHARS: usize = 22;
/// No offset or epoch in a name is this large, and every time is.
const EARLIEST_MS: i64 = 1_500_000_000_000;

type Opened = Result<Content, String>;

/// Remembers what is slow to find out, for as long as its entry is there.
#[derive(Default)]
pub struct Inventory {
    sizes: Mutex<BTreeMap<String, (Timestamp, u64)>>,
    /// With the size that the log had.
    contents: Mutex<BTreeMap<String, (u64, Opened)>>,
}

impl Inventory {
    /// How many names `set-aside/` holds, and the bytes under them.
    pub fn measure(&self, data: &DataDir, now: Timestamp) -> io::Result<(usize, u64)> {
        let (disk, dir) = (&*data.disk, data.aside_dir());
        let (known, mut sizes) = (self.sizes.lock().clone(), BTreeMap::new());
        for name in children(disk, &dir)? {
            let fresh = known.get(&name).filter(|(at, _)| (0..MEASURE_EVERY_MS).contains(&(now.0 - at.0)));
            let size =
                fresh.copied().unwrap_or_else(|| (now, bytes_under(disk, &dir.join(&name), MAX_DEPTH)));
            sizes.insert(name, size);
        }
        let totals = (sizes.len(), sizes.values().map(|(_, bytes)| bytes).sum());
        *self.sizes.lock() = sizes;
        Ok(totals)
    }

    /// For a change inside an entry.
    pub(crate) fn forget_sizes(&self) {
        self.sizes.lock().clear();
    }

    /// `label` is asked about topics of which nothing was noted.
    pub fn list(
        &self,
        data: &DataDir,
        broker: BrokerId,
        topic: Option<&str>,
        label: impl Fn(PartitionId) -> Option<Label>,
    ) -> io::Result<Vec<Entry>> {
        let (disk, dir) = (&*data.disk, data.aside_dir());
        let names = data.entry_names()?;
        self.contents.lock().retain(|name, _| names.binary_search(name).is_ok());
        let (mut entries, mut catalogs) = (Vec::new(), BTreeMap::new());
        for name in &names {
            let (path, (partition, reason, since_ms)) = (dir.join(name), parse(name));
            let mut catalogued = |id: PartitionId| {
                let (logs, _) = name.rsplit_once('/')?;
                let read = || Catalog::read(disk, &dir.join(logs)).unwrap_or_default();
                catalogs.entry(logs).or_insert_with(read).label(id.topic).cloned()
            };
            let label = partition.and_then(|id| {
                Note::read(disk, &path).label.or_else(|| catalogued(id)).or_else(|| label(id))
            });
            let name = name.clone();
            let entry = Entry { broker, name, reason, since_ms, bytes: 0, partition, label, log: None };
            entries.extend(Some(entry).filter(|entry| topic.is_none_or(|topic| entry.is_of(topic))));
            if entries.len() > MAX_LISTED {
                return Err(io::Error::other(format!("it has over {MAX_LISTED} entries; name a topic")));
            }
        }
        let mut inside = BTreeMap::<String, u64>::new();
        // Backwards, since a disk comes before its logs.
        for entry in entries.iter_mut().rev() {
            let path = dir.join(&entry.name);
            let bytes = bytes_under(disk, &path, MAX_DEPTH);
            entry.bytes = bytes.saturating_sub(inside.remove(&entry.name).unwrap_or(0));
            if let Some((outer, _)) = entry.name.split_once('/') {
                *inside.entry(outer.into()).or_default() += bytes;
            }
            if entry.partition.is_some() && is_log(disk, &path) {
                entry.log = Some(self.content(data, &entry.name, bytes));
            }
        }
        Ok(entries)
    }

    fn content(&self, data: &DataDir, name: &str, bytes: u64) -> Result<Content, String> {
        if let Some((_, known)) = self.contents.lock().get(name).filter(|(then, _)| *then == bytes) {
            return known.clone();
        }
        let store = Store::new(Arc::new(ReadOnly(data.disk.clone())), 2);
        let content = match Log::open_what_is_left(store, data.aside_dir().join(name), LogConfig::default()) {
            // This may pass, so it is not remembered.
            Err(tailrace_log::OpenError::Io(error)) => return Err(error.to_string()),
            Err(error) => Err(error.to_string()),
            Ok(log) if log.end() == Offset(0) => Err("it holds no whole log".into()),
            Ok(log) => Ok(Content {
                start: log.start(),
                position: log.position(),
                open_transactions: log.producers().filter(|it| it.open_since.is_some()).count(),
                last_producer: last_producer(log.producers().map(|producer| producer.id)),
            }),
        };
        self.contents.lock().insert(name.into(), (bytes, content.clone()));
        content
    }

    /// Deletes those of these entries that exist. No other name can reach the disk.
    pub fn discard(&self, data: &DataDir, names: &[String]) -> io::Result<()> {
        let (disk, present) = (&*data.disk, data.entry_names()?);
        self.forget_sizes();
        for name in names.iter().filter(|name| present.binary_search(name).is_ok()) {
            let path = data.aside_dir().join(name);
            tracing::warn!(entry = name, "discarding what was set aside");
            match disk.remove_dir_all(&path) {
                Err(error) if error.kind() == ErrorKind::NotADirectory => disk.remove_file(&path)?,
                removed => unless_missing(removed)?,
            }
            unless_missing(disk.sync_dir(path.parent().unwrap_or(&path)))?;
        }
        Ok(())
    }
}

impl DataDir {
    /// Sorted.
    pub(crate) fn entry_names(&self) -> io::Result<Vec<String>> {
        let (disk, dir, mut names) = (&*self.disk, self.aside_dir(), Vec::new());
        for name in children(disk, &dir)? {
            let logs = children(disk, &dir.join(&name).join("logs")).unwrap_or_default().into_iter();
            names.extend(logs.filter(|log| parse(log).0.is_some()).map(|log| format!("{name}/logs/{log}")));
            names.push(name);
        }
        names.sort();
        Ok(names)
    }
}

fn children(disk: &dyn Disk, dir: &Path) -> io::Result<Vec<String>> {
    disk.list(dir)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(Vec::new()) } else { Err(error) })
}

fn is_log(disk: &dyn Disk, path: &Path) -> bool {
    disk.list(path).is_ok_and(|names| names.iter().any(|name| name.ends_with(".log") || name == "checkpoint"))
}

/// What cannot be read counts as nothing, so that one bad file hides no other entry.
fn bytes_under(disk: &dyn Disk, path: &Path, depth: usize) -> u64 {
    match disk.list(path) {
        Ok(_) if depth == 0 => 0,
        Ok(names) => names.iter().map(|name| bytes_under(disk, &path.join(name), depth - 1)).sum(),
        Err(_) => disk.open(path, Open::Existing).and_then(|file| file.size()).unwrap_or(0),
    }
}

/// An entry's partition, reason and time, from a name such as `TOPICID-INDEX-REASON-MILLISECONDS`.
pub fn parse(name: &str) -> (Option<PartitionId>, String, Option<i64>) {
    let (outer, own) = name.split_once("/logs/").unwrap_or((name, name));
    let split = own.split_at_checked(ID_CHARS).and_then(|(topic, rest)| {
        let rest = rest.strip_prefix('-')?;
        let (index, rest) = rest.split_once('-').unwrap_or((rest, ""));
        Some((PartitionId { topic: topic.parse().ok()?, index: index.parse().ok()? }, rest))
    });
    let words = split.filter(|_| own == outer).map_or(outer, |(_, rest)| rest);
    let reason = match words.split(['-', '.']).next().unwrap_or_default() {
        "disk" => "replaced",
        // As 0.5.0 named them.
        "epoch" => "damaged",
        "" => "unknown",
        word => word,
    };
    let since_ms =
        words.rsplit(['-', '.']).find_map(|word| word.parse().ok().filter(|ms| *ms >= EARLIEST_MS));
    (split.map(|(id, _)| id), reason.into(), since_ms)
}

#[cfg(test)]
mod tests {
    use tailrace_types::TopicId;

    use super::*;

    #[test]
    fn a_name_tells_the_partition_the_reason_and_the_time() {
        // An id may hold dashes itself.
        let id = PartitionId { topic: TopicId(u128::MAX / 0x111 * 0xbe), index: 12 };
        let ms = 1_800_000_000_000;
        for (name, partition, reason, since_ms) in [
            (format!("{id}-unknown-{ms}"), Some(id), "unknown", Some(ms)),
            (format!("{id}-epoch-7"), Some(id), "damaged", None),
            (format!("{id}"), Some(id), "unknown", None),
            (format!("disk-{}", id.topic), None, "replaced", None),
            (format!("disk-{}/logs/{id}", id.topic), Some(id), "replaced", None),
            (format!("quorum-cut-{ms}"), None, "quorum", Some(ms)),
            ("é".repeat(30), None, &"é".repeat(30), None),
        ] {
            assert_eq!(parse(&name), (partition, reason.into(), since_ms), "{name}");
        }
    }
}
