//! Splits a Cluster's settings into a file, which takes a restart, and those that change live.

use std::collections::BTreeMap;

use tailrace_metadata::acls::USER;
use tailrace_metadata::encoding::{FIRST_FORMAT, FORMAT};
use tailrace_metadata::{Command, Scope, format_for_setting};
use tailrace_rpc::watch::RedactedImage;
use tailrace_settings::{
    BrokerSettings, Flags, Reading, check_dynamic_config, is_foreign, remote, schema_registry,
};

use super::names;
use super::objects::Kind;
use super::observe::Observed;
use super::pod::{REGISTRY_FOLDER, SETTINGS_FILE};
use crate::bare_keys;
use crate::conditions::Condition;
use crate::configs::{self, Configs};
use crate::login::ADMIN;
use crate::resources::{Cluster, Key, TIERING_SWITCH, byte_rate};

pub const SUPER_USERS: &str = "super.users";
pub const MECHANISMS: &str = "sasl.enabled.mechanisms";
const THROTTLE: &str = "leader.replication.throttled.rate";
/// The API server refuses a longer message.
const MAX_CONDITION_BYTES: usize = 32 << 10;

/// A `config` that a broker will accept.
pub struct Settings {
    pub checked: BrokerSettings,
    /// It holds no live setting, or a broker would fall back to the old value when one is removed.
    pub file: String,
    /// Those that suit only a pod with the flags of the same spec. An older pod may read the newest file.
    pub arguments: Vec<(String, String)>,
    /// Spelled as the controller stores them.
    live: BTreeMap<String, String>,
}

impl Settings {
    /// The error names every fault.
    pub fn check(cluster: &Cluster, observed: &Observed) -> Result<Settings, Vec<String>> {
        let (mut pairs, mut faults) = cluster.spec.config.as_text_with_faults();
        let has_set_any = cluster.status.as_ref().is_some_and(|status| !status.managed_config.is_empty());
        faults.extend(bare_keys::config_faults(cluster, has_set_any));
        match cluster.spec.moves.bytes_per_second.as_ref().map(byte_rate) {
            Some(Some(rate)) => _ = pairs.insert(THROTTLE.into(), (rate as i64).to_string()),
            Some(None) => faults.push("moves.bytesPerSecond must be a size such as 50Mi".into()),
            None => {}
        }
        if pairs.remove(MECHANISMS).is_some() {
            faults.push(format!("set spec.security.authentication in place of {MECHANISMS}"));
        }
        faults.extend(take_bucket_settings(cluster, &mut pairs));
        let mut arguments = Vec::new();
        if let Some(registry) = &cluster.spec.schema_registry {
            if pairs.contains_key(schema_registry::URL) {
                faults.push(format!("set spec.schemaRegistry or {}, but not both", schema_registry::URL));
            }
            arguments.push((schema_registry::URL.to_owned(), registry.url.clone()));
            let folder = |_| (schema_registry::SECRET_DIR.into(), REGISTRY_FOLDER.into());
            arguments.extend(registry.secret_name.as_ref().map(folder));
        }
        let Reading { settings: checked, faults: in_settings, .. } =
            Reading::of(pairs.clone().into_iter().chain(arguments.clone()), Flags::MANAGED);
        faults.extend(in_settings.messages());
        // Brokers need not hear of these, and an earlier release would refuse some.
        pairs.retain(|name, _| !is_foreign(name));
        let mechanisms: Vec<_> = cluster.security().mechanisms().iter().map(|it| it.name()).collect();
        if !mechanisms.is_empty() {
            arguments.push((MECHANISMS.into(), mechanisms.join(",")));
            let others = pairs.get(SUPER_USERS).map(|others| format!(";{others}")).unwrap_or_default();
            arguments.push((SUPER_USERS.into(), format!("{USER}{ADMIN}{others}")));
        }
        match split(pairs, format(cluster, observed)) {
            Ok((file, live)) if faults.is_empty() => Ok(Settings { checked, file, arguments, live }),
            split => Err(faults.into_iter().chain(split.err()).collect()),
        }
    }

    /// The spec's live settings, and those of earlier specs that have yet to be removed.
    pub fn managed(&self, earlier: &[String], image: Option<&RedactedImage>) -> Vec<String> {
        let is_set = |name: &String| image.is_none_or(|it| it.configs(&Scope::AllBrokers).contains_key(name));
        configs::managed(earlier.to_vec(), self.live.clone(), is_set)
    }

    /// What the running brokers lack. Settings that only a client has set stay.
    pub fn change(&self, managed: &[String], image: &RedactedImage) -> Option<Command> {
        let (changes, _) = configs::changes(&self.live, managed, image.configs(&Scope::AllBrokers))?;
        Some(Command::AlterConfigs { scope: Scope::AllBrokers, changes, replace: false })
    }
}

/// The spec's own fields are checked, and wait for brokers that know them. Returns the faults.
fn take_bucket_settings(cluster: &Cluster, pairs: &mut Configs) -> Vec<String> {
    let fields = [
        (remote::URL, "objectStorage.url"),
        (remote::ENDPOINT, "objectStorage.endpoint"),
        (remote::REGION, "objectStorage.region"),
        (remote::RESTORE_ENDPOINT, "restore.endpoint"),
        (remote::RESTORE_REGION, "restore.region"),
    ];
    let has_bucket = cluster.spec.object_storage.is_some().to_string();
    let switch = pairs.remove(TIERING_SWITCH).filter(|value| !value.trim().eq_ignore_ascii_case(&has_bucket));
    let misplaced = fields.into_iter().filter(|(name, _)| pairs.remove(*name).is_some());
    misplaced
        .map(|(name, field)| format!("set spec.{field} in place of {name}"))
        .chain(switch.map(|_| format!("{TIERING_SWITCH} follows from spec.objectStorage; leave it out")))
        .collect()
}

fn split(pairs: Configs, format: u16) -> Result<(String, Configs), String> {
    let (mut live, mut file) = (BTreeMap::new(), Vec::new());
    let mut writer = java_properties::PropertiesWriter::new(&mut file);
    for (name, value) in pairs {
        match check_dynamic_config(&name, &value, true) {
            Ok(value) if format_for_setting(&name, &value) <= format => drop(live.insert(name, value)),
            _ => writer.write(&name, &value).map_err(|error| error.to_string())?,
        }
    }
    writer.finish().map_err(|error| error.to_string())?;
    drop(writer);
    Ok((String::from_utf8(file).map_err(|_| "settings must be written in ASCII")?, live))
}

/// The controller stores some settings only from a later format on, and until then the file must have
/// them. While no broker tells the format, the present file does.
fn format(cluster: &Cluster, observed: &Observed) -> u16 {
    if let Some(metadata) = observed.metadata().filter(|metadata| !metadata.image.brokers.is_empty()) {
        return metadata.image.format();
    }
    let present = observed.object(Kind::ConfigMap, &names::config_map(&Key::of(cluster)));
    let file = present.and_then(|map| map["data"][SETTINGS_FILE].as_str()).unwrap_or_default();
    let pairs = java_properties::read(file.as_bytes()).unwrap_or_default();
    let needed = pairs.iter().filter_map(|(name, value)| {
        Some(format_for_setting(name, &check_dynamic_config(name, value, true).ok()?))
    });
    needed.min().map_or(FORMAT, |needed| (needed - 1).max(FIRST_FORMAT))
}

/// A status has room for a longer message than an event.
pub fn invalid(faults: &[String]) -> Condition {
    let mut message = format!("spec.config is not applied: {}", faults.join("\n"));
    message.truncate(message.floor_char_boundary(MAX_CONDITION_BYTES));
    Condition { message, ..Condition::no("InvalidConfig", "") }
}
