//! Keeps other sites' pages out, also where there are no logins: [`Guard`].
//!
//! A page can have a browser send requests here, which `Origin` and `Sec-Fetch-Site` give away. Or it can point its
//! own name at this address, which `Host` gives away.

use std::collections::BTreeSet;
use std::net::IpAddr;

use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
    X_FRAME_OPTIONS,
};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri};

use super::problem::Problem;
use crate::cluster::Options;

/// With trusted types and no policy, a browser refuses to turn any string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub struct Guard {
    names: BTreeSet<String>,
    /// A proxy at one of these may have rewritten `Host`.
    origins: BTreeSet<(String, u16)>,
}

fn normal(host: &str) -> String {
    host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase()
}

fn forbidden(why: impl Into<String>) -> Result<(), Problem> {
    Err(Problem::new(StatusCode::FORBIDDEN, why))
}

impl Guard {
    pub fn new(options: &Options) -> Guard {
        let own = options.http.iter().flat_map(|http| &http.advertise);
        let others = [
            options.advertise.as_ref(),
            options.peer_advertise.as_ref(),
            options.tls.as_ref().and_then(|it| it.advertise.as_ref()),
            options.external.as_ref().and_then(|it| it.advertise.as_ref()),
        ];
        let listened = options.http.iter().filter_map(|http| Some(http.listen.rsplit_once(':')?.0));
        let names = own.clone().chain(others.into_iter().flatten()).map(|it| &*it.host).chain(listened);
        Guard {
            names: names.map(normal).collect(),
            origins: own.map(|it| (normal(&it.host), it.port)).collect(),
        }
    }

    pub fn check_host(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let name = normal(host(headers)?.host());
        // No stranger's name server answers for these.
        if name.parse::<IpAddr>().is_ok()
            || name == "localhost"
            || name.ends_with(".localhost")
            || self.names.contains(&name)
        {
            return Ok(());
        }
        forbidden(format!(
            "this broker does not answer to the name {name}; add it to --http-advertise, or to the Cluster's spec.console.hosts"
        ))
    }

    pub fn check_origin(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let is_own = |origin: &HeaderValue| {
            let origin = Uri::try_from(origin.as_bytes()).ok()?;
            let default_port = if origin.scheme_str()? == "https" { 443 } else { 80 };
            let place = |it: &Authority| (normal(it.host()), it.port_u16().unwrap_or(default_port));
            let from = place(origin.authority()?);
            Some(from == place(&host(headers).ok()?) || self.origins.contains(&from))
        };
        let is_near = |site: &HeaderValue| site == "same-origin" || site == "none";
        if headers.get_all(ORIGIN).iter().all(|it| is_own(it) == Some(true))
            && headers.get_all("sec-fetch-site").iter().all(is_near)
        {
            return Ok(());
        }
        forbidden(
            "another site's page may not use this API; if that is a proxy's address, add it to --http-advertise",
        )
    }
}

fn host(headers: &HeaderMap) -> Result<Authority, Problem> {
    let mut all = headers.get_all(HOST).iter();
    let only =
        all.next().filter(|_| all.next().is_none()).and_then(|it| Authority::try_from(it.as_bytes()).ok());
    only.ok_or_else(|| Problem::malformed("a request needs one valid Host header"))
}

/// For every reply.
pub fn protect(headers: &mut HeaderMap) {
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (X_FRAME_OPTIONS, "DENY"),
        (REFERRER_POLICY, "same-origin"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ] {
        headers.entry(name).or_insert(HeaderValue::from_static(value));
    }
}
