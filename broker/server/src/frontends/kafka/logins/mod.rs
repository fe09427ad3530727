//! Logging in, and the credentials that it takes.

pub mod alter_user_scram_credentials;
pub mod describe_user_scram_credentials;
pub mod sasl_authenticate;
pub mod sasl_handshake;
