//! Finalizing an upgrade. Until then a cluster writes only what its earlier release can read.

use std::collections::BTreeMap;

use tailrace_settings::{SCHEDULE_DELAY, SCHEDULE_TARGET, remote};

use crate::RefusalKind::{InvalidRequest, NotFinalized};
use crate::encoding::{FIRST_FORMAT, FORMAT, decode, stamp};
use crate::{Commit, Image, MetadataDelta, Record, Refusal};

/// Configs that 0.5.0 would pass over, each with the value, if any, that asks nothing new of it.
const SINCE_FORMAT_5: [(&str, Option<&str>); 13] = [
    ("compression.type", Some("producer")),
    ("log.cleaner.backoff.ms", None),
    ("log.cleaner.dedupe.buffer.size", None),
    ("max.connection.creation.rate", Some("2147483647")),
    ("max.connections", None),
    ("max.connections.per.ip", None),
    ("max.connections.per.ip.overrides", Some("")),
    ("max.decompressed.message.bytes", Some("2147483639")),
    ("producer.id.expiration.ms", None),
    (remote::STORAGE_ENABLE, Some("false")),
    (remote::BACKUP_ENABLE, Some("true")),
    (SCHEDULE_DELAY, Some("0")),
    (SCHEDULE_TARGET, None),
];

/// The format from which the metadata may hold this value of a broker's setting, in its usual spelling.
pub fn format_for_setting(name: &str, value: &str) -> u16 {
    if is_since_format_5(name, value) { 5 } else { FIRST_FORMAT }
}

fn is_since_format_5(name: &str, value: &str) -> bool {
    SINCE_FORMAT_5.iter().any(|(new, old)| *new == name && *old != Some(value))
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "the cluster has format {0}, and this release needs {FIRST_FORMAT} or later; run 0.5.0 on every broker, \
     finalize the upgrade with `tailrace cluster finalize`, and then start this release again; if the other \
     brokers have finalized it, empty this broker's data folder instead, and it refills from them"
)]
pub struct FormatTooOld(u16);

/// Checks the format that a quorum's snapshot and the commits in its log come to. What cannot be read
/// passes, and is left to the start that reads it in earnest.
pub fn check_stored_format<B: AsRef<[u8]>>(snapshot: Option<&B>, commits: &[B]) -> Result<(), FormatTooOld> {
    // A stamp is never above the finalized format, so this spares nearly every start the replay.
    if snapshot.into_iter().chain(commits).any(|bytes| stamp(bytes.as_ref()) >= Some(FIRST_FORMAT)) {
        return Ok(());
    }
    let replayed = || {
        let first = snapshot.map_or(Some(Image::default()), |bytes| decode(bytes.as_ref()).ok())?;
        commits.iter().try_fold(first, |image, bytes| {
            let commit: Commit = decode(bytes.as_ref()).ok()?;
            Some(image.after(&commit).ok()?.unwrap_or(image))
        })
    };
    replayed().map_or(Ok(()), |image| image.check_format())
}

impl Image {
    pub fn check_format(&self) -> Result<(), FormatTooOld> {
        if self.format() < FIRST_FORMAT { Err(FormatTooOld(self.format())) } else { Ok(()) }
    }

    /// The finalized format.
    pub fn format(&self) -> u16 {
        // The first registration records it. Only format 1 had brokers without that record.
        self.format.unwrap_or(if self.brokers.is_empty() { FIRST_FORMAT } else { 1 })
    }

    /// The newest format that every broker reads.
    pub fn available_format(&self) -> u16 {
        self.brokers.values().map(|broker| broker.newest_format).min().unwrap_or(self.format())
    }

    pub fn require_format(&self, needed: u16, what: &str) -> Result<(), Refusal> {
        if self.format() >= needed {
            return Ok(());
        }
        NotFinalized.because(format!("{what} needs format {needed}; finalize the upgrade first"))
    }
}

impl MetadataDelta {
    /// For a topic's configs or a broker's.
    pub(crate) fn check_all_obey(
        &self,
        before: &BTreeMap<String, String>,
        after: &BTreeMap<String, String>,
    ) -> Result<(), Refusal> {
        let changed = after.iter().filter(|(name, value)| before.get(*name) != Some(value));
        changed
            .filter(|(name, value)| is_since_format_5(name, value))
            .try_for_each(|(name, value)| self.image.require_format(5, &format!("{name}={value}")))
    }

    pub(crate) fn finalize(&mut self, format: u16) -> Result<(), Refusal> {
        let present = self.image.format();
        if format < present {
            return InvalidRequest
                .because(format!("format {present} is final, and cannot go back to {format}"));
        }
        if let Some(old) = self.image.brokers.values().find(|broker| broker.newest_format < format) {
            return InvalidRequest.because(format!(
                "broker {} reads formats up to {}, not {format}; upgrade it first",
                old.id, old.newest_format
            ));
        }
        if format > FORMAT {
            return InvalidRequest.because(format!("the controller reads formats up to {FORMAT}"));
        }
        // Even the first format is recorded, since 0.5.0 takes a cluster without the record for format 1.
        if Some(format) > self.image.format {
            self.emit(Record::Format(format));
        }
        Ok(())
    }
}
