//! Tailrace from the outside: real processes, real clients, and a real Kubernetes cluster.
//!
//! `cargo test --workspace` runs all but the modules that need other programs: `cargo xtask clients` runs
//! `tools`, `jvm`, `clients`, `differential`, `monitoring`, `manual::local`, `console`, `backups::s3` and
//! `api::schemathesis`, `cargo xtask faults` runs `faults`, `cargo xtask rocketmq` runs `beside_rocketmq`, and `cargo xtask e2e`
//! runs `kubernetes`.

mod addresses;
mod administration;
mod api;
mod backups;
mod bad_requests;
mod bad_starts;
mod beside_rocketmq;
mod clients;
mod commands;
mod compaction;
mod compression;
mod configs;
mod console;
mod consumer_protocol;
mod damage;
mod differential;
mod elections;
mod empty_batches;
mod faults;
mod fetch_sessions;
mod fetching;
mod groups;
mod idempotence;
mod jvm;
mod kubernetes;
mod lag;
mod layout;
mod lost_quorum;
mod manual;
mod membership;
mod missed;
mod monitoring;
mod outlast;
mod peer_tls;
mod producing;
mod prometheus;
mod queues;
mod refills;
mod replication;
mod restores;
mod rewinds;
mod rocketmq;
mod security;
mod set_aside;
mod storage;
mod stored;
mod throttling;
mod timers;
mod tools;
mod topics;
mod transactions;
mod upgrades;
mod versions;
mod views;
