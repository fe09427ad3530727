//! What a cluster keeps in a bucket, for backups and for tiering. `docs/storage.md` describes the objects.
//!
//! Records lie in immutable pieces. A partition's [`Archive`] lists its pieces, and the [`Catalog`] holds all
//! archives. The catalog changes only through numbered [`Point`]s, each of which is created once, and that fences
//! whoever writes them. Start at [`Repository`].

mod archive;
mod cache;
mod catalog;
pub mod compaction;
mod error;
mod extent;
mod history;
mod object;
mod pace;
mod point;
mod reader;
mod repository;
pub mod sweep;
#[cfg(test)]
mod tests;
pub mod tidy;
pub mod verify;
mod writer;

pub use archive::{Archive, Edit, Ending};
pub use cache::Cache;
pub use catalog::Catalog;
pub use error::{Error, Fault, Result};
pub use extent::{Extent, Kind, OWN_OBJECT_BYTES, PIECE_BYTES, Piece, PieceLimits};
pub use object::{ObjectId, Place, point_key};
pub use pace::Pace;
pub use point::{
    Change, Contents, DeletedTopic, Header, Hole, Metadata, Moment, Point, Snapshot, SnapshotKind,
};
pub use reader::{Access, Reader};
pub use repository::{Repository, Usage};
pub use writer::{Writer, Written};
