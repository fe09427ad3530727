//! The order of imports, between crates and between folders. `docs/architecture.md` describes it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;
use tailrace_tests::workspace;

/// A crate may use those of its own line and of the lines above.
const CRATES: [&[&str]; 6] = [
    &[
        "types",
        "console",
        "host",
        "logging",
        "settings",
        "wire",
        "filter",
        "schema",
        "security",
        "log",
        "replication",
        "metadata",
        "quorum",
        "coordinator",
        "timers",
        "rocketmq",
        "object-store",
    ],
    &["rpc"],
    &["client"],
    &["remote"],
    &["partition"],
    &["server"],
];
/// Each may use only those before it.
const SERVER: [&str; 5] = ["cluster", "services", "ops", "frontends", "app"];

#[test]
fn a_crate_uses_only_those_below_it() {
    let line_of = |name: &str| {
        CRATES.iter().position(|line| line.contains(&name)).unwrap_or_else(|| panic!("{name} has no place"))
    };
    for name in crates() {
        for used in dependencies(&format!("broker/{name}")) {
            assert!(line_of(&used) <= line_of(&name), "{name} uses {used}");
        }
    }
    let operator = dependencies("operator");
    assert_eq!(operator.iter().map(|used| line_of(used)).max(), Some(line_of("rpc")), "{operator:?}");
    // Test crates have no place, so none is in the binary.
    assert_eq!(dependencies("broker").iter().map(|used| line_of(used)).max(), Some(line_of("server")));
}

#[test]
fn the_servers_folders_use_only_those_below_them() {
    let layer_of = |module: &[String]| {
        SERVER.iter().position(|name| *name == module[0]).unwrap_or_else(|| panic!("{module:?} has no place"))
    };
    let imports = Source::read("broker/server/src").imports();
    assert!(imports.iter().any(|(from, to)| from[0] == "ops" && to[0] == "services"));
    for (from, to) in imports.iter().filter(|(from, _)| !from.is_empty()) {
        assert!(layer_of(to) <= layer_of(from), "{from:?} uses {to:?}");
    }
}

#[test]
fn kafkas_handlers_reach_the_broker_only_through_the_operations() {
    let imports = Source::read("broker/server/src").imports();
    // The connections log in, and end with the broker.
    let of_handlers =
        imports.iter().filter(|(from, _)| from.len() > 2 && from[1] == "kafka" && from[2] != "network");
    let used = BTreeSet::from_iter(
        of_handlers
            .filter(|(_, to)| to[0] != "ops" && to.get(1).is_none_or(|it| it != "kafka"))
            .map(|(_, to)| to[..to.len().min(2)].join("/")),
    );
    assert_eq!(Vec::from_iter(used), ["frontends/admin", "services/auth"]);
}

#[test]
fn no_service_takes_them_all() {
    let source = Source::read("broker/server/src");
    let users = source.modules.iter().filter(|(module, code)| {
        module.first().is_some_and(|it| it == "services") && code.contains("Services")
    });
    assert_eq!(Vec::from_iter(users.map(|(module, _)| module.join("/"))), ["services"]);
}

#[test]
fn no_folder_is_part_of_a_cycle() {
    for root in
        ["broker/rpc/src", "broker/client/src", "broker/partition/src", "broker/server/src", "broker/src"]
    {
        assert_eq!(Source::read(root).folders_in_cycles(), Vec::<String>::new(), "in {root}");
    }
}

#[test]
fn a_cycle_is_found_through_files_and_re_exports() {
    let source = |back: &str| {
        let files = [
            ("lib.rs", "mod a; mod b; mod c;\npub use a::Thing;"),
            ("a/mod.rs", "use crate::b::{Other, other};"),
            ("b.rs", "fn other() { super::c::run() }"),
            ("c.rs", back),
        ];
        Source::of(files.map(|(path, text)| (path.into(), text.into())).into())
    };
    assert_eq!(source("use crate::{b, Thing};").folders_in_cycles(), ["a"]);
    assert!(source("use crate::b;\n// crate::Thing").folders_in_cycles().is_empty());
}

/// The folders under `broker/` that are crates.
fn crates() -> Vec<String> {
    let folders = fs::read_dir(workspace().join("broker")).unwrap().map(Result::unwrap);
    let crates = folders.filter(|it| it.path().join("Cargo.toml").exists());
    crates.map(|it| it.file_name().into_string().unwrap()).collect()
}

/// Those of this workspace, less what only its tests use.
fn dependencies(folder: &str) -> Vec<String> {
    let manifest = fs::read_to_string(workspace().join(folder).join("Cargo.toml")).unwrap();
    let sections = manifest.split("\n[").filter(|it| {
        it.lines().next().is_some_and(|name| name.ends_with("dependencies]") && !name.contains("dev-"))
    });
    let names = sections
        .flat_map(str::lines)
        .filter_map(|line| line.strip_prefix("tailrace-")?.split(['.', ' ']).next());
    names.map(String::from).collect()
}

type Module = Vec<String>;

/// One crate's modules, without their comments and their tests.
struct Source {
    modules: BTreeMap<Module, String>,
    folders: BTreeSet<Module>,
}

impl Source {
    fn read(root: &str) -> Source {
        let (root, mut files) = (workspace().join(root), Vec::new());
        let mut paths = vec![root.clone()];
        while let Some(path) = paths.pop() {
            match fs::read_dir(&path) {
                Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) => files
                    .push((path.strip_prefix(&root).unwrap().to_owned(), fs::read_to_string(&path).unwrap())),
            }
        }
        Source::of(files)
    }

    fn of(files: Vec<(std::path::PathBuf, String)>) -> Source {
        let mut source = Source { modules: BTreeMap::new(), folders: BTreeSet::new() };
        let segments = |path: &Path| Vec::from_iter(path.iter().map(|it| it.to_str().unwrap().to_owned()));
        for (path, text) in files {
            let mut module = segments(&path.with_extension(""));
            module.pop_if(|last| ["mod", "lib", "main"].contains(&last.as_str()));
            if module.iter().all(|name| name != "tests") {
                let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
                source.modules.insert(
                    module,
                    Vec::from_iter(code.filter(|it| !it.trim().starts_with("//"))).join("\n"),
                );
                source.folders.insert(segments(path.parent().unwrap()));
            }
        }
        source
    }

    /// Each module with one that it names, by `crate::` or by `super::`.
    fn imports(&self) -> BTreeSet<(Module, Module)> {
        let paths =
            Regex::new(r"(?-u:\b)((?:crate|super)::(?:[[:word:]]+::)*)([[:word:]]+|\{[^;]*\})").unwrap();
        let mut imports = BTreeSet::new();
        for (from, code) in &self.modules {
            for found in paths.captures_iter(code) {
                for last in
                    found[2].trim_matches(['{', '}']).split(',').filter_map(|it| it.split_whitespace().next())
                {
                    imports.insert((
                        from.clone(),
                        self.resolve(from, found[1].split("::").chain(last.split("::"))),
                    ));
                }
            }
        }
        imports
    }

    /// The module that defines what the path names, as far as re-exports of its children tell.
    fn resolve<'a>(&self, from: &Module, path: impl Iterator<Item = &'a str>) -> Module {
        let mut at = from.clone();
        for segment in path.filter(|it| !it.is_empty()) {
            let child = |at: &Module, name: &str| {
                Some([&at[..], &[name.into()]].concat()).filter(|it| self.modules.contains_key(it))
            };
            match segment {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                _ if let Some(module) = child(&at, segment) => at = module,
                item => {
                    let is_item = |word: &str| word == item;
                    let exports = self.modules[&at]
                        .split(';')
                        .filter_map(|it| it.split_once("use ")?.1.split_once("::"));
                    let mut exports = exports.filter(|(_, names)| {
                        names.split(|c: char| !c.is_alphanumeric() && c != '_').any(is_item)
                    });
                    return exports.find_map(|(name, _)| child(&at, name)).unwrap_or(at);
                }
            }
        }
        at
    }

    /// The files of one folder may use each other. A folder must not come back to itself through its neighbours.
    fn folders_in_cycles(&self) -> Vec<String> {
        let mut neighbours = BTreeMap::<&[String], BTreeSet<&[String]>>::new();
        let imports = self.imports();
        for (from, to) in &imports {
            let depth = from.iter().zip(to).take_while(|(a, b)| a == b).count();
            if let Some((from, to)) = from.get(..=depth).zip(to.get(..=depth)) {
                neighbours.entry(from).or_default().insert(to);
            }
        }
        let comes_back = |folder: &&Module| {
            let (mut reached, mut due) = (BTreeSet::new(), vec![&folder[..]]);
            while let Some(next) = due.pop() {
                due.extend(neighbours.get(next).into_iter().flatten().filter(|it| reached.insert(**it)));
            }
            reached.contains(&folder[..])
        };
        self.folders.iter().filter(comes_back).map(|folder| folder.join("/")).collect()
    }
}
