//! Who gets in at the port for RocketMQ's clients, each of whose calls is signed.

use std::net::SocketAddr;

use tailrace_rocketmq::login::Signature;
use tailrace_rocketmq::{Code, Refusal};

use super::{ACCESS_KEY, Auth, Principal, shortened};

impl Auth {
    /// With the id of the access key, where the cluster demands one.
    pub fn admit_signed(
        &self,
        signature: Result<Signature, Refusal>,
        peer: SocketAddr,
        is_encrypted: bool,
    ) -> Result<(Principal, Option<String>), Refusal> {
        let (options, env) = (&self.broker.node.options, &self.broker.env);
        let needs_tls = options.authenticates() || (options.tls.is_some() && !options.allow_plaintext);
        let key = signature.as_ref().ok().map(|it| it.access_key);
        let admitted = if needs_tls && !is_encrypted && !peer.ip().to_canonical().is_loopback() {
            // Whoever saw a signature could use it.
            Code::Unauthorized
                .because("this cluster takes only TLS from other machines; turn it on in the client")
        } else if options.authenticates() {
            signature.and_then(|signature| {
                let metadata = self.broker.brief_metadata();
                let known = metadata.image.access_keys().get(signature.access_key);
                signature.verify(
                    known.map(|key| &*key.secret),
                    env.now(),
                    &env.settings().rocketmq.utc_offsets,
                )?;
                let user = known.map(|key| &*key.user).unwrap_or_default();
                Ok((Principal::of(env.settings(), user, peer.ip()), Some(signature.access_key.into())))
            })
        } else {
            Ok((Principal::anyone_at(peer.ip()), None))
        };
        admitted.inspect_err(|refusal| {
            self.limits.failed_logins.with_label_values(&[ACCESS_KEY]).inc();
            if self.limits.may_log() {
                // People swap the two, and a secret must not reach the log.
                let key = key.filter(|id| self.check_access_key(id).is_ok()).map(shortened);
                tracing::warn!(%peer, mechanism = ACCESS_KEY, key, why = refusal.message, "a login failed");
            }
        })
    }

    pub fn check_access_key(&self, id: &str) -> Result<(), Refusal> {
        match self.broker.brief_metadata().image.access_keys().contains_key(id) {
            true => Ok(()),
            false => Code::Unauthorized.because("the access key has been deleted"),
        }
    }
}
