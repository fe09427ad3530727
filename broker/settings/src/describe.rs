//! Values with their origins, as DescribeConfigs reports them: [`Described`].

use std::collections::BTreeMap;

use crate::broker_table::{broker_definition, definitions};
use crate::definition::INT_MAX;
use crate::definition::Kind::{Int, Text};
use crate::group::GROUP;
use crate::topic_table::TOPIC;
use crate::{BrokerSettings, Definition};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic,
    Group,
    /// Set over the wire, for this broker or for all.
    DynamicBroker,
    DynamicDefault,
    /// `--config` or `--set`.
    Broker,
    Default,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    pub name: &'static str,
    pub value: String,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Described {
    pub definition: Definition,
    /// `None` if it is unset and has no fixed default.
    pub value: Option<String>,
    pub source: Source,
    /// Every place that gives it a value, the strongest first.
    pub synonyms: Vec<Synonym>,
}

/// Kafka's names for what flags set. Tools read them, and nothing can change them.
#[rustfmt::skip]
pub(crate) static FLAGS: [Definition; 4] = [
    Definition::derived("node.id", Int(0, INT_MAX), "Set by --id."),
    Definition::new("broker.id", Int(0, INT_MAX), "-1", "Set by --id."),
    Definition::derived("broker.rack", Text, "Set by --rack."),
    Definition::derived("log.dirs", Text, "Set by --data-dir."),
];

pub fn describe_flags(id: i32, rack: Option<&str>, data_dir: &str) -> impl Iterator<Item = Described> {
    let values = [Some(id.to_string()), Some(id.to_string()), rack.map(String::from), Some(data_dir.into())];
    FLAGS.into_iter().zip(values).map(|(definition, value)| {
        let given =
            value.clone().map(|value| Synonym { name: definition.name, value, source: Source::Broker });
        described(definition, value, given.into_iter().chain(default_synonym(definition)).collect())
    })
}

impl BrokerSettings {
    /// Every broker setting.
    pub fn describe(&self) -> Vec<Described> {
        let describe = |definition: Definition| {
            let synonyms: Vec<_> =
                self.values_of(definition.name).chain(default_synonym(definition)).collect();
            described(definition, synonyms.first().map(|first| first.value.clone()), synonyms)
        };
        definitions().map(describe).collect()
    }

    /// Every config of a topic that has these of its own.
    pub fn describe_topic(&self, overrides: &BTreeMap<String, String>) -> Vec<Described> {
        self.describe_under(TOPIC, Source::Topic, overrides)
    }

    pub fn describe_group(&self, overrides: &BTreeMap<String, String>) -> Vec<Described> {
        self.describe_under(GROUP, Source::Group, overrides)
    }

    fn describe_under(
        &self,
        table: &[Definition],
        source: Source,
        overrides: &BTreeMap<String, String>,
    ) -> Vec<Described> {
        let describe = |config: &Definition| {
            let own = overrides.get(config.name).and_then(|value| config.kind.normalise(value));
            let own = own.map(|value| Synonym { name: config.name, value, source });
            let given = config.synonyms.iter().flat_map(|(name, _)| self.values_of(name));
            let weakest = config.synonyms.last().and_then(|(name, _)| broker_definition(name));
            let synonyms = own.into_iter().chain(given).chain(weakest.and_then(default_synonym)).collect();
            described(*config, self.value_under(config, overrides).map(String::from), synonyms)
        };
        table.iter().map(describe).collect()
    }

    /// What a broker setting was set to, the strongest first. Another release may have written the
    /// metadata, so a value that is not understood is passed over.
    pub(crate) fn values_of(&self, name: &'static str) -> impl Iterator<Item = Synonym> {
        let dynamic = self.dynamic.iter().filter_map(move |(source, values)| {
            let value = values.get(name)?;
            Some((*source, broker_definition(name)?.kind.normalise(value)?))
        });
        let given = self.given.shown(name).map(|value| (Source::Broker, value));
        dynamic.chain(given).map(move |(source, value)| Synonym { name, value, source })
    }
}

fn default_synonym(definition: Definition) -> Option<Synonym> {
    Some(Synonym { name: definition.name, value: definition.default?.into(), source: Source::Default })
}

fn described(definition: Definition, value: Option<String>, synonyms: Vec<Synonym>) -> Described {
    let source = synonyms.first().map_or(Source::Default, |first| first.source);
    Described { definition, value, source, synonyms }
}
