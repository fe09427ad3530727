//! Kafka's settings for who and where a broker is, which stand in for flags: [`Deployment`].

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::SettingError::{self, Conflict};
use crate::definition::{INT_MAX, Kind, items};
use crate::error::shortened;
use crate::listeners::{Addresses, Listeners};

/// Which flags were given. A flag wins over the settings that stand in for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flags {
    pub id: bool,
    pub rack: bool,
    pub data_dir: bool,
    /// `--listen` or `--tls-listen`, either of which replaces all listeners.
    pub listen: bool,
    pub peers: bool,
    pub tls: bool,
    pub peer_tls: bool,
}

impl Flags {
    /// The operator's.
    pub const MANAGED: Flags =
        Flags { id: true, rack: true, data_dir: true, listen: true, peers: true, tls: false, peer_tls: true };
}

/// What the settings say where no flag does.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Deployment {
    pub id: Option<i32>,
    pub rack: Option<String>,
    pub data_dir: Option<String>,
    pub plain: Option<Addresses>,
    pub tls: Option<Addresses>,
    pub external: Option<Addresses>,
}

/// The settings by name.
pub(crate) type Pairs<'a> = BTreeMap<&'a str, &'a str>;

impl Deployment {
    /// Also returns the names that made no difference.
    pub(crate) fn read<'a>(
        pairs: &Pairs<'a>,
        flags: Flags,
        has_logins: bool,
        faults: &mut Vec<SettingError>,
    ) -> (Deployment, Vec<&'a str>) {
        let (mut deployment, mut used) = (Deployment::default(), BTreeSet::new());
        let get = |name: &'static str| Some((name, *pairs.get(name)?)).filter(|(_, value)| !value.is_empty());
        if !flags.id {
            deployment.id = id(pairs, flags).map_err(|fault| faults.push(fault)).unwrap_or_default();
            used.extend(["node.id", "broker.id"].into_iter().filter(|_| deployment.id.is_some()));
        }
        if let Some((name, rack)) = get("broker.rack").filter(|_| !flags.rack) {
            deployment.rack = Some(rack.into());
            used.insert(name);
        }
        if let Some((name, folders)) = get("log.dirs").or(get("log.dir")).filter(|_| !flags.data_dir) {
            match items(folders).collect::<Vec<_>>()[..] {
                // Java takes either for a part of the name.
                [folder] if folder.starts_with(['"', '\'']) || folder.contains(" #") => {
                    let allowed = "a path without quotes or a comment".into();
                    faults.push(SettingError::Invalid { name, value: shortened(folder), allowed });
                }
                [folder] => deployment.data_dir = Some(folder.into()),
                ref all => faults.push(Conflict(format!(
                    "{name} names {} folders, and a broker has one: name one, or give --data-dir",
                    all.len()
                ))),
            }
            used.insert(name);
        }
        let listeners = Listeners::read(pairs, faults);
        faults.extend(listeners.broken_promises(flags, has_logins));
        if !flags.listen {
            faults.extend(listeners.place(flags, &mut deployment).err());
            used.extend(Listeners::NAMES);
        }
        if !flags.peers {
            faults.extend(check_is_alone(pairs).err());
        }
        (deployment, pairs.keys().copied().filter(|name| !used.contains(name)).collect())
    }
}

fn id(pairs: &Pairs, flags: Flags) -> Result<Option<i32>, SettingError> {
    let mut ids = BTreeSet::new();
    for name in ["node.id", "broker.id"] {
        let Some(value) = pairs.get(name) else { continue };
        let allowed = Kind::Int(0, INT_MAX).allowed();
        let id = value.parse::<i32>().ok().filter(|id| *id >= -1);
        ids.insert(id.ok_or_else(|| SettingError::Invalid { name, value: shortened(value), allowed })?);
    }
    let is_generated = ids.remove(&-1);
    match ids.len() {
        0 if is_generated && flags.peers => {
            Err(Conflict("broker.id=-1 asks for an id, and brokers choose their own: give --id".into()))
        }
        0 | 1 => Ok(ids.pop_first()),
        _ => Err(Conflict("node.id and broker.id differ: remove one".into())),
    }
}

/// Without `--peers`, each broker of what was one cluster would found a cluster of its own.
fn check_is_alone(pairs: &Pairs) -> Result<(), SettingError> {
    let own_id = pairs.get("node.id").or(pairs.get("broker.id")).copied();
    let is_own = |entry: &str| {
        let (id, address) = entry.split_once('@').map_or((None, entry), |(id, address)| (Some(id), address));
        // ZooKeeper's may end in a path.
        let address = address.split('/').next().unwrap_or_default();
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if id.is_some() { id == own_id } else { is_local }
    };
    let tells_of_others =
        |(name, value): &(&&str, &&str)| match (**name, &items(value).collect::<Vec<_>>()[..]) {
            ("process.roles", roles) => roles.len() == 1,
            (
                "controller.quorum.voters" | "controller.quorum.bootstrap.servers" | "zookeeper.connect",
                all,
            ) => all.len() > 1 || !all.iter().all(|entry| is_own(entry)),
            _ => false,
        };
    let names: Vec<_> = pairs.iter().filter(tells_of_others).map(|(name, _)| *name).collect();
    if names.is_empty() {
        return Ok(());
    }
    Err(Conflict(format!(
        "by {} the broker is one of several, and alone it would found a cluster of its own: give --peers, \
         or remove that for a lone broker",
        names.join(" and ")
    )))
}
