//! What a broker parses, each as a [`Target`] that takes any bytes without a panic or a runaway
//! allocation. `cargo xtask fuzz` drives them with libFuzzer, and the tests with seeded mutations.

mod samples;
mod seal;
mod targets;
#[cfg(test)]
mod tests;

use targets::{batches, filters, frames, handles, logins, messages, schemas, segments, selectors, stream};

pub const TARGETS: [&Target; 10] = [
    &frames::TARGET,
    &batches::TARGET,
    &segments::TARGET,
    &stream::TARGET,
    &filters::TARGET,
    &selectors::TARGET,
    &handles::TARGET,
    &logins::TARGET,
    &messages::TARGET,
    &schemas::TARGET,
];

pub struct Target {
    pub name: &'static str,
    /// Tells whether the input was accepted.
    run: fn(&[u8]) -> bool,
    /// Inputs that it accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// The most that may be allocated at once for an input of so many bytes.
    max_heap_bytes: fn(usize) -> usize,
}

impl Target {
    /// Tells whether the input was accepted.
    ///
    /// # Panics
    /// If the code under test does, or allocates too much.
    pub fn check(&self, input: &[u8]) -> bool {
        let mut accepted = false;
        let peak = allocation_counter::measure(|| accepted = (self.run)(input)).bytes_max;
        let limit = (self.max_heap_bytes)(input.len()) as u64;
        assert!(peak <= limit, "{} bytes of input took {peak} of memory, over {limit}", input.len());
        accepted
    }
}
