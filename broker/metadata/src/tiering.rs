//! Kafka's rules for the configs of a tiered topic (KIP-405, KIP-950).

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailrace_settings::remote::{BACKUP_ENABLE, COPY_DISABLE, DELETE_ON_DISABLE, STORAGE_ENABLE, URL};

use crate::RefusalKind::InvalidConfig;
use crate::{Image, Refusal, Scope, TopicKind};

/// From it on, a cluster uses a bucket.
pub const REMOTE_FORMAT: u16 = 5;

type Configs = BTreeMap<String, String>;

/// What a controller that has a bucket gives topics which set no retention. -1 is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BucketPolicy {
    pub retention_ms: i64,
    pub retention_bytes: i64,
}

impl Image {
    pub(crate) fn check_tiering(&self, name: &str, before: &Configs, after: &Configs) -> Result<(), Refusal> {
        let is_on = |configs: &Configs, name| configs.get(name).is_some_and(|value| value == "true");
        let (was_tiered, kind) = (is_on(before, STORAGE_ENABLE), TopicKind::of(name, after));
        if kind.is_internal() && after.get(BACKUP_ENABLE).is_some_and(|value| value == "false") {
            return InvalidConfig.because(format!("{name} is always backed up"));
        } else if !is_on(after, STORAGE_ENABLE) {
            return match was_tiered && !is_on(after, DELETE_ON_DISABLE) {
                true => InvalidConfig.because(format!(
                    "turning {STORAGE_ENABLE} off deletes the records that only the bucket has; to do that, also set \
                     {DELETE_ON_DISABLE}=true, and to keep them, leave it on and set {COPY_DISABLE}=true"
                )),
                false => Ok(()),
            };
        } else if kind.is_internal() || !kind.stores_records() {
            return InvalidConfig.because(format!("{kind} cannot be tiered"));
        }
        let policy = match self.policy.bucket {
            Some(policy) => policy,
            None if was_tiered => return Ok(()),
            None => {
                return InvalidConfig
                    .because(format!("{STORAGE_ENABLE}=true needs a bucket; give the brokers {URL}"));
            }
        };
        for (unit, default) in [("ms", policy.retention_ms), ("bytes", policy.retention_bytes)] {
            let (local_name, total_name) = (format!("local.retention.{unit}"), format!("retention.{unit}"));
            let number = |name: &String| {
                after
                    .get(name)
                    .or(self.configs(&Scope::AllBrokers).get(&format!("log.{name}")))?
                    .parse::<i64>()
                    .ok()
            };
            let (Some(local), total) =
                (number(&local_name).filter(|it| *it != -2), number(&total_name).unwrap_or(default))
            else {
                continue;
            };
            if total >= 0 && !(0..=total).contains(&local) {
                return InvalidConfig
                    .because(format!("{local_name} ({local}) must not exceed {total_name} ({total})"));
            } else if local != total && is_on(after, COPY_DISABLE) {
                return InvalidConfig.because(format!(
                    "with {COPY_DISABLE}=true nothing more leaves the disks, so set {local_name} to -2"
                ));
            }
        }
        Ok(())
    }
}
