//! A producer's batch, and whatever readers, views and queues do with one that was accepted.

use std::cell::Cell;

use bytes::Bytes;
use tailrace_log::Aborted;
use tailrace_log::batch::{self, Codec, Compression, Item, Listing, Reader, Rules, Skip};
use tailrace_types::Offset;

use crate::samples::{RULES, plain};
use crate::{Target, seal};

/// LZ4's largest block, and a few copies of what the rules let a batch decompress to.
pub const TARGET: Target =
    Target { name: "batches", run, seeds, max_heap_bytes: |input| (12 << 20) + 8 * input };

/// The first byte chooses the topic's rules and codec.
fn run(input: &[u8]) -> bool {
    let Some((choice, sent)) = input.split_first() else { return false };
    let mut sent = sent.to_vec();
    batch::sender_of(&sent);
    seal::batch(&mut sent);
    let rules = Rules { require_keys: choice & 1 != 0, log_append_time: choice & 2 != 0, ..RULES };
    let Ok((checked, packing)) = batch::check_one_of_many(sent.into(), &rules, &Cell::new(0)) else {
        return false;
    };

    let (stored, count) = (Bytes::from(checked.to_vec()), checked.record_count());
    assert!(offsets(&stored).into_iter().eq(0..count as i64));

    let codec =
        [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd][usize::from(choice >> 4) % 5];
    if let Ok(packed) =
        batch::recompress(&checked, packing, Compression { codec, level: None }, rules.max_batch_bytes)
    {
        assert_eq!(offsets(&packed.to_vec()), offsets(&stored));
    }

    let listing = Listing { from: Offset(0), aborted: Aborted::default(), needs_records: true };
    assert_eq!(batch::list(&stored, &listing, |_| true).expect("it lists"), Offset(count as i64));

    let mut thinned = Vec::new();
    let skip = [Skip::EmptyBatch, Skip::Marker, Skip::EarlierMarker][usize::from(choice >> 2) % 3];
    let reader = Reader { from: Offset(0), aborted: Aborted::default(), skip };
    batch::select(&stored, &mut thinned, reader, |record| record.offset.0 % 2 == 1).expect("it thins");
    assert!(offsets(&thinned).into_iter().eq((1..count as i64).step_by(2)));
    true
}

fn offsets(batches: &[u8]) -> Vec<i64> {
    let mut offsets = Vec::new();
    let visit = |item: Item<'_>| {
        if let Item::Record(record, _) = item {
            assert!(record.headers().count() < record.size());
            offsets.push(record.offset.0);
        }
    };
    batch::for_each_item(batches, visit).expect("what was accepted can be read");
    offsets
}

fn seeds() -> Vec<Vec<u8>> {
    macro_rules! java {
        ($($codec:literal),*) => {
            [$(&include_bytes!(concat!("../../../../broker/log/tests/data/java-", $codec, ".batch"))[..]),*]
        };
    }
    let mut batches = vec![plain(0).to_vec()];
    for sent in java!("none", "gzip", "snappy", "lz4", "zstd") {
        batches.push(sent.to_vec());
        // Our own encoders frame differently, as other clients do.
        let mut first = Vec::new();
        let reader = Reader { from: Offset(0), aborted: Aborted::default(), skip: Skip::EmptyBatch };
        batch::select(&Bytes::from_static(sent), &mut first, reader, |record| record.offset.0 < 2)
            .expect("Java's batches are valid");
        const LAST_OFFSET_DELTA: std::ops::Range<usize> = 23..27;
        first[LAST_OFFSET_DELTA].copy_from_slice(&1_i32.to_be_bytes());
        batches.push(first);
    }
    batches.into_iter().map(|batch| [&[0], &batch[..]].concat()).collect()
}
