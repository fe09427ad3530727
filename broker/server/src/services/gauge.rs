//! Counts the memory that a service's parts hold, without a lock: [`Gauge`].

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The sum of its parts that have not been dropped.
#[derive(Default)]
pub struct Gauge(Arc<AtomicUsize>);

pub struct Part {
    of: Arc<AtomicUsize>,
    amount: usize,
}

impl Gauge {
    pub fn total(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub fn part(&self, amount: usize) -> Part {
        self.0.fetch_add(amount, Relaxed);
        Part { of: self.0.clone(), amount }
    }
}

impl Part {
    pub fn set(&mut self, amount: usize) {
        self.of.fetch_add(amount.wrapping_sub(std::mem::replace(&mut self.amount, amount)), Relaxed);
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.set(0);
    }
}
