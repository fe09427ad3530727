//! Logging in with a password: [`Credentials`].

use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use tailrace_metadata::users::Mechanism;
use tailrace_security::{PLAIN, scram};

use crate::{Connection, Error, Result, check, check_explained};

/// It has no `Debug`, so that the password reaches no log.
#[derive(Clone)]
pub struct Credentials {
    pub mechanism: SaslMechanism,
    pub user: String,
    pub password: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaslMechanism {
    Plain,
    Scram(Mechanism),
}

impl SaslMechanism {
    pub fn named(name: &str) -> Option<SaslMechanism> {
        if name == PLAIN {
            Some(SaslMechanism::Plain)
        } else {
            Mechanism::named(name).map(SaslMechanism::Scram)
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            SaslMechanism::Plain => PLAIN,
            SaslMechanism::Scram(mechanism) => mechanism.name(),
        }
    }
}

impl Connection {
    /// `nonce` must be random, and new at each login.
    pub async fn log_in(&mut self, credentials: &Credentials, nonce: u128) -> Result<()> {
        let Credentials { mechanism, user, password } = credentials;
        self.sasl_handshake(1, mechanism.name()).await?;
        let SaslMechanism::Scram(mechanism) = *mechanism else {
            return self.sasl_authenticate(format!("\0{user}\0{password}").into()).await.map(drop);
        };
        let (mut exchange, hello) =
            scram::Client::new(mechanism, user, password.as_bytes(), &format!("{nonce:032x}"));
        let proof = exchange.answer(&self.sasl_authenticate(hello).await?)?;
        Ok(exchange.verify(&self.sasl_authenticate(proof).await?)?)
    }

    /// Chooses the mechanism. After version 0, its tokens travel without headers.
    pub async fn sasl_handshake(&mut self, version: i16, mechanism: &str) -> Result<()> {
        let request = SaslHandshakeRequest::default().with_mechanism(mechanism.to_owned().into());
        let reply = self.call(version, &request).await?;
        check(reply.error_code)
            .map_err(|error| Error::SaslHandshake { offered: reply.mechanisms, source: error.into() })
    }

    /// One step of the chosen mechanism.
    pub async fn sasl_authenticate(&mut self, token: Vec<u8>) -> Result<Bytes> {
        let reply =
            self.call(0..=2, &SaslAuthenticateRequest::default().with_auth_bytes(token.into())).await?;
        check_explained(reply.error_code, reply.error_message).map(|()| reply.auth_bytes)
    }
}
