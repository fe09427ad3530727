//! Parsing `HOST:PORT`.

use std::net::IpAddr;

use tailrace_metadata::Endpoint;

pub fn endpoint(text: &str) -> Result<Endpoint, String> {
    let (host, port) = text.trim().rsplit_once(':').ok_or("expected HOST:PORT")?;
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    if !is_name && host.parse::<IpAddr>().is_err() {
        return Err(format!("{host:?} is not a host name or an IP address; expected HOST:PORT"));
    }
    Ok(Endpoint {
        host: host.into(),
        port: port.parse().map_err(|_| format!("{port:?} is not a port, 0 to 65535"))?,
    })
}

pub fn reachable(text: &str) -> Result<Endpoint, String> {
    let endpoint = endpoint(text)?;
    if is_wildcard(&endpoint) || endpoint.port == 0 {
        return Err(format!("nobody can connect to {endpoint}"));
    }
    Ok(endpoint)
}

pub fn is_wildcard(endpoint: &Endpoint) -> bool {
    endpoint.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}

/// What others are told of a listener, unless only binding it will show. One that was given by name is
/// advertised by that name, which is what a certificate holds.
pub fn advertised(
    listen: &Endpoint,
    given: Option<Endpoint>,
    flag: &str,
) -> anyhow::Result<Option<Endpoint>> {
    anyhow::ensure!(
        given.is_some() || !is_wildcard(listen),
        "nobody can connect to {listen}, which --{flag}listen names; give the address to use with \
         --{flag}advertise"
    );
    Ok(given.or_else(|| (listen.port != 0).then(|| listen.clone())))
}
