//! The values of the new protocol's records. Each begins with its version.

use bytes::BufMut;
use tailrace_types::Timestamp;

use super::{Assignor, ConsumerGroupRecord, ConsumerMember, Subscription};
use crate::codec::put_profile;
use crate::fields::{Reader, put_all, put_bytes, put_nullable, put_partition, put_string};
use crate::{DecodeError, Protocol};

const VERSION: i16 = 0;

impl ConsumerGroupRecord {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_i16(VERSION);
        out.put_i32(self.epoch);
        out.put_i32(self.assigned_epoch);
        put_string(out, self.assignor.name());
        out.put_u64(self.fingerprint);
        out.put_i64(self.at.0);
    }

    pub(crate) fn decode(mut value: Reader) -> Result<Self, DecodeError> {
        value.version("a consumer group's record", VERSION)?;
        Ok(Self {
            epoch: value.i32()?,
            assigned_epoch: value.i32()?,
            assignor: assignor(value.string()?)?,
            fingerprint: value.i64()? as u64,
            at: Timestamp(value.i64()?),
        })
    }
}

impl ConsumerMember {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_i16(VERSION);
        put_profile(out, &self.profile);
        put_nullable(out, self.rack.as_deref());
        put_all(out, &self.subscription.topics, |out, topic| put_string(out, topic));
        put_nullable(out, self.subscription.pattern.as_deref());
        put_nullable(out, self.subscription.assignor.map(Assignor::name));
        put_all(out, &self.protocols, |out, offer| {
            put_string(out, &offer.name);
            put_bytes(out, &offer.metadata);
        });
        out.put_i32(self.epoch);
        out.put_i32(self.previous_epoch);
        put_all(out, &self.target, put_partition);
        for held in [&self.assigned, &self.revoking] {
            put_all(out, held, |out, (partition, since)| {
                put_partition(out, partition);
                out.put_i32(*since);
            });
        }
        // Last, where 0.5.0 does not look.
        self.subscription.user.iter().for_each(|user| put_string(out, user));
    }

    pub(crate) fn decode(mut value: Reader) -> Result<Self, DecodeError> {
        value.version("a consumer group member's record", VERSION)?;
        let held = |value: &mut Reader| Ok((value.partition()?, value.i32()?));
        let mut member = Self {
            profile: value.profile()?,
            rack: value.nullable()?.map(String::from),
            subscription: Subscription {
                topics: value.all(|value| value.string().map(String::from))?,
                pattern: value.nullable()?.map(String::from),
                user: None,
                assignor: value.nullable()?.map(assignor).transpose()?,
            },
            protocols: value
                .all(|value| Ok(Protocol { name: value.string()?.into(), metadata: value.bytes()? }))?,
            epoch: value.i32()?,
            previous_epoch: value.i32()?,
            target: value.all(Reader::partition)?,
            assigned: value.all(held)?,
            revoking: value.all(held)?,
        };
        if !value.0.is_empty() {
            member.subscription.user = Some(value.string()?.into());
        }
        Ok(member)
    }
}

fn assignor(name: &str) -> Result<Assignor, DecodeError> {
    Assignor::named(name).ok_or(DecodeError::Damaged("it names an unknown assignor"))
}
