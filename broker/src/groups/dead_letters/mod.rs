//! `tailrace groups dead-letters`.

mod letter;
mod listing;

use anyhow::{Context, Result, bail};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use letter::Letter;
use listing::{Choice, Listing};
use tailrace_rpc::admin::{Action, LetterStatus, MAX_LETTERS, SettleLetters};

use crate::common::output::{counted, harmless};
use crate::common::{Remote, confirm};

#[derive(Args)]
pub struct Flags {
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    group: String,
    /// Give their records to the group again, with all their deliveries. No other group sees them twice
    #[arg(long)]
    resend: bool,
    /// Take them off the list without another try
    #[arg(long, conflicts_with_all = ["resend", "all"])]
    discard: bool,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    confirm: confirm::Flags,
}

impl Flags {
    pub async fn run(self, remote: &Remote) -> Result<()> {
        let Listing { mut letters, has_more, notes } =
            listing::list(remote, &self.group, &self.choice, self.resend).await?;
        notes.iter().for_each(|note| eprintln!("warning: {}", harmless(note)));
        if self.resend || self.discard {
            self.choice.check_is_clear(&letters)?;
        }
        let within_reach = letters.iter().filter(|it| !it.is_orphan).count() as u64;
        let is_settled = |it: &&Letter| matches!(it.status, LetterStatus::Resent | LetterStatus::Discarded);
        let (settled, group) = (letters.iter().filter(is_settled).count(), &self.group);
        let outcome = if self.resend {
            if settled > 0 {
                let warning =
                    format!("{settled} of them were resent or discarded before, and are delivered again");
                self.confirm.warn(&warning, "Resend them all?")?;
            }
            settle(
                remote,
                group,
                &mut letters,
                if self.choice.all { Action::ResendAgain } else { Action::Resend },
            )
            .await
        } else if self.discard && within_reach > 0 {
            self.confirm.warn(&format!("discarding {}", counted(within_reach, "dead letter")), "Go on?")?;
            settle(remote, group, &mut letters, Action::Discard).await
        } else {
            Ok(())
        };
        remote.output.print(&letters)?;
        outcome.context(
            "the letters that are still waiting are untouched, and the command is safe to run again",
        )?;
        self.explain(&letters);
        if has_more {
            let remedy = if self.resend || self.discard { ", or run this again" } else { "" };
            eprintln!("warning: there are more than {} letters; raise --count{remedy}", self.choice.count);
        }
        Ok(())
    }

    fn explain(&self, letters: &[Letter]) {
        let count = |counts: fn(&Letter) -> bool| {
            let count = letters.iter().filter(|it| counts(it)).count() as u64;
            (count > 0).then(|| counted(count, "letter"))
        };
        if letters.is_empty() && self.choice.is_narrow() {
            let which = if self.choice.all { "" } else { " that is not settled; --all lists the others" };
            eprintln!("warning: the choice matches no letter{which}");
        }
        if let Some(orphans) = count(|it| it.status == LetterStatus::Gone && it.is_orphan) {
            eprintln!(
                "warning: {orphans} from a deleted topic can be neither resent nor discarded; -o json prints \
                 the copies"
            );
        }
        if let Some(gone) =
            count(|it| it.status == LetterStatus::Gone && !it.is_orphan).filter(|_| self.resend)
        {
            eprintln!(
                "warning: {gone} cannot be resent, since neither the topic nor the group's dead-letter topic has \
                 the record; if the group had another dead-letter topic, name that again, or else use --discard"
            );
        }
        if let Some(late) =
            count(|it| it.status == LetterStatus::Waiting).filter(|_| self.resend || self.discard)
        {
            eprintln!("warning: the queue was still writing {late}; run this again");
        }
    }
}

async fn settle(remote: &Remote, group: &str, letters: &mut [Letter], action: Action) -> Result<()> {
    let (mut broker, mut within_reach) =
        (remote.bootstrap.connect().await?, Vec::from_iter(letters.iter_mut().filter(|it| !it.is_orphan)));
    for part in within_reach.chunks_mut(MAX_LETTERS) {
        let letters = part.iter().map(|it| it.id.clone()).collect();
        let settled = broker.admin(SettleLetters { group: group.into(), action, letters }).await?;
        part.iter_mut()
            .zip(settled.statuses)
            .for_each(|(letter, status)| letter.status = status.unwrap_or(letter.status));
        if let Some(why) = settled.why_not {
            bail!(why);
        }
    }
    Ok(())
}
