//! The check that brokers delete a log when it is ordered, and only then.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use tailrace_host::{Disk, File, Open, Space};
use tailrace_types::TopicId;

use crate::machine::DATA_DIR;
use crate::world::World;

/// What the clients have asked for, whether or not they were answered.
#[derive(Default)]
pub struct Orders {
    pub deleted: BTreeSet<TopicId>,
    /// The topics whose first partition may have left a broker.
    pub moved: BTreeSet<(&'static str, usize)>,
}

/// The names of the folders that a broker has deleted from `logs/`.
pub type Deleted = Arc<Mutex<Vec<String>>>;

pub fn check(world: &World) -> Result<()> {
    let (orders, image) = (world.stage.orders.lock(), &world.observed.lock().image);
    let was_deleted = |log: &str| orders.deleted.iter().any(|topic| log.starts_with(&topic.to_string()));
    // A broker that was behind may have answered that it knew no such topic.
    let is_gone =
        |log: &str| was_deleted(log) && image.topics().all(|it| !log.starts_with(&it.id.to_string()));
    for machine in &world.machines {
        let moved = orders.moved.iter().filter(|(_, broker)| *broker == machine.id);
        let moved: Vec<_> =
            moved.filter_map(|(name, _)| Some(format!("{}-0", image.topic_named(name)?.id))).collect();
        for log in machine.deleted.lock().iter() {
            ensure!(
                was_deleted(log) || moved.contains(log),
                "broker {} deleted {log} without an order",
                machine.id
            );
            world.stage.history.lock().count("logs deleted on an order");
        }
        for dir in ["logs", "set-aside"] {
            let names = machine.disk.list(&Path::new(DATA_DIR).join(dir)).unwrap_or_default();
            let kept =
                names.iter().find(|name| is_gone(name) && (dir == "logs" || name.contains("-unknown-")));
            ensure!(kept.is_none(), "broker {} keeps {kept:?} in {dir}, though it was deleted", machine.id);
        }
    }
    Ok(())
}

/// A disk that notes the logs which are deleted from it.
pub struct Watched(pub Arc<dyn Disk>, pub Deleted);

impl Disk for Watched {
    fn remove_dir_all(&self, dir: &Path) -> io::Result<()> {
        self.0.remove_dir_all(dir)?;
        let log = dir.strip_prefix(Path::new(DATA_DIR).join("logs")).ok();
        self.1.lock().extend(log.map(|log| log.display().to_string()));
        Ok(())
    }

    fn create_dir_all(&self, dir: &Path) -> io::Result<()> {
        self.0.create_dir_all(dir)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.0.list(dir)
    }

    fn open(&self, path: &Path, mode: Open) -> io::Result<Arc<dyn File>> {
        self.0.open(path, mode)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.0.remove_file(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.0.sync_dir(dir)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        self.0.lock(path)
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        self.0.space(dir)
    }
}
