//! Making the access keys that RocketMQ's clients log in with.

use ring::digest::{SHA256, digest};

use crate::scram::random;

pub fn new_secret() -> String {
    format!("{:032x}{:032x}", random(), random())
}

/// A key's id follows from its secret. So whoever holds a secret can tell whether a cluster has it, although no call
/// returns one.
pub fn id_of(secret: &str) -> String {
    format!("TR{}", hex::encode_upper(&digest(&SHA256, secret.as_bytes()).as_ref()[..10]))
}
