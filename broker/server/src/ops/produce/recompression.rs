//! Bringing a batch into its topic's `compression.type`, away from the threads that serve sockets:
//! [`Recompression`].

use tailrace_log::batch::{self, BatchError, CheckedBatch, Codec, Compression, Packing};
use tailrace_settings::{CompressionType, TopicSettings};

use crate::node::Node;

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

    pub async fn run(self, node: &Node) -> Result<CheckedBatch, BatchError> {
        let turn = node.limits.recompressions.clone().acquire_owned().await;
        // The job outlasts a connection that closes, and so must its turn.
        let job = node.host.blocking(move || {
            let _turn = turn;
            batch::recompress(&self.batch, self.packing, self.to, self.max_batch_bytes)
        });
        let mut batch = job.await?;
        batch.restamp(node.now());
        Ok(batch)
    }
}
