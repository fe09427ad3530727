//! Checking what clients send. The files in `data/` were made by the Java client of Kafka 4.4.

use fastrand::Rng;
use lz4_flex::frame::{BlockMode, BlockSize, FrameInfo};
use tailrace_log::LogConfig;
use tailrace_log::batch::{
    self, BatchError, CheckedBatch, Codec, Compression, MAX_DECOMPRESSED_BYTES, Packing, Rules,
};
use tailrace_types::{LeaderEpoch, Offset, Timestamp};

use crate::support::*;

const JAVA: [&[u8]; 5] = [
    include_bytes!("../data/java-none.batch"),
    include_bytes!("../data/java-gzip.batch"),
    include_bytes!("../data/java-snappy.batch"),
    include_bytes!("../data/java-lz4.batch"),
    include_bytes!("../data/java-zstd.batch"),
];

type Record = (i64, i64, Option<Vec<u8>>, Option<Vec<u8>>);

fn records(batches: &[u8]) -> Vec<Record> {
    let mut all = Vec::new();
    batch::for_each_item(batches, |item| {
        let batch::Item::Record(record, None) = item else { panic!("{item:?}") };
        all.push((
            record.offset.0,
            record.timestamp.0,
            record.key.map(Vec::from),
            record.value.map(Vec::from),
        ));
    })
    .unwrap();
    all
}

fn code(bytes: Vec<u8>, rules: &Rules) -> i16 {
    check(bytes, rules).map_or_else(|error| error.kafka_code(), |_| 0)
}

#[test]
fn java_batches_pass_unchanged_with_xerial_snappy_and_zstd_without_content_size() {
    assert!(JAVA[2][61..].starts_with(b"\x82SNAPPY"));
    assert!(zstd::zstd_safe::get_frame_content_size(&JAVA[4][61..]).unwrap().is_none());
    for (codec, bytes) in JAVA.into_iter().enumerate() {
        let batch = check(bytes.to_vec(), &RULES).unwrap();
        assert_eq!((batch.record_count(), batch.size()), (30, bytes.len()));
        assert_eq!(batch.to_vec(), bytes);
        let expected = (0..30).map(|i| {
            let value = format!("value-{i}").repeat(if codec == 0 { 1 } else { 400 });
            (
                i,
                NOW.0 + i * 7 % 30,
                (i % 5 != 0).then(|| format!("key-{i}").into()),
                (i != 3).then(|| value.into()),
            )
        });
        assert!(records(bytes).into_iter().eq(expected), "codec {codec}");
    }
}

#[test]
fn an_unset_max_timestamp_is_corrected_in_every_codec_with_raw_snappy() {
    for codec in 0..5 {
        let draft = Draft { codec, timestamps: vec![5, 900, 7], ..Draft::of(0, 70_000) };
        let bytes = draft.checked().to_vec();
        assert_eq!(bytes[35..43], 900i64.to_be_bytes());
        assert_eq!(bytes[61..], draft.bytes()[61..]);
        assert_eq!(records(&bytes)[2], (2, 7, None, Some(draft.value)));
    }
}

#[test]
fn lz4_frames_are_read_with_every_option_that_java_reads() {
    let draft = Draft { codec: 3, ..Draft::of(3, 50_000) };
    let plain = draft.records();
    let full = FrameInfo::new()
        .block_size(BlockSize::Max64KB)
        .block_checksums(true)
        .content_checksum(true)
        .content_size(Some(plain.len() as u64));
    for info in [full.clone(), FrameInfo::new().block_size(BlockSize::Max4MB)] {
        assert_eq!(code(draft.around(&lz4(info, &plain)), &RULES), 0);
    }
    let frame = lz4(full, &plain);
    for at in 0..frame.len() {
        let mut flipped = frame.clone();
        flipped[at] ^= 1;
        assert_eq!(code(draft.around(&flipped), &RULES), 87, "byte {at}");
    }
    assert_eq!(code(draft.around(&lz4(FrameInfo::new().block_mode(BlockMode::Linked), &plain)), &RULES), 87);
}

#[test]
fn a_compressed_stream_that_is_cut_is_refused_and_leaves_the_decoder_usable() {
    for codec in 0..5 {
        let draft = Draft { codec, ..Draft::of(3, 40) };
        let payload = compress(codec, &draft.records());
        for len in 0..payload.len() {
            assert_eq!(code(draft.around(&payload[..len]), &RULES), 87, "codec {codec}, {len} bytes");
            assert_eq!(code(draft.bytes(), &RULES), 0);
        }
    }
}

#[test]
fn what_follows_gzip_or_lz4_is_left_out_and_other_padding_is_refused() {
    for codec in 0..5 {
        let draft = Draft { codec, ..Draft::of(3, 40) };
        let payload = compress(codec, &draft.records());
        for padding in [&[0][..], b"anything at all"] {
            let padded = draft.around(&[&payload[..], padding].concat());
            match codec {
                1 | 3 => assert_eq!(check(padded, &RULES).unwrap().to_vec(), draft.checked().to_vec()),
                _ => assert_eq!(code(padded, &RULES), 87, "codec {codec}"),
            }
        }
    }
}

const CODECS: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

fn packed(bytes: Vec<u8>) -> (CheckedBatch, Packing) {
    batch::check_one_of_many(bytes.into(), &RULES, &Default::default()).unwrap()
}

fn recompressed(bytes: &[u8], codec: Codec, level: Option<i32>, limit: usize) -> Result<Vec<u8>, BatchError> {
    let (batch, packing) = packed(bytes.into());
    batch::recompress(&batch, packing, Compression { codec, level }, limit).map(|batch| batch.to_vec())
}

#[test]
fn several_streams_are_read_as_far_as_kafka_reads_them_and_can_be_made_one() {
    let xerial = |plain: &[u8]| {
        let block = compress(2, plain);
        [b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01", &(block.len() as u32).to_be_bytes()[..], &block].concat()
    };
    for codec in 1..5 {
        let draft = Draft { codec, ..Draft::of(3, 40) };
        let plain = draft.records();
        let parts = [&plain[..50], &[], &plain[50..]];
        let joined =
            draft.around(&parts.map(|it| if codec == 2 { xerial(it) } else { compress(codec, it) }).concat());
        if codec == 3 {
            // Java's clients stop at the end of the first frame.
            assert_eq!(code(joined, &RULES), 87);
            continue;
        }
        assert!(packed(joined.clone()).1.is_joined && !packed(draft.bytes()).1.is_joined);
        let one = recompressed(&joined, CODECS[codec as usize], None, usize::MAX).unwrap();
        assert!(!packed(one.clone()).1.is_joined);
        assert_eq!([records(&joined), records(&one)], [records(&draft.bytes()), records(&draft.bytes())]);
    }
}

#[test]
fn empty_gzip_members_count_against_the_limit() {
    let draft = Draft { codec: 1, ..Draft::of(1, 1) };
    let members = draft.around(&[compress(1, &[]).repeat(100), compress(1, &draft.records())].concat());
    let nearly_spent = std::cell::Cell::new(MAX_DECOMPRESSED_BYTES - 50_000);
    let refusal = batch::check_one_of_many(members.into(), &RULES, &nearly_spent).unwrap_err();
    assert_eq!(refusal, BatchError::TooLargeDecompressed);
}

#[test]
fn any_codec_becomes_any_other_with_the_same_records_and_header() {
    let of_producer =
        |codec| Draft { codec, ..Draft::of(3, 70_000) }.in_transaction(7, 1, 5).checked().to_vec();
    for original in JAVA.map(Vec::from).into_iter().chain((0..5).map(of_producer)) {
        let plain = recompressed(&original, Codec::None, None, usize::MAX).unwrap();
        for (id, codec) in CODECS.into_iter().enumerate() {
            let new = recompressed(&original, codec, None, usize::MAX).unwrap();
            assert_eq!((new[22], &new[23..61]), (original[22] & !7 | id as u8, &original[23..61]));
            assert_eq!(recompressed(&new, Codec::None, None, usize::MAX).unwrap(), plain);
            assert_eq!(recompressed(&original, codec, None, new.len()).as_ref(), Ok(&new));
            let too_large = recompressed(&original, codec, None, new.len() - 1);
            assert_eq!(too_large, Err(BatchError::TooLargeRecompressed(new.len() - 1)));
        }
    }
    assert_eq!(records(&recompressed(JAVA[1], Codec::None, None, usize::MAX).unwrap()), records(JAVA[1]));
}

#[test]
fn a_higher_level_makes_a_smaller_batch() {
    let mut rng = Rng::with_seed(1);
    let words = (0..10_000).flat_map(|_| format!("order-{} ", rng.u32(..300)).into_bytes());
    let original = Draft { value: words.collect(), ..Draft::of(1, 0) }.bytes();
    for (codec, levels) in [(Codec::Gzip, [1, -1]), (Codec::Lz4, [9, 17]), (Codec::Zstd, [-131_072, 22])] {
        let [low, high] =
            levels.map(|level| recompressed(&original, codec, Some(level), usize::MAX).unwrap());
        assert!(high.len() < low.len(), "{codec:?}: {} and {}", low.len(), high.len());
        assert!(records(&low) == records(&original) && records(&high) == records(&original));
    }
}

#[test]
fn decompression_stops_at_its_limit() {
    let draft = Draft { codec: 4, ..Draft::of(1, 0) };
    let mut start = Vec::new();
    for number in [(1 << 30) + 10, 0, 0, 0, -1, 1 << 30] {
        put_varint(&mut start, number);
    }
    let zeroes = compress(4, &vec![0; 1 << 20]).repeat((MAX_DECOMPRESSED_BYTES >> 20) + 1);
    let bomb = draft.around(&[compress(4, &start), zeroes].concat());
    assert_eq!(check(bomb, &RULES).unwrap_err(), BatchError::TooLargeDecompressed);

    let claim = Draft { codec: 2, ..draft }.around(&[0xff, 0xff, 0xff, 0x1f, 0]);
    assert!(check(claim, &RULES).unwrap_err().to_string().contains("claims more bytes"));
}

#[test]
fn a_small_broker_refuses_a_batch_that_it_could_not_hold_decompressed() {
    let limit = batch::max_decompressed_batch_bytes(1 << 20);
    let small = Rules { max_batch_bytes: 10_000, max_decompressed_bytes: limit, ..RULES };
    for codec in 1..5 {
        let [fits, bomb] = [limit - 100, limit].map(|bytes| Draft { codec, ..Draft::of(1, bytes) }.bytes());
        assert_eq!(code(fits, &small), 0, "codec {codec}");
        assert_eq!(check(bomb.clone(), &small).unwrap_err(), BatchError::BatchTooLargeDecompressed(limit));
        // What a topic takes uncompressed, it takes compressed; and what is stored stays readable.
        assert_eq!(code(bomb.clone(), &Rules { max_batch_bytes: 2 * limit, ..small }), 0);
        assert_eq!(records(&bomb).len(), 1);
    }
}

#[test]
fn bad_batches_get_kafkas_codes() {
    let good = Draft::of(2, 10).bytes();
    let with = |at: usize, bytes: &[u8]| {
        let mut changed = good.clone();
        changed[at..at + bytes.len()].copy_from_slice(bytes);
        changed
    };
    let cases = [
        ("no batch", Vec::new(), 87),
        ("cut short", good[..70].to_vec(), 87),
        ("two batches", good.repeat(2), 87),
        ("format 1", with(16, &[1]), 87),
        ("format 3", with(16, &[3]), 2),
        ("tiny length", with(8, &[0, 0, 0, 5]), 2),
        ("negative length", with(8, &[0xff; 4]), 2),
        ("checksum", with(70, b"!"), 2),
        ("base offset", with(7, &[1]), 87),
        ("codec 5", resealed(with(22, &[5])), 76),
        ("transactional, without a producer", resealed(with(22, &[0x10])), 87),
        ("control", resealed(with(22, &[0x30])), 87),
        ("offset range", resealed(with(26, &[2])), 87),
        ("count", resealed(with(57, &[0x7f])), 87),
        ("record size", resealed(with(61, &[2])), 87),
        ("offset delta", resealed(with(64, &[2])), 87),
        ("no sequence", Draft::of(1, 1).by(4, 0, -1).bytes(), 87),
    ];
    for (name, bytes, expected) in cases {
        assert_eq!(code(bytes, &RULES), expected, "{name}");
    }
    assert_eq!(code(good.clone(), &Rules { max_batch_bytes: good.len(), ..RULES }), 0);
    assert_eq!(code(good.clone(), &Rules { max_batch_bytes: good.len() - 1, ..RULES }), 10);
    assert_eq!(code(good.clone(), &Rules { require_keys: true, ..RULES }), 87);
    assert_eq!(code(JAVA[4].to_vec(), &Rules { zstd_allowed: false, ..RULES }), 76);
    assert_eq!(code(resealed(with(22, &[0x08])), &Rules { log_append_time: true, ..RULES }), 32);

    let narrow = Rules { timestamp_before_max_ms: 10, timestamp_after_max_ms: 20, ..RULES };
    for (timestamp, expected) in
        [(NOW.0 - 11, 32), (NOW.0 - 10, 0), (NOW.0 + 20, 0), (NOW.0 + 21, 32), (-1, 0)]
    {
        let draft = Draft { timestamps: vec![NOW.0, timestamp], ..Draft::of(0, 1) };
        assert_eq!(code(draft.bytes(), &narrow), expected, "{timestamp}");
    }
}

#[test]
fn a_mutated_batch_is_refused_or_reads_back_whole() {
    let mut rng = Rng::with_seed(1);
    let mut seeds: Vec<_> = (0..5).map(|codec| Draft { codec, ..Draft::of(3, 30) }.bytes()).collect();
    seeds.extend([JAVA[0].to_vec(), JAVA[2].to_vec(), JAVA[4].to_vec()]);
    let (mut accepted, mut refused) = (0, 0);
    for _ in 0..10_000 {
        let mut bytes = seeds[rng.usize(..seeds.len())].clone();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..bytes.len().min(200));
            bytes[at] = [0, 0x7f, 0x80, 0xff, rng.u8(..)][rng.usize(..5)];
        }
        let bytes = resealed(bytes);
        let readable = batch::for_each_item(&bytes, |_| {}).is_ok();
        if let Ok(batch) = check(bytes, &RULES) {
            assert!(readable);
            assert_eq!(records(&batch.to_vec()).len(), batch.record_count());
            accepted += 1;
        } else {
            refused += 1;
        }
    }
    assert!(accepted > 500 && refused > 500, "{accepted} accepted, {refused} refused");
}

#[test]
fn built_batches_are_valid_and_a_cut_last_batch_is_ignored() {
    let long = vec![7; 300];
    let built = batch::build([(Some(&b"k"[..]), None), (None, Some(&long[..]))], NOW);
    assert_eq!(check(built.to_vec(), &RULES).unwrap().to_vec(), built.to_vec());
    let both = [stored(&built, 10, 0), stored(&built, 12, 0)].concat();
    assert_eq!(records(&both)[2..], [(12, NOW.0, Some(b"k".to_vec()), None), (13, NOW.0, None, Some(long))]);
    for len in 0..both.len() {
        let end = batch::for_each_item(&both[..len], |_| {}).unwrap();
        assert_eq!(end, (len >= built.size()).then_some(Offset(12)));
    }
}

#[test]
fn log_append_time_stamps_the_records_and_a_retry_gets_the_first_stamp() {
    let mut rig = Rig::new(LogConfig::default());
    let draft = Draft { timestamps: vec![1, 2], codec: 1, ..Draft::of(0, 5) }.by(1, 0, 0);
    for now in [NOW, after(5)] {
        let batch = check(draft.bytes(), &Rules { log_append_time: true, now, ..RULES }).unwrap();
        assert_eq!(rig.log.append(&batch, LeaderEpoch(3), now).unwrap().append_time, Some(NOW));
    }
    let bytes = read_from(&rig.log, Offset(0));
    assert_eq!(bytes[12..16], 3i32.to_be_bytes());
    assert_eq!(records(&bytes).iter().map(|record| Timestamp(record.1)).collect::<Vec<_>>(), [NOW, NOW]);
}

#[test]
fn the_batches_of_one_request_share_the_limit_on_decompression() {
    let decompressed = std::cell::Cell::new(0);
    let check = |codec: usize| batch::check_one_of_many(JAVA[codec].into(), &RULES, &decompressed).map(drop);
    check(4).unwrap();
    decompressed.set(MAX_DECOMPRESSED_BYTES - decompressed.get());
    assert_eq!([check(4), check(4), check(0)], [Ok(()), Err(BatchError::TooLargeDecompressed), Ok(())]);
}
