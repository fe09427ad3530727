//! The backup, restoring a topic, and the sizes of tiered topics.

use std::fs;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tailrace_host::os::OsNetwork;
use tailrace_rpc::Peers;

use super::*;
use crate::backups::{Bucket, append_each, backed_up, plan, started, tiered, wait_until_tiered};
use crate::commands::claim_for_shop;

fn with_api(name: &str, size: usize, bucket: &Bucket) -> Result<TestCluster> {
    let mut cluster = plan(name, size, &["log.retention.check.interval.ms=100"])?;
    cluster.use_api();
    started(cluster, &[bucket.setting()])
}

/// Through all steps: how many objects it has checked, and the bad ones.
fn verify(api: &Api) -> Result<(u64, Vec<Value>)> {
    let (mut objects, mut bad, mut cursor) = (0, Vec::new(), String::new());
    loop {
        let step = api.call(&format!("POST backup/verify?cursor={cursor}"), NONE)?;
        objects += step["objects"].as_u64().context("it has no count")?;
        bad.extend(items(&step["bad_objects"]).cloned());
        ensure!(step["next"].is_null() == (step["progress"] == 1.0), "{step}");
        let Some(next) = step["next"].as_str() else { return Ok((objects, bad)) };
        cursor = next.into();
    }
}

#[test]
fn without_a_bucket_the_backup_is_off_and_that_is_no_problem() -> Result<()> {
    let cluster = running(1, &[])?;
    let api = cluster[0].api();
    assert_eq!(
        json!([api.get("backup")?["state"], api.get("session")?["has_backup"]]),
        json!(["off", false])
    );
    wait::until("no problems", || {
        let overview = api.get("overview")?;
        ensure!(overview["problems"] == json!([]), "{overview}");
        Ok(())
    })?;
    api.refuses("POST backup/verify", NONE, 422, "tailrace.remote.url")?;
    api.refuses("POST topics/a/restore", json!({"name": "b"}), 422, "tailrace.remote.url")
}

#[test]
fn a_topic_is_restored_to_a_time_and_after_its_deletion_through_any_broker() -> Result<()> {
    let bucket = Bucket::new()?;
    let cluster = with_api("first", 2, &bucket)?;
    let (client, [a, b]) = (cluster.client(), [0, 1].map(|id| cluster[id].api()));
    client.create(NewTopic::new("orders", 1))?;
    append_each(&client, "orders", &["one"])?;
    let early = backed_up(&client)?;
    append_each(&client, "orders", &["two"])?;
    backed_up(&client)?;

    let restore = "POST topics/orders/restore";
    let preview =
        a.send(restore, json!({"name": "copy", "time": early, "dry_run": true}).to_string().as_bytes())?;
    let (status, preview) = (preview.status, preview.json()?);
    assert_eq!(json!([status, preview["partitions"], preview["records"]]), json!([200, 1, 1]));
    a.refuses("GET topics/copy", NONE, 404, "does not exist")?;
    let order = json!({"name": "copy", "time": preview["point_ms"]});
    assert_eq!(b.send(restore, order.to_string().as_bytes())?.status, 201);
    wait_for_each(&a, "topics/copy/records", "value", json!(["one"]))?;

    a.refuses(restore, order, 409, "exists")?;
    a.refuses(restore, json!({"name": "no name"}), 422, "name")?;
    a.refuses(restore, json!({"name": "c", "time": "yesterday"}), 422, "not a time")?;
    a.refuses(restore, json!({"name": "c", "time": 1}), 422, "reaches back to")?;
    a.refuses(restore, json!({"as": "c"}), 400, "unknown field")?;
    a.refuses("POST topics/absent/restore", json!({"name": "c"}), 404, "no topic absent")?;

    // Its name is in use again, so only its time tells which is meant.
    client.delete("orders")?;
    client.create(NewTopic::new("orders", 1))?;
    backed_up(&client)?;
    let deleted = wait::until("the deletion", || {
        items(&b.get("backup")?["deleted_topics"]).next().cloned().context("none is listed")
    })?;
    let restored = a.call(restore, json!({"name": "former", "time": deleted["last_point_ms"]}))?;
    assert_eq!(json!([deleted["name"], restored["is_serving"]]), json!(["orders", true]));
    wait_for_each(&b, "topics/former/records", "value", json!(["one", "two"]))
}

#[test]
fn a_restore_obeys_the_owners_and_limits_that_a_creation_does() -> Result<()> {
    let bucket = Bucket::new()?;
    let cluster = with_api("first", 1, &bucket)?;
    let (api, address) = (cluster[0].api(), &cluster[0].ports.peer);
    api.call("POST topics", json!({"name": "wide", "partitions": 2}))?;
    claim_for_shop(&cluster[0])?;
    // As the operator sends it.
    let tenants = serde_json::from_value(json!({"SetTenants": {
        "prefixes": {"shop.": "shop"},
        "names": {},
        "limits": {"shop": {"max_partitions": 3, "replicas": {"start": 1, "end": 3}, "bytes_per_second": {}}},
        "dead_letter_prefix": "dlq.",
    }}))?;
    let mut decided =
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let peers = Peers::new(Arc::new(OsNetwork), None);
            let cluster = peers.client(address, None).identify().await?.founding.map(|it| it.cluster);
            peers.client(address, cluster).submit(&[tenants]).await
        })?;
    decided.results.remove(0)?;
    backed_up(&cluster.client())?;

    let answer = |line, body: Value| {
        let reply = api.send(line, body.to_string().as_bytes())?;
        anyhow::Ok((reply.status, serde_json::from_slice::<Value>(&reply.body)?["detail"].take()))
    };
    let is_as_created = |name: &str, status| {
        let created = answer("POST topics", json!({"name": name, "partitions": 2, "dry_run": true}))?;
        assert_eq!(answer("POST topics/wide/restore", json!({"name": name, "dry_run": true}))?, created);
        assert_eq!(created.0, status, "{name}: {}", created.1);
        anyhow::Ok(())
    };
    is_as_created("owned", 200)?;
    is_as_created("shop.copy", 200)?;
    // Its resource is in the namespace shop, so it counts there.
    api.call("POST topics/wide/restore", json!({"name": "owned"}))?;
    is_as_created("owned", 409)?;
    is_as_created("shop.copy", 422)?;
    api.refuses("POST topics/wide/restore", json!({"name": "shop.copy"}), 422, "maxPartitions")?;
    api.refuses("DELETE topics/owned", NONE, 409, "shop/mine manages")
}

#[test]
fn verifying_names_a_missing_object_and_the_restore_that_needs_it_is_stuck() -> Result<()> {
    let bucket = Bucket::new()?;
    let cluster = with_api("first", 1, &bucket)?;
    let (client, api) = (cluster.client(), cluster[0].api());
    client.create(NewTopic::new("orders", 1))?;
    for value in ["needle", "in a later object"] {
        append_each(&client, "orders", &[value])?;
        backed_up(&client)?;
    }
    let (objects, bad) = verify(&api)?;
    assert!(objects >= 2 && bad.is_empty(), "{objects} {bad:?}");
    api.refuses("POST backup/verify?cursor=x", NONE, 422, "cursor")?;

    client.delete("orders")?;
    backed_up(&client)?;
    let lost = bucket.holding("needle");
    lost.iter().try_for_each(|key| fs::remove_file(bucket.path(key)))?;
    let held = json!([{"topic": "orders", "partition": 0, "first_offset": 0, "last_offset": 0}]);
    assert_eq!(verify(&api)?.1, [json!({"key": lost[0], "damage": null, "held": held})]);

    api.call("POST topics/orders/restore", json!({"name": "orders"}))?;
    wait_for_problem(&api, "restore-stuck", "is missing")?;
    assert_eq!(
        wait_for_problem(&api, "backup-bad-object", "offsets 0 to 0 of orders-0")?["severity"],
        "critical"
    );
    Ok(())
}

#[test]
fn a_bucket_that_never_answers_shows_in_the_overview_and_does_not_hold_it_up() -> Result<()> {
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let mut cluster = plan("first", 1, &["tailrace.remote.url=s3://backups/demo"])?;
    cluster.use_api();
    cluster[0]
        .env
        .extend(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|it| (it.into(), "test".into())));
    let cluster =
        started(cluster, &[format!("--set=tailrace.remote.endpoint=http://{}", silent.local_addr()?)])?;
    let (client, api) = (cluster.client(), cluster[0].api());
    client.create(NewTopic::new("orders", 1))?;
    append_each(&client, "orders", &["one"])?;
    wait_for_problem(&api, "backup-behind", "s3://backups/demo")?;

    // A wait for the bucket would be in each of them, and a busy machine's pause is not.
    let timed = |_| {
        let began = Instant::now();
        api.get("overview").map(|_| began.elapsed())
    };
    let quickest = (0..5).map(timed).collect::<Result<Vec<_>>>()?.into_iter().min();
    assert!(quickest < Some(Duration::from_secs(1)), "{quickest:?}");
    assert_eq!(api.get("backup")?["state"], "behind");
    Ok(())
}

#[test]
fn the_overview_says_that_the_bucket_is_another_clusters() -> Result<()> {
    let bucket = Bucket::new()?;
    let first = bucket.cluster(1, &[])?;
    backed_up(&first.client())?;
    let second = with_api("second", 1, &bucket)?;
    let problem = wait_for_problem(&second[0].api(), "backup-refused", "belongs to cluster")?;
    assert_eq!(problem["severity"], "critical");
    Ok(())
}

#[test]
fn a_cluster_whose_restore_is_held_up_says_so_in_place_of_an_answer() -> Result<()> {
    let bucket = Bucket::new()?;
    let first = bucket.cluster(1, &[])?;
    backed_up(&first.client())?;
    drop(first);
    // With a dangling link in the place of the next point, the bucket can be read and cannot be taken over.
    let newest = bucket.keys().into_iter().rfind(|key| key.contains("point")).context("there is no point")?;
    let (folder, number) = newest.rsplit_once('/').context("it has no folder")?;
    let obstacle = bucket.path(&format!("{folder}/{:012}", number.parse::<u64>()? + 1));
    std::os::unix::fs::symlink("nowhere", &obstacle)?;
    let mut heir = plan("heir", 1, &[])?;
    heir.use_api();
    heir.add_flags(&[bucket.setting(), bucket.source()]);
    heir[0].spawn()?;
    let api = heir[0].api();
    wait::until("the refusal", || api.refuses("GET overview", NONE, 503, "the cluster is being restored"))?;
    fs::remove_file(obstacle)?;
    assert_eq!(wait::until("the restore", || api.get("backup"))?["restore"]["takes_over"], true);
    Ok(())
}

#[test]
fn a_tiered_topic_is_as_large_as_all_its_records_wherever_its_size_is_shown() -> Result<()> {
    const VALUE_BYTES: u64 = 10_000;
    let bucket = Bucket::new()?;
    let cluster = with_api("first", 1, &bucket)?;
    let (client, api, value) = (cluster.client(), cluster[0].api(), "x".repeat(VALUE_BYTES as usize));
    client.create(tiered(NewTopic::new("cold", 1)))?;
    client.create(NewTopic::new("warm", 1))?;
    append_each(&client, "cold", &[&value, &value, &value])?;
    append_each(&client, "warm", &[&value])?;
    backed_up(&client)?;
    append_each(&client, "cold", &["small"])?;
    wait_until_tiered(&client, "cold", 3)?;

    for shown in [
        api.get("topics/cold")?,
        api.all("topics")?.remove(0),
        api.all("topics/cold/partitions")?.remove(0),
        rows(&client, "topics list")?
            .into_iter()
            .find(|it| it["topic"] == "cold")
            .context("it is not listed")?,
        rows(&client, "topics describe cold")?.remove(0),
    ] {
        let [local, remote] = ["bytes", "remote_bytes"].map(|name| shown[name].as_u64());
        assert!(local.is_some_and(|it| it < VALUE_BYTES) && remote > Some(3 * VALUE_BYTES), "{shown}");
    }
    assert!(api.get("overview")?["remote_bytes"].as_u64() > Some(3 * VALUE_BYTES));
    assert_eq!(api.get("topics/warm")?["remote_bytes"], 0);
    assert_eq!(each(&api, "topics?sort=bytes", "name")?, json!(["warm", "cold"]));
    for command in ["list", "describe cold"] {
        let table = tailrace(&format!("topics {command} -b {}", client.bootstrap()))?.stdout;
        assert!(table.contains("BYTES  REMOTE-BYTES"), "{table}");
    }
    Ok(())
}
