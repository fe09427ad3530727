//! Debezium's connector for PostgreSQL, in a standalone Connect worker.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};
use tailrace_tests::*;

use super::postgres::Postgres;
use super::program::{DEBEZIUM, Program};

const WORKER: &str = "
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
plugin.discovery=service_load
";

const CONNECTOR: &str = "
name=shop
connector.class=io.debezium.connector.postgresql.PostgresConnector
plugin.name=pgoutput
database.hostname=127.0.0.1
database.user=postgres
database.dbname=postgres
topic.prefix=debezium
";

/// Each event as its row's id, its operation and the item that the row then has. A tombstone has only the id.
fn changes(client: &Client) -> Result<Vec<Value>> {
    let (topic, mut changes) = ("debezium.public.orders", Vec::new());
    // The worker's first write creates it.
    client.partitions(topic)?;
    for Entry { key, value, .. } in client.committed(topic, 0)? {
        let payload = |text: &str| serde_json::from_str::<Value>(text).map(|mut it| it["payload"].take());
        let (key, event) = (payload(&key)?, payload(value.as_deref().unwrap_or("{}"))?);
        changes.push(json!([key["id"], event["op"], event["after"]["item"]]));
    }
    Ok(changes)
}

#[test]
#[ignore = "needs Java, Maven and PostgreSQL; run `cargo xtask clients`"]
fn a_snapshot_and_then_live_changes_arrive_in_order() -> Result<()> {
    let (client, database, folder, rest) =
        (shared()?, Postgres::start()?, tempfile::tempdir()?, Ports::reserve()?);
    database.run("CREATE TABLE orders (id integer PRIMARY KEY, item text)")?;
    database.run("INSERT INTO orders SELECT id, 'old' FROM generate_series(1, 10) AS id")?;
    let [worker, connector, offsets] =
        ["worker", "connector", "offsets"].map(|name| folder.path().join(name));
    let addresses = format!("bootstrap.servers={}\nlisteners=http://{}", client.bootstrap(), rest.http);
    fs::write(&worker, format!("{addresses}\noffset.storage.file.filename={}{WORKER}", offsets.display()))?;
    fs::write(&connector, format!("database.port={}{CONNECTOR}", database.port()))?;
    let class = "org.apache.kafka.connect.cli.ConnectStandalone";
    let connect = Program::start_in(&DEBEZIUM, "connect", &client, class, &[&worker, &connector])?;

    let mut expected: Vec<_> = (1..=10).map(|id| json!([id, "r", "old"])).collect();
    connect.expect("the snapshot", &expected[..], || changes(&client))?;
    database.run("INSERT INTO orders VALUES (11, 'new')")?;
    database.run("UPDATE orders SET item = 'changed' WHERE id = 1")?;
    database.run("DELETE FROM orders WHERE id = 2")?;
    expected.extend([
        json!([11, "c", "new"]),
        json!([1, "u", "changed"]),
        json!([2, "d", null]),
        json!([2, null, null]),
    ]);
    connect.expect("the changes", &expected[..], || changes(&client))
}
