//! How the process's file descriptors are divided: [`FileShares`].

/// For what nobody counts: listeners, the quorum's files, what each disk thread opens for a moment,
/// and evicted connections that have yet to close.
const RESERVED: usize = 96;
/// Each way between two brokers: raft, two channels for calls, two streams, and one that reconnects.
const CONNECTIONS_PER_BROKER: usize = 6;
/// The operator and the commands.
const OTHER_PEERS: usize = 8;
const MIN_CONNECTIONS: usize = 16;

/// The files that logs may have open, with those that replies keep open.
pub fn files_for_logs(file_limit: usize) -> usize {
    (file_limit / 8 * 3).min(16_384)
}

/// The connections that each port may accept.
#[derive(Debug, PartialEq)]
pub struct FileShares {
    pub clients: usize,
    pub peers: usize,
    pub metrics: usize,
}

impl FileShares {
    /// Clients get what is left, since the cluster cannot do without the rest.
    pub fn of(file_limit: usize, log_files: usize, brokers: usize) -> FileShares {
        let dialled = CONNECTIONS_PER_BROKER * brokers;
        let peers = (file_limit / 16).min(1024).max(dialled + OTHER_PEERS);
        let metrics = (file_limit / 16).clamp(MIN_CONNECTIONS, 128);
        // A log's file stays open a little past its share.
        let taken = RESERVED + log_files + log_files / 8 + dialled + peers + metrics;
        FileShares { clients: file_limit.saturating_sub(taken).max(MIN_CONNECTIONS), peers, metrics }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_larger_cluster_takes_its_connections_from_the_clients() {
        let shares = |brokers| FileShares::of(1024, files_for_logs(1024), brokers);
        assert_eq!(shares(3), FileShares { clients: 350, peers: 64, metrics: 64 });
        assert_eq!(shares(20), FileShares { clients: 184, peers: 128, metrics: 64 });
    }
}
