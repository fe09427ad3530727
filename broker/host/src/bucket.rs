//! Object storage: a [`Bucket`], and the [`Buckets`] that open one by its URL.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::BoxFuture;

/// Each call has been tried again where that may help, and so may have been carried out more than once.
#[derive(Clone, Debug, PartialEq)]
pub enum BucketError {
    NotFound,
    /// A key that was to be created is taken, perhaps by an earlier try of the same call.
    Exists,
    /// For people. The call may still be carried out.
    Failed(String),
}

pub type BucketCall<'a, T> = BoxFuture<'a, Result<T, BucketError>>;

/// The objects under one prefix. A key's parts are separated by slashes.
pub trait Bucket: Send + Sync {
    /// A range that reaches past the object's end gives what there is.
    fn get<'a>(&'a self, key: &'a str, range: Option<Range<u64>>) -> BucketCall<'a, Bytes>;

    /// Stores the parts, back to back, as one object.
    fn put<'a>(&'a self, key: &'a str, parts: Vec<Bytes>) -> BucketCall<'a, ()>;

    /// Of all who create one key, exactly one succeeds.
    fn create<'a>(&'a self, key: &'a str, content: Bytes) -> BucketCall<'a, ()>;

    /// The names of the objects and folders directly in a folder, in any order.
    fn list<'a>(&'a self, folder: &'a str) -> BucketCall<'a, Vec<String>>;

    /// A key that is gone already is no error.
    fn delete(&self, keys: Vec<String>) -> BucketCall<'_, ()>;
}

/// Which keys and endpoint a bucket is opened with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BucketRole {
    /// The cluster's own.
    Remote,
    /// The one that it is restored from.
    Restore,
}

pub trait Buckets: Send + Sync {
    /// It makes no request. The error is for people.
    fn open(&self, url: &str, role: BucketRole) -> Result<Arc<dyn Bucket>, String>;
}

impl fmt::Display for BucketError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            BucketError::NotFound => "there is no such object",
            BucketError::Exists => "the object exists",
            BucketError::Failed(why) => why,
        })
    }
}
