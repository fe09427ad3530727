//! What survives a crash and a power cut, and the failures that can be ordered.

use std::collections::BTreeSet;
use std::io::IoSlice;

use tailrace_host::File;

use super::*;

fn write(disk: &dyn Disk, path: &str, bytes: &[u8], position: u64) -> io::Result<Arc<dyn File>> {
    let file = disk.open(Path::new(path), Open::OrCreate)?;
    file.write_all_at(&mut [IoSlice::new(bytes)], position).map(|()| file)
}

fn read(disk: &dyn Disk, path: &str) -> Option<Vec<u8>> {
    let file = disk.open(Path::new(path), Open::Existing).ok()?;
    let mut bytes = vec![0; file.size().unwrap() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    Some(bytes)
}

#[test]
fn a_power_cut_keeps_what_was_synced_and_loses_keeps_or_tears_the_rest() {
    let run = |seed| {
        let disk = MemoryDisk::new(Rng::with_seed(seed));
        write(&disk, "named", &[1; 600], 0).unwrap().sync().unwrap();
        write(&disk, "old", b"x", 0).unwrap().sync().unwrap();
        disk.sync_dir(Path::new("/")).unwrap();
        write(&disk, "named", &[2; 2000], 600).unwrap();
        disk.rename(Path::new("old"), Path::new("new")).unwrap();
        disk.power_cut();
        assert_ne!(read(&disk, "old").is_some(), read(&disk, "new").is_some(), "a rename is atomic");
        (read(&disk, "named").unwrap(), read(&disk, "new").is_some())
    };
    let mut seen = BTreeSet::new();
    for seed in 0..100 {
        let (bytes, renamed) = run(seed);
        assert_eq!(run(seed), (bytes.clone(), renamed));
        assert_eq!(bytes[..600], [1; 600]);
        seen.insert(if renamed { "renamed" } else { "not renamed" });
        seen.insert(match &bytes[600..] {
            [] => "lost",
            rest if rest == [2; 2000] => "kept",
            rest if rest.contains(&0) => "holed",
            _ => "short",
        });
    }
    assert_eq!(seen.len(), 6, "{seen:?}");
}

#[test]
fn a_rename_between_folders_is_atomic_though_only_one_is_synced() {
    for (seed, synced) in (0..20).zip(["from", "to"].into_iter().cycle()) {
        let disk = MemoryDisk::new(Rng::with_seed(seed));
        ["from/it", "to"].iter().for_each(|dir| disk.create_dir_all(Path::new(dir)).unwrap());
        ["/", "from"].iter().for_each(|dir| disk.sync_dir(Path::new(dir)).unwrap());
        disk.rename(Path::new("from/it"), Path::new("to/it")).unwrap();
        disk.sync_dir(Path::new(synced)).unwrap();
        disk.power_cut();
        assert_eq!(["from", "to"].map(|dir| disk.list(Path::new(dir)).unwrap().len()), [0, 1]);
    }
}

#[test]
fn a_crash_keeps_writes_and_ends_locks_files_and_views() {
    let disk = MemoryDisk::new(Rng::with_seed(0));
    let view = disk.incarnation();
    let file = write(&*view, "file", b"abc", 0).unwrap();
    let old_lock = view.lock(Path::new("lock")).unwrap();
    assert_eq!(disk.lock(Path::new("/lock")).err().unwrap().kind(), ErrorKind::WouldBlock);
    disk.crash();
    assert!(file.size().is_err() && view.list(Path::new("/")).is_err());
    assert_eq!(read(&*disk.incarnation(), "file").unwrap(), b"abc");
    let _new_lock = disk.lock(Path::new("lock")).unwrap();
    drop(old_lock);
    assert!(disk.lock(Path::new("lock")).is_err());
}

#[test]
fn fills_up_and_fails_as_ordered() {
    let disk = MemoryDisk::new(Rng::with_seed(0));
    disk.set_capacity(4);
    write(&disk, "file", b"ab", 0).unwrap().sync().unwrap();
    assert_eq!(write(&disk, "file", b"cdef", 2).err().unwrap().kind(), ErrorKind::StorageFull);
    assert_eq!(write(&disk, "other", b"", 0).err().unwrap().kind(), ErrorKind::StorageFull);
    assert_eq!(read(&disk, "file").unwrap(), b"abcd");

    let file = disk.open(Path::new("file"), Open::Existing).unwrap();
    disk.fail_next_sync();
    assert!(file.sync().is_err() && file.sync().is_ok());
    disk.flip_bit(Path::new("file"), 1).unwrap();
    assert_eq!(read(&disk, "file").unwrap(), b"accd");
    file.sync_and_uncache().unwrap();
    assert_eq!(read(&disk, "file").unwrap(), b"ac\0\0");

    disk.fail_once_after(1);
    assert_eq!([(); 3].map(|()| file.size().is_ok()), [true, false, true]);
    disk.fail_after(1);
    assert_eq!([(); 3].map(|()| file.size().is_ok()), [true, false, false]);
}
