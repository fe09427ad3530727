//! The registry by which brokers decode records.

use super::*;

const URL: &str = "tailrace.schema.registry.url";

#[test]
fn the_brokers_get_the_url_and_only_the_secrets_own_keys() {
    let mut world = World::running(json!({}));
    world.edit(json!({"schemaRegistry": {"url": "https://registry:8081", "secretName": "login"}}));
    assert_eq!(world.settle(), ["StatefulSet demo", "Evict 2"]);
    let pod = world.stateful_set()["spec"]["template"]["spec"].clone();
    let named =
        |list: &Value| list.as_array().unwrap().iter().find(|it| it["name"] == "schema-registry").cloned();
    let (volume, mount) =
        (named(&pod["volumes"]).unwrap(), named(&pod["containers"][0]["volumeMounts"]).unwrap());
    assert_eq!(
        (&volume["secret"]["secretName"], &volume["secret"]["items"][2]["key"]),
        (&json!("login"), &json!("ca.crt"))
    );
    let folder = format!("tailrace.schema.registry.secret.dir={}", mount["mountPath"].as_str().unwrap());
    for setting in [format!("{URL}=https://registry:8081"), folder] {
        assert!(pod["containers"][0]["args"].as_array().unwrap().contains(&setting.into()));
    }
}

#[test]
fn a_url_that_no_broker_would_take_restarts_none() {
    for (spec, cause) in [
        (json!({"schemaRegistry": {"url": "http://registry:port"}}), "must be URLs"),
        (json!({"schemaRegistry": {"url": "http://a"}, "config": {URL: "http://b"}}), "not both"),
    ] {
        let mut world = World::running(json!({}));
        world.edit(spec);
        assert_eq!(world.settle(), NOTHING);
        world.expect("Applied", "False", "InvalidConfig", cause);
    }
}
