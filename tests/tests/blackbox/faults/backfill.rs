//! Records stamped long ago, which retention must leave for an hour through every fault: [`Backfill`].

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tailrace_tests::*;

pub const BACKFILLED: &str = "backfilled";
const EIGHT_DAYS_MS: i64 = 8 * 86_400_000;
const STAY: Duration = Duration::from_secs(3600);

/// When each record that must still be there was sent, and its offset.
pub struct Backfill(VecDeque<(Instant, i64)>);

impl Backfill {
    pub fn start(client: &Client) -> Result<Backfill> {
        client.create(NewTopic::new(BACKFILLED, 1).config("segment.ms", "30000"))?;
        Ok(Backfill(VecDeque::new()))
    }

    /// Checks those written so far, and adds one.
    pub fn go_on(&mut self, client: &Client) -> Result<()> {
        let start = client.offset_at(BACKFILLED, 0, EARLIEST)?;
        self.0.retain(|(sent, _)| sent.elapsed() < STAY);
        if let Some((sent, offset)) = self.0.front() {
            ensure!(start <= *offset, "retention took a record that was sent {:?} ago", sent.elapsed());
        }
        let (sent, batch) = (Instant::now(), Batch::timed([(batch::now_ms() - EIGHT_DAYS_MS, "old")]));
        self.0.push_back((sent, client.append(BACKFILLED, 0, batch)?));
        Ok(())
    }
}
