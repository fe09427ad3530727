//! The configs that a resource manages, among those that clients have set.

use std::collections::{BTreeMap, BTreeSet};

use crate::conditions::{Condition, listed};

pub type Configs = BTreeMap<String, String>;

/// Sets the wanted configs, and removes those that the resource set earlier. Others' stay.
pub fn changes(
    wanted: &Configs,
    managed: &[String],
    live: &Configs,
) -> Option<(BTreeMap<String, Option<String>>, String)> {
    let dropped = managed.iter().filter(|name| !wanted.contains_key(*name) && live.contains_key(*name));
    let differing = wanted.iter().filter(|(name, value)| live.get(*name) != Some(value));
    let changes: BTreeMap<_, _> = dropped
        .map(|name| (name.clone(), None))
        .chain(differing.map(|(name, value)| (name.clone(), Some(value.clone()))))
        .collect();
    let summary = listed(changes.iter().map(|(name, value)| match value {
        Some(value) => format!("set {name}={value}"),
        None => format!("removed {name}"),
    }))?;
    Some((changes, summary))
}

/// A config is noted before it is set, or its later removal from the spec could be missed.
pub fn check_noted(wanted: &Configs, managed: &[String]) -> Result<(), Condition> {
    match wanted.keys().all(|name| managed.contains(name)) {
        true => Ok(()),
        false => Err(Condition::no(NOTING, "the spec is being applied")),
    }
}

pub const NOTING: &str = "WaitingForController";

/// The configs for a status to note.
pub fn managed(earlier: Vec<String>, wanted: Configs, is_still_set: impl Fn(&String) -> bool) -> Vec<String> {
    let names: BTreeSet<_> = earlier.into_iter().filter(is_still_set).chain(wanted.into_keys()).collect();
    names.into_iter().collect()
}
