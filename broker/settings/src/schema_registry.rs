//! Where a broker finds schemas: [`SchemaRegistry`].

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use crate::broker::Given;
use crate::definition::items;

pub const URL: &str = "tailrace.schema.registry.url";
pub const SECRET_DIR: &str = "tailrace.schema.registry.secret.dir";

#[derive(Clone, Debug, Default)]
pub struct SchemaRegistry {
    /// Its replicas. With none, no record is decoded.
    pub urls: Vec<RegistryUrl>,
    /// It may hold `username`, `password` and `ca.crt`.
    pub secret_dir: Option<PathBuf>,
}

/// It shows without its login.
#[derive(Clone)]
pub struct RegistryUrl {
    pub is_tls: bool,
    /// The host, and the port if one was given.
    pub authority: String,
    pub host: String,
    pub port: u16,
    /// Without a slash at its end.
    pub path: String,
    /// `USER:PASSWORD`.
    pub login: Option<Vec<u8>>,
}

impl SchemaRegistry {
    /// `None` if a URL is not valid.
    pub(crate) fn of(given: &Given) -> Option<SchemaRegistry> {
        let secret_dir = Some(given.get::<String>(SECRET_DIR)).filter(|it| !it.is_empty()).map(PathBuf::from);
        let urls = items(&given.get::<String>(URL)).map(RegistryUrl::parse).collect::<Option<_>>()?;
        Some(SchemaRegistry { urls, secret_dir })
    }
}

/// The setting's value as others may see it.
pub(crate) fn without_logins(urls: &str) -> String {
    Vec::from_iter(items(urls).filter_map(RegistryUrl::parse).map(|url| url.to_string())).join(",")
}

impl RegistryUrl {
    pub fn parse(text: &str) -> Option<RegistryUrl> {
        let (scheme, rest) = text.split_once("://")?;
        let is_tls = ["http", "https"].iter().position(|it| it.eq_ignore_ascii_case(scheme))? == 1;
        // A URL's parser would take the end of a password with a slash in it for the path, which is shown.
        let (login, rest) = rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (Some(login), rest));
        let uri: http::Uri = format!("http://{rest}").parse().ok().filter(|_| !rest.contains(['?', '#']))?;
        let (authority, host) = (uri.authority()?.as_str(), uri.host().filter(|host| !host.is_empty())?);
        Some(RegistryUrl {
            is_tls,
            authority: authority.into(),
            host: host.into(),
            port: if authority == host { [80, 443][usize::from(is_tls)] } else { uri.port_u16()? },
            path: uri.path().trim_end_matches('/').into(),
            login: login.map(|login| percent_decode_str(login).collect()),
        })
    }
}

impl fmt::Display for RegistryUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", if self.is_tls { "https" } else { "http" }, self.authority, self.path)
    }
}

impl fmt::Debug for RegistryUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
