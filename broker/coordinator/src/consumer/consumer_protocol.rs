//! The subscriptions and assignments that classic consumers pass through their coordinator.

use std::collections::BTreeSet;

use bytes::{BufMut, Bytes};
use tailrace_types::PartitionId;

use super::Partitions;
use crate::fields::{NEGATIVE, Reader, put_all, put_string};
use crate::settings::MAX_NAME_BYTES;
use crate::{DecodeError, Topics};

pub(crate) const PROTOCOL_TYPE: &str = "consumer";
/// Every client reads it, and later versions add no field.
const ASSIGNMENT_VERSION: i16 = 0;

#[derive(Default)]
pub(crate) struct ClassicSubscription {
    pub topics: BTreeSet<String>,
    /// Empty for an eager member, which lets go of everything before it joins.
    pub owned: Partitions,
    pub rack: Option<String>,
}

impl ClassicSubscription {
    pub fn parse(blob: &[u8], topics: &dyn Topics) -> Result<Self, DecodeError> {
        let mut blob = Reader(blob);
        let version = blob.i16()?;
        let mut subscription = Self { topics: blob.all(name)?, ..Self::default() };
        user_data(&mut blob)?;
        if version >= 1 {
            subscription.owned = partitions(&mut blob, topics)?;
        }
        if version >= 3 {
            blob.i32()?; // The generation.
            subscription.rack = nullable(&mut blob)?.filter(|rack| !rack.is_empty());
        }
        Ok(subscription)
    }
}

/// The partitions, and whether the assignor added data of its own.
pub(crate) fn parse_assignment(blob: &[u8], topics: &dyn Topics) -> Result<(Partitions, bool), DecodeError> {
    let mut blob = Reader(blob);
    blob.i16()?;
    Ok((partitions(&mut blob, topics)?, !user_data(&mut blob)?.is_empty()))
}

pub(super) fn encode_assignment<'a>(
    assigned: impl Iterator<Item = &'a PartitionId>,
    topics: &dyn Topics,
) -> Bytes {
    let assigned: Vec<_> = assigned.filter_map(|id| Some((topics.name(id.topic)?, id.index))).collect();
    let mut out = ASSIGNMENT_VERSION.to_be_bytes().to_vec();
    put_all(&mut out, assigned.chunk_by(|a, b| a.0 == b.0).collect::<Vec<_>>(), |out, topic| {
        put_string(out, topic[0].0);
        put_all(out, topic, |out, (_, index)| out.put_i32(*index));
    });
    out.put_i32(-1); // No user data.
    out.into()
}

fn name(blob: &mut Reader) -> Result<String, DecodeError> {
    nullable(blob)?.ok_or(NEGATIVE)
}

/// A client's text need not be UTF-8, and once repaired must still fit a record.
fn nullable(blob: &mut Reader) -> Result<Option<String>, DecodeError> {
    let Ok(length) = usize::try_from(blob.i16()?) else { return Ok(None) };
    let text = String::from_utf8_lossy(blob.take(length)?);
    Ok(Some(text[..text.floor_char_boundary(MAX_NAME_BYTES)].into()))
}

fn user_data<'a>(blob: &mut Reader<'a>) -> Result<&'a [u8], DecodeError> {
    let length = blob.i32()?;
    blob.take(length.max(0) as usize)
}

/// Leaves out those that do not exist.
fn partitions(blob: &mut Reader, topics: &dyn Topics) -> Result<Partitions, DecodeError> {
    let named: Vec<(String, Vec<i32>)> = blob.all(|blob| Ok((name(blob)?, blob.all(Reader::i32)?)))?;
    let found = named.into_iter().filter_map(|(name, indexes)| Some((topics.find(&name)?, indexes)));
    let ids = found.flat_map(|((topic, count), indexes)| {
        indexes
            .into_iter()
            .filter(move |index| (0..count).contains(index))
            .map(move |index| PartitionId { topic, index })
    });
    Ok(ids.collect())
}
