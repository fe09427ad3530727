//! Applications on the JVM: the Java client, Streams, Connect, Spring, Flink, Spark and Debezium. Their
//! source is in `tests/jvm`.

mod client;
mod connect;
mod debezium;
mod flink;
mod postgres;
mod program;
mod spark;
mod spring;
mod streams;
mod timers;

pub use program::{Program, ROCKETMQ};

/// These programs end before an optimising compiler or a parallel collector would pay off.
pub const QUICK_START: [&str; 2] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];
