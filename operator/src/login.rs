//! A login as its client and the brokers each hold it: [`Login`] and [`credential_change`].

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use tailrace_metadata::Command;
use tailrace_metadata::users::Mechanism;
use tailrace_rpc::watch::{Mechanisms, RedactedImage};
use tailrace_security::scram;

use crate::context::random_bits;
use crate::resources::{SaslMechanism, Security};
use crate::secrets::{self, AUTHORITY, Files};

/// The super user that the operator keeps for commands that are run in a broker's pod.
pub const ADMIN: &str = "tailrace-admin";
pub const PASSWORD: &str = "password";
pub const PROPERTIES: &str = "client.properties";
/// It has to fit in what a broker reads before a login.
const MAX_PASSWORD_BYTES: usize = 1024;

pub struct Login<'a> {
    pub user: &'a str,
    pub password: Option<&'a str>,
    pub bootstrap: &'a str,
    pub security: &'a Security,
    /// In PEM, if TLS is on.
    pub authority: Option<&'a [u8]>,
}

impl Login<'_> {
    pub fn files(&self) -> Files {
        let properties = self.properties();
        let texts = [
            ("username", Some(self.user)),
            (PASSWORD, self.password),
            ("bootstrap.servers", Some(self.bootstrap)),
            (PROPERTIES, Some(&properties)),
        ];
        let all = texts.into_iter().map(|(name, text)| (name, text.map(str::as_bytes)));
        let all = all.chain([(AUTHORITY, self.authority)]);
        secrets::files(all.filter_map(|(name, bytes)| Some((name, bytes?.to_vec()))))
    }

    /// It names no file, so it works wherever it is mounted.
    fn properties(&self) -> String {
        let sasl = self.security.mechanisms().first().zip(self.password);
        let transport = if self.authority.is_some() { "SSL" } else { "PLAINTEXT" };
        let protocol = if sasl.is_some() { format!("SASL_{transport}") } else { transport.into() };
        let mut pairs = vec![("bootstrap.servers", self.bootstrap.into()), ("security.protocol", protocol)];
        if let Some((mechanism, password)) = sasl {
            let module = match mechanism {
                SaslMechanism::Plain => "org.apache.kafka.common.security.plain.PlainLoginModule",
                _ => "org.apache.kafka.common.security.scram.ScramLoginModule",
            };
            let [user, password] =
                [self.user, password].map(|it| it.replace('\\', r"\\").replace('"', "\\\""));
            pairs.push(("sasl.mechanism", mechanism.name().into()));
            pairs.push((
                "sasl.jaas.config",
                format!("{module} required username=\"{user}\" password=\"{password}\";"),
            ));
        }
        if let Some(authority) = self.authority {
            pairs.push(("ssl.truststore.type", "PEM".into()));
            pairs.push(("ssl.truststore.certificates", String::from_utf8_lossy(authority).trim().into()));
        }
        pairs.iter().map(|(name, value)| format!("{name}={}\n", escaped(value))).collect()
    }
}

/// In ASCII, since Java reads such a file as Latin-1 or as UTF-8, depending on the call.
fn escaped(value: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(b'\\') => r"\\".into(),
        Ok(b'\n') => r"\n".into(),
        Ok(byte @ b' '..=b'~') => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    value.encode_utf16().map(escape).collect()
}

pub fn password_in<'a>(secret: &'a Secret, key: &str) -> Result<&'a str> {
    let text = str::from_utf8(secrets::file(secret, key)?).unwrap_or("\0");
    ensure!(
        text.len() <= MAX_PASSWORD_BYTES && !text.chars().any(char::is_control),
        "{key} in Secret {} must be text of at most {MAX_PASSWORD_BYTES} bytes, with no control character; \
         look for a line break at its end",
        secret.name_any()
    );
    Ok(text)
}

/// The password in a Secret of the operator's, or a new one if it has none.
pub fn kept_password(secret: Option<&Secret>) -> Result<String> {
    match secret.filter(|secret| secrets::file(secret, PASSWORD).is_ok()) {
        Some(secret) => password_in(secret, PASSWORD).map(Into::into),
        None => Ok(format!("{:032x}", random_bits())),
    }
}

/// Sets both of SCRAM's credentials, so that the Cluster's mechanisms can change freely. `matching` are
/// those that have this password already.
pub fn credential_change(user: &str, password: &str, matching: &Mechanisms) -> Option<Command> {
    (!is_set(matching)).then(|| Command::AlterUser(user.into(), scram::credentials(password)))
}

pub fn is_set(matching: &Mechanisms) -> bool {
    Mechanism::ALL.iter().all(|mechanism| matching.contains(mechanism))
}

/// Whether setting a password would shut out a client. Kafka's tools set one mechanism at a time.
pub fn has_another(user: &str, matching: &Mechanisms, image: &RedactedImage) -> bool {
    image.users().get(user).is_some_and(|user| !user.mechanisms.is_subset(matching))
}
