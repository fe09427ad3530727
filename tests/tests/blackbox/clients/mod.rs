//! Clients in Go, Python and Node, and transactions with Debian's old librdkafka.
//!
//! `tests/clients` pins their versions and holds the programs that drive them.

mod driver;
mod franz_go;
mod kafka_go;
mod kcat;
pub mod mailers;
mod order_timeouts;
mod outbox;
mod programs;
mod scenarios;

pub use programs::printed;
