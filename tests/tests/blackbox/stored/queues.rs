//! A share group.

use anyhow::Result;
use serde_json::json;
use tailrace_tests::share::*;
use tailrace_tests::*;

use crate::queues::{first_member, shown};

const NAME: &str = "queued";

pub fn write(client: &Client) -> Result<()> {
    client.create(NewTopic::new(NAME, 1).config("retention.ms", "-1"))?;
    client.append(NAME, 0, Batch::of(["released", "accepted", "rejected", "released too"]))?;
    // The dead-letter topic is missing, so the rejected record stays.
    let mut consumer = first_member(
        client,
        NAME,
        &[("errors.deadletterqueue.topic.name", "dlq.queued"), ("tailrace.share.backoff.ms", "1")],
    )?;
    consumer.poll()?;
    consumer.settle(&[(0, 0, RELEASE), (1, 1, ACCEPT), (2, 2, REJECT), (3, 3, RELEASE)])
}

pub fn verify(client: &Client) -> Result<()> {
    let mut consumer = Consumer::join(client, NAME, "later", NAME, 0)?;
    assert_eq!(shown(&consumer.poll()?), [(0, 2), (3, 2)]);
    let queue = &rows(client, &format!("groups describe {NAME}"))?[0]["queue"];
    assert_eq!(json!([queue["awaiting_dead_letter"], queue["retried"]]), json!([1, 2]));
    Ok(())
}
