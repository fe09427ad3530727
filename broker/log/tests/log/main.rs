//! The log, tested through its public interface.

mod arrivals;
mod batches;
mod compaction;
mod cuts;
mod damage;
mod gaps;
mod history;
mod holes;
mod model;
mod own_producers;
mod reading;
mod remote_prefix;
mod repair;
mod restore;
mod storage;
mod support;
mod transactions;
