//! A partition's folder: segments, indexes, checkpoint, snapshots and append times, opened and then used.

use std::io::IoSlice;
use std::path::Path;

use tailrace_host::{Disk, Open};
use tailrace_memory_disk::MemoryDisk;

use crate::samples::{self, DIR};
use crate::{Target, seal};

/// The disk is in memory too.
pub const TARGET: Target =
    Target { name: "segments", run, seeds, max_heap_bytes: |input| (8 << 20) + 256 * input };

/// Follows each name and each content, so that a mutation can change a file's length.
const SEPARATOR: &[u8] = b"\n#\n";
const INDEX_ENTRY_BYTES: usize = 28;
const JOURNAL_ENTRY_BYTES: usize = 20;

/// The first byte chooses which kinds of file get checksums that fit.
fn run(input: &[u8]) -> bool {
    let Some((choice, files)) = input.split_first() else { return false };
    let disk = samples::blank_disk();
    disk.create_dir_all(Path::new(DIR)).expect("the disk works");
    for [name, content] in parts(files).as_chunks().0 {
        let is_plain = |name: &&str| !name.contains('/') && !name.trim_matches('.').is_empty();
        let Some(name) = str::from_utf8(name).ok().filter(is_plain) else { continue };
        let mut content = content.to_vec();
        match name.rsplit('.').next() {
            Some("log") if choice & 1 != 0 => seal::batches(&mut content),
            Some("index") if choice & 2 != 0 => content.chunks_mut(INDEX_ENTRY_BYTES).for_each(seal::trailer),
            Some("marks") if choice & 4 != 0 => {
                content.chunks_mut(JOURNAL_ENTRY_BYTES).for_each(seal::trailer)
            }
            Some("checkpoint" | "producers" | "aborts") if choice & 8 != 0 => seal::trailer(&mut content),
            _ => {}
        }
        let file = disk.open(&Path::new(DIR).join(name), Open::OrCreate).expect("the disk works");
        file.write_all_at(&mut [IoSlice::new(&content)], 0).expect("the disk works");
    }
    samples::open(&disk).map(|mut log| samples::exercise(&mut log)).is_ok()
}

fn parts(mut rest: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    while let Some(at) = rest.windows(SEPARATOR.len()).position(|window| window == SEPARATOR) {
        parts.push(&rest[..at]);
        rest = &rest[at + SEPARATOR.len()..];
    }
    parts
}

/// The folder after a crash, after a clean stop, and after a compaction.
fn seeds() -> Vec<Vec<u8>> {
    let disk = samples::blank_disk();
    let mut log = samples::history(&disk);
    let mut folders = vec![packed(&disk)];
    log.close().expect("the disk works");
    folders.push(packed(&disk));
    let mut log = samples::open(&disk).expect("the sample is valid");
    samples::compact(&mut log).expect("the sample is valid");
    log.close().expect("the disk works");
    folders.push(packed(&disk));
    folders.iter().flat_map(|files| [0, 0xf].map(|choice| [&[choice], &files[..]].concat())).collect()
}

fn packed(disk: &MemoryDisk) -> Vec<u8> {
    let file = |name: String| {
        let content = disk.peek(&Path::new(DIR).join(&name)).unwrap_or_default();
        [name.as_bytes(), SEPARATOR, &content, SEPARATOR].concat()
    };
    disk.list(Path::new(DIR)).expect("the disk works").into_iter().flat_map(file).collect()
}
