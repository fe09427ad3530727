//! The tree of folders, and which changes to their names are durable: [`Names`].

use std::collections::BTreeMap;
use std::path::{Component, Path};
use std::sync::Arc;

use parking_lot::Mutex;

use super::content::Content;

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
    /// Each with the luck that decides whether it survives; the halves of a rename share theirs.
    unsynced: Vec<(bool, String, Option<Node>)>,
}

impl Names {
    pub fn set(&mut self, lucky: bool, name: &str, node: Option<Node>) {
        put(&mut self.current, name.into(), node.clone());
        self.unsynced.push((lucky, name.into(), node));
    }

    pub fn settle(&mut self, survives: impl Fn(bool) -> bool) {
        for (_, name, node) in
            std::mem::take(&mut self.unsynced).into_iter().filter(|change| survives(change.0))
        {
            put(&mut self.synced, name, node);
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
