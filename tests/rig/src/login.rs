//! How a connection gets in: [`Access`], and a user's [`Login`].

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::*;
use tailrace_client::{Credentials, SaslMechanism};
use tailrace_metadata::users::Mechanism;
use tailrace_security::scram;

use crate::calls::first;
use crate::connection::block_on;
use crate::{Client, Connection, check, new, text, wait};

pub const SCRAM_256: &str = "SCRAM-SHA-256";
pub const SCRAM_512: &str = "SCRAM-SHA-512";
pub const PLAIN: &str = "PLAIN";

/// By default, plain and anonymous.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub tls: Option<Arc<rustls::ClientConfig>>,
    pub login: Option<Login>,
}

#[derive(Clone, Debug)]
pub struct Login {
    mechanism: String,
    user: String,
    password: String,
}

impl Login {
    pub fn new(mechanism: &str, user: &str, password: &str) -> Login {
        Login { mechanism: mechanism.into(), user: user.into(), password: password.into() }
    }

    /// Sets the credential of a SCRAM mechanism.
    pub fn upsertion(&self) -> AlterUserScramCredentialsRequest {
        let (salt, iterations) = (scram::salt(crate::batch::now_ms() as u128), scram::DEFAULT_ITERATIONS);
        let mechanism = Mechanism::named(&self.mechanism).expect("only SCRAM has credentials");
        let upsertion = new!(ScramCredentialUpsertion {
            name: text(&self.user),
            mechanism: self.code(),
            iterations: iterations as i32,
            salted_password: scram::salted(mechanism, self.password.as_bytes(), &salt, iterations).into(),
            salt: salt.into(),
        });
        new!(AlterUserScramCredentialsRequest { upsertions: vec![upsertion] })
    }

    pub fn deletion(&self) -> AlterUserScramCredentialsRequest {
        let deletion = new!(ScramCredentialDeletion { name: text(&self.user), mechanism: self.code() });
        new!(AlterUserScramCredentialsRequest { deletions: vec![deletion] })
    }

    fn code(&self) -> i8 {
        if self.mechanism == SCRAM_256 { 1 } else { 2 }
    }
}

impl Connection {
    pub fn log_in(&mut self, login: &Login) -> Result<()> {
        let Login { mechanism, user, password } = login.clone();
        let mechanism = SaslMechanism::named(&mechanism).context("the client lacks that mechanism")?;
        block_on(self.inner.log_in(&Credentials { mechanism, user, password }, scram::random()))
    }

    pub fn choose(&mut self, version: i16, mechanism: &str) -> Result<()> {
        block_on(self.inner.sasl_handshake(version, mechanism))
    }

    /// One step of the chosen mechanism.
    pub fn authenticate(&mut self, token: &[u8]) -> Result<Bytes> {
        block_on(self.inner.sasl_authenticate(token.into()))
    }
}

impl Client {
    /// Sets a SCRAM credential, and waits until every broker has one of that user and mechanism.
    pub fn add_user(&self, login: &Login) -> Result<()> {
        check(first(&self.connect()?.call(0, &login.upsertion())?.results)?.error_code)?;
        let user = new!(describe_user_scram_credentials_request::UserName { name: text(&login.user) });
        let request = new!(DescribeUserScramCredentialsRequest { users: Some(vec![user]) });
        self.bootstrap().split(',').try_for_each(|address| {
            wait::until("the credential", || {
                let reply = self.open(address)?.call(0, &request)?;
                let known = &first(&reply.results)?.credential_infos;
                ensure!(known.iter().any(|it| it.mechanism == login.code()), "{reply:?}");
                Ok(())
            })
        })
    }
}
