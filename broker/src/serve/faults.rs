//! Everything that is wrong with a call, so that one failed start tells it all: [`Faults`].

use std::fmt::Display;

use anyhow::{anyhow, bail};

#[derive(Default)]
pub struct Faults(pub Vec<String>);

impl Faults {
    pub fn note<T>(&mut self, outcome: Result<T, impl Display>) -> Option<T> {
        outcome.map_err(|fault| self.0.push(format!("{fault:#}"))).ok()
    }

    pub fn check(self) -> anyhow::Result<()> {
        match &self.0[..] {
            [] => Ok(()),
            [only] => Err(anyhow!("{only}")),
            all => bail!("the flags and settings have {} faults:\n  - {}", all.len(), all.join("\n  - ")),
        }
    }
}
