//! A shard driven as the broker drives it, over a log held in memory.

mod consumers;
mod dead_letters;
mod driver;
mod handles;
mod offsets;
mod properties;
mod queues;
mod records;
mod scenarios;
mod traces;
mod transactions;
