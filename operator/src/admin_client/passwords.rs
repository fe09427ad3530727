//! Asking the brokers whether a password is a user's: [`AdminClient::matching`].

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use tailrace_rpc::passwords::PasswordChecker;

use anyhow::{Result, anyhow, ensure};
use parking_lot::Mutex;
use tailrace_metadata::users::MAX_USERS;
use tailrace_rpc::watch::Mechanisms;
use tokio::time::{Instant, sleep};

use super::watcher::RETRY;
use super::{AdminClient, PATIENCE};

/// A check is slow on purpose, and every User is checked again and again.
#[derive(Default)]
pub struct Cache {
    checker: PasswordChecker,
    hasher: RandomState,
    /// By a hash of the password and the credentials' fingerprint.
    answers: Mutex<BTreeMap<u64, Mechanisms>>,
}

impl AdminClient {
    /// The mechanisms by which the user logs in with this password. It outlasts a broker's restart.
    pub async fn matching(&self, user: &str, password: &str) -> Result<Mechanisms> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.check_password(user, password).await {
                Err(_) if Instant::now() < deadline => sleep(RETRY).await,
                checked => return checked.map_err(|why| why.context("cannot check a password")),
            }
        }
    }

    async fn check_password(&self, user: &str, password: &str) -> Result<Mechanisms> {
        let metadata = self.first_poll().await.map_err(|why| anyhow!(why))?;
        let Some(known) = metadata.image.users().get(user) else { return Ok(Mechanisms::new()) };
        let key = self.passwords.hasher.hash_one((known.fingerprint, password));
        if let Some(answer) = self.passwords.answers.lock().get(&key) {
            return Ok(answer.clone());
        }
        let broker = self.peer(&metadata.source);
        let checked = self.passwords.checker.check(&broker, user, password, metadata.image.version).await?;
        ensure!(
            checked.version >= metadata.image.version,
            "{}: its copy of the metadata is behind",
            metadata.source
        );
        let mut answers = self.passwords.answers.lock();
        if answers.len() > 4 * MAX_USERS {
            answers.clear();
        }
        answers.insert(key, checked.matching.clone());
        Ok(checked.matching)
    }
}

#[cfg(test)]
mod tests {
    use tailrace_metadata::Command;
    use tailrace_metadata::users::Mechanism::{Sha256, Sha512};
    use tailrace_security::scram;

    use crate::fixtures::Brokers;
    use crate::mock_broker::MockBroker;

    #[tokio::test]
    async fn a_password_is_checked_once_and_no_credential_is_held_whichever_release_answers() {
        for is_0_5_0 in [false, true] {
            let controller = Brokers::racked_at(3, Some(4));
            let shown = controller.image.clone();
            let (broker, admin) =
                MockBroker { controller, shown, is_0_5_0, ..MockBroker::default() }.connect().await;
            let set = async |mechanism, password: &str| {
                // Kafka's clients may keep a salt, so it cannot tell of a change.
                let credential = scram::credential(mechanism, password.as_bytes(), b"the same", 4096);
                let command = Command::AlterUser("ann".into(), vec![(mechanism, Some(credential))]);
                admin.submit(&[command]).await.unwrap().remove(0).unwrap();
            };
            let matching = async |password| Vec::from_iter(admin.matching("ann", password).await.unwrap());
            assert_eq!(matching("first").await, []);
            set(Sha256, "first").await;
            set(Sha512, "first").await;
            assert_eq!((matching("first").await, matching("second").await), (vec![Sha256, Sha512], vec![]));

            assert_eq!(broker.lock().whole_images, usize::from(is_0_5_0), "checks share one");
            let checks = broker.lock().checks;
            admin.submit(&[Command::AllocateProducerIds]).await.unwrap();
            assert_eq!((matching("first").await, matching("second").await), (vec![Sha256, Sha512], vec![]));
            assert_eq!(broker.lock().checks, checks);

            set(Sha512, "second").await;
            assert_eq!((matching("first").await, matching("second").await), (vec![Sha256], vec![Sha512]));
            let held = serde_json::json!(admin.first_poll().await.unwrap().image).to_string();
            let has_any = ["salt", "stored_key", "server_key"].iter().any(|field| held.contains(field));
            assert!(held.contains("ann") && !has_any, "{held}");
        }
    }
}
