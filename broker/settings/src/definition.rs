//! One row of a settings table, and how a value is checked against it: [`Definition`].

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::error::{SettingError, shortened};
use crate::share::{self, MAX_DELIVERIES, MAX_PAUSE_MS, Start};

pub(crate) const INT_MAX: i64 = i32::MAX as i64;

/// Kafka's types. Whole numbers carry their least and greatest value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean,
    Short(i64, i64),
    Int(i64, i64),
    Long(i64, i64),
    /// A number from 0 to 1.
    Ratio,
    OneOf(&'static [&'static str]),
    /// Any of these words, separated by commas.
    ListOf(&'static [&'static str]),
    /// `PARTITION:BROKER` pairs separated by commas, or `*`.
    Replicas,
    /// `ADDRESS:COUNT` pairs separated by commas.
    AddressCounts,
    /// Numbers of milliseconds, separated by commas.
    Pauses,
    /// Such as `+08:00`, separated by commas.
    UtcOffsets,
    /// As [`Start`] reads it.
    Start,
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Support {
    Full,
    /// Checked and kept, so that tools written for Kafka work, but nothing reads it.
    NoEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Definition {
    pub name: &'static str,
    pub kind: Kind,
    /// `None` where the value depends on the cluster or the machine; `doc` then says how.
    pub default: Option<&'static str>,
    pub doc: &'static str,
    pub(crate) support: Support,
    /// For a topic or group config, the broker settings that supply its default, the strongest first.
    pub(crate) synonyms: &'static [BrokerSynonym],
}

/// A broker setting's name, and how many of the topic config's units make one of its own.
pub(crate) type BrokerSynonym = (&'static str, i64);

impl Definition {
    pub(crate) const fn new(
        name: &'static str,
        kind: Kind,
        default: &'static str,
        doc: &'static str,
    ) -> Self {
        Self { default: Some(default), ..Self::derived(name, kind, doc) }
    }

    pub(crate) const fn derived(name: &'static str, kind: Kind, doc: &'static str) -> Self {
        Self { name, kind, default: None, doc, support: Support::Full, synonyms: &[] }
    }

    pub(crate) const fn broker(self, synonyms: &'static [BrokerSynonym]) -> Self {
        Self { synonyms, ..self }
    }

    pub(crate) const fn no_effect(self) -> Self {
        Self { support: Support::NoEffect, ..self }
    }

    /// Whether IncrementalAlterConfigs may append to it and subtract from it.
    pub fn is_list(&self) -> bool {
        matches!(self.kind, Kind::ListOf(_) | Kind::Replicas)
    }

    /// Whether the two are spellings of one valid value.
    pub fn is_same(&self, one: &str, other: &str) -> bool {
        self.kind.normalise(one).is_some_and(|one| Some(one) == self.kind.normalise(other))
    }

    /// The value in its usual spelling, if it is valid.
    pub(crate) fn check(&self, value: &str) -> Result<String, SettingError> {
        self.kind.normalise(value).ok_or_else(|| SettingError::Invalid {
            name: self.name,
            value: shortened(value),
            allowed: self.kind.allowed(),
        })
    }
}

impl Kind {
    pub(crate) fn normalise(self, value: &str) -> Option<String> {
        let value = value.trim();
        match self {
            Kind::Boolean => {
                ["true", "false"].into_iter().find(|word| word.eq_ignore_ascii_case(value)).map(String::from)
            }
            Kind::Short(min, max) | Kind::Int(min, max) | Kind::Long(min, max) => {
                value.parse().ok().filter(|number| (min..=max).contains(number)).map(|n: i64| n.to_string())
            }
            Kind::Ratio => {
                value.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)).map(|r: f64| format!("{r:?}"))
            }
            Kind::Text => Some(value.to_owned()),
            Kind::Pauses => Some(
                share::pauses(value)?
                    .iter()
                    .map(|it| it.as_millis().to_string())
                    .collect::<Vec<_>>()
                    .join(","),
            ),
            Kind::AddressCounts => {
                counts_by_address(value).map(|_| items(value).collect::<Vec<_>>().join(","))
            }
            Kind::UtcOffsets => {
                crate::rocketmq::utc_offsets(value).map(|_| items(value).collect::<Vec<_>>().join(","))
            }
            Kind::Start => Start::parse(value).map(|_| value.to_owned()),
            Kind::OneOf(words) => words.contains(&value).then(|| value.to_owned()),
            Kind::ListOf(words) => {
                let mut chosen = Vec::new();
                for word in items(value) {
                    if !words.contains(&word) {
                        return None;
                    } else if !chosen.contains(&word) {
                        chosen.push(word);
                    }
                }
                Some(chosen.join(","))
            }
            Kind::Replicas => {
                let is_number = |text: &str| text.parse::<u32>().is_ok();
                let is_pair =
                    |item: &str| item.split_once(':').is_some_and(|(a, b)| is_number(a) && is_number(b));
                // Longer strings do not fit the older versions of DescribeConfigs.
                let fits = value.len() <= i16::MAX as usize;
                (fits && (value == "*" || items(value).all(is_pair)))
                    .then(|| items(value).collect::<Vec<_>>().join(","))
            }
        }
    }

    pub(crate) fn allowed(self) -> String {
        match self {
            Kind::Boolean => "true or false".into(),
            Kind::Long(min, i64::MAX) => format!("a whole number from {min} up"),
            Kind::Short(min, max) | Kind::Int(min, max) | Kind::Long(min, max) => {
                format!("a whole number from {min} to {max}")
            }
            Kind::Ratio => "a number from 0 to 1".into(),
            Kind::Text => "any text".into(),
            Kind::Pauses => {
                format!("up to {MAX_DELIVERIES} numbers from 0 to {MAX_PAUSE_MS}, separated by commas")
            }
            Kind::UtcOffsets => "offsets such as +08:00, separated by commas".into(),
            Kind::Start => "earliest, latest, or by_duration: with a time such as PT2H".into(),
            Kind::OneOf(words) => format!("one of {}", words.join(", ")),
            Kind::ListOf(words) => format!("a comma-separated list of {}", words.join(", ")),
            Kind::AddressCounts => "IP-ADDRESS:COUNT pairs separated by commas".into(),
            Kind::Replicas => "PARTITION:BROKER pairs separated by commas, or *".into(),
        }
    }
}

pub(crate) fn counts_by_address(list: &str) -> Option<BTreeMap<IpAddr, usize>> {
    let pair = |item: &str| {
        let (address, count) = item.rsplit_once(':')?;
        let address: IpAddr = address.trim().trim_matches(['[', ']']).parse().ok()?;
        Some((address.to_canonical(), count.trim().parse().ok()?))
    };
    items(list).map(pair).collect()
}

pub(crate) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}
