//! The nodes of indexes that were used lately: [`NodeCache`].

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use tailrace_types::Offset;

/// What a node takes beside its body: the rest of its batch, and its place here.
const NODE_OVERHEAD: usize = 200;

/// The oldest goes first, unless it has been used since it was last considered.
pub struct NodeCache {
    nodes: HashMap<Offset, (Bytes, bool)>,
    order: VecDeque<Offset>,
    bytes: usize,
    max_bytes: usize,
}

impl NodeCache {
    pub fn new(max_bytes: usize) -> NodeCache {
        NodeCache { nodes: HashMap::new(), order: VecDeque::new(), bytes: 0, max_bytes }
    }

    pub fn get(&mut self, offset: Offset) -> Option<Bytes> {
        let (node, is_used) = self.nodes.get_mut(&offset)?;
        *is_used = true;
        Some(node.clone())
    }

    /// For one that it lacks.
    pub fn insert(&mut self, offset: Offset, node: Bytes) {
        self.bytes += node.len() + NODE_OVERHEAD;
        while self.bytes > self.max_bytes
            && let Some(oldest) = self.order.pop_front()
        {
            match self.nodes.remove(&oldest) {
                Some((spared, true)) => {
                    self.nodes.insert(oldest, (spared, false));
                    self.order.push_back(oldest);
                }
                evicted => self.bytes -= evicted.map_or(0, |(node, _)| node.len() + NODE_OVERHEAD),
            }
        }
        self.nodes.insert(offset, (node, false));
        self.order.push_back(offset);
    }
}
