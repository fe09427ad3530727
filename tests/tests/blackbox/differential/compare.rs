//! Holds two transcripts against each other, and against the table of deliberate differences.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::scene::{BROKE_OFF, Exchange};
use super::tree::Tree;

pub fn check(kafka: &[Exchange], tailrace: &[Exchange], table: &str) -> Result<()> {
    let mut pairs = BTreeMap::<_, [Option<&Tree>; 2]>::new();
    let mut found = BTreeMap::<String, Vec<i16>>::new();
    for (side, transcript) in [kafka, tailrace].into_iter().enumerate() {
        for Exchange { script, version, label, reply, .. } in transcript {
            let earlier = pairs.entry((script, label, *version)).or_default()[side].replace(reply);
            ensure!(earlier.is_none(), "{script} uses the label \"{label}\" twice");
        }
    }
    for ((script, label, version), [theirs, ours]) in pairs {
        let mut note = |path: &str, theirs: Option<&Tree>, ours: Option<&Tree>| {
            let [theirs, ours] = [theirs, ours].map(|tree| tree.map_or("nothing".into(), Tree::to_string));
            found
                .entry(format!("{script} | {label} | {path} | {theirs} | {ours}"))
                .or_default()
                .push(version);
        };
        // Breaking off in the same way is no agreement, and the table cannot excuse it.
        if label == BROKE_OFF { note("", theirs, ours) } else { walk("", theirs, ours, &mut note) }
    }
    let found = found.iter().map(|(line, versions)| (&**line, format!("    at versions {versions:?}")));
    check_table("script | request | field | Kafka | Tailrace", found, table)
}

/// Fails on a difference that the table lacks, and on a line of the table that matches none. Each difference comes
/// with a remark for the report.
pub fn check_table<'a>(
    heading: &str,
    found: impl Iterator<Item = (&'a str, String)>,
    table: &str,
) -> Result<()> {
    let patterns: Vec<_> = table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let (mut unused, mut faults) = (BTreeSet::from_iter(&patterns), Vec::new());
    for (line, remark) in found {
        match patterns.iter().find(|pattern| !line.contains(BROKE_OFF) && matches(pattern, line)) {
            Some(pattern) => _ = unused.remove(pattern),
            None => faults.push(format!("{line}{remark}")),
        }
    }
    faults.extend(unused.iter().map(|pattern| format!("listed, but no longer a difference: {pattern}")));
    ensure!(faults.is_empty(), "{heading}\n{}", faults.join("\n"));
    Ok(())
}

fn walk(
    path: &str,
    a: Option<&Tree>,
    b: Option<&Tree>,
    note: &mut impl FnMut(&str, Option<&Tree>, Option<&Tree>),
) {
    match (a, b) {
        _ if a == b => {}
        (Some(a @ Tree::Fields(one)), Some(b @ Tree::Fields(other))) => {
            for name in one.iter().chain(other).map(|(name, _)| name).collect::<BTreeSet<_>>() {
                let dot = if path.is_empty() || name.starts_with('[') { "" } else { "." };
                walk(&format!("{path}{dot}{name}"), a.field(name), b.field(name), note);
            }
        }
        _ => note(path, a, b),
    }
}

/// `*` stands for any text within a column.
fn matches(pattern: &str, line: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == line };
    line.strip_prefix(head).is_some_and(|rest| {
        (0..=rest.find('|').unwrap_or(rest.len()))
            .filter_map(|at| rest.get(at..))
            .any(|rest| matches(tail, rest))
    })
}
