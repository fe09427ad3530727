//! What clients are given to name a message by: [`ReceiptHandle`] and [`recall_handle`].

use bytes::{Buf, BufMut};
use tailrace_types::{Offset, PartitionId, TopicId};

use crate::outgoing::MAX_ID_BYTES;
use crate::{Code, Refusal};

const RECALL: &str = "recall:";
const BYTES: usize = 25;

/// Names one delivery. Its token is random, and is stored with the queue, so it can be neither guessed nor reused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReceiptHandle {
    pub partition: PartitionId,
    pub offset: Offset,
    pub token: u64,
    /// It went to a push consumer, which changes a message's invisibility only once it has failed.
    pub is_pushed: bool,
}

impl ReceiptHandle {
    pub fn encode(&self, group: &str) -> String {
        let mut bytes = Vec::with_capacity(BYTES);
        bytes.put_i32(self.partition.index);
        bytes.put_i64(self.offset.0);
        bytes.put_u64(self.token);
        bytes.put_u8(self.is_pushed.into());
        // The messages of one receive share a token, so a garbled handle could otherwise name a neighbour.
        bytes.put_u32(checksum(&bytes, group, self.partition.topic));
        hex::encode_upper(bytes)
    }

    pub fn decode(text: &str, group: &str, topic: TopicId) -> Result<ReceiptHandle, Refusal> {
        let mut bytes = [0; BYTES];
        let is_hex = hex::decode_to_slice(text, &mut bytes).is_ok();
        let mut fields = &bytes[..];
        let handle = ReceiptHandle {
            partition: PartitionId { topic, index: fields.get_i32() },
            offset: Offset(fields.get_i64()),
            token: fields.get_u64(),
            is_pushed: fields.get_u8() != 0,
        };
        match is_hex && handle.offset.0 >= 0 && handle.encode(group) == text {
            true => Ok(handle),
            false => Code::InvalidReceiptHandle.because("that is no receipt handle of this group and topic"),
        }
    }
}

fn checksum(fields: &[u8], group: &str, topic: TopicId) -> u32 {
    crc_fast::crc32_iscsi(&[fields, &topic.to_bytes(), group.as_bytes()].concat())
}

pub fn recall_handle(message_id: &str) -> String {
    format!("{RECALL}{message_id}")
}

pub fn recalled_id(handle: &str) -> Result<&str, Refusal> {
    let id = handle.strip_prefix(RECALL).filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()));
    id.ok_or_else(|| Code::BadRequest.refusal("that is no recall handle; take it from the send's receipt"))
}
