//! How each end of a connection proves who it is, and how the connection is kept private.
//!
//! [`scram`] is the password exchange, [`tls`] turns PEM files into encrypted streams, and
//! [`certificate`] reads what a certificate says. Who may do what is `tailrace_metadata::acls`.

pub mod access_key;
pub mod certificate;
pub mod scram;
pub mod session;
mod stream;
pub mod tls;

/// The SASL mechanism that sends the password itself (RFC 4616). `Mechanism::name` has the others.
pub const PLAIN: &str = "PLAIN";
