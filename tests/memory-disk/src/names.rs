//! The tree of folders, and which changes to their names are durable: [`Names`].

use std::collections::BTreeMap;
use std::path::{Component, Path};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::content::Content;

// These inner locks are only taken under the disk's.
pub type Dir = Arc<Mutex<Names>>;
pub type Inode = Arc<Mutex<Content>>;

#[derive(Clone)]
pub enum Node {
    Dir(Dir),
    File(Inode),
}

#[derive(Default)]
pub struct Names {
    pub current: BTreeMap<String, Node>,
    synced: BTreeMap<String, Node>,
    unsynced: Vec<(Fate, String, Option<Node>)>,
}

/// Decides whether a change survives. The halves of a rename share one, because a file system's journal
/// never keeps only one of them.
#[derive(Clone)]
pub struct Fate {
    lucky: bool,
    is_durable: Arc<AtomicBool>,
}

impl Fate {
    pub fn new(lucky: bool) -> Fate {
        Fate { lucky, is_durable: Arc::default() }
    }
}

impl Names {
    pub fn set(&mut self, fate: Fate, name: &str, node: Option<Node>) {
        put(&mut self.current, name.into(), node.clone());
        self.unsynced.push((fate, name.into(), node));
    }

    pub fn settle(&mut self, survives: impl Fn(bool) -> bool) {
        for (fate, name, node) in std::mem::take(&mut self.unsynced) {
            if survives(fate.lucky) || fate.is_durable.load(Relaxed) {
                fate.is_durable.store(true, Relaxed);
                put(&mut self.synced, name, node);
            }
        }
        self.current = self.synced.clone();
    }
}

fn put(names: &mut BTreeMap<String, Node>, name: String, node: Option<Node>) {
    match node {
        Some(node) => names.insert(name, node),
        None => names.remove(&name),
    };
}

pub fn visit_files(dir: &Dir, before: &mut dyn FnMut(&mut Names), visit: &mut dyn FnMut(&mut Content)) {
    let mut names = dir.lock();
    before(&mut names);
    for node in names.current.values() {
        match node {
            Node::Dir(dir) => visit_files(dir, before, visit),
            Node::File(file) => visit(&mut file.lock()),
        }
    }
}

/// Whether the file has a name in the folder or below it.
pub fn holds(dir: &Dir, file: &Inode) -> bool {
    dir.lock().current.values().any(|node| match node {
        Node::Dir(dir) => holds(dir, file),
        Node::File(named) => Arc::ptr_eq(named, file),
    })
}

pub fn parts(path: &Path) -> Vec<String> {
    let named = path.components().filter(|part| matches!(part, Component::Normal(_)));
    named.map(|part| part.as_os_str().to_string_lossy().into_owned()).collect()
}
