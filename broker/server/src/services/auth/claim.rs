//! Who a client says that it is, and the credential that decides: [`Claim`].

use tailrace_metadata::users::{Credential, Mechanism, Users};
use tailrace_security::scram;

use super::Auth;

/// For a login that shows the password itself, the strongest first.
pub const ANY_MECHANISM: [Mechanism; 2] = [Mechanism::Sha512, Mechanism::Sha256];

pub struct Claim {
    pub user: String,
    pub mechanism: Mechanism,
    pub credential: Credential,
    pub exists: bool,
}

impl Claim {
    /// By the first of `mechanisms` that the user has a credential for, or else by a decoy.
    pub fn of(auth: &Auth, user: &str, mechanisms: &[Mechanism]) -> Claim {
        // Made for every user, so that those who exist take no less time.
        let decoy = (mechanisms[0], scram::decoy(mechanisms[0], &auth.cluster_secret(), user));
        let credentials = auth.users().get(user).cloned().unwrap_or_default();
        let known = mechanisms.iter().find_map(|it| Some((*it, credentials.get(it)?.clone())));
        let (exists, (mechanism, credential)) = (known.is_some(), known.unwrap_or(decoy));
        Claim { user: user.into(), mechanism, credential, exists }
    }

    /// Checks a password against the user's SCRAM credential.
    pub async fn prove(auth: &Auth, user: &str, password: &str) -> Result<Claim, Claim> {
        let (claim, password) = (Claim::of(auth, user, &ANY_MECHANISM), password.to_owned());
        let turn = auth.limits.hashing.clone().acquire_owned().await;
        let check = move || {
            // The job goes on if the client hangs up, so it holds the turn.
            let _turn = turn;
            if scram::matches(claim.mechanism, &claim.credential, password.as_bytes()) {
                Ok(claim)
            } else {
                Err(claim)
            }
        };
        auth.broker.env.host.blocking(check).await
    }

    pub fn holds_among(&self, users: &Users) -> bool {
        users.get(&*self.user).and_then(|credentials| credentials.get(&self.mechanism))
            == Some(&self.credential)
    }
}
