//! Topics, groups and the overview, through any broker.

use super::*;
use crate::commands::claim_for_shop;

#[test]
fn a_topic_is_created_changed_and_deleted_through_different_brokers() -> Result<()> {
    let cluster = running(3, &[])?;
    let [a, b, c] = [0, 1, 2].map(|id| cluster[id].api());
    let new = json!({"name": "orders", "partitions": 2, "replicas": 2, "configs": {"retention.ms": 600000}});
    let mut trial = new.clone();
    trial["dry_run"] = true.into();
    a.call("POST topics", trial)?;
    a.refuses("GET topics/orders", NONE, 404, "does not exist")?;
    assert_eq!(a.send("POST topics", new.to_string().as_bytes())?.status, 201);
    let id = a.get("topics/orders")?["id"].clone();
    b.refuses("POST topics", new, 409, "exists")?;

    let config =
        |name: &str| anyhow::Ok(b.all("topics/orders/configs")?.into_iter().find(|it| it["name"] == name));
    let retention = |fields| anyhow::Ok(columns(config("retention.ms")?.as_slice(), fields));
    b.call("PATCH topics/orders", json!({"partitions": 3.0}))?;
    assert_eq!(retention(&["value", "default", "source"])?, json!([["600000", "604800000", "topic"]]));
    b.refuses(
        "PATCH topics/orders/configs",
        json!({"configs": {"retention.ms": null, "segment.ms": "soon"}}),
        422,
        "segment.ms",
    )?;
    assert_eq!(retention(&["source"])?, json!([["topic"]]));
    b.call("PATCH topics/orders/configs", json!({"configs": {"retention.ms": null}}))?;
    assert_eq!(retention(&["source"])?, json!([["default"]]));
    b.refuses("PATCH topics/orders", json!({"partitions": 1}), 422, "partitions")?;
    assert_eq!(items(&c.call("PATCH topics/orders", json!({"replicas": 3}))?["moves"]).count(), 3);
    wait_for_each(&a, "topics/orders/partitions?limit=2", "out_of_sync", json!([[], [], []]))?;
    wait_for_each(&a, "topics", "replicas", json!([3]))?;

    c.refuses("DELETE topics/orders?id=another", NONE, 409, "another id")?;
    c.call(&format!("DELETE topics/orders?id={}", id.as_str().unwrap_or_default()), NONE)?;
    c.refuses("DELETE topics/orders", NONE, 404, "does not exist")
}

#[test]
fn lists_are_sorted_and_paged_and_a_deletion_shifts_no_page() -> Result<()> {
    let cluster = running(1, &[])?;
    let (api, client) = (cluster[0].api(), cluster.client());
    for (name, records) in [("a", 2), ("b", 5), ("c", 2), ("Shop.d", 9)] {
        client.create(NewTopic::new(name, 1))?;
        client.append(name, 0, Batch::of(vec!["x"; records]))?;
        Group::find(&client, &format!("of {name}/é"), name)?.commit(&Membership::outsider(), 0, 1)?;
    }
    assert_eq!(each(&api, "topics?limit=3", "name")?, json!(["Shop.d", "a", "b", "c"]));
    assert_eq!(each(&api, "topics?limit=1&descending=true", "name")?, json!(["c", "b", "a", "Shop.d"]));
    assert_eq!(
        each(&api, "topics?limit=1&sort=lag&descending=true", "name")?,
        json!(["Shop.d", "b", "a", "c"])
    );
    assert_eq!(each(&api, "groups?limit=1&sort=lag", "lag")?, json!([1, 1, 4, 8]));
    assert_eq!(each(&api, "topics?search=shop&sort=", "records")?, json!([9]));
    assert_eq!(each(&api, "topics?search=consumer&internal=true", "kind")?, json!(["internal"]));
    assert_eq!(each(&api, "groups?topic=b", "name")?, json!(["of b/é"]));
    assert_eq!(api.get("groups/of b%2F%C3%A9")?["lag"], 4);

    let first = api.get("topics?limit=2")?;
    client.delete("a")?;
    let rest = format!("topics?limit=2&cursor={}", first["next"].as_str().unwrap_or_default());
    assert_eq!((&first["total"], each(&api, &rest, "name")?), (&json!(4), json!(["b", "c"])));
    Ok(())
}

#[test]
fn a_group_is_shown_rewound_and_deleted_through_any_broker() -> Result<()> {
    let cluster = running(3, &["offsets.topic.num.partitions=3"])?;
    let client = cluster.client();
    client.create(NewTopic::new("orders", 1))?;
    client.append(
        "orders",
        0,
        Batch::timed((0..10).map(|step| (batch::now_ms() - 1000 * (10 - step), "x"))),
    )?;
    for id in 0..3 {
        let (api, name) = (cluster[id].api(), "billing");
        let mut group = Group::find(&client, name, "orders")?;
        group.commit(&Membership::outsider(), 0, 6)?;
        let shown = api.get("groups/billing")?;
        assert_eq!(
            json!([shown["name"], shown["lag"], shown["cause"]["kind"]]),
            json!([name, 4, "no-members"])
        );
        assert_eq!(api.all("groups/billing/history")?.last().map(|it| &it["lag"]), Some(&json!(4.0)));
        assert_eq!(api.get("overview")?["furthest_behind"][0]["name"], name);
        let fate =
            |offset| each(&api, &format!("topics/orders/partitions/0/records/{offset}/groups"), "fate");
        assert_eq!([fate(5)?, fate(6)?], [json!(["read"]), json!(["unread"])]);

        let rewind = |order| api.call("POST groups/billing/rewind", order);
        let preview = rewind(json!({"to": "earliest", "dry_run": true}))?;
        assert_eq!(
            json!([preview["items"][0]["from"], preview["items"][0]["to"], group.offsets()?[&0]]),
            json!([6, 0, 6])
        );
        let once = json!({"to": {"offset": 2}, "id": format!("try {id}")});
        assert_eq!([&rewind(once.clone())?["is_repeated"], &rewind(once)?["is_repeated"]], [false, true]);
        assert_eq!(each(&api, "groups/billing/partitions", "committed")?, json!([2]));
        api.refuses("POST groups/billing/rewind", json!({"to": {"time": "yesterday"}}), 422, "not a time")?;

        api.refuses("DELETE groups/billing?topic=", NONE, 404, "name")?;
        api.call("DELETE groups/billing", NONE)?;
        api.refuses("GET groups/billing", NONE, 404, "does not exist")?;
        api.refuses("DELETE groups/billing", NONE, 404, "does not exist")?;
    }
    let _member = Group::find(&client, "busy", "orders")?.join(5, 60_000)?;
    cluster[0].api().refuses("DELETE groups/busy", NONE, 409, "has members")
}

#[test]
fn the_overview_names_a_dead_broker_and_what_it_leaves_behind() -> Result<()> {
    let mut cluster = running(3, &[])?;
    cluster.client().create(NewTopic::on("lonely", &[2]))?;
    cluster.wait_for_voters()?;
    let api = cluster[0].api();
    let wait_for = |kinds: &[&str]| {
        wait::until("the overview's problems", || {
            let overview = api.get("overview")?;
            let found = Vec::from_iter(items(&overview["problems"]).map(|it| it["kind"].clone()));
            ensure!(
                kinds.iter().all(|kind| found.contains(&json!(kind))) && kinds.is_empty() == found.is_empty(),
                "{overview}"
            );
            Ok(())
        })
    };
    wait_for(&[])?;
    assert!(api.all("brokers")?.iter().all(|it| it["disk_free_bytes"].as_u64() > Some(0)));
    let id = api
        .all("brokers/2/configs")?
        .into_iter()
        .find(|it| it["name"] == "node.id" || it["name"] == "broker.id");
    assert_eq!(id.map(|it| it["value"].clone()), Some(json!("2")));
    cluster[2].kill()?;
    wait_for(&["broker-down", "offline"])?;
    api.refuses("GET brokers/2/configs", NONE, 503, "broker 2")?;
    api.refuses("GET topics/lonely/records", NONE, 503, "partition 0")?;
    cluster.start()?;
    wait_for(&[])
}

#[test]
fn what_a_resource_manages_is_marked_and_left_alone() -> Result<()> {
    let cluster = running(1, &[])?;
    cluster.client().create(NewTopic::new("owned", 1))?;
    claim_for_shop(&cluster[0])?;
    let api = cluster[0].api();
    wait_for_each(
        &api,
        "topics",
        "managed_by",
        json!([{"kind": "Topic", "namespace": "shop", "name": "mine"}]),
    )?;
    for (line, body) in [
        ("DELETE topics/owned", NONE),
        ("PATCH topics/owned", json!({"partitions": 2})),
        ("PATCH topics/owned/configs", json!({"configs": {"retention.ms": 1}})),
        ("PATCH groups/owned/configs", json!({"configs": {}})),
        ("PUT users/owned/password", json!({"password": "another-one"})),
        ("PATCH quotas", json!({"user": {"name": "owned"}, "produce_bytes_per_second": null})),
    ] {
        api.refuses(line, body, 409, "shop/mine manages")?;
    }
    api.call("POST topics/owned/records", json!({"records": [{"value": "still writable"}]})).map(drop)
}
