//! The addresses that clients outside Kubernetes are told.

use super::*;

pub fn node_ports(first_port: i32) -> Value {
    json!({"external": {"type": "NodePort", "host": "127.0.0.1", "firstPort": first_port, "insecure": true}})
}

fn advertised(world: &mut World) -> Value {
    assert!(!world.settle().iter().any(|step| step.starts_with("Evict")));
    let status = world.status();
    json!([status.external_bootstrap, status.brokers[2].external])
}

#[test]
fn node_ports_follow_the_spec() {
    let mut world = World::running(node_ports(30092));
    assert_eq!(world.object(Kind::Service, "demo-2-ext")["spec"]["ports"][0]["nodePort"], 30095);
    assert_eq!(world.status().external_bootstrap.as_deref(), Some("127.0.0.1:30092"));

    let freed = ["delete demo-0-ext", "delete demo-1-ext", "delete demo-2-ext", "delete demo-ext"];
    world.edit(node_ports(30093));
    assert_eq!(world.status().external_bootstrap.as_deref(), Some("127.0.0.1:30092"));
    assert_eq!(world.apply()[..4], freed);
    assert_eq!(world.object(Kind::Service, "demo-ext")["spec"]["ports"][0]["nodePort"], 30093);
    world.edit(json!({}));
    assert_eq!(world.apply(), [&freed[..], &["NetworkPolicy demo", "StatefulSet demo"]].concat());
}

#[test]
fn a_new_address_takes_no_restart_and_outlasts_one() {
    let mut world = World::running(node_ports(30092));
    assert_eq!(advertised(&mut world), json!(["127.0.0.1:30092", "127.0.0.1:30095"]));
    world.edit(json!({"external": {"type": "NodePort", "firstPort": 31000, "insecure": true}}));
    assert_eq!(advertised(&mut world), json!(["192.0.2.0:31000", "192.0.2.2:31003"]));
    world.start_broker(2);
    assert_eq!(world.plan().commands, []);

    world.edit(json!({"external": {"type": "LoadBalancer", "insecure": true}}));
    world.settle();
    for name in ["demo-ext", "demo-1-ext", "demo-2-ext"] {
        world.object(Kind::Service, name)["status"] =
            json!({"loadBalancer": {"ingress": [{"ip": "2001:db8::1"}]}});
    }
    assert_eq!(advertised(&mut world), json!(["[2001:db8::1]:9095", "[2001:db8::1]:9095"]));
    world.expect("Ready", "False", "WaitingForAddress", "yet: demo-0-ext;");
    world.edit(json!({"external": {"type": "LoadBalancer", "host": "k-{id}.test", "insecure": true}}));
    assert_eq!(advertised(&mut world), json!(["k-bootstrap.test:9095", "k-2.test:9095"]));
}

#[test]
fn a_dual_stack_node_is_advertised_in_the_family_of_the_service() {
    let mut world =
        World::running(json!({"external": {"type": "NodePort", "firstPort": 31000, "insecure": true}}));
    world.pod(2).node.as_mut().unwrap().addresses.insert(0, "2001:db8::2".into());
    for (family, expected) in [("IPv4", "192.0.2.2:31003"), ("IPv6", "[2001:db8::2]:31003")] {
        world.object(Kind::Service, "demo-2-ext")["spec"]["ipFamilies"] = json!([family]);
        assert_eq!(advertised(&mut world)[1], expected);
    }
}
