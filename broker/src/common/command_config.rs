//! Reads `--command-config`, a Kafka client.properties, as the client's [`Security`].

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use tailrace_client::{Credentials, SaslMechanism, Security};
use tailrace_security::tls::{self, Identity, TlsConnector};
use tailrace_settings::parse_properties;

use super::read;

struct Properties(BTreeMap<String, String>);

pub fn load(path: &Path) -> Result<Security> {
    let parsed = parse_properties(&read(path, "--command-config")?).map_err(anyhow::Error::from);
    let security = parsed.and_then(|pairs| Properties(pairs.into_iter().collect()).security());
    security.with_context(|| path.display().to_string())
}

impl Properties {
    fn security(&self) -> Result<Security> {
        let (has_tls, has_sasl) = match &*self.get("security.protocol").unwrap_or("PLAINTEXT").to_uppercase()
        {
            "PLAINTEXT" => (false, false),
            "SSL" => (true, false),
            "SASL_PLAINTEXT" => (false, true),
            "SASL_SSL" => (true, true),
            _ => bail!("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL"),
        };
        let sasl = has_sasl.then(|| self.credentials()).transpose()?;
        ensure!(
            has_tls || sasl.as_ref().is_none_or(|it| it.mechanism != SaslMechanism::Plain),
            "PLAIN needs SASL_SSL"
        );
        Ok(Security { tls: has_tls.then(|| self.tls()).transpose()?, sasl })
    }

    fn tls(&self) -> Result<TlsConnector> {
        let authority = self.pem("ssl.truststore.certificates", "ssl.truststore.location")?;
        let authority =
            authority.context("TLS needs ssl.truststore.location or ssl.truststore.certificates, as PEM")?;
        let certificate = self.pem("ssl.keystore.certificate.chain", "ssl.keystore.location")?;
        let key = self.pem("ssl.keystore.key", "ssl.keystore.location")?;
        let identity =
            certificate.as_ref().zip(key.as_ref()).map(|(certificate, key)| Identity { certificate, key });
        tls::connector(&authority, identity, &[]).map_err(|error| anyhow::anyhow!("the {error}"))
    }

    fn pem(&self, inline: &str, location: &str) -> Result<Option<Vec<u8>>> {
        let Some(text) = self.get(inline) else {
            return self.get(location).map(|path| read(path.as_ref(), location)).transpose();
        };
        // Lines that a backslash continues arrive as one, which Java reads and a PEM parser does not.
        Ok(Some(Regex::new("-----[A-Z ]+-----")?.replace_all(text, "\n$0\n").as_bytes().into()))
    }

    fn credentials(&self) -> Result<Credentials> {
        let mechanism = self
            .get("sasl.mechanism")
            .and_then(SaslMechanism::named)
            .context("sasl.mechanism must be SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN")?;
        let jaas = self.get("sasl.jaas.config").context("SASL needs sasl.jaas.config")?;
        let option = Regex::new(r#"([a-z]+) *= *(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^ ;]+))"#)?;
        let escape = Regex::new(r"\\(.)")?;
        let value = |name: &str| {
            let found =
                option.captures_iter(jaas).map(|found| found.extract()).find(|(_, [key, _])| *key == name);
            let (_, [_, value]) = found.with_context(|| format!("sasl.jaas.config lacks {name}=\"...\""))?;
            anyhow::Ok(escape.replace_all(value, "$1").into_owned())
        };
        Ok(Credentials { mechanism, user: value("username")?, password: value("password")? })
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jaas_line_gives_its_user_and_password_however_they_are_quoted() {
        let read = |options: &str| {
            let jaas = format!("org.apache.kafka.common.security.plain.PlainLoginModule required {options};");
            let pairs = [("sasl.mechanism", "PLAIN".into()), ("sasl.jaas.config", jaas)];
            let read = Properties(pairs.map(|(name, value)| (name.into(), value)).into()).credentials();
            read.map(|it| format!("{} {}", it.user, it.password)).unwrap_or_else(|error| error.to_string())
        };
        assert_eq!(read(r#"username="a" password="b\"; \\c""#), r#"a b"; \c"#);
        assert_eq!(read(r#"password = 'username="x"' username=a"#), r#"a username="x""#);
        assert_eq!(read(r#"username="a""#), r#"sasl.jaas.config lacks password="...""#);
    }
}
