//! The peer port, which carries gRPC and replication streams.

mod headers;
mod listener;
mod service;

pub use listener::serve;
