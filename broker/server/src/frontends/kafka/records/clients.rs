//! Telling by their requests the clients that need help past offsets which hold nothing for them.

use kafka_protocol::messages::FetchRequest;
use tailrace_log::batch::Skip;

/// The clients that take a transaction marker for a record stop short of this version.
const SKIPS_MARKERS: i16 = 11;

/// kafka-go's `Reader` is known by its request, since its client id is the application's to choose: it names
/// one partition, with one limit twice, and a log start of 0 where consumers give -1. Another client that
/// asks like it comes to no harm, but may need a fetch for each offset that it skips.
pub fn skip_for(request: &FetchRequest, version: i16) -> Skip {
    if version >= SKIPS_MARKERS {
        Skip::Marker
    } else if let [topic] = &request.topics[..]
        && let [only] = &topic.partitions[..]
        && (only.partition_max_bytes, only.log_start_offset) == (request.max_bytes, 0)
    {
        Skip::EarlierMarker
    } else {
        Skip::EmptyBatch
    }
}

/// kafka-go's `Client`, which alone gives this id, leaves the position to its caller and shows it only
/// records. So after a reply without any, it asks for the same offset again.
pub fn follows_only_records(request: &FetchRequest) -> bool {
    request.session_id == -1
}
