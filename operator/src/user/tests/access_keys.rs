//! What a User gets for RocketMQ's clients.

use tailrace_metadata::access_keys::AccessKey;
use tailrace_security::access_key::{id_of, new_secret};

use super::*;
use crate::resources::ClusterStatus;

impl World {
    fn with_rocketmq() -> World {
        let shop = json!({"name": "shop", "prefix": "shop."});
        let bank = json!({"name": "bank", "prefix": "bank.", "names": ["shop.audit"]});
        let mut world = World::new(json!({"rocketmq": {}, "allowedNamespaces": [shop, bank]}));
        let rocketmq_endpoint = Some("demo.data.svc:8081".into());
        world.cluster.status = Some(ClusterStatus { rocketmq_endpoint, ..ClusterStatus::default() });
        world
    }

    /// The ids and the secrets that the brokers hold.
    fn keys(&self, user: &str) -> Vec<(String, String)> {
        let own = self.brokers.image.access_keys().iter().filter(|(_, key)| *key.user == *user);
        own.map(|(id, key)| (id.to_string(), key.secret.clone())).collect()
    }

    fn stored_key(&self) -> (String, String) {
        (self.file("accessKey").into(), self.file("secretKey").into())
    }

    fn add_key_by_hand(&mut self, user: &str) -> (String, String) {
        let secret = new_secret();
        let key = AccessKey { user: user.into(), secret: secret.clone() };
        self.brokers.submit(&Command::SetAccessKey(id_of(&secret), Some(key))).unwrap();
        (id_of(&secret), secret)
    }

    fn write_file(&mut self, name: &str, text: &str) {
        self.secrets
            .own
            .as_mut()
            .unwrap()
            .data
            .as_mut()
            .unwrap()
            .extend(secrets::files([(name, text.into())]));
    }
}

fn payments() -> User {
    let yaml = include_str!("../../../../examples/rocketmq.yaml").split_once("---\n").unwrap().1;
    let mut user: User = serde_saphyr::from_str(yaml).unwrap();
    user.metadata.namespace = Some("data".into());
    validate_cel(&user).map(|()| user).unwrap()
}

#[test]
fn a_key_changes_with_the_secret_and_goes_with_the_field_or_the_resource() {
    let (mut world, mut user) = (World::with_rocketmq(), payments());
    assert_eq!(world.settle(&user).reason, "Applied");
    let first = world.stored_key();
    assert_eq!(
        (world.keys("payments"), world.file("endpoints")),
        (vec![first.clone()], "demo.data.svc:8081")
    );
    assert!(!json!(world.brokers.redacted()).to_string().contains(&first.1));

    world.secrets.own = None;
    assert!(!format!("{:?}", world.plan(&user).unwrap().commands).contains(&first.1));
    world.settle(&user);
    assert!(world.keys("payments") == [world.stored_key()] && world.stored_key() != first);

    // A Secret that cannot be read revokes nothing, and holds no revocation up.
    let before = Ok(world.brokers.metadata());
    let by_hand = world.add_key_by_hand("payments");
    assert_eq!(
        Change::between(Some(&before), &Ok(world.brokers.metadata())).users,
        ["payments".into()].into()
    );
    world.secrets.failure = Some("the API server is down".into());
    world.settle(&user);
    assert_eq!(world.keys("payments").len(), 2);
    user.spec.rocketmq = None;
    world.settle(&user);
    assert_eq!(world.keys("payments"), [by_hand]);
    world.secrets.failure = None;
    world.settle(&user);
    assert!(secrets::file(world.secrets.own.as_ref().unwrap(), "secretKey").is_err());

    world.settle(&payments());
    assert_eq!(world.keys("payments").len(), 2);
    world.revoke();
    assert_eq!(world.keys("payments"), []);
}

#[test]
fn a_key_reaches_the_secret_while_tls_is_being_turned_on() {
    let mut world = World::with_rocketmq();
    world.settle(&resource("payments", json!({})));
    world.cluster.spec.security = serde_json::from_value(json!({"tls": {}, "authentication": {}})).unwrap();
    world.secrets.trust = secret("ca.crt", "an authority");
    assert_eq!(world.settle(&payments()).reason, "WaitingForCluster");
    assert_eq!(world.keys("payments"), [world.stored_key()]);
}

#[test]
fn the_status_says_why_a_key_is_of_no_use_yet() {
    let mut world = World::with_rocketmq();
    world.cluster.status = None;
    assert_eq!(world.settle(&payments()).reason, "WaitingForCluster");
    world.cluster.spec.rocketmq = None;
    assert_eq!(world.settle(&payments()).reason, "RocketMqOff");

    let mut world = World { brokers: Brokers::racked_at(3, Some(4)), ..World::with_rocketmq() };
    assert_eq!(world.settle(&payments()).reason, "NotFinalized");
    assert!(world.takes("payments", world.file("password")) && world.keys("payments").is_empty());
}

#[test]
fn a_tenant_takes_over_neither_a_user_that_has_a_key_nor_a_key() {
    let mut world = World::with_rocketmq();
    let theirs = world.add_key_by_hand("shop.old");
    assert_eq!(world.settle(&guest("shop.old", json!({}))).reason, "Conflict");
    assert_eq!(world.keys("shop.old"), [theirs]);

    world.settle(&payments());
    let (home, app) = (world.stored_key(), guest("shop.app", json!({"rocketmq": {}})));
    (world.entry, world.secrets.own) = (None, None);
    world.settle(&app);
    for (name, text) in [("accessKey", &*home.0), ("secretKey", &*home.1), ("secretKey", "weak")] {
        world.write_file(name, text);
        assert_eq!(world.settle(&app).reason, "Applied");
        assert!(world.keys("shop.app") == [world.stored_key()] && world.file(name) != text);
    }
    assert_eq!(world.keys("payments"), [home]);
}

#[test]
fn a_tenant_is_granted_its_own_dead_letters_and_no_others() {
    let reading = |kind: &str, name: &str| {
        let mut world = World::with_rocketmq();
        let user = guest("shop.app", json!({"rocketmq": {}, "access": [{kind: name, "allow": ["Read"]}]}));
        (world.settle(&user).reason, live_acls("shop.app", &world.brokers.redacted()))
    };
    assert_eq!(reading("topic", "dlq.shop.billing").0, "Applied");
    let (reason, acls) = reading("topicPrefix", "dlq.shop.");
    let denied = acls.iter().filter(|it| it.permission == Permission::Deny).map(|it| it.name.to_string());
    assert_eq!((reason, denied.collect()), ("Applied", vec!["dlq.shop.audit".to_owned()]));
    for (kind, name) in [("topic", "dlq.bank.billing"), ("topic", "dlq.shop.audit"), ("topicPrefix", "dlq.")]
    {
        assert_eq!(reading(kind, name), ("NotAllowed", Default::default()), "{name}");
    }
}
