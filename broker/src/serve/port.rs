//! Where a port for clients listens and what they are told, by the flags or else by Kafka's settings:
//! [`Port`].

use anyhow::{Context, anyhow};
use tailrace_metadata::Endpoint;
use tailrace_settings::Addresses;

use crate::common::address::{advertised, endpoint, is_wildcard, reachable};

pub struct Port {
    pub listen: Endpoint,
    pub advertise: Option<Endpoint>,
}

impl Port {
    /// `prefix` begins the names of the port's two flags.
    pub fn of(
        listen: Option<&Endpoint>,
        advertise: Option<&Endpoint>,
        prefix: &str,
        in_settings: Option<&Addresses>,
        default_port: u16,
    ) -> anyhow::Result<Port> {
        if let Some(addresses) = in_settings {
            return Port::in_settings(addresses, advertise);
        }
        let listen = listen.cloned().unwrap_or(Endpoint { host: "127.0.0.1".into(), port: default_port });
        Ok(Port { advertise: advertised(&listen, advertise.cloned(), prefix)?, listen })
    }

    pub fn in_settings(addresses: &Addresses, by_flag: Option<&Endpoint>) -> anyhow::Result<Port> {
        let listen = endpoint(&addresses.listen).map_err(|why| anyhow!("listeners: {why}"))?;
        let told = addresses.advertise.as_deref().map(endpoint).transpose();
        let told = told.map_err(|why| anyhow!("advertised.listeners: {why}"))?;
        let advertise = match told.as_ref().unwrap_or(&listen) {
            _ if by_flag.is_some() => by_flag.cloned(),
            // As in Kafka.
            any if is_wildcard(any) => Some(on_this_machine(any.port).with_context(|| {
                format!("nobody can connect to {any}; give the address to use in advertised.listeners")
            })?),
            _ => told,
        };
        Ok(Port { advertise: advertised(&listen, advertise, "")?, listen })
    }
}

fn on_this_machine(port: u16) -> Option<Endpoint> {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").ok()?;
    reachable(&format!("{}:{port}", name.trim())).ok()
}
