//! Clients in Go, Python and Node, transactions with Debian's old librdkafka, and RocketMQ's clients.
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
pub mod rocketmq;
mod scenarios;
mod serializers;

pub use programs::{install, printed};
