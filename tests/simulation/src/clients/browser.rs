//! Someone at the console, whose every request goes to any broker: they write, follow and search a topic, and look at
//! the overview. What they are told is held to the same history as what Kafka's clients are told.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tailrace_rig::NewTopic;
use tailrace_rig::api::Api;
use tokio::time::timeout;

use super::{Place, Stage, admin, consumer};
use crate::machine::{HTTP_PORT, name};

const NAME: &str = "browser";
pub const NOTES: Place = Place { topic: "notes", index: 0 };
const RECORDS: &str = "topics/notes/records";
const PATIENCE: Duration = Duration::from_secs(5);

pub async fn run(stage: Arc<Stage>) {
    let stage = &*stage;
    admin::create(stage, [NewTopic::new(NOTES.topic, 1).replicas(3)]).await;
    let write = async {
        for number in (0..).take_while(|_| !stage.is_stopping()) {
            // A write in doubt is never repeated. It may land late, so each has a series of its own.
            let value = format!("note {number}#0");
            let written =
                call(stage, &format!("POST {RECORDS}"), json!({"records": [{"value": value}]})).await;
            if let Some(offset) = written.ok().and_then(|it| it["items"][0]["offset"].as_i64()) {
                stage.history.lock().acknowledged(NOTES, offset, &value);
            }
            stage.pause(1500).await;
        }
    };
    let (mut cursor, mut next, era) = (String::new(), 0, stage.history.lock().era());
    let look = async || {
        while !stage.is_stopping() {
            let page = call(
                stage,
                &format!("GET {RECORDS}?follow=true&from_offset=0&limit=3&wait_ms=500&cursor={cursor}"),
                Value::Null,
            )
            .await?;
            for offset in note(stage, &page)? {
                if std::mem::replace(&mut next, offset + 1) != offset {
                    stage.history.lock().lost(
                        NOTES,
                        era,
                        format!("a tail skipped or repeated records before {offset}"),
                    );
                }
            }
            cursor = page["next"].as_str().context("a tail has ended")?.into();
            stage.history.lock().progressed(NAME);
            let other =
                ["overview", "groups/janitors/dead-letters", "topics/notes/records?order=newest&limit=5"]
                    [stage.rng.lock().usize(..3)];
            match call(stage, &format!("GET {other}"), Value::Null).await {
                Ok(page) if other.starts_with(RECORDS) => drop(note(stage, &page)?),
                _ => stage.pause(2000).await,
            }
        }
        Ok(())
    };
    tokio::join!(biased; write, stage.insist(look));
    let (start, values) = consumer::read_whole_log(stage, NOTES).await;
    stage.history.lock().check_log(NOTES, start, &values);
}

/// Writes a page's records into the history, and returns their offsets.
fn note(stage: &Stage, page: &Value) -> Result<Vec<i64>> {
    let note = |record: &Value| {
        let offset = record["offset"].as_i64()?;
        stage.history.lock().read(NOTES, offset, record["value"].as_str()?);
        Some(offset)
    };
    page["items"].as_array().and_then(|all| all.iter().map(note).collect()).context("the page is malformed")
}

async fn call(stage: &Stage, line: &str, body: Value) -> Result<Value> {
    let broker = stage.rng.lock().usize(..stage.brokers);
    let api = Api::at(&format!("{}:{HTTP_PORT}", name(broker))).with("Host", "localhost");
    timeout(PATIENCE, api.call_over(&stage.network, line, body)).await?
}
