//! The port of the console and the HTTP API.

use super::security::secured;
use super::*;
use crate::bare_keys::LAST_APPLIED;

#[test]
fn the_field_opens_the_port_to_the_clusters_namespaces_and_its_removal_leaves_no_trace() {
    let mut world = World::running(json!({}));
    let before = world.observed.objects.clone();
    world.edit(json!({"console": {"hosts": ["mq.example.com"]}}));
    assert_eq!(world.settle(), ["Service demo", "NetworkPolicy demo", "StatefulSet demo", "Evict 2"]);
    let port = json!({"name": "console", "port": 9380, "targetPort": "console"});
    assert!(world.object(Kind::Service, "demo")["spec"]["ports"].as_array().unwrap().contains(&port));
    let names = "mq.example.com:443,demo.data.svc.cluster.local:9380,demo.data.svc:9380,demo:9380";
    assert!(world.template().contains(&format!(r#""--http-advertise","{names}""#)), "{}", world.template());
    assert_eq!((world.admitted(9380).unwrap(), world.status().console_url), (vec!["data".into()], None));
    world.restart_all();
    assert_eq!(world.status().console_url.unwrap(), "http://demo.data.svc:9380");

    world.edit(json!({}));
    world.restart_all();
    assert_eq!((&world.observed.objects, world.status().console_url), (&before, None));
    world.cluster.annotations_mut().insert(LAST_APPLIED.into(), r#"{"spec": {"console": null}}"#.into());
    world.expect("Applied", "False", "InvalidSpec", "write `console: {}`");
}

#[test]
fn with_tls_the_certificate_covers_a_forwarded_port_and_the_port_stays_inside() {
    let mut spec = secured();
    spec["console"] = json!({"hosts": ["mq.example.com"]});
    spec["external"] = json!({"type": "NodePort", "firstPort": 30092});
    let mut world = World::running(spec);
    assert_eq!(world.status().console_url.unwrap(), "https://demo.data.svc:9380");
    assert!(world.names("localhost") && world.names("mq.example.com"));
    assert!(!world.object(Kind::Service, "demo-ext").to_string().contains("9380"));
}
