//! One prefix of an object store: [`StoreBucket`].

use std::error::Error as _;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use object_store::path::Path;
use object_store::{Error, GetOptions, ObjectStore, PutMode, PutPayload};
use tailrace_host::{Bucket, BucketCall, BucketError};

/// Of a store's answer, which a proxy may make a whole page.
const MAX_REASON_CHARS: usize = 300;

pub struct StoreBucket {
    pub store: Arc<dyn ObjectStore>,
    pub prefix: Path,
}

impl StoreBucket {
    fn path(&self, key: &str) -> Path {
        self.prefix.parts().chain(key.split('/').map(Into::into)).collect()
    }

    async fn store(&self, key: &str, payload: PutPayload, mode: PutMode) -> Result<(), BucketError> {
        match self.store.put_opts(&self.path(key), payload, mode.into()).await {
            Ok(_) => Ok(()),
            Err(Error::AlreadyExists { .. }) => Err(BucketError::Exists),
            Err(error) => Err(failure(&error)),
        }
    }
}

impl Bucket for StoreBucket {
    fn get<'a>(&'a self, key: &'a str, range: Option<Range<u64>>) -> BucketCall<'a, Bytes> {
        Box::pin(async move {
            let path = self.path(key);
            let get = async |options| self.store.get_opts(&path, options).await?.bytes().await;
            let error = match get(GetOptions::new().with_range(range.clone())).await {
                Ok(bytes) => return Ok(bytes),
                Err(Error::NotFound { .. }) => return Err(BucketError::NotFound),
                Err(error) => error,
            };
            // Each store has its own way to refuse a range that begins past the end.
            match range {
                Some(range) if self.is_shorter(&path, range.start).await => Ok(Bytes::new()),
                _ => Err(failure(&error)),
            }
        })
    }

    fn put<'a>(&'a self, key: &'a str, parts: Vec<Bytes>) -> BucketCall<'a, ()> {
        Box::pin(self.store(key, parts.into_iter().collect(), PutMode::Overwrite))
    }

    fn create<'a>(&'a self, key: &'a str, content: Bytes) -> BucketCall<'a, ()> {
        Box::pin(self.store(key, content.into(), PutMode::Create))
    }

    fn list<'a>(&'a self, folder: &'a str) -> BucketCall<'a, Vec<String>> {
        Box::pin(async move {
            let found = self.store.list_with_delimiter(Some(&self.path(folder))).await;
            let found = found.map_err(|error| failure(&error))?;
            let paths = found.objects.iter().map(|object| &object.location).chain(&found.common_prefixes);
            Ok(paths.filter_map(|path| path.filename().map(String::from)).collect())
        })
    }

    fn delete(&self, keys: Vec<String>) -> BucketCall<'_, ()> {
        let paths = Vec::from_iter(keys.iter().map(|key| Ok(self.path(key))));
        Box::pin(async move {
            let mut deleted = self.store.delete_stream(stream::iter(paths).boxed());
            while let Some(outcome) = deleted.next().await {
                match outcome {
                    Ok(_) | Err(Error::NotFound { .. }) => {}
                    Err(error) => return Err(failure(&error)),
                }
            }
            Ok(())
        })
    }
}

impl StoreBucket {
    async fn is_shorter(&self, path: &Path, position: u64) -> bool {
        let head = self.store.get_opts(path, GetOptions::new().with_head(true)).await;
        head.is_ok_and(|found| found.meta.size <= position)
    }
}

/// The innermost cause is the one that says what to do. Those around it repeat the request.
fn failure(error: &Error) -> BucketError {
    let causes = std::iter::successors(error.source(), |cause| (*cause).source());
    let cause = causes.last().map_or_else(|| error.to_string(), ToString::to_string);
    let cause = Vec::from_iter(cause.split_whitespace()).join(" ");
    let between = |open: &str, close: &str| Some(cause.split_once(open)?.1.split_once(close)?.0);
    let reason = match (between("<Code>", "</Code>"), between("<Message>", "</Message>")) {
        (Some(code), Some(message)) => format!("{code}: {message}"),
        _ => cause.clone(),
    };
    let reason = String::from_iter(reason.chars().take(MAX_REASON_CHARS));
    let is_refusal = matches!(error, Error::PermissionDenied { .. } | Error::Unauthenticated { .. })
        || ["401 Unauthorized", "403 Forbidden"].iter().any(|status| cause.contains(status));
    BucketError::Failed(if is_refusal { format!("it refuses the brokers' keys ({reason})") } else { reason })
}
