//! Configs that belong to no topic: those of groups, of one broker, and of all brokers.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_settings::{SettingError, check_dynamic_config, check_group_config};
use tailrace_types::BrokerId;

use crate::RefusalKind::{InvalidConfig, InvalidRequest, OverLimit};
use crate::{Capacity, Image, MetadataDelta, Record, Refusal};

const MAX_VALUE_BYTES: usize = 4096;
const MAX_NAME_BYTES: usize = 1024;
const MAX_CONFIGS: usize = 200;
/// Of all scopes together, since every image holds them.
const MAX_BYTES: usize = 8 << 20;

type Values = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    AllBrokers,
    Broker(BrokerId),
    Group(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Configs {
    all_brokers: Values,
    brokers: BTreeMap<BrokerId, Values>,
    groups: BTreeMap<String, Values>,
    bytes: usize,
}

fn bytes_of(scope: &Scope, values: &Values) -> usize {
    let name = if let Scope::Group(id) = scope { id.len() } else { 0 };
    values.iter().map(|(key, value)| name + key.len() + value.len()).sum()
}

impl Image {
    pub fn configs(&self, scope: &Scope) -> &Values {
        static NONE: Values = Values::new();
        match scope {
            Scope::AllBrokers => &self.configs.all_brokers,
            Scope::Broker(id) => self.configs.brokers.get(id).unwrap_or(&NONE),
            Scope::Group(id) => self.configs.groups.get(id).unwrap_or(&NONE),
        }
    }

    /// How much of their room the configs of all groups and brokers take.
    pub fn config_usage(&self, capacity: Capacity) -> f64 {
        self.configs.bytes as f64 / capacity.fit(MAX_BYTES) as f64
    }

    pub fn configured_groups(&self) -> impl Iterator<Item = &str> {
        self.configs.groups.keys().map(String::as_str)
    }

    /// A topic's own value, or else the one that was set for all brokers under the same name.
    pub(crate) fn inherited<'a>(&'a self, own: &'a Values, name: &str) -> Option<&'a String> {
        own.get(name).or(self.configs.all_brokers.get(name))
    }

    pub(crate) fn set_configs(&mut self, scope: Scope, values: Values) {
        let bytes = self.configs.bytes.saturating_sub(bytes_of(&scope, self.configs(&scope)))
            + bytes_of(&scope, &values);
        let configs = Arc::make_mut(&mut self.configs);
        configs.bytes = bytes;
        match scope {
            Scope::AllBrokers => configs.all_brokers = values,
            Scope::Broker(id) if values.is_empty() => drop(configs.brokers.remove(&id)),
            Scope::Broker(id) => drop(configs.brokers.insert(id, values)),
            Scope::Group(id) if values.is_empty() => drop(configs.groups.remove(&id)),
            Scope::Group(id) => drop(configs.groups.insert(id, values)),
        }
    }
}

impl MetadataDelta {
    pub(crate) fn alter_configs(
        &mut self,
        scope: &Scope,
        changes: &BTreeMap<String, Option<String>>,
        replace: bool,
    ) -> Result<(), Refusal> {
        match scope {
            Scope::Broker(id) if !self.image.brokers.contains_key(id) => {
                return InvalidRequest.because(format!("broker {id} is not registered"));
            }
            Scope::Group(id) if !(1..=MAX_NAME_BYTES).contains(&id.len()) => {
                return InvalidRequest
                    .because(format!("a group with configs has a name of 1 to {MAX_NAME_BYTES} bytes"));
            }
            _ => {}
        }
        let before = self.image.configs(scope);
        let after = changed(before, changes, replace, |name, value| match scope {
            Scope::Group(_) => check_group_config(name, value),
            _ => check_dynamic_config(name, value, *scope == Scope::AllBrokers),
        })?;
        self.check_all_obey(before, &after)?;
        let growth = bytes_of(scope, &after).saturating_sub(bytes_of(scope, before));
        let (limit, remedy) = (self.capacity.fit(MAX_BYTES), self.capacity.remedy());
        if after.len() > MAX_CONFIGS || (growth > 0 && self.image.configs.bytes + growth > limit) {
            return OverLimit.because(format!(
                "a broker or a group has at most {MAX_CONFIGS} configs, and all together at most {limit} bytes{remedy}"
            ));
        }
        if after != *before {
            self.emit(Record::Configs(scope.clone(), after));
            self.update_min_isr(|_| *scope == Scope::AllBrokers);
        }
        Ok(())
    }
}

/// Sets (`Some`) or removes (`None`) configs. A value that stays as it is need not pass today's checks.
pub(crate) fn changed(
    before: &Values,
    changes: &BTreeMap<String, Option<String>>,
    replace: bool,
    check: impl Fn(&str, &str) -> Result<String, SettingError>,
) -> Result<Values, Refusal> {
    let mut after = if replace { Values::new() } else { before.clone() };
    for (name, value) in changes {
        match value {
            Some(value) if before.get(name) == Some(value) => after.insert(name.clone(), value.clone()),
            Some(value) if value.len() > MAX_VALUE_BYTES || name.len() > MAX_NAME_BYTES => {
                return InvalidConfig.because(format!(
                    "a setting's name has at most {MAX_NAME_BYTES} bytes, and its value at most {MAX_VALUE_BYTES}"
                ));
            }
            Some(value) => match check(name, value) {
                Ok(value) => after.insert(name.clone(), value),
                Err(error @ SettingError::NeedsRestart(_)) => {
                    return InvalidRequest.because(error.to_string());
                }
                Err(error) => return InvalidConfig.because(error.to_string()),
            },
            None => after.remove(name),
        };
    }
    Ok(after)
}
