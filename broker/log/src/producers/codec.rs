//! [`Producers`] in checkpoints, snapshots and a leader's start state.
//!
//! Format 1 has the remembered batches. Format 2 follows them with what transactions add, and is
//! written only where there are any.

use bytes::{Buf, BufMut};
use tailrace_types::{Offset, ProducerId, Timestamp};

use super::{BatchMetadata, MAX_HELD, Producer, Producers, REMEMBERED_BATCHES};
use crate::error::Malformed;

impl Producer {
    fn is_transactional(&self) -> bool {
        self.open.is_some() || self.ended.is_some()
    }
}

impl Producers {
    pub fn has_transactions(&self) -> bool {
        self.by_id.values().any(|producer| producer.is_transactional())
    }

    pub fn encode(&self, out: &mut Vec<u8>, with_transactions: bool) {
        let sequenced = self.by_id.iter().filter(|(_, producer)| producer.count > 0);
        out.put_u32(sequenced.clone().count() as u32);
        for (id, producer) in sequenced {
            put_head(out, *id, producer);
            out.put_u8(producer.count);
            for batch in producer.batches() {
                out.put_i64(batch.base.0);
                out.put_i64(batch.max_timestamp.0);
                out.put_i32(batch.base_sequence);
                out.put_i32(batch.last_offset_delta);
            }
        }
        if !with_transactions {
            return;
        }
        let transactional = self.by_id.iter().filter(|(_, producer)| producer.is_transactional());
        out.put_u32(transactional.clone().count() as u32);
        for (id, producer) in transactional {
            put_head(out, *id, producer);
            out.put_i64(producer.last.0);
            out.put_i64(Offset::to_wire(producer.open));
            out.put_u8(producer.ended.is_some().into());
            if let Some((coordinator_epoch, decided)) = producer.ended {
                out.put_i32(coordinator_epoch);
                out.put_i64(decided.0);
            }
        }
    }

    /// Reads the producers of a log that ends at `end`. In format 1 nothing follows them.
    pub fn decode(bytes: &mut &[u8], end: Offset) -> Result<Self, Malformed> {
        let mut all = Self::default();
        for _ in 0..bytes.try_get_u32()? {
            let producer = all.take_head(bytes)?;
            Malformed::unless(producer.count == 0)?;
            producer.count = bytes.try_get_u8()?;
            Malformed::unless((1..=REMEMBERED_BATCHES).contains(&producer.count.into()))?;
            for batch in &mut producer.batches[..producer.count.into()] {
                *batch = BatchMetadata {
                    base: Offset(bytes.try_get_i64()?),
                    max_timestamp: Timestamp(bytes.try_get_i64()?),
                    base_sequence: bytes.try_get_i32()?,
                    last_offset_delta: bytes.try_get_i32()?,
                };
                let in_log = (Offset(0)..end).contains(&batch.base) && batch.last_offset_delta >= 0;
                Malformed::unless(in_log && batch.end() <= end)?;
            }
            producer.last = producer.batches[0].base;
        }
        for _ in 0..if bytes.is_empty() { 0 } else { bytes.try_get_u32()? } {
            let producer = all.take_head(bytes)?;
            producer.last = Offset(bytes.try_get_i64()?);
            producer.open = Offset::from_wire(bytes.try_get_i64()?);
            if bytes.try_get_u8()? != 0 {
                producer.ended = Some((bytes.try_get_i32()?, Timestamp(bytes.try_get_i64()?)));
            }
            Malformed::unless((producer.open.unwrap_or_default()..end).contains(&producer.last))?;
        }
        for (id, producer) in &all.by_id {
            let clash = match producer.open {
                Some(first) => all.open.insert(first, *id),
                None if id.is_brokers() => all.of_brokers.insert(producer.last, *id),
                None => all.by_idleness.insert(producer.last, *id),
            };
            Malformed::unless(clash.is_none())?;
        }
        (MAX_HELD..all.len()).for_each(|_| all.forget_idlest());
        Ok(all)
    }

    fn take_head(&mut self, bytes: &mut &[u8]) -> Result<&mut Producer, Malformed> {
        let producer = self.by_id.entry(ProducerId(bytes.try_get_i64()?)).or_default();
        (producer.epoch, producer.last_append) = (bytes.try_get_i16()?, Timestamp(bytes.try_get_i64()?));
        Ok(producer)
    }
}

fn put_head(out: &mut Vec<u8>, id: ProducerId, producer: &Producer) {
    out.put_i64(id.0);
    out.put_i16(producer.epoch);
    out.put_i64(producer.last_append.0);
}
