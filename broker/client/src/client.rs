//! The way into one cluster: [`Client`].

use std::io::ErrorKind;
use std::sync::Arc;

use tailrace_host::{Network, System};
use tailrace_metadata::Endpoint;
use tailrace_security::tls;

use crate::transport::within;
use crate::{Config, Connection, Error, Result, Security};

/// It opens connections, and keeps none.
#[derive(Clone)]
pub struct Client {
    network: Arc<dyn Network>,
    system: Arc<dyn System>,
    bootstrap: Vec<Endpoint>,
    config: Config,
}

impl Client {
    pub fn new(
        network: Arc<dyn Network>,
        system: Arc<dyn System>,
        bootstrap: Vec<Endpoint>,
        config: Config,
    ) -> Client {
        Client { network, system, bootstrap, config }
    }

    /// To the first bootstrap broker that answers. A refusal, as of a login, holds for all.
    pub async fn connect(&self) -> Result<Connection> {
        let (mut failures, security) = (Vec::new(), self.security()?);
        for address in &self.bootstrap {
            match self.open(address, &security).await {
                Err(error) if error.code().is_none() => failures.push((address.clone(), error)),
                answered => return answered,
            }
        }
        Err(Error::NoBroker(failures))
    }

    pub async fn connect_to(&self, address: &Endpoint) -> Result<Connection> {
        self.open(address, &self.security()?).await
    }

    async fn open(&self, address: &Endpoint, security: &Security) -> Result<Connection> {
        let (name, timeouts) = (address.to_string(), self.config.timeouts);
        let mut stream = within(timeouts.connect, self.network.connect(&name)).await?;
        if let Some(connector) = &security.tls {
            let secured = within(timeouts.handshake, tls::connect(connector, &address.host, stream)).await;
            stream = secured.map_err(|error| {
                Error::Tls(Box::new(match error.kind() {
                    ErrorKind::TimedOut => Error::TimedOut,
                    // The library's own words are "tls handshake eof".
                    ErrorKind::UnexpectedEof => Error::Io(ErrorKind::UnexpectedEof.into()),
                    _ => Error::Io(error),
                }))
            })?;
        }
        let mut connection = Connection::new(stream, name, &self.config);
        if self.config.negotiates_versions {
            connection.negotiate_versions(timeouts.handshake).await?;
        }
        if let Some(credentials) = &security.sasl {
            connection.log_in(credentials, self.system.random()).await.map_err(|error| Error::Login {
                address: address.clone(),
                user: credentials.user.clone(),
                source: error.into(),
            })?;
        }
        Ok(connection)
    }

    fn security(&self) -> Result<Security> {
        self.config
            .security
            .as_ref()
            .map_or_else(|| Ok(Security::default()), |load| load().map_err(Error::LoadSecurity))
    }
}
