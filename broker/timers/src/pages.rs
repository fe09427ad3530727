//! The engine's log as numbered pages: [`Store`] and [`Pages`].
//!
//! A page is a version, a kind, the offset of the last checkpoint before it, the length of its body, that body,
//! and a trailer. Numbers are big-endian.

use std::io;
use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tailrace_types::Offset;

use crate::cache::NodeCache;
use crate::entry::Place;

const VERSION: u8 = 1;
const HEADER_BYTES: usize = 14;

/// A log with one page at each offset. Its methods may wait for the disk.
pub trait Store: Send {
    fn range(&self) -> Range<Offset>;

    fn append(&mut self, page: &[u8]) -> io::Result<Offset>;

    /// `None` if the page has been given up as damaged.
    fn read(&mut self, offset: Offset) -> io::Result<Option<Bytes>>;

    /// Replaces `out` with a part of a page, unchecked, if that is quicker than to read it all.
    fn read_part(&mut self, offset: Offset, part: Range<usize>, out: &mut Vec<u8>) -> bool;

    /// Where each of its files begins, and its bytes. Room is freed by whole files.
    fn segments(&self) -> Vec<(Offset, u64)>;

    /// What the disk can spare for work that frees room in the end.
    fn room_bytes(&self) -> u64;
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] io::Error),
    /// Load the engine again, and have it rebuild its indexes.
    #[error("the index page at offset {0} has been lost")]
    LostNode(Offset),
    #[error("the page at offset {0} is not understood; a later release may have written it")]
    Malformed(Offset),
    #[error("no checkpoint is left")]
    NoCheckpoint,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Items, if it has any, and then the event.
    Event = 1,
    /// Items that cleaning has copied.
    Copies = 2,
    Node = 3,
    Checkpoint = 4,
}

pub struct Page {
    pub offset: Offset,
    pub kind: Kind,
    pub checkpoint: Option<Offset>,
    pub body: Bytes,
    trailer: Bytes,
}

impl Page {
    fn parse(offset: Offset, mut bytes: Bytes) -> Option<Page> {
        let (version, kind) = (bytes.try_get_u8().ok()?, bytes.try_get_u8().ok()?);
        let kinds = [Kind::Event, Kind::Copies, Kind::Node, Kind::Checkpoint];
        let kind = kinds.into_iter().find(|it| *it as u8 == kind && version == VERSION)?;
        let (checkpoint, len) = (bytes.try_get_i64().ok()?, bytes.try_get_u32().ok()? as usize);
        let body = (len <= bytes.len() && checkpoint < offset.0).then(|| bytes.split_to(len))?;
        Some(Page { offset, kind, checkpoint: Offset::from_wire(checkpoint), body, trailer: bytes })
    }

    pub fn trailer<T: DeserializeOwned>(&self) -> Result<T, Error> {
        postcard::from_bytes(&self.trailer).map_err(|_| Error::Malformed(self.offset))
    }
}

/// What has been written since the last checkpoint, and so would have to be read by the next leader.
#[derive(Default)]
pub struct Tail {
    pub pages: usize,
    pub bytes: usize,
}

impl Tail {
    pub fn add(&mut self, page: &Page) {
        self.pages += 1;
        self.bytes += HEADER_BYTES + page.body.len() + page.trailer.len();
    }
}

pub struct Pages {
    pub store: Box<dyn Store>,
    pub checkpoint: Option<Offset>,
    pub tail: Tail,
    cache: NodeCache,
}

impl Pages {
    pub fn new(store: Box<dyn Store>, max_cached_bytes: usize) -> Pages {
        Pages { store, checkpoint: None, tail: Tail::default(), cache: NodeCache::new(max_cached_bytes) }
    }

    pub fn end(&self) -> Offset {
        self.store.range().end
    }

    pub fn append(&mut self, kind: Kind, body: &[u8], trailer: &impl Serialize) -> Result<Page, Error> {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + body.len() + 64);
        bytes.extend([VERSION, kind as u8]);
        bytes.put_i64(Offset::to_wire(self.checkpoint));
        bytes.put_u32(body.len() as u32);
        bytes.extend_from_slice(body);
        let bytes = postcard::to_extend(trailer, bytes).expect("every trailer can be encoded");
        let offset = self.store.append(&bytes)?;
        let page = Page::parse(offset, bytes.into()).ok_or(Error::Malformed(offset))?;
        self.tail.add(&page);
        Ok(page)
    }

    pub fn read(&mut self, offset: Offset) -> Result<Option<Page>, Error> {
        let parse = |bytes| Page::parse(offset, bytes).ok_or(Error::Malformed(offset));
        self.store.read(offset)?.map(parse).transpose()
    }

    /// Of a page's body.
    pub fn read_part(&mut self, from: Place, len: usize, out: &mut Vec<u8>) -> bool {
        let start = HEADER_BYTES + from.position();
        self.store.read_part(from.page(), start..start + len, out)
    }

    /// The body of an index's node. One that a long scan passes is not worth keeping.
    pub fn node(&mut self, offset: Offset, keep: bool) -> Result<Bytes, Error> {
        if let Some(node) = self.cache.get(offset) {
            return Ok(node);
        }
        let node =
            self.read(offset)?.filter(|page| page.kind == Kind::Node).ok_or(Error::LostNode(offset))?.body;
        if keep {
            self.cache.insert(offset, node.clone());
        }
        Ok(node)
    }
}
