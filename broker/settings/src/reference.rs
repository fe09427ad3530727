//! Keeps the tables in `docs/configuration.md` equal to the ones in this crate.

use crate::broker_table::BROKER;
use crate::definition::{Definition, INT_MAX, Kind, Support};
use crate::foreign::{FOREIGN, Verdict};
use crate::group::GROUP;
use crate::topic_table::TOPIC;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md");

fn code<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let quoted = |name: &str| if name.is_empty() { "empty".into() } else { format!("`{name}`") };
    names.into_iter().map(quoted).collect::<Vec<_>>().join(", ")
}

fn default(definition: &Definition) -> String {
    match definition.default {
        None => "unset".into(),
        Some("9223372036854775807") => "no limit".into(),
        Some(value) => code([value]),
    }
}

fn values(definition: &Definition) -> String {
    match definition.kind {
        Kind::OneOf(values) => code(values.iter().copied()),
        Kind::Int(min, INT_MAX) | Kind::Long(min, i64::MAX) => format!("{min} or more"),
        Kind::Short(min, max) | Kind::Int(min, max) | Kind::Long(min, max) => format!("{min} to {max}"),
        kind => kind.allowed(),
    }
}

fn table(heading: &str, rows: impl Iterator<Item = Vec<String>>) -> String {
    let rule = "|---".repeat(heading.split('|').count());
    let rows: String = rows.map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    format!("| {heading} |\n{rule}|\n{rows}")
}

fn foreign(heading: &str, cells: impl Fn(Verdict) -> Option<Vec<String>>) -> String {
    let row = |(verdict, names): &(Verdict, &[&str])| {
        Some([vec![code(names.iter().copied())], cells(*verdict)?].concat())
    };
    table(heading, FOREIGN.iter().filter_map(row))
}

fn tables() -> [(&'static str, String); 7] {
    let synonyms = |config: &Definition| code(config.synonyms.iter().map(|(name, _)| *name));
    let live = |d: &Definition| if d.is_dynamic() { "yes" } else { "no" }.into();
    let broker = BROKER.iter().map(|d| vec![code([d.name]), default(d), values(d), live(d), d.doc.into()]);
    let (inert, used): (Vec<Definition>, Vec<Definition>) =
        TOPIC.iter().partition(|d| d.support == Support::NoEffect);
    let row = |d: &Definition| vec![code([d.name]), synonyms(d), default(d), values(d), d.doc.into()];
    let used = used.iter().map(row);
    let (inert_in_group, group): (Vec<Definition>, Vec<Definition>) =
        GROUP.iter().partition(|d| d.support == Support::NoEffect);
    let inert_in_group = inert_in_group
        .chunk_by(|a, b| a.doc == b.doc)
        .map(|same| vec![code(same.iter().map(|d| d.name)), same[0].doc.into()]);
    let inert = inert.iter().map(|d| vec![code([d.name]), synonyms(d), d.doc.into()]);
    let ignored = |verdict| match verdict {
        Verdict::Ignored(why) | Verdict::Retired(why) => Some(vec![why.into()]),
        _ => None,
    };
    let unsupported = |verdict| match verdict {
        Verdict::Unsupported { harmless, why } => Some(vec![code(harmless.iter().copied()), why.into()]),
        _ => None,
    };
    [
        ("broker", table("Setting | Default | Values | Live | Meaning", broker)),
        ("topic", table("Topic config | Broker setting | Default | Values | Meaning", used)),
        ("inert", table("Topic config | Broker setting | Why it has no effect", inert)),
        ("group", table("Group config | Broker setting | Default | Values | Meaning", group.iter().map(row))),
        ("inert-group", table("Group configs | Why they have no effect", inert_in_group)),
        ("ignored", foreign("Settings | Why they have no effect", ignored)),
        ("unsupported", foreign("Settings | Accepted values | Why others are refused", unsupported)),
    ]
}

#[test]
fn the_documented_tables_are_current() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let mut current = page.clone();
    for (name, table) in tables() {
        let marker = format!("<!-- generated: {name} -->\n");
        let start = current.find(&marker).expect("the page has the table's marker") + marker.len();
        let end = start + current[start..].find("<!-- end -->").expect("the table has an end marker");
        current.replace_range(start..end, &table);
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, &current).unwrap();
    } else {
        assert!(
            page == current,
            "docs/configuration.md is stale: UPDATE_DOCS=1 cargo test -p tailrace-settings"
        );
    }
}
