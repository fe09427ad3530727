//! The API server refuses bad resources itself, with no webhook.

use std::fmt::Debug;

use anyhow::Result;
use serde_json::{Value, json};

use super::{DEMO, resource};

pub fn bad_resources_are_refused() -> Result<()> {
    let open = json!({"type": "NodePort", "host": "127.0.0.1", "firstPort": 30092});
    let granting =
        |field: &str, name: &str| json!({"cluster": "demo", "access": [{field: name, "allow": ["Read"]}]});
    let allowing = |entries: Value| json!({"allowedNamespaces": entries});
    let scheduling = |target: &str, delay: &str| json!({"cluster": "demo", "schedule": {"target": target, "delay": delay}});
    for (kind, name, spec, cause) in [
        ("Cluster", "none", json!({"brokers": 0}), "spec.brokers"),
        ("Cluster", &"long".repeat(14), json!({}), "at most 52"),
        ("Cluster", "fast", json!({"moves": {"bytesPerSecond": "lots"}}), "bytesPerSecond"),
        ("Cluster", "dotted.name", json!({}), "Service"),
        ("Cluster", "vague", json!({"storage": {"size": "plenty"}}), "storage.size must be a size"),
        ("Cluster", "open", json!({"external": open}), "insecure: true"),
        (
            "Cluster",
            "plain",
            json!({"security": {"authentication": {"mechanisms": ["PLAIN"]}}}),
            "security.tls",
        ),
        ("User", "vague", json!({"cluster": "demo", "access": [{"allow": ["Read"]}]}), "exactly one of"),
        ("Topic", "homeless", json!({"partitions": 1}), "spec.cluster"),
        ("Topic", "spaced", json!({"cluster": "demo", "topicName": "a b"}), "ASCII letters"),
        (
            "Topic",
            "inner",
            json!({"cluster": "demo", "topicName": "__tailrace_timers"}),
            "belong to the brokers",
        ),
        ("Topic", "loop", scheduling("loop", "30m"), "another topic"),
        ("Topic", "spaced", scheduling("a b", "30m"), "ASCII letters"),
        ("Topic", "vague", scheduling("orders", "soon"), "spec.schedule.delay"),
        ("Topic", "distant", scheduling("orders", "104w3d1ms"), "at most 731d"),
        (
            "Topic",
            "both",
            json!({"cluster": "demo", "schedule": {"target": "a"}, "view": {"source": "b", "filter": "1 = 1"}}),
            "cannot have a schedule",
        ),
        ("Cluster", "bytes", json!({"storage": {"size": "10"}}), "at least 64Mi"),
        ("Cluster", "milli", json!({"storage": {"size": "100m"}}), "at least 64Mi"),
        ("Cluster", "milli", json!({"resources": {"limits": {"memory": "512m"}}}), "memory must be"),
        ("Cluster", "bytes", json!({"resources": {"requests": {"memory": 512}}}), "memory must be"),
        (
            "Cluster",
            "few",
            json!({"config": {"min.insync.replicas": 2, "default.replication.factor": "1"}}),
            "more than default",
        ),
        ("Cluster", "few", json!({"config": {"min.insync.replicas": 4}}), "more than brokers"),
        (
            "Topic",
            "few",
            json!({"cluster": "demo", "replicas": 2, "config": {"min.insync.replicas": "3"}}),
            "more than replicas",
        ),
        ("Cluster", "letters", allowing(json!([{"name": "a", "prefixes": ["d"]}])), "dead-letter"),
        (
            "Cluster",
            "zero",
            allowing(json!([{"name": "a", "prefix": "a.", "limits": {"maxRetention": "0d"}}])),
            "above 0",
        ),
        (
            "Cluster",
            "zero",
            allowing(json!([{"name": "a", "prefix": "a.", "limits": {"produceBytesPerSecond": 0}}])),
            "above 0",
        ),
        ("User", "starred", granting("topic", "pay.*"), "topicPrefix: pay."),
        ("User", "starred", granting("topicPrefix", "pay.*"), "with no *"),
        ("User", "starred", granting("group", "pay.*"), "groupPrefix"),
        ("User", "starred", granting("transactionalIdPrefix", "*"), "with no *"),
        ("Cluster", "all", allowing(json!([{"name": "a"}])), "needs a prefix"),
        (
            "Cluster",
            "all",
            allowing(json!([{"name": "a", "prefix": null, "unrestricted": false}])),
            "needs a prefix",
        ),
        ("Cluster", "all", allowing(json!([{"name": "a", "prefix": ""}])), "plain start"),
        ("Cluster", "all", allowing(json!([{"name": "a", "names": ["*"]}])), "a name is exact"),
        (
            "Cluster",
            "both",
            allowing(json!([{"name": "a", "prefix": "a.", "unrestricted": true}])),
            "every name",
        ),
        (
            "Cluster",
            "overlap",
            allowing(json!([{"name": "a", "prefix": "shop"}, {"name": "b", "prefix": "shop.eu"}])),
            "overlap",
        ),
        (
            "Cluster",
            "overlap",
            allowing(json!([{"name": "a", "prefix": "x.y"}, {"name": "b", "prefixes": ["x."]}])),
            "overlap",
        ),
        (
            "Cluster",
            "overlap",
            allowing(json!([{"name": "a", "prefixes": ["x."]}, {"name": "b", "prefixes": ["x."]}])),
            "overlap",
        ),
    ] {
        assert_refused(DEMO.pipe("create --dry-run=server -f -", &resource(kind, name, spec)), cause);
    }
    for (resource, spec, cause) in [
        ("trt/orders", json!({"partitions": 2}), "partitions cannot decrease"),
        ("trt/orders", json!({"cluster": "other"}), "cannot move to another cluster"),
        ("trt/orders", json!({"topicName": "other"}), "cannot be renamed"),
        ("trc/demo", json!({"storage": {"size": "1Mi"}}), "cannot shrink"),
        ("trc/demo", json!({"config": {"min.insync.replicas": 4}}), "more than brokers"),
        ("trc/demo", allowing(json!([{"name": "a"}])), "needs a prefix"),
    ] {
        let patch = json!({"spec": spec});
        assert_refused(
            DEMO.run(&format!("patch {resource} --dry-run=server --type=merge -p {patch}")),
            cause,
        );
    }
    // The most that is stated must be within what the API server spends on rules.
    for (entries, each) in [(64, 4), (32, 8)] {
        let entry = |team| json!({"name": format!("team-{team}"), "prefix": format!("{team:063}."), "prefixes": Vec::from_iter((0..each).map(|it| format!("{it}-{team:061}.")))});
        let patch = json!({"spec": allowing((0..entries).map(entry).collect())});
        DEMO.run(&format!("patch trc/demo --dry-run=server --type=merge -p {patch}"))?;
    }
    let longest = resource("Topic", "distant", scheduling("orders", "730d23h59m59s1000ms"));
    DEMO.pipe("create --dry-run=server -f -", &longest)?;
    let mistyped = json!({"cluster": "elsewhere", "partitions": 50_000});
    DEMO.apply("Topic", "typo", mistyped)?;
    DEMO.run(r#"patch trt/typo --type=merge -p {"spec":{"partitions":50}}"#)?;
    DEMO.run("delete trt/typo").map(drop)
}

#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T>, cause: &str) {
    let message = result.expect_err(cause).to_string();
    assert!(message.contains(cause), "the refusal does not say {cause:?}: {message}");
}
