//! A schema registry that ails in one way after another, and the jobs whose schemas it has.

use std::time::Duration;

use serde_json::json;
use tailrace_host::Network;
use tailrace_rig::registry::{Health, Registry, framed};

use super::Stage;

/// It shares its host with the clients, and so their partitions.
pub const REGISTRY_SETTING: (&str, &str) = ("tailrace.schema.registry.url", "http://clients:8081");
const JOBS_PER_SCHEMA: usize = 20;
/// Jobs are handled as text, which an id's bytes are up to here.
const MAX_SCHEMAS: usize = 127;
const AILMENTS: [Health; 6] = [
    Health::Away,
    Health::Failing,
    Health::Refusing,
    Health::WrongUrl,
    Health::Slow(Duration::from_millis(1500)),
    Health::Behind(Duration::from_secs(3)),
];

/// It is well for good once the clients are told to stop.
pub async fn run(stage: &Stage, registry: &Registry) {
    let listener = stage.network.listen("0.0.0.0:8081").await.expect("the port is free");
    tokio::spawn(registry.clone().serve(listener, None));
    while !stage.is_stopping() {
        let ailment = AILMENTS[stage.rng.lock().usize(..AILMENTS.len())];
        stage.history.lock().count("faults of the schema registry");
        for (health, longest_ms) in [(ailment, 3000), (Health::Well, 5000)] {
            registry.set_health(health);
            stage.pause(longest_ms).await;
        }
    }
}

/// In Avro, under a schema that is replaced now and then.
pub fn job(registry: &Registry, number: usize, kind: &str) -> String {
    let fields = json!([{"name": "name", "type": "string"}, {"name": "kind", "type": "string"}]);
    let name = format!("Job{}", number / JOBS_PER_SCHEMA % MAX_SCHEMAS);
    let schema = json!({"type": "record", "name": name, "fields": fields});
    let id = registry.register("jobs-value", json!({"schema": schema.to_string()}));
    let string = |text: &str| [&[2 * text.len() as u8], text.as_bytes()].concat();
    String::from_utf8(framed(id, &[string(&format!("job {number}")), string(kind)].concat()))
        .expect("it is ASCII")
}
