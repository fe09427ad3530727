//! A User's plan, carried out by the controller's real rules.

mod access_keys;

use k8s_openapi::api::core::v1::Secret;
use kube::core::cel::{validate_cel, validate_cel_update};
use serde_json::{Value, json};
use tailrace_metadata::acls::{Acl, Kind, Operation, Pattern, Permission};
use tailrace_metadata::owners::{Owned, Owner};
use tailrace_metadata::quotas::Flow;
use tailrace_metadata::{Command, Layout, NewTopic, Rack, views};

use super::access::{live_acls, live_rates};
use super::owners::Entry;
use super::plan::{Observed, Plan, Secrets, is_upheld, plan, revocation};
use crate::admin_client::Change;
use crate::conditions::Condition;
use crate::fixtures::{Brokers, cluster, resource};
use crate::login::credential_change;
use crate::resources::{Cluster, KafkaResource, Key, User};
use crate::{Environment, secrets};

struct World {
    cluster: Cluster,
    brokers: Brokers,
    entry: Option<Entry>,
    secrets: Secrets,
}

fn secret(key: &str, value: &str) -> Option<Secret> {
    Some(secrets::holding(secrets::files([(key, value.into())]), None, "given".into(), Default::default()))
}

fn guest(name: &str, mut spec: Value) -> User {
    spec["cluster"] = "data/demo".into();
    let mut user: User = resource(name, spec);
    user.metadata.namespace = Some("shop".into());
    user
}

impl World {
    fn new(mut spec: Value) -> World {
        spec["security"] = json!({"authentication": {}});
        World {
            cluster: cluster(spec),
            brokers: Brokers::racked(3),
            entry: None,
            secrets: Secrets::default(),
        }
    }

    fn plan(&self, user: &User) -> Result<Plan, Condition> {
        let passwords = self.secrets.passwords(user).into_iter();
        let matching = passwords.map(|it| (it.into(), self.brokers.matching(user.kafka_name(), it)));
        let observed = Observed {
            cluster: &self.cluster,
            image: &self.brokers.redacted(),
            entry: self.entry.as_ref(),
            secrets: &self.secrets,
            matching: &matching.collect(),
            environment: &Environment::default(),
        };
        plan(user, &observed)
    }

    /// Applies the plan until it has no work, and returns its condition.
    fn settle(&mut self, user: &User) -> Condition {
        for _ in 0..3 {
            let plan = match self.plan(user) {
                Ok(plan) if plan.has_work() => plan,
                Ok(plan) => return plan.condition,
                Err(condition) => return condition,
            };
            self.entry = plan.entry.or(self.entry.take());
            self.secrets.own = plan.secret.or(self.secrets.own.take());
            plan.commands
                .iter()
                .chain(&plan.credentials)
                .for_each(|(command, _)| _ = self.brokers.submit(command).unwrap());
        }
        panic!("the plan never comes to rest");
    }

    /// As the sweep does once the resource is gone.
    fn revoke(&mut self) {
        let entry = self.entry.take().unwrap();
        for command in revocation(&entry, &Key::of(&self.cluster), &self.brokers.redacted()) {
            self.brokers.submit(&command).unwrap();
        }
    }

    fn file(&self, name: &str) -> &str {
        str::from_utf8(secrets::file(self.secrets.own.as_ref().unwrap(), name).unwrap()).unwrap()
    }

    fn takes(&self, user: &str, password: &str) -> bool {
        credential_change(user, password, &self.brokers.matching(user, password)).is_none()
    }

    fn acls(&self, user: &str) -> Vec<String> {
        let show = |it: &Acl| format!("{:?} {:?} {:?} {}", it.operation, it.kind, it.pattern, it.name);
        live_acls(user, &self.brokers.redacted()).iter().map(show).collect()
    }

    fn grant_by_hand(&mut self, user: &str) {
        let acl = Acl::allowing(user, Operation::All, Kind::Topic, Pattern::Literal, "payroll");
        self.brokers.submit(&Command::AlterAcls { add: vec![acl], remove: vec![] }).unwrap();
    }
}

#[test]
fn a_user_gets_what_its_spec_says_and_loses_it_with_the_resource() {
    let mut world = World::new(json!({}));
    let mut billing: User = serde_saphyr::from_str(include_str!("../../../../examples/user.yaml")).unwrap();
    billing.metadata.namespace = Some("data".into());
    validate_cel(&billing).unwrap();
    world.grant_by_hand("billing");
    let before = Ok(world.brokers.metadata());
    assert_eq!(world.settle(&billing).reason, "Applied");
    let granted =
        ["Read Topic Literal orders", "Write Topic Prefixed invoices.", "Read Group Literal billing"];
    assert_eq!(world.acls("billing"), granted);
    assert_eq!(live_rates("billing", &world.brokers.redacted()), [(Flow::Produce, 10 << 20)].into());
    let password = world.file("password").to_owned();
    assert!(password.len() == 32 && world.takes("billing", &password) && !world.takes("billing", "other"));
    assert_eq!(
        Change::between(Some(&before), &Ok(world.brokers.metadata())).users,
        ["billing".into()].into()
    );

    assert!(is_upheld(world.entry.as_ref().unwrap(), Some(&billing), &world.cluster));
    world.revoke();
    let image = &world.brokers.image;
    assert!(image.users().is_empty() && image.acls().iter().next().is_none() && image.quotas().is_empty());
    world.settle(&billing);
    assert!(world.takes("billing", &password), "the Secret's password is found again");

    // Fields that leave the spec are undone once, and are then left to others.
    let bare: User = resource("billing", json!({}));
    world.settle(&bare);
    assert!(world.acls("billing").is_empty() && world.brokers.image.quotas().is_empty());
    world.grant_by_hand("billing");
    world.settle(&bare);
    assert_eq!(world.acls("billing"), ["All Topic Literal payroll"]);
}

#[test]
fn a_given_password_is_escaped_and_a_bad_one_is_never_quoted() {
    let mut world = World::new(json!({}));
    world.cluster.spec.security = serde_json::from_value(json!({"tls": {}, "authentication": {}})).unwrap();
    let access = json!([{"topic": "orders", "allow": ["Read"]}]);
    let mut billing: User = resource("billing", json!({"passwordFrom": {"name": "given"}, "access": access}));
    assert_eq!(world.settle(&billing).reason, "WaitingForSecret");
    let password = r#" a"; b\ #é"#;
    (world.secrets.source, world.secrets.trust) = (secret("password", password), secret("ca.crt", "A\nB\n"));
    world.settle(&billing);
    assert!(world.takes("billing", password) && world.file("client.properties").is_ascii());
    let module = "org.apache.kafka.common.security.scram.ScramLoginModule";
    assert_eq!(
        json!(java_properties::read(world.file("client.properties").as_bytes()).unwrap()),
        json!({
            "bootstrap.servers": "demo.data.svc:9094",
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.jaas.config": format!(r#"{module} required username="billing" password=" a\"; b\\ #é";"#),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.certificates": "A\nB",
        })
    );

    (world.secrets.source, billing.spec.access) = (secret("password", "hunter2\n"), Some(vec![]));
    let condition = world.settle(&billing);
    assert!(condition.reason == "InvalidPassword" && !condition.message.contains("hunter2"), "{condition:?}");
    assert!(world.takes("billing", password) && world.acls("billing").is_empty());
}

#[test]
fn no_name_or_secret_that_is_someone_elses_is_taken() {
    let spec =
        json!({"allowedNamespaces": [{"name": "shop"}], "config": {"super.users": "User:a; User:root"}});
    let mut world = World::new(spec);
    world.brokers.submit(&credential_change("manual", "kept", &Default::default()).unwrap()).unwrap();
    world.grant_by_hand("granted");
    for name in ["manual", "granted", "root"] {
        assert_eq!(world.settle(&guest(name, json!({}))).reason, "Conflict", "{name}");
    }
    assert_eq!(world.settle(&resource("tailrace-admin", json!({}))).reason, "NotAllowed");
    world.secrets.own = secret("password", "theirs");
    assert_eq!(world.settle(&resource("billing", json!({}))).reason, "NameTaken");
    assert!(world.entry.is_none() && world.takes("manual", "kept") && world.brokers.image.users().len() == 1);

    world.secrets.own = None;
    assert_eq!(world.settle(&guest("billing", json!({}))).reason, "Applied");
    world.entry = None;
    assert_eq!(world.settle(&guest("billing", json!({}))).reason, "Applied", "it knows the password");
    assert!(world.settle(&resource("billing", json!({}))).message.contains("User shop/billing already"));
}

#[test]
fn a_prefix_confines_names_and_grants_even_afterwards() {
    let allowing = |prefix: &str| json!({"allowedNamespaces": [{"name": "shop", "prefix": prefix}]});
    let mut world = World::new(allowing("shop."));
    assert_eq!(world.settle(&guest("billing", json!({}))).reason, "NotAllowed");
    let beyond = [
        json!({"topic": "*"}),
        json!({"topic": "dlq.bank"}),
        json!({"topicPrefix": "shop"}),
        json!({"group": "billing"}),
        json!({"transactionalIdPrefix": "s"}),
        json!({"cluster": true}),
    ];
    for mut access in beyond {
        access["allow"] = json!(["All"]);
        assert_eq!(world.settle(&guest("shop.a.app", json!({"access": [access]}))).reason, "NotAllowed");
    }
    assert!(world.entry.is_none() && world.secrets.own.is_none());

    let reads = ["shop.a.orders", "dlq.shop.b"].map(|topic| json!({"topic": topic, "allow": ["Read"]}));
    let app = guest("shop.a.app", json!({"access": reads}));
    assert_eq!((world.settle(&app).reason, world.acls("shop.a.app").len()), ("Applied", 2));
    world.cluster = World::new(allowing("shop.a.")).cluster;
    assert_eq!(world.settle(&app).reason, "NotAllowed");
    assert_eq!(world.acls("shop.a.app"), ["Read Topic Literal shop.a.orders"]);
    assert!(!is_upheld(world.entry.as_ref().unwrap(), None, &cluster(allowing("shop.b."))));
}

#[test]
fn a_spec_is_checked_and_a_certificates_subject_gets_no_password() {
    let user = |spec: Value| resource::<User>("billing", spec);
    assert!(validate_cel(&user(json!({"access": [{"allow": ["Read"]}]}))).is_err());
    assert!(
        validate_cel(&user(json!({"access": [{"topic": "a", "group": "b", "allow": ["Read"]}]}))).is_err()
    );
    let subject =
        user(json!({"userName": "CN=billing", "access": [{"cluster": true, "allow": ["Describe"]}]}));
    assert!(validate_cel(&subject).is_ok() && validate_cel_update(&subject, &user(json!({}))).is_err());

    let mut world = World::new(json!({"paused": true}));
    assert_eq!(world.settle(&subject).reason, "Paused");
    world.cluster.spec.paused = false;
    world.settle(&subject);
    assert_eq!(world.acls("CN=billing"), ["Describe Cluster Literal kafka-cluster"]);
    assert!(world.brokers.image.users().is_empty());
    assert_eq!(world.settle(&user(json!({"quotas": {"produceBytesPerSecond": 0}}))).reason, "InvalidSpec");
}

#[test]
fn a_rate_beyond_32_bits_is_read() {
    let mut world = World::new(json!({}));
    world.settle(&resource("billing", json!({"quotas": {"produceBytesPerSecond": 3_000_000_000_u64}})));
    assert_eq!(live_rates("billing", &world.brokers.redacted()), [(Flow::Produce, 3_000_000_000)].into());
}

#[test]
fn access_is_taken_away_whatever_becomes_of_the_secret() {
    let mut world = World::new(json!({}));
    let reading = |topics: &[&str]| -> User {
        let access: Vec<_> = topics.iter().map(|topic| json!({"topic": topic, "allow": ["Read"]})).collect();
        resource("billing", json!({"access": access}))
    };
    world.settle(&reading(&["orders", "payroll"]));
    let password = world.file("password").to_owned();

    // A new password waits for a Secret that may never be written. The ACLs do not.
    world.secrets.own = None;
    let plan = world.plan(&reading(&["orders"])).unwrap();
    assert!(plan.secret.is_some() && plan.credentials.len() == 1);
    plan.commands.iter().for_each(|(command, _)| _ = world.brokers.submit(command).unwrap());
    assert_eq!(world.acls("billing"), ["Read Topic Literal orders"]);

    world.secrets.failure = Some("secrets is forbidden".into());
    assert_eq!(world.settle(&reading(&[])).reason, "ApplyFailed");
    assert!(world.acls("billing").is_empty() && world.takes("billing", &password));
}

#[test]
fn a_secret_names_the_tls_port_only_once_every_broker_serves_it() {
    let (mut world, billing) = (World::new(json!({})), resource("billing", json!({})));
    world.settle(&billing);
    world.cluster.spec.security = serde_json::from_value(json!({"tls": {}, "authentication": {}})).unwrap();
    (world.secrets.trust, world.brokers.serves_tls) = (secret("ca.crt", "A\n"), true);
    for id in 0..3 {
        assert_eq!(world.settle(&billing).reason, "WaitingForCluster");
        assert!(world.file("client.properties").contains("9092"));
        world.brokers.start(id, Rack::Awaited);
    }
    assert_eq!(world.settle(&billing).reason, "Applied");
    assert!(world.file("client.properties").contains("9094"));
}

#[test]
fn only_a_guest_loses_acls_that_were_made_by_hand_so_that_it_can_have_its_name_again() {
    for (billing, kept) in [(resource("billing", json!({})), 1), (guest("billing", json!({})), 0)] {
        let mut world = World::new(json!({"allowedNamespaces": [{"name": "shop"}]}));
        world.settle(&billing);
        world.grant_by_hand("billing");
        world.revoke();
        assert_eq!(world.acls("billing").len(), kept);
        assert_eq!(world.settle(&billing).reason, "Applied");
    }
}

#[test]
fn an_existing_password_is_replaced_only_on_request() {
    let mut world = World::new(json!({}));
    let mut one_mechanism = tailrace_security::scram::credentials("old");
    one_mechanism.truncate(1);
    world.brokers.submit(&Command::AlterUser("billing".into(), one_mechanism)).unwrap();
    let given = json!({"passwordFrom": {"name": "given"}});
    world.secrets.source = secret("password", "other");
    for spec in [json!({}), given.clone()] {
        let condition = world.settle(&resource("billing", spec));
        assert!(
            condition.reason == "Conflict" && condition.message.contains("replacePassword"),
            "{condition:?}"
        );
    }
    assert!(world.entry.is_none() && world.secrets.own.is_none());
    assert!(
        world.plan(&resource("billing", json!({"replacePassword": true}))).unwrap().credentials[0].1.warning
    );

    world.secrets.source = secret("password", "old");
    assert_eq!(world.settle(&resource("billing", given)).reason, "Applied");
    assert!(world.takes("billing", "old"));
}

#[test]
fn an_exact_name_is_no_prefix_and_outranks_anothers() {
    let entries = json!([
        {"name": "shop", "prefixes": ["shop.", "web-"], "names": ["orders", "app"]},
        {"name": "pay", "names": ["shop.fees"]},
    ]);
    let mut world = World::new(json!({"allowedNamespaces": entries}));
    let granting = |mut access: Value| {
        access["allow"] = json!(["Read"]);
        guest("app", json!({"access": [access]}))
    };
    for access in
        [json!({"topicPrefix": "orders"}), json!({"topic": "shop.fees"}), json!({"topic": "dlq.shop.fees"})]
    {
        assert_eq!(world.settle(&granting(access)).reason, "NotAllowed");
    }
    for access in
        [json!({"topic": "orders"}), json!({"groupPrefix": "web-"}), json!({"topicPrefix": "shop."})]
    {
        assert_eq!(world.settle(&granting(access)).reason, "Applied");
    }
    let acls: Vec<_> =
        live_acls("app", &world.brokers.redacted()).into_iter().map(|it| (it.permission, it.name)).collect();
    assert_eq!(acls, [(Permission::Deny, "shop.fees".into()), (Permission::Allow, "shop.".into())]);
}

#[test]
fn a_tenants_quota_is_its_namespaces_or_less() {
    let limited = |rate: &str| json!({"allowedNamespaces": [{"name": "shop", "prefix": "a", "limits": {"produceBytesPerSecond": rate}}]});
    let mut world = World::new(limited("2k"));
    let asking = |rate: u32| guest("app", json!({"quotas": {"produceBytesPerSecond": rate}}));
    assert_eq!(world.settle(&asking(2001)).reason, "OverLimit");
    for (app, reason, rate) in [
        (guest("app", json!({})), "Applied", 2000),
        (asking(500), "Applied", 500),
        (asking(9000), "OverLimit", 2000),
    ] {
        assert_eq!(world.settle(&app).reason, reason);
        assert_eq!(live_rates("app", &world.brokers.redacted()), [(Flow::Produce, rate)].into());
    }
}

#[test]
fn a_view_closes_with_its_source_unless_the_clusters_namespace_shares_it() {
    let allowing = |names: Value| json!({"allowedNamespaces": [{"name": "shop", "prefix": "shop."}, {"name": "pay", "names": names}]});
    let mut world = World::new(allowing(json!(["ledger"])));
    world.brokers.create("shop.orders", 1, 3);
    for name in ["shop.eu", "shop.shared"] {
        let configs = [(views::SOURCE, "shop.orders"), (views::FILTER, "key = 'a'")];
        let configs = configs.map(|(name, value)| (name.into(), value.into())).into();
        let view = NewTopic {
            id: world.brokers.unused_id(),
            name: name.into(),
            layout: Layout::Assigned(vec![]),
            configs,
        };
        world.brokers.submit(&Command::CreateTopic(view)).unwrap();
    }
    let home = Owner { namespace: "data".into(), name: "shared".into(), ..Owner::default() };
    world.brokers.submit(&Command::SetOwner(Owned::Topic, "shop.shared".into(), Some(home))).unwrap();
    let app = guest("shop.app", json!({"access": [{"topicPrefix": "shop.", "allow": ["Read"]}]}));
    let denied = |world: &mut World, app: &User| {
        world.settle(app);
        let acls = live_acls("shop.app", &world.brokers.redacted()).into_iter();
        acls.filter(|it| it.permission == Permission::Deny).map(|it| it.name).collect::<Vec<_>>()
    };
    assert_eq!(denied(&mut world, &app), [""; 0]);
    world.cluster = World::new(allowing(json!(["shop.orders"]))).cluster;
    assert_eq!(denied(&mut world, &app), ["shop.eu", "shop.orders"]);
    // The source is now nobody's, and a client has made the view.
    let narrowed =
        json!({"allowedNamespaces": [{"name": "shop", "names": ["shop.app", "shop.eu", "shop.shared"]}]});
    world.cluster = World::new(narrowed).cluster;
    let access = ["shop.eu", "shop.shared"].map(|topic| json!({"topic": topic, "allow": ["Read"]}));
    assert_eq!(denied(&mut world, &guest("shop.app", json!({"access": access}))), ["shop.eu"]);
}

#[test]
fn a_schedule_topic_takes_no_writes_for_a_foreign_target_unless_the_clusters_namespace_shares_it() {
    let allowing =
        |names: Value| json!({"allowedNamespaces": [{"name": "shop", "prefix": "shop.", "names": names}]});
    let mut world = World::new(allowing(json!(["orders"])));
    for (name, target) in [("shop.timeouts", "orders"), ("shop.shared", "ledger"), ("pay.later", "ledger")] {
        world.brokers.create(name, 1, 3);
        world.brokers.set_target(name, target);
    }
    let home = Owner { namespace: "data".into(), name: "shared".into(), ..Owner::default() };
    world.brokers.submit(&Command::SetOwner(Owned::Topic, "shop.shared".into(), Some(home))).unwrap();
    let app = guest("shop.app", json!({"access": [{"topicPrefix": "shop.", "allow": ["All"]}]}));
    let denied = |world: &mut World| {
        assert_eq!(world.settle(&app).reason, "Applied");
        let acls = live_acls("shop.app", &world.brokers.redacted()).into_iter();
        let denials = acls.filter(|it| it.permission == Permission::Deny);
        denials.map(|it| format!("{:?} {}", it.operation, it.name)).collect::<Vec<_>>()
    };
    assert_eq!(denied(&mut world), [""; 0]);
    world.cluster = World::new(allowing(json!([]))).cluster;
    assert_eq!(denied(&mut world), ["Write shop.timeouts"]);
    world.brokers.set_target("shop.timeouts", "shop.orders");
    assert_eq!(denied(&mut world), [""; 0]);
    world.brokers.submit(&Command::SetOwner(Owned::Topic, "shop.shared".into(), None)).unwrap();
    assert_eq!(denied(&mut world), ["Write shop.shared"]);
}

#[test]
fn a_tenants_user_works_again_after_a_restore_with_or_without_its_secret() {
    for keeps_secret in [true, false] {
        let mut world = World::new(json!({"allowedNamespaces": [{"name": "shop", "prefix": "shop."}]}));
        let access = json!([{"topicPrefix": "shop.", "allow": ["Read"]}]);
        let mut app = guest("shop.app", json!({"access": access, "rocketmq": {}}));
        world.settle(&app);
        let owner = world.entry.take().unwrap().owner;
        world.brokers.submit(&Command::SetOwner(Owned::User, "shop.app".into(), Some(owner))).unwrap();
        let (saved, acls) = (world.brokers.image.saved(), world.acls("shop.app"));
        let (password, key) = (world.file("password").to_owned(), world.file("accessKey").to_owned());

        world.brokers = Brokers::restoring();
        world.brokers.restore(&saved, true);
        assert!(world.brokers.image.access_keys().is_empty());
        app.metadata.uid = Some("from Git".into());
        world.secrets.own.take_if(|_| !keeps_secret);
        let home = Key::of(&world.cluster);
        world.entry = super::UserOwners::InBrokers.get("shop.app", &home, &world.brokers.redacted());
        assert_eq!(world.settle(&app).reason, "RocketMqOff");
        assert!(world.takes("shop.app", world.file("password")));
        assert!(world.brokers.image.access_keys().contains_key(world.file("accessKey")));
        assert_eq!([world.file("password") == password, world.file("accessKey") == key], [keeps_secret; 2]);
        assert_eq!(world.acls("shop.app"), acls);
    }
}
