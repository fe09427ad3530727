//! What the operator watches: [`RedactedImage`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tailrace_metadata::Image;
use tailrace_metadata::encoding::encode;
use tailrace_metadata::users::{Credentials, Mechanism};
use tailrace_security::scram;

use crate::peer::DescribeResponse;
use crate::{CallError, Description, PeerClient};

/// The cluster's state without credentials. The controller's rules run on the [`Image`] that it
/// dereferences to, in which there are no users.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RedactedImage {
    image: Image,
    users: BTreeMap<Arc<str>, RedactedUser>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RedactedUser {
    pub mechanisms: Mechanisms,
    /// It changes with the credentials. It also differs from one broker's process to the next.
    pub fingerprint: u64,
}

pub type Mechanisms = BTreeSet<Mechanism>;

impl RedactedImage {
    pub fn of(image: &Image) -> RedactedImage {
        static SECRET: LazyLock<[u8; 16]> = LazyLock::new(|| scram::random().to_be_bytes());
        let redact = |credentials: &Credentials| RedactedUser {
            mechanisms: credentials.keys().copied().collect(),
            fingerprint: scram::fingerprint(&*SECRET, credentials),
        };
        let users = image.users().iter().map(|(name, credentials)| (name.clone(), redact(credentials)));
        RedactedImage { image: image.redacted(), users: users.collect() }
    }

    /// Those that have a password.
    pub fn users(&self) -> &BTreeMap<Arc<str>, RedactedUser> {
        &self.users
    }
}

impl Deref for RedactedImage {
    type Target = Image;

    fn deref(&self) -> &Image {
        &self.image
    }
}

/// A broker's answer to Describe, with only the image filled in.
pub fn describe(image: &Image, redacted: bool) -> DescribeResponse {
    let mut response = DescribeResponse::default();
    match redacted {
        true => response.redacted_image = Some(encode(&RedactedImage::of(image)).into()),
        false => response.image = Some(encode(&image.without_access_secrets()).into()),
    }
    response
}

impl PeerClient {
    /// Like [`PeerClient::describe`], without credentials.
    pub async fn watch(
        &self,
        known_version: Option<u64>,
        wait: Duration,
    ) -> Result<Description<RedactedImage>, CallError> {
        let reply = self.ask_description(known_version, wait, true).await?;
        let image = match (&reply.redacted_image, &reply.image) {
            (Some(redacted), _) => Some(self.document(redacted)?),
            // 0.5.0 sends all, and its credentials get no further than this.
            (None, Some(whole)) => Some(RedactedImage::of(&self.document(whole)?)),
            (None, None) => None,
        };
        Ok(Description::of(image, reply))
    }
}
