//! Brings the schemas that readers want from the registry, one at a time: [`fetch_wanted`].

mod client;
mod connection;

use std::sync::Arc;
use std::time::Duration;

use prometheus::IntGauge;
use tailrace_partition::{Environment, labelled_counters, registered};
use tailrace_schema::{Answer, Schema};
use tokio::time::{Instant, sleep_until};

use client::Client;

/// Binary data has a new id in each record, so this bounds the rate at which the registry is asked.
const PACE: Duration = Duration::from_millis(10);
const PACE_OF_FAILURES: Duration = Duration::from_millis(200);
/// A connection that is idle for this long is closed.
const IDLE: Duration = Duration::from_secs(5);

pub(super) async fn fetch_wanted(env: Arc<Environment>) {
    let lookups = labelled_counters(
        &env.registry,
        "tailrace_schema_lookups_total",
        "Schemas that the registry was asked for.",
        "outcome",
        &["found", "unusable", "unknown", "failed"],
    );
    let gauge = |name, help| registered(&env.registry, IntGauge::new(name, help));
    let waited = gauge(
        "tailrace_schema_wait_seconds",
        "How long readers have waited for a schema that the registry fails to give.",
    );
    let cached = gauge("tailrace_schema_cache_bytes", "The memory of the schemas that this broker keeps.");
    let Some(mut client) = Client::new(env.host.clone(), &env.settings().schema_registry) else { return };
    let mut logged = None;
    loop {
        let fault = env.schemas.fault();
        waited.set(fault.as_ref().map_or(0, |it| it.lasted.as_secs().max(1) as i64));
        cached.set(env.schemas.cached_bytes() as i64);
        let failing = fault.as_ref().map(|it| it.schema);
        match (fault, std::mem::replace(&mut logged, failing)) {
            (Some(it), None) => {
                tracing::warn!(schema = %it.schema, why = it.why, "readers wait for a schema")
            }
            (None, Some(_)) => tracing::info!("no reader waits for a schema any more"),
            _ => {}
        }
        let Some(id) = env.schemas.next_wanted(Instant::now() + IDLE).await else {
            client.hang_up();
            continue;
        };
        let asked_at = Instant::now();
        let (answer, outcome, pace) = match client.source(id).await {
            Ok(Some(source)) => {
                let schema = env.host.blocking(|| Schema::compile(source)).await;
                let fault = schema.fault().inspect(
                    |why| tracing::warn!(schema = %id, why = why.to_string(), "cannot decode by this schema"),
                );
                let outcome = if fault.is_some() { "unusable" } else { "found" };
                (Answer::Found(schema), outcome, PACE)
            }
            Ok(None) => (Answer::Unknown, "unknown", PACE),
            Err(why) => (Answer::Failed(why), "failed", PACE_OF_FAILURES),
        };
        lookups.with_label_values(&[outcome]).inc();
        env.schemas.answered(id, answer, asked_at);
        sleep_until(asked_at + pace).await;
    }
}
