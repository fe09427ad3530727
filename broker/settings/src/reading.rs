//! A `server.properties` with all its faults: [`Reading`].

use std::collections::BTreeMap;

use crate::broker::{Given, unknown};
use crate::broker_table::broker_definition;
use crate::definition::Support;
use crate::foreign::{self, Verdict};
use crate::{BrokerSettings, Deployment, Faults, Flags, SettingError};

pub struct Reading {
    /// With the default in place of each faulty value.
    pub settings: BrokerSettings,
    pub deployment: Deployment,
    pub faults: Faults,
}

impl Reading {
    /// Of two pairs with the same name, the later wins.
    pub fn of(pairs: impl IntoIterator<Item = (String, String)>, flags: Flags) -> Reading {
        let latest: BTreeMap<_, _> =
            pairs.into_iter().map(|(name, value)| (name.trim().to_owned(), value)).collect();
        let (mut given, mut for_flags) = (Given::default(), BTreeMap::new());
        let (mut ignored, mut faulty, mut faults) = (Vec::new(), Vec::new(), Vec::new());
        for (name, value) in &latest {
            match (broker_definition(name), foreign::verdict(name)) {
                (Some(definition), _) => match definition.check(value) {
                    Ok(value) => {
                        given.0.insert(definition.name, value);
                        ignored.extend((definition.support == Support::NoEffect).then(|| name.clone()));
                    }
                    Err(fault) => {
                        faulty.push(definition.name);
                        faults.push(fault);
                    }
                },
                (None, Some(Verdict::Flag(_))) => _ = for_flags.insert(name.as_str(), value.trim()),
                (None, Some(verdict)) => match verdict.check(name, value) {
                    Ok(()) => ignored.push(name.clone()),
                    Err(fault) => faults.push(fault),
                },
                (None, None) => faults.push(unknown(name)),
            }
        }
        let mut settings = BrokerSettings::typed(given);
        // A default that stands in for a faulty value is no further fault.
        let conflicts =
            settings.conflicts().into_iter().filter(|it| !faulty.iter().any(|name| it.contains(name)));
        faults.extend(conflicts.map(SettingError::Conflict));
        let has_logins = !settings.sasl_mechanisms.is_empty() || faulty.contains(&"sasl.enabled.mechanisms");
        let (deployment, unused) = Deployment::read(&for_flags, flags, has_logins, &mut faults);
        ignored.extend(unused.into_iter().map(String::from));
        ignored.sort();
        settings.ignored = ignored;
        Reading { settings, deployment, faults: Faults(faults) }
    }
}

impl BrokerSettings {
    /// Checks the settings of a broker whose id, folder, addresses and peers are decided elsewhere.
    pub fn from_pairs(pairs: impl IntoIterator<Item = (String, String)>) -> Result<Self, Faults> {
        let Reading { settings, faults, .. } = Reading::of(pairs, Flags::MANAGED);
        if faults.0.is_empty() { Ok(settings) } else { Err(faults) }
    }
}
