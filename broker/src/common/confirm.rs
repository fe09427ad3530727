//! Asking before a command does what cannot be undone.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use clap::Args;

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Flags {
    /// Shows what will happen on standard error, and fails unless the answer is yes.
    pub fn ask(&self, shown: &str, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        eprint!("{shown}");
        ensure!(
            io::stdin().is_terminal(),
            "nothing is changed, since there is no terminal to ask; give --yes"
        );
        Self::read_yes(question)
    }

    /// For what scripts did before there was a warning, or what can be undone: it asks only at a terminal.
    pub fn warn(&self, warning: &str, question: &str) -> Result<()> {
        eprintln!("warning: {}", super::output::harmless(warning));
        if self.yes || !io::stdin().is_terminal() { Ok(()) } else { Self::read_yes(question) }
    }

    fn read_yes(question: &str) -> Result<()> {
        eprint!("{question} [y/N] ");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing is changed");
        Ok(())
    }
}
