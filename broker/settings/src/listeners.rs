//! Kafka's listeners, what their protocols promise, and the ports that they become: [`Listeners`].

use std::collections::BTreeMap;

use crate::SettingError::{self, Conflict};
use crate::definition::items;
use crate::deployment::{Deployment, Flags, Pairs};
use crate::error::shortened;

const LISTENERS: &str = "listeners";
const ADVERTISED: &str = "advertised.listeners";
const PROTOCOL_MAP: &str = "listener.security.protocol.map";
const CONTROLLERS: &str = "controller.listener.names";
const PLAINTEXT: &str = "PLAINTEXT";
const PROTOCOLS: [&str; 4] = [PLAINTEXT, "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
/// Where Kafka listens if only its advertised address is set.
const DEFAULT: &str = "PLAINTEXT://:9092";

/// Each is `HOST:PORT`.
#[derive(Clone, Debug, PartialEq)]
pub struct Addresses {
    pub listen: String,
    pub advertise: Option<String>,
}

struct Listener {
    name: String,
    protocol: String,
    addresses: Addresses,
    is_controllers: bool,
    is_between_brokers: bool,
}

impl Listener {
    fn has_tls(&self) -> bool {
        self.protocol.ends_with("SSL")
    }
}

pub(crate) struct Listeners(Vec<Listener>);

impl Listeners {
    /// The settings that decide where clients connect.
    pub const NAMES: [&str; 4] = [LISTENERS, ADVERTISED, PROTOCOL_MAP, CONTROLLERS];

    pub fn read(pairs: &Pairs, faults: &mut Vec<SettingError>) -> Listeners {
        let value = |name| pairs.get(name).copied().unwrap_or_default();
        let mut advertised = entries(ADVERTISED, value(ADVERTISED), faults);
        let is_default = value(LISTENERS).is_empty() && !advertised.is_empty();
        let listening = entries(LISTENERS, if is_default { DEFAULT } else { value(LISTENERS) }, faults);
        let protocols: BTreeMap<_, _> = items(value(PROTOCOL_MAP))
            .filter_map(|item| item.split_once(':'))
            .map(|(name, protocol)| (name.trim().to_uppercase(), protocol.trim().to_uppercase()))
            .collect();
        let is_among = |setting, name: &str| items(value(setting)).any(|it| it.eq_ignore_ascii_case(name));
        let mut all = Vec::new();
        for (name, listen) in listening {
            let advertise = advertised.extract_if(.., |(other, _)| *other == name).last().map(|(_, it)| it);
            let is_controllers =
                is_among(CONTROLLERS, &name) || is_among("control.plane.listener.name", &name);
            let unmapped = if is_controllers && !PROTOCOLS.contains(&&*name) { PLAINTEXT } else { &name };
            let protocol = protocols.get(&name).map_or(unmapped, String::as_str).to_owned();
            if !PROTOCOLS.contains(&&*protocol) {
                faults.push(Conflict(format!(
                    "{PROTOCOL_MAP} must give listener {name} one of {}",
                    PROTOCOLS.join(", ")
                )));
                continue;
            }
            let is_between_brokers = is_among("inter.broker.listener.name", &name);
            let addresses = Addresses { listen, advertise };
            all.push(Listener { name, protocol, addresses, is_controllers, is_between_brokers });
        }
        faults.extend(
            advertised
                .iter()
                .map(|(name, _)| Conflict(format!("{ADVERTISED} has {name}, and {LISTENERS} lacks it"))),
        );
        Listeners(all)
    }

    /// A listener must not be more open than its protocol says.
    pub fn broken_promises(&self, flags: Flags, has_logins: bool) -> Vec<SettingError> {
        let mut faults = Vec::new();
        for listener @ Listener { name, protocol, is_controllers, .. } in &self.0 {
            let mut needs = Vec::new();
            if *is_controllers || listener.is_between_brokers {
                let is_open = *protocol != PLAINTEXT && flags.peers && !flags.peer_tls;
                needs.extend(is_open.then_some("--peer-cert, --peer-key and --peer-ca"));
            }
            if !is_controllers {
                needs.extend((listener.has_tls() && !flags.tls).then_some("--tls-cert and --tls-key"));
                needs.extend(
                    (protocol.starts_with("SASL") && !has_logins).then_some("sasl.enabled.mechanisms"),
                );
            }
            if !needs.is_empty() {
                faults.push(Conflict(format!(
                    "{LISTENERS} promises {protocol} on {name}: give {}; in a Cluster, set spec.security in its place",
                    needs.join(", and ")
                )));
            }
        }
        faults
    }

    /// The first of the clients' listeners becomes the main port, and a second the external one.
    pub fn place(&self, flags: Flags, deployment: &mut Deployment) -> Result<(), SettingError> {
        let of_clients = self.0.iter().filter(|it| !it.is_controllers);
        let (mut served, plain): (Vec<_>, Vec<_>) = of_clients.partition(|it| !flags.tls || it.has_tls());
        if served.len() > 2 {
            served.retain(|it| !it.is_between_brokers);
        }
        let nth = |listeners: &[&Listener], n: usize| listeners.get(n).map(|it| it.addresses.clone());
        (deployment.plain, deployment.tls) =
            if flags.tls { (nth(&plain, 0), nth(&served, 0)) } else { (nth(&served, 0), None) };
        deployment.external = nth(&served, 1);
        match served.len() {
            0 if plain.is_empty() && !self.0.is_empty() => Err(Conflict(format!(
                "{LISTENERS} has only a controller's, and every broker here serves clients too: add one, or give --listen"
            ))),
            ..=2 => Ok(()),
            count => Err(Conflict(format!(
                "{LISTENERS} has {count} for clients, and a broker has two: remove the others, or give --listen"
            ))),
        }
    }
}

/// The names and addresses of a list such as `PLAINTEXT://:9092,CONTROLLER://:9093`.
fn entries(setting: &'static str, list: &str, faults: &mut Vec<SettingError>) -> Vec<(String, String)> {
    let entry = |item: &str| {
        let (name, address) = item.split_once("://")?;
        let (host, port) = address.rsplit_once(':')?;
        let host = if host.is_empty() { "0.0.0.0" } else { host };
        Some((shortened(name).to_uppercase(), format!("{host}:{}", port.parse::<u16>().ok()?)))
    };
    let invalid = |item| SettingError::Invalid {
        name: setting,
        value: shortened(item),
        allowed: "NAME://HOST:PORT".into(),
    };
    items(list).filter_map(|item| entry(item).ok_or_else(|| faults.push(invalid(item))).ok()).collect()
}
