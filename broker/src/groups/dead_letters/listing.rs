//! Gathers a group's dead letters from a broker's pages.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use clap::Args;
use tailrace_filter::Filter;
use tailrace_rpc::admin::{LetterChoice, LetterStatus, Letters, MAX_LETTERS};

use super::letter::Letter;
use crate::common::output::counted;
use crate::common::{Remote, args};

#[derive(Args)]
#[group(skip)]
pub struct Choice {
    /// Include those that have been resent or discarded
    #[arg(long)]
    pub all: bool,
    /// Only those from this topic
    #[arg(long, value_name = "NAME", value_parser = args::topic)]
    topic: Option<String>,
    /// Only those from this partition
    #[arg(long, value_name = "NUMBER", value_parser = args::partition(), allow_negative_numbers = true)]
    partition: Option<i32>,
    /// Only the one at this offset
    #[arg(long, value_name = "OFFSET", value_parser = args::offset(), allow_negative_numbers = true)]
    offset: Option<i64>,
    /// Only those with this key
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    key: Option<String>,
    /// Only those that match a filter in the language of views, such as "value.total > 100"
    #[arg(long, value_name = "SQL", value_parser = |text: &str| Filter::parse(text).map(|_| text.to_owned()))]
    filter: Option<String>,
    /// Stop after this many
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 10_000)]
    pub count: usize,
}

pub struct Listing {
    /// One for each record, in their order.
    pub letters: Vec<Letter>,
    pub has_more: bool,
    pub notes: Vec<String>,
}

pub async fn list(remote: &Remote, group: &str, choice: &Choice, is_for_resend: bool) -> Result<Listing> {
    let Choice { all, topic, partition, offset, key, filter, count } = choice;
    let choice = LetterChoice {
        all: *all,
        topic: topic.clone(),
        partition: *partition,
        offset: *offset,
        key: key.clone(),
        filter: filter.clone(),
    };
    let mut asked = Letters { group: group.into(), choice, limit: MAX_LETTERS, from: None };
    // The second count is of those that cannot be resent, which must not crowd the others out.
    let (mut chosen, mut counts, mut has_more, mut unreadable, mut held_up) =
        (BTreeMap::new(), [0; 2], false, 0, 0);
    let mut broker = remote.bootstrap.connect().await?;
    let fault = loop {
        let page = broker.admin(asked.clone()).await?;
        for letter in page.letters.into_iter().map(Letter::from) {
            let is_stuck = letter.is_orphan
                || (is_for_resend && letter.status == LetterStatus::Gone && !letter.has_copy);
            let (topic, topic_id, partition, offset) = letter.id.record();
            let (record, taken) =
                ((topic.to_owned(), topic_id, partition, offset), &mut counts[usize::from(is_stuck)]);
            // A record that was given up twice has one row, of its later letter.
            if chosen.contains_key(&record) || *taken < *count {
                *taken += usize::from(chosen.insert(record, letter).is_none());
            } else {
                has_more |= !is_stuck;
            }
        }
        (asked.from, unreadable, held_up) =
            (page.next, unreadable + page.unreadable, held_up.max(page.held_up));
        if has_more || asked.from.is_none() {
            break page.fault;
        }
    };
    let unreadable = (unreadable > 0)
        .then(|| format!("leaving out {} whose record cannot be read", counted(unreadable, "letter")));
    let blocked = fault.map(|why| match held_up {
        0 => format!("no letter can be written: {why}"),
        _ => format!("no letter can be written, which holds up {}: {why}", counted(held_up, "record")),
    });
    let notes = blocked.into_iter().chain(unreadable).collect();
    Ok(Listing { letters: chosen.into_values().collect(), has_more, notes })
}

impl Choice {
    pub fn is_narrow(&self) -> bool {
        let Choice { topic, partition, offset, key, filter, .. } = self;
        topic.is_some() || partition.is_some() || offset.is_some() || key.is_some() || filter.is_some()
    }

    /// Whoever names an offset means one letter.
    pub fn check_is_clear(&self, letters: &[Letter]) -> Result<()> {
        let mut places = letters.iter().filter(|it| !it.is_orphan).map(|it| (&it.id.topic, it.id.partition));
        let first = places.next();
        ensure!(
            self.offset.is_none() || places.all(|place| Some(place) == first),
            "several partitions have a letter at that offset; choose one with --topic and --partition"
        );
        Ok(())
    }
}
