//! Finding and reading the backup point that a restore is to begin from: [`Backup`].

use std::sync::Arc;
use std::time::Duration;

use tailrace_metadata::encoding;
use tailrace_metadata::restore::{RestoreOrder, Saved};
use tailrace_partition::Environment;
use tailrace_remote::{Catalog, Error, Header, Repository, Result};
use tailrace_rpc::admin::show_time;
use tailrace_types::Timestamp;
use tokio::time::timeout;

/// Shorter than the operator waits for a founding.
const CHECK_TIMEOUT: Duration = Duration::from_secs(8);
/// A time further ahead is a mistake, most likely of its zone, and would restore what it was meant to undo.
const MAX_SKEW_MS: i64 = 60_000;

pub struct Backup {
    pub catalog: Catalog,
    pub saved: Saved,
}

impl Backup {
    /// The last whole point at or before `time`, or of all. Run these where object storage has its threads.
    pub async fn at(repository: &Repository, time: Option<Timestamp>, now: Timestamp) -> Result<Backup> {
        let url = &repository.url;
        if let Some(time) = time.filter(|time| time.0 > now.0.saturating_add(MAX_SKEW_MS)) {
            return Err(Error::Refused(format!("{} is in the future; check its zone", show_time(time.0))));
        }
        let newest = repository.newest().await?;
        let newest = newest.ok_or_else(|| Error::Refused(format!("there is no backup at {url}")))?;
        let found = async {
            match repository.whole_point(newest, time).await? {
                Some(point) => Backup::of(repository, point.number).await.map(Some),
                None => Ok(None),
            }
        };
        let why = match found.await {
            Ok(Some(backup)) => return Ok(backup),
            Ok(None) => match repository.readable_header(newest).await?.oldest_whole.zip(time) {
                Some((oldest, time)) => format!(
                    "the backup at {url} reaches back to {}, and {} is before that",
                    show_time(oldest.time.0),
                    show_time(time.0)
                ),
                None => format!("the backup at {url} was begun, and has no point that can be restored"),
            },
            Err(Error::Object(fault)) => {
                let sound = repository.last_sound_point(newest).await.ok().flatten();
                let sound = sound.filter(|_| fault.is_of_point());
                let other = sound.map_or("another time".into(), |point| show_time(point.time.0));
                format!("in the backup at {url}, {fault}; put it back, or restore to {other}")
            }
            Err(error) => return Err(error),
        };
        Err(Error::Refused(why))
    }

    pub async fn of(repository: &Repository, point: u64) -> Result<Backup> {
        let catalog = repository.catalog(point, None).await?;
        Ok(Backup { saved: read_saved(repository, &catalog.header).await?, catalog })
    }
}

pub async fn read_saved(repository: &Repository, header: &Header) -> Result<Saved> {
    let Some(metadata) = &header.metadata else { return Ok(Saved::default()) };
    encoding::decode(&repository.metadata(metadata).await?)
        .map_err(|why| Error::Refused(format!("the backup at {} cannot be read: {why}", repository.url)))
}

/// Before the founding, while a mistake can still be corrected without wiping disks.
pub async fn check(env: &Arc<Environment>, order: &RestoreOrder) -> Result<()> {
    let (repository, time, now) = (env.remote.open_source(&order.url)?, order.time, env.now());
    let silent = Error::Unavailable(format!("the bucket {} does not answer", order.url));
    let found = async move {
        match timeout(CHECK_TIMEOUT, Backup::at(&repository, time, now)).await {
            Ok(found) => found.map(drop),
            // It answers, but the backup is large or far away.
            Err(_) if repository.usage().read_bytes > 0 => Ok(()),
            Err(_) => Err(silent),
        }
    };
    env.host.remote(found).await
}
