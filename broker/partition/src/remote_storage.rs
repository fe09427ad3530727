//! What a broker knows of its buckets: [`RemoteStorage`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tailrace_host::{BucketRole, Buckets, Host};
use tailrace_metadata::Image;
use tailrace_remote::{Archive, Cache, Catalog, Error, Fault, PIECE_BYTES, Pace, Reader, Repository, Result};
use tailrace_settings::remote::{RemoteSettings, URL};
use tailrace_types::{ClusterId, PartitionId};
use tokio::sync::watch;
use tokio::time::Instant;

/// Past it, more are only logged.
const MAX_FAULTS: usize = 1000;
/// Work that is still wanted has been tried again by then.
const TROUBLE_LASTS: Duration = Duration::from_secs(120);

pub struct RemoteStorage {
    /// The cluster's own bucket.
    pub own: Option<Arc<Repository>>,
    pub standing: watch::Sender<Standing>,
    pub cache: Arc<Cache>,
    /// For what one job holds on its way to or from a bucket.
    pub transfer_bytes: usize,
    host: Host,
    buckets: Arc<dyn Buckets>,
    /// The backup that this cluster is a copy of, while a replica needs it.
    source: ArcSwapOption<(Arc<Repository>, Catalog)>,
    /// Held while a catalog is being read.
    reading: [tokio::sync::Mutex<()>; 2],
    /// Objects that were found bad, by the partition that needs them and their keys.
    faults: Mutex<BTreeMap<(PartitionId, String), Fault>>,
    /// When and why each kind of work last failed, until it succeeds.
    troubles: Mutex<BTreeMap<Work, (Instant, String)>>,
    trouble_lasts: Duration,
}

#[derive(Clone, Default)]
pub struct Standing {
    pub ownership: Ownership,
    /// As of this cluster's newest point that this broker knows.
    pub catalog: Option<Arc<Catalog>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Ownership {
    /// The bucket has not answered yet.
    #[default]
    Unknown,
    Unclaimed,
    Ours,
    Other {
        owner: ClusterId,
        took_over: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    Catalog,
    Point,
    Sweep,
    Restore,
    Upload,
    Seed,
    Backfill,
    Read,
    Tidy,
    Compaction,
}

impl RemoteStorage {
    /// The error is for people.
    pub fn new(
        host: &Host,
        settings: &RemoteSettings,
        memory_bytes: u64,
        buckets: Arc<dyn Buckets>,
    ) -> std::result::Result<RemoteStorage, String> {
        let open = |url: String| {
            let bucket = buckets.open(&url, BucketRole::Remote).map_err(|why| format!("{URL}: {why}"))?;
            Ok::<_, String>(Repository::new(
                host.clone(),
                url,
                bucket,
                Pace::new(settings.copy_bytes_per_second),
            ))
        };
        let cache_bytes = settings.cache_bytes.unwrap_or((memory_bytes / 8).min(1 << 30) as usize);
        let (standing, source, reading, faults, troubles) = Default::default();
        Ok(RemoteStorage {
            own: settings.url.as_ref().map(|url| open(url.to_string())).transpose()?,
            cache: Cache::new(host.clone(), cache_bytes, Pace::new(settings.fetch_bytes_per_second)),
            transfer_bytes: (memory_bytes as usize / 32).clamp(PIECE_BYTES, 16 * PIECE_BYTES),
            host: host.clone(),
            buckets,
            standing,
            source,
            reading,
            faults,
            troubles,
            trouble_lasts: settings.backup_interval + TROUBLE_LASTS,
        })
    }

    pub fn catalog(&self) -> Option<Arc<Catalog>> {
        self.standing.borrow().catalog.clone()
    }

    pub fn ownership(&self) -> Ownership {
        self.standing.borrow().ownership
    }

    /// Why nothing is written to the bucket, if it is another cluster's.
    pub fn refusal(&self) -> Option<String> {
        let (Ownership::Other { owner, took_over }, Some(own)) = (self.ownership(), &self.own) else {
            return None;
        };
        Some(match took_over {
            true => format!(
                "cluster {owner} has taken over the bucket {}, so this one is not backed up; give it another {URL}",
                own.url
            ),
            false => format!(
                "the bucket {} belongs to cluster {owner}, so this one leaves it alone and is not backed up; give it another {URL}, or start blank brokers with --restore-from",
                own.url
            ),
        })
    }

    /// Reads the catalog as of this point, or else of the newest.
    pub async fn sync(&self, cluster: ClusterId, number: Option<u64>) -> Result<()> {
        let Some(own) = self.own.clone() else { return Ok(()) };
        let _reading = self.reading[0].lock().await;
        let known = self.catalog();
        if known.as_ref().zip(number).is_some_and(|(known, number)| known.header.at.number >= number) {
            return Ok(());
        }
        let standing = self.host.remote(read_standing(own, cluster, number, known)).await;
        self.note_outcome(Work::Catalog, &standing);
        self.publish(standing?);
        Ok(())
    }

    /// For a point that this broker has written.
    pub async fn adopt(&self, catalog: Catalog) {
        let _reading = self.reading[0].lock().await;
        self.publish(Standing { ownership: Ownership::Ours, catalog: Some(Arc::new(catalog)) });
    }

    fn publish(&self, standing: Standing) {
        let before = self.standing.send_replace(standing);
        if let Some(why) = self.refusal().filter(|_| before.ownership != self.ownership()) {
            tracing::error!("{why}");
        }
    }

    pub(crate) fn own_reader(&self, id: PartitionId) -> Option<Reader> {
        let archive = self.standing.borrow().catalog.as_ref()?.archive(id)?.clone();
        Some(self.reader(self.own.as_ref()?, archive))
    }

    /// `None` also while the source has not been read.
    pub(crate) fn source_reader(&self, id: PartitionId) -> Option<Reader> {
        let source = self.source.load_full()?;
        Some(self.reader(&source.0, source.1.archive(id)?.clone()))
    }

    fn reader(&self, repository: &Arc<Repository>, archive: Arc<Archive>) -> Reader {
        Reader { repository: repository.clone(), cache: self.cache.clone(), archive }
    }

    /// The bucket that is restored from, which is only read unless it is the cluster's own.
    pub fn open_source(&self, url: &str) -> Result<Arc<Repository>> {
        let bucket = self.buckets.open(url, BucketRole::Restore).map_err(Error::Refused)?;
        Ok(Repository::new(self.host.clone(), url.into(), bucket, Pace::default()))
    }

    pub(crate) async fn read_source(&self, image: &Image) -> Result<()> {
        let _reading = self.reading[1].lock().await;
        let wanted =
            image.policy.restore.as_ref().zip(image.restore()).filter(|_| self.source.load().is_none());
        if let Some((order, restore)) = wanted {
            let (repository, point) = (self.open_source(&order.url)?, restore.point);
            let read =
                async move { repository.catalog(point, None).await.map(|catalog| (repository, catalog)) };
            self.source.store(Some(Arc::new(self.host.remote(read).await?)));
        }
        Ok(())
    }

    pub(crate) fn forget_source(&self) {
        self.source.store(None);
    }

    /// Returns whether it is news.
    pub fn note_fault(&self, id: PartitionId, fault: &Fault) -> bool {
        let mut faults = self.faults.lock();
        faults.len() < MAX_FAULTS && faults.insert((id, fault.key.clone()), fault.clone()).is_none()
    }

    pub(crate) fn forget_fault(&self, id: PartitionId, fault: &Fault) {
        self.faults.lock().remove(&(id, fault.key.clone()));
    }

    pub fn faults(&self) -> Vec<(PartitionId, Fault)> {
        self.faults.lock().iter().map(|((id, _), fault)| (*id, fault.clone())).collect()
    }

    pub(crate) fn faults_of(&self, id: PartitionId) -> Vec<Fault> {
        let faults = self.faults.lock();
        faults
            .range((id, String::new())..)
            .take_while(|((of, _), _)| *of == id)
            .map(|(_, it)| it.clone())
            .collect()
    }

    /// Logs a failure, unless it is as the last one.
    pub fn note_outcome<T, E: ToString>(&self, work: Work, outcome: &std::result::Result<T, E>) {
        let mut troubles = self.troubles.lock();
        match outcome.as_ref().map_err(ToString::to_string) {
            Ok(_) => drop(troubles.remove(&work)),
            Err(why) if troubles.insert(work, (Instant::now(), why.clone())).is_none() => {
                tracing::warn!(why, "{}", work.failure())
            }
            Err(_) => {}
        }
    }

    /// For work that this broker no longer does.
    pub fn forget_trouble(&self, work: Work) {
        self.troubles.lock().remove(&work);
    }

    /// For people.
    pub fn troubles(&self) -> Vec<String> {
        let mut troubles = self.troubles.lock();
        troubles.retain(|_, (at, _)| at.elapsed() < self.trouble_lasts);
        let failed = troubles.iter().map(|(work, (_, why))| format!("{}: {why}", work.failure()));
        failed.chain(self.own.as_ref().and_then(|own| own.slowness())).collect()
    }
}

impl Work {
    fn failure(self) -> &'static str {
        match self {
            Work::Catalog => "cannot read the backup's catalog",
            Work::Point => "cannot make a backup point",
            Work::Sweep => "cannot delete what the backup no longer needs",
            Work::Restore => "cannot restore the cluster",
            Work::Upload => "cannot back up records",
            Work::Seed => "cannot restore a partition",
            Work::Backfill => "cannot copy restored records to the disk",
            Work::Read => "cannot read records from the bucket",
            Work::Tidy => "cannot merge or repair objects",
            Work::Compaction => "cannot compact in the bucket",
        }
    }
}

async fn read_standing(
    own: Arc<Repository>,
    cluster: ClusterId,
    number: Option<u64>,
    known: Option<Arc<Catalog>>,
) -> Result<Standing> {
    let newest = match number {
        None => own.newest().await?,
        number => number,
    };
    let ours = |catalog| Standing { ownership: Ownership::Ours, catalog };
    let number = match newest {
        None if known.is_some() => return Ok(ours(known)),
        None => return Ok(Standing { ownership: Ownership::Unclaimed, catalog: None }),
        Some(number) => number,
    };
    let last = own.point(number).await;
    let header = match &last {
        Ok(last) => last.header.clone(),
        Err(Error::Object(_)) => own.readable_header(number).await?,
        Err(error) => return Err(error.clone()),
    };
    if header.owner == cluster {
        return Ok(ours(match known {
            Some(known) if known.header.at.number >= number => Some(known),
            known => Some(Arc::new(own.catalog_ending_with(last?, known.as_deref()).await?)),
        }));
    }
    // What was tiered before stays readable for as long as the new owner keeps it.
    let last_own = header.taken_from.filter(|(from, _)| *from == cluster).map(|(_, number)| number);
    let catalog = match last_own.filter(|number| *number >= header.horizon.number) {
        Some(number) => Some(Arc::new(own.catalog(number, known.as_deref()).await?)),
        None => known,
    };
    Ok(Standing {
        ownership: Ownership::Other { owner: header.owner, took_over: last_own.is_some() },
        catalog,
    })
}
