//! Moving a log under `set-aside/`, where only a person's order deletes it: [`set_log_aside`].

mod claims;

use std::io;
use std::path::{Path, PathBuf};

use tailrace_host::Disk;
use tailrace_metadata::Label;
use tailrace_quorum::CUT_COPY_PREFIX;
use tailrace_types::PartitionId;

use crate::environment::Environment;
use crate::storage::Note;

pub use claims::{Claims, put_back};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    /// The metadata neither gives the log to this broker, nor proves that it was deleted or moved.
    Unknown,
    /// The replica is refilled from another.
    Damaged,
    /// The log went on without these records.
    Cut,
}

impl Reason {
    pub fn word(self) -> &'static str {
        match self {
            Reason::Unknown => "unknown",
            Reason::Damaged => "damaged",
            Reason::Cut => "cut",
        }
    }
}

/// Slow. Durably moves a log's folder to `set-aside/TOPICID-INDEX-REASON-MILLISECONDS`, and returns that
/// place, or `None` if there is no folder. Nothing may be writing to the log. It is safe to repeat.
pub fn set_log_aside(env: &Environment, id: PartitionId, reason: Reason) -> io::Result<Option<PathBuf>> {
    set_labelled_log_aside(env, id, reason, label_of(env, id))
}

fn label_of(env: &Environment, id: PartitionId) -> Option<Label> {
    let (image, settings) = (env.image(), env.applied_settings()?);
    let topic = image.topic(id.topic)?;
    Some(Label::of(&image, topic, &settings.topic(&topic.configs)))
}

/// A name under `set-aside/` that nothing has.
fn free_place(env: &Environment, id: PartitionId, reason: Reason) -> io::Result<PathBuf> {
    let (disk, aside) = (&*env.data.disk, env.data.aside_dir());
    disk.create_dir_all(&aside)?;
    disk.sync_dir(&env.data.root)?;
    let place = |ms| aside.join(format!("{id}-{}-{ms}", reason.word()));
    let mut ms = env.now().0;
    while exists(disk, &place(ms))? {
        ms += 1;
    }
    Ok(place(ms))
}

/// Slow. Durably makes a folder for the end of a log, which is about to be cut off.
pub fn make_place_for_cut(env: &Environment, id: PartitionId) -> io::Result<PathBuf> {
    let (disk, place) = (&*env.data.disk, free_place(env, id, Reason::Cut)?);
    disk.create_dir_all(&place)?;
    disk.sync_dir(&env.data.aside_dir())?;
    // The records do not depend on it.
    let _ = Note { label: label_of(env, id), claim: None }.write(disk, &place);
    Ok(place)
}

/// Like [`set_log_aside`], for a topic that the metadata may not know.
pub fn set_labelled_log_aside(
    env: &Environment,
    id: PartitionId,
    reason: Reason,
    label: Option<Label>,
) -> io::Result<Option<PathBuf>> {
    let (data, disk) = (&env.data, &*env.data.disk);
    let (log, aside) = (data.log_dir(id), data.aside_dir());
    let mut kept = None;
    if exists(disk, &log)? {
        let note = Note { label: label.or_else(|| Note::read(disk, &log).label), claim: None };
        if let Err(error) = note.write(disk, &log) {
            tracing::warn!(log = %id, %error, "cannot note the topic's name beside a log that is set aside");
        }
        disk.rename(&log, kept.insert(free_place(env, id, reason)?))?;
    }
    // An earlier attempt may have failed after its rename.
    if exists(disk, &aside)? {
        disk.sync_dir(&aside)?;
        disk.sync_dir(&data.logs_dir())?;
    }
    Ok(kept)
}

/// Slow. Moves the copies that the quorum has kept of its damaged log.
pub fn set_cut_quorum_logs_aside(env: &Environment) -> io::Result<()> {
    let (disk, quorum, aside) = (&*env.data.disk, env.data.quorum_dir(), env.data.aside_dir());
    disk.create_dir_all(&aside)?;
    disk.sync_dir(&env.data.root)?;
    for name in disk.list(&quorum)?.iter().filter(|name| name.starts_with(CUT_COPY_PREFIX)) {
        disk.rename(&quorum.join(name), &aside.join(format!("quorum-{name}-{}", env.now())))?;
    }
    disk.sync_dir(&aside).and_then(|()| disk.sync_dir(&quorum))
}

fn exists(disk: &dyn Disk, path: &Path) -> io::Result<bool> {
    match disk.list(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) if error.kind() != io::ErrorKind::NotADirectory => Err(error),
        _ => Ok(true),
    }
}
