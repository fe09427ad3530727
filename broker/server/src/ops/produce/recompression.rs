//! Bringing a batch into its topic's `compression.type`, away from the threads that serve sockets:
//! [`Recompression`].

use std::sync::Arc;

use tailrace_log::batch::{self, BatchError, CheckedBatch, Codec, Compression, Packing};
use tailrace_partition::Environment;
use tailrace_settings::{CompressionType, TopicSettings};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::cluster::Options;

pub struct Recompression {
    pub batch: CheckedBatch,
    pub packing: Packing,
    pub to: Compression,
    pub max_batch_bytes: usize,
}

impl Recompression {
    /// `None` if the batch can be stored as it is. Several streams in one batch become one, because
    /// librdkafka, for one, reads only a batch's first gzip member.
    pub fn target(packing: Packing, settings: &TopicSettings) -> Option<Compression> {
        let (codec, level) = match settings.compression {
            CompressionType::Producer => (packing.codec, None),
            CompressionType::Uncompressed => (Codec::None, None),
            CompressionType::Gzip { level } => (Codec::Gzip, Some(level)),
            CompressionType::Snappy => (Codec::Snappy, None),
            CompressionType::Lz4 { level } => (Codec::Lz4, Some(level)),
            CompressionType::Zstd { level } => (Codec::Zstd, Some(level)),
        };
        (codec != packing.codec || packing.is_joined).then_some(Compression { codec, level })
    }
}

/// A recompression holds a batch twice over, and an encoder.
const MEMORY_PER_RECOMPRESSION: u64 = 256 << 20;
/// They leave the other blocking threads to the disk.
const MAX_RECOMPRESSIONS: u64 = 8;

/// Bounds the recompressions that run, and those that wait.
pub struct Recompressions {
    turns: Arc<Semaphore>,
    /// The bytes that requests may still hold while they wait, and all of them.
    line: (Arc<Semaphore>, usize),
}

impl Recompressions {
    pub fn new(options: &Options) -> Recompressions {
        let turns = (options.memory_bytes / MEMORY_PER_RECOMPRESSION).clamp(1, MAX_RECOMPRESSIONS);
        // Half of what waiting connections may hold, so that the line alone never has any closed.
        let line_bytes = options.held_bytes() / 2;
        Recompressions {
            turns: Arc::new(Semaphore::new(turns as usize)),
            line: (Arc::new(Semaphore::new(line_bytes)), line_bytes),
        }
    }

    /// A place for a request that waits for a recompression. One that is larger than the line waits alone.
    pub fn line_up(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        let (free, all) = &self.line;
        free.clone().try_acquire_many_owned(bytes.min(*all).try_into().ok()?).ok()
    }

    pub async fn run(&self, env: &Environment, job: Recompression) -> Result<CheckedBatch, BatchError> {
        let turn = self.turns.clone().acquire_owned().await;
        // The job outlasts a connection that closes, and so must its turn.
        let done = env.host.blocking(move || {
            let _turn = turn;
            batch::recompress(&job.batch, job.packing, job.to, job.max_batch_bytes)
        });
        let mut batch = done.await?;
        batch.restamp(env.now());
        Ok(batch)
    }
}
