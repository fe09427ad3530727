//! Views and `consume` on records that have schemas, and on a registry that fails.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tailrace_tests::registry::{Health, Registry, Served, framed};
use tailrace_tests::*;

use crate::missed::wait_for_missed;
use crate::queues::first_member;

const URL: &str = "tailrace.schema.registry.url";
const BROKER_RESOURCE: i8 = 4;

/// Each name gives another id.
fn register(registry: &Registry, name: &str) -> u32 {
    let schema = json!({"type": "record", "name": name, "fields": [{"name": "total", "type": "int"}]});
    registry.register("orders-value", json!({"schema": schema.to_string()}))
}

fn order(id: u32, total: u8) -> Vec<u8> {
    framed(id, &[total * 2])
}

/// With the topic `orders`, and its view `large`.
fn broker_with(settings: &[&str]) -> Result<TestCluster> {
    let cluster = TestCluster::running(1, settings)?;
    cluster.client().create(NewTopic::new("orders", 1))?;
    cluster.client().create(NewTopic::view("large", "orders", "value.total > 10"))?;
    Ok(cluster)
}

fn broker_and_registry() -> Result<(Registry, Served, TestCluster)> {
    let registry = Registry::default();
    let served = registry.on_loopback(None)?;
    let cluster = broker_with(&[&format!("{URL}=http://{}", served.address)])?;
    Ok((registry, served, cluster))
}

/// One fetch's offsets. It moves `next` on.
fn fetch(client: &Client, view: &str, next: &mut i64, wait_ms: i32) -> Result<Vec<i64>> {
    let reply =
        client.leader(view, 0)?.call(Connection::BY_NAME, &fetch_request(view, [(0, *next)], wait_ms))?;
    Ok(committed_entries(&reply.responses[0].partitions[0], next)?.iter().map(|it| it.offset).collect())
}

fn lookups(broker: &Broker, outcome: &str) -> Result<f64> {
    let found =
        metrics::values(&broker.get("/metrics")?, "tailrace_schema_lookups_total", &[("outcome", outcome)])?;
    found.first().copied().context("there is no such series")
}

#[test]
fn a_view_waits_in_the_middle_of_a_batch_for_a_schema_whatever_ails_the_registry() -> Result<()> {
    let (registry, _served, cluster) = broker_and_registry()?;
    let (client, broker, known) = (cluster.client(), &cluster[0], register(&registry, "Known"));
    client.create(NewTopic::view("stamped", "orders", "timestamp > 0 OR value.total > 10"))?;
    client.append("orders", 0, Batch::of([order(known, 20)]))?;
    let (mut next, mut queue) = (0, first_member(&client, "large", &[])?);
    assert_eq!((fetch(&client, "large", &mut next, 60_000)?, queue.poll()?.len()), (vec![0], 1));
    let mut group = Group::find(&client, "readers", "large")?;

    for health in [Health::Away, Health::Failing, Health::Refusing, Health::WrongUrl] {
        registry.set_health(health);
        let (new, first, failed) =
            (register(&registry, &format!("{health:?}")), next, lookups(broker, "failed")?);
        let batch = Batch::of([order(known, 20), order(known, 1), order(new, 30), order(known, 40)]);
        client.append("orders", 0, batch)?;
        assert_eq!((fetch(&client, "large", &mut next, 60_000)?, next), (vec![first], first + 2));
        assert_eq!(Vec::from_iter(queue.poll()?.iter().map(|it| it.offset)), [first]);
        group.commit(&Membership::outsider(), 0, next)?;
        wait::until("two failures", || {
            assert_eq!((fetch(&client, "large", &mut next, 50)?, next), (vec![], first + 2));
            assert!(queue.fetch(50)?.is_empty());
            ensure!(
                lookups(broker, "failed")? >= failed + 2.0
                    && broker.metric("tailrace_schema_wait_seconds")? > 0.0
            );
            Ok(())
        })?;
        wait::until("a lag from the waiting record on", || {
            let lag = metrics::values(
                &broker.get("/metrics/cluster")?,
                "kafka_consumergroup_lag",
                &[("consumergroup", "readers")],
            )?;
            ensure!(lag == [2.0], "it is {lag:?}");
            Ok(())
        })?;
        assert_eq!(fetch(&client, "stamped", &mut { first }, 60_000)?.len(), 4);

        // Only the schema's coming can end this fetch in time.
        let mut leader = client.leader("large", 0)?;
        leader.send(Connection::BY_NAME, &fetch_request("large", [(0, next)], 600_000))?;
        registry.set_health(Health::Well);
        assert!(!leader.receive_fetched()?.is_empty());
        assert_eq!(fetch(&client, "large", &mut next, 0)?, [first + 2, first + 3]);
        assert_eq!(Vec::from_iter(queue.poll()?.iter().map(|it| it.offset)), [first + 2, first + 3]);
    }
    assert_eq!(broker.metric("tailrace_view_unreadable_records_total")?, 0.0);
    wait_for_missed(broker, "large", "unreadable", 0.0)?;
    wait::until("the end of the wait", || {
        ensure!(broker.metric("tailrace_schema_wait_seconds")? == 0.0);
        Ok(())
    })
}

#[test]
fn binary_values_are_passed_in_the_end_and_a_replica_that_is_behind_costs_no_record() -> Result<()> {
    let registry = Registry::default();
    let served = registry.on_loopback(None)?;
    let cluster = broker_with(&[&format!("{URL}=http://127.0.0.1:1,http://{}/", served.address)])?;
    let (client, broker) = (cluster.client(), &cluster[0]);
    registry.set_health(Health::Behind(Duration::from_secs(3)));
    let id = register(&registry, "Order");
    // Numbers that begin with a zero, and so seem to name a hundred schemas.
    let numbers = (0..1000_u64).map(|number| ((1000 + number % 100) << 24).to_be_bytes().to_vec());
    client.append(
        "orders",
        0,
        Batch::of([order(id, 20)].into_iter().chain(numbers).chain([order(id, 30)])),
    )?;
    assert_eq!(Vec::from_iter(client.committed("large", 0)?.iter().map(|it| it.offset)), [0, 1001]);
    assert_eq!(broker.metric("tailrace_view_unreadable_records_total")?, 1000.0);
    assert!(registry.requests() < 300, "{} requests", registry.requests());

    // What was unknown for those records says nothing of a later one.
    assert_eq!((2..=1000).map(|number| register(&registry, &format!("Order{number}"))).max(), Some(1000));
    client.append("orders", 0, Batch::of([order(1000, 40)]))?;
    assert_eq!(fetch(&client, "large", &mut 1002, 60_000)?, [1002]);
    Ok(())
}

#[test]
fn a_skip_counts_the_matches_and_without_their_schema_all_that_might_be() -> Result<()> {
    let (registry, _served, cluster) = broker_and_registry()?;
    let (client, old, new) = (cluster.client(), register(&registry, "Old"), register(&registry, "New"));
    client.append("orders", 0, Batch::of([1, 20, 1].map(|total| order(old, total))))?;
    Group::find(&client, "g", "large")?.commit(&Membership::outsider(), 0, 0)?;
    let skip = || warnings(&client, "groups rewind g --to-latest --dry-run");
    assert!(skip()?.contains("would give up 1 record"));
    registry.set_health(Health::Failing);
    client.append("orders", 0, Batch::of([1, 20, 1].map(|total| order(new, total))))?;
    assert!(skip()?.contains("would give up 4 records"));
    Ok(())
}

#[test]
fn a_url_that_is_not_valid_is_refused_without_being_repeated() -> Result<()> {
    for url in [
        "reader:s3cret@registry:8081",
        "http://reader:s3cret@registry:port",
        "http://reader:s3,cret@registry",
    ] {
        let ran = tailrace(&format!("serve --set {URL}={url}"))?;
        assert!(ran.status != 0 && ran.stderr.contains("must be URLs") && !ran.stderr.contains("s3"));
    }
    Ok(())
}

#[test]
fn consume_decodes_through_the_broker_which_alone_has_the_login_and_the_authority() -> Result<()> {
    let (registry, authority) = (Registry::default(), Authority::new("registry")?);
    let served = registry.on_loopback(Some(&authority.issue("registry")?))?;
    let secret = authority.keep("ca.crt", &authority.pem())?;
    let secret =
        format!("tailrace.schema.registry.secret.dir={}", secret.parent().context("no folder")?.display());
    let cluster = broker_with(&[&format!("{URL}=https://reader:s3cr/et%21@{}", served.address), &secret])?;
    let client = cluster.client();
    registry.require("Basic cmVhZGVyOnMzY3IvZXQh");
    let (id, broken) = (register(&registry, "Order"), registry.register("broken", json!({"schema": "{"})));
    let values =
        [order(id, 5), order(id, 20), framed(id, &[]), order(broken, 1), order(999, 1), b"text".into()];
    client.append("orders", 0, Batch::of(&values))?;

    let shown = rows(&client, "consume orders")?;
    assert_eq!(shown[1]["value"], "\0\0\0\0\u{1}(");
    assert_eq!(shown[1]["decoded_value"], json!({"format": "avro", "schema": "1", "value": {"total": 20}}));
    assert_eq!(shown[2]["decoded_value"]["error"], "it ends before its schema does");
    assert!(shown[3]["decoded_value"]["error"].to_string().contains("its schema cannot be used"));
    assert!(shown[4..].iter().all(|it| it.get("decoded_value").or(it.get("decoded_key")).is_none()));
    let found = tailrace(&format!("consume orders --filter value.total>10 -b {}", client.bootstrap()))?;
    assert_eq!(found.stdout, "{\"total\":20}\n");
    assert!(found.stderr.contains("could not read 4 records"));

    // Without a search, a registry that fails costs only the decoding.
    registry.require("Basic bmV3OnBhc3N3b3Jk");
    client.append("orders", 0, Batch::of([order(register(&registry, "Later"), 30)]))?;
    let refused = tailrace(&format!("consume orders --offset 6 -o json -b {}", client.bootstrap()))?;
    assert!(
        refused.status == 0 && refused.stdout.contains("has not given") && refused.stderr.contains("401")
    );
    authority.keep("username", "\u{feff}new\r\n")?;
    authority.keep("password", "password\n")?;
    let found = rows(&client, "consume orders --offset 6 --filter value.total=30")?;
    assert_eq!(columns(&found, &["offset"]), json!([[6]]));

    assert_eq!(client.config_of(BROKER_RESOURCE, "0", URL)?, format!("https://{}", served.address));
    let told = refused.stderr + &cluster.log_tails();
    assert!(told.contains("readers wait for a schema") && !told.contains("s3cr"));
    Ok(())
}
