//! RocketMQ's receipt handles and recall handles.

use bytes::Buf;
use tailrace_rocketmq::{ReceiptHandle, recall_handle, recalled_id};
use tailrace_types::{Offset, PartitionId, TopicId};

use crate::Target;

pub const TARGET: Target = Target { name: "handles", run, seeds, max_heap_bytes: |input| 1024 + 16 * input };

const GROUP: &str = "billing";
const TOPIC: TopicId = TopicId(7);

const RECEIPT: u8 = 0;
const RECALL: u8 = 1;
/// The fields of a receipt handle, which thus gets a checksum that fits.
const FIELDS: u8 = 2;

/// The first byte says what follows. A handle that is taken has only one spelling.
fn run(input: &[u8]) -> bool {
    let Some((kind, rest)) = input.split_first() else { return false };
    let text = String::from_utf8_lossy(rest);
    match kind % 3 {
        RECEIPT => {
            ReceiptHandle::decode(&text, GROUP, TOPIC).map(|it| assert_eq!(it.encode(GROUP), text)).is_ok()
        }
        RECALL => recalled_id(&text).map(|id| assert_eq!(recall_handle(id), text)).is_ok(),
        _ => of_fields(rest).is_some_and(round_trip),
    }
}

fn of_fields(mut bytes: &[u8]) -> Option<ReceiptHandle> {
    Some(ReceiptHandle {
        partition: PartitionId { topic: TOPIC, index: bytes.try_get_i32().ok()? },
        offset: Offset(bytes.try_get_i64().ok()?),
        token: bytes.try_get_u64().ok()?,
        is_pushed: bytes.try_get_u8().ok()? & 1 == 1,
    })
}

fn round_trip(handle: ReceiptHandle) -> bool {
    let text = handle.encode(GROUP);
    assert!(ReceiptHandle::decode(&text, "billinG", TOPIC).is_err(), "another group takes it");
    assert!(ReceiptHandle::decode(&text, GROUP, TopicId(8)).is_err(), "another topic takes it");
    let decoded = ReceiptHandle::decode(&text, GROUP, TOPIC).ok();
    assert_eq!(decoded, Some(handle).filter(|it| it.offset.0 >= 0));
    decoded.is_some()
}

fn seeds() -> Vec<Vec<u8>> {
    let fields = [1; 21];
    let receipt = of_fields(&fields).expect("enough bytes").encode(GROUP);
    let recall = recall_handle("01AE3B7C6F2D4A0001");
    [(RECEIPT, receipt.as_bytes()), (RECALL, recall.as_bytes()), (FIELDS, &fields)]
        .map(|(kind, rest)| [&[kind], rest].concat())
        .into()
}
