//! The log, tested through its public interface.

mod arrivals;
mod batches;
mod compaction;
mod damage;
mod gaps;
mod history;
mod holes;
mod model;
mod own_producers;
mod reading;
mod repair;
mod storage;
mod support;
mod transactions;
