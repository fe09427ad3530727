//! SCRAM (RFC 5802 and 7677) as Kafka speaks it: passwords are plain UTF-8, and there is no channel binding.

mod exchange;
#[cfg(test)]
mod tests;

use std::num::NonZeroU32;

pub use exchange::{Client, Error, Hello, Server};
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;
use tailrace_metadata::users::{Credential, Credentials, Mechanism};

/// What Kafka's tools use. A decoy has the same, so that it cannot be told from most users.
pub const DEFAULT_ITERATIONS: u32 = 4096;

/// A password's credential for every mechanism, each with a new salt, as `Command::AlterUser` takes them.
pub fn credentials(password: &str) -> Vec<(Mechanism, Option<Credential>)> {
    let salted = |mechanism| credential(mechanism, password.as_bytes(), &salt(random()), DEFAULT_ITERATIONS);
    Mechanism::ALL.map(|mechanism| (mechanism, Some(salted(mechanism)))).into()
}

pub fn credential(mechanism: Mechanism, password: &[u8], salt: &[u8], iterations: u32) -> Credential {
    from_salted(mechanism, &salted(mechanism, password, salt, iterations), salt, iterations)
}

/// For a password that the client has salted itself.
pub fn from_salted(mechanism: Mechanism, salted: &[u8], salt: &[u8], iterations: u32) -> Credential {
    let stored_key = hash(mechanism, &sign(mechanism, salted, b"Client Key"));
    Credential {
        salt: salt.into(),
        iterations,
        stored_key,
        server_key: sign(mechanism, salted, b"Server Key"),
    }
}

pub fn salted(mechanism: Mechanism, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
    let algorithm = match mechanism {
        Mechanism::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
        Mechanism::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
    };
    let mut salted = vec![0; mechanism.key_bytes()];
    let iterations = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
    pbkdf2::derive(algorithm, iterations, salt, password, &mut salted);
    salted
}

pub fn matches(mechanism: Mechanism, known: &Credential, password: &[u8]) -> bool {
    has_stored_key(known, &credential(mechanism, password, &known.salt, known.iterations).stored_key)
}

pub fn has_stored_key(known: &Credential, stored_key: &[u8]) -> bool {
    known.stored_key.ct_eq(stored_key).into()
}

/// Changes whenever a credential does. Anyone may learn a salt by beginning to log in, so a plain digest
/// would let passwords be guessed; this one tells nothing without `secret`.
pub fn fingerprint(secret: &[u8], credentials: &Credentials) -> u64 {
    let whole = |it: &Credential| {
        [&it.stored_key[..], &it.server_key, &it.iterations.to_be_bytes(), &it.salt].concat()
    };
    let signed = sign(Mechanism::Sha256, secret, &credentials.values().flat_map(whole).collect::<Vec<_>>());
    u64::from_be_bytes(*signed.first_chunk().expect("a signature has 32 bytes"))
}

/// Stands in for a user that does not exist. It is the same at each try, and no password matches it.
pub fn decoy(mechanism: Mechanism, cluster_secret: &[u8], user: &str) -> Credential {
    let signed = sign(mechanism, cluster_secret, user.as_bytes());
    let random = signed.iter().fold(0, |random, byte| random << 8 | u128::from(*byte));
    let key = vec![0; mechanism.key_bytes()];
    Credential {
        salt: salt(random),
        iterations: DEFAULT_ITERATIONS,
        stored_key: key.clone(),
        server_key: key,
    }
}

/// For the nonces and salts of programs that have no other source.
pub fn random() -> u128 {
    let bits = ring::rand::generate(&ring::rand::SystemRandom::new()).expect("the system gives random bytes");
    u128::from_be_bytes(bits.expose())
}

/// 130 bits in base 36, as Kafka's tools make them: a salt's form then says nothing about its origin.
pub fn salt(random: u128) -> Vec<u8> {
    let mut number = hash(Mechanism::Sha256, &random.to_be_bytes());
    number.truncate(17);
    number[0] &= 3;
    let mut digits = Vec::new();
    while digits.is_empty() || number.iter().any(|byte| *byte != 0) {
        let remainder = number.iter_mut().fold(0, |carry, byte| {
            let value = carry << 8 | usize::from(*byte);
            *byte = (value / 36) as u8;
            value % 36
        });
        digits.insert(0, b"0123456789abcdefghijklmnopqrstuvwxyz"[remainder]);
    }
    digits
}

fn algorithm(mechanism: Mechanism) -> hmac::Algorithm {
    match mechanism {
        Mechanism::Sha256 => hmac::HMAC_SHA256,
        Mechanism::Sha512 => hmac::HMAC_SHA512,
    }
}

fn sign(mechanism: Mechanism, key: &[u8], message: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithm(mechanism), key), message).as_ref().into()
}

fn hash(mechanism: Mechanism, bytes: &[u8]) -> Vec<u8> {
    digest::digest(algorithm(mechanism).digest_algorithm(), bytes).as_ref().into()
}
