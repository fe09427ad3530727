//! A Cluster's plan and status, on a small model of Kubernetes.

mod buckets;
mod certificates;
mod changes;
mod console;
mod external;
mod quorum_bootstrap;
mod recheck;
mod rocketmq;
mod rolls;
mod safeguards;
mod scaling;
mod schema_registry;
mod security;
mod spread;
mod tenants;
mod volumes;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};
use tailrace_metadata::Rack;
use tailrace_rpc::{Founding, Identity};
use tailrace_types::{BrokerId, ClusterId, DiskId};

use super::network::Listeners;
use super::objects::Kind;
use super::observe::Observed;
use super::parts::{BrokerPod, Claim, Host};
use super::plan::{Plan, Step, plan};
use super::status::status;
use super::volumes::Discard;
use crate::Environment;
use crate::conditions::find;
use crate::fixtures::{Brokers, NOW, cluster};
use crate::resources::{Cluster, ClusterStatus};

const ID: ClusterId = ClusterId(7 << 64);
const NOTHING: [&str; 0] = [];

struct World {
    cluster: Cluster,
    observed: Observed,
    brokers: Brokers,
    environment: Environment,
    now: Timestamp,
}

fn blank(id: i32) -> Identity {
    let address = format!("demo-{id}.data.svc:9093");
    Identity {
        broker: BrokerId(id),
        disk: DiskId(id as u128),
        address,
        founding: None,
        is_opening_logs: false,
        restore: None,
        report: None,
    }
}

fn founding(cluster: ClusterId) -> Founding {
    Founding::of(cluster, &[blank(0), blank(1), blank(2)]).unwrap()
}

impl World {
    fn new(spec: Value) -> World {
        let environment = Environment { broker_image: "tailrace:test".into(), ..Environment::default() };
        World {
            cluster: cluster(spec),
            observed: Observed::default(),
            brokers: Brokers::default(),
            environment,
            now: NOW,
        }
    }

    /// Three running pods with blank disks.
    fn started(spec: Value) -> World {
        let mut world = World::new(spec);
        world.apply();
        world.cluster.status = Some(world.status());
        (0..3).for_each(|id| world.start_pod(id));
        world
    }

    fn running(spec: Value) -> World {
        let mut world = World::started(spec);
        world.brokers = Brokers::racked(3);
        (0..3).for_each(|id| world.start_broker(id));
        world.settle();
        world
    }

    /// With the StatefulSet's present revision.
    fn start_pod(&mut self, id: i32) {
        let node = Host {
            rack: Some(format!("zone-{}", id % 3)),
            name: format!("node-{id}"),
            addresses: vec![format!("192.0.2.{id}")],
            ready: true,
        };
        let arguments = self.stateful_set()["spec"]["template"]["spec"]["containers"][0]["args"].clone();
        let pod = BrokerPod {
            uid: format!("{id} at {}", self.brokers.image.version),
            listeners: Listeners::of(&serde_json::from_value::<Vec<_>>(arguments).unwrap()),
            running_since: Some(NOW),
            revision: self.stateful_set()["status"]["updateRevision"].as_str().map(Into::into),
            is_scheduled: true,
            node: Some(node),
            ..BrokerPod::default()
        };
        self.observed.pods.insert(BrokerId(id), pod);
        let size = Some("10Gi".to_string());
        let claim = Claim { requested: size.clone(), capacity: size, ..Claim::default() };
        self.observed.claims.entry(BrokerId(id)).or_insert(claim);
        self.set_disk(id, None);
    }

    /// A new pod whose broker joins and becomes ready, though it may not be in sync yet.
    fn start_broker(&mut self, id: i32) {
        self.start_pod(id);
        self.set_disk(id, Some(ID));
        let safeguards = self.plan().safeguards;
        (self.claim(id).cluster_id, self.claim(id).safeguards) = (Some(ID.into()), safeguards);
        self.pod(id).ready = true;
        self.brokers.start(id, Rack::Awaited);
        self.look();
    }

    fn stop_broker(&mut self, id: i32) {
        self.observed.pods.remove(&BrokerId(id));
        self.observed.identities.remove(&BrokerId(id));
        self.brokers.fence(id);
        self.look();
    }

    fn catch_up(&mut self) {
        self.brokers.catch_up();
        self.look();
    }

    /// Brings the operator's metadata up to the controller's state.
    fn look(&mut self) {
        self.observed.last_poll = Some(Ok(self.brokers.metadata()));
        self.observed.sizes =
            self.brokers.image.live_brokers().map(|it| (it.id, Default::default())).collect();
    }

    /// Reconciles until only time can change anything. Returns the steps for Kubernetes.
    fn settle(&mut self) -> Vec<String> {
        let mut done = Vec::new();
        for _ in 0..20 {
            let (plan, status) = (self.plan(), Some(self.status()));
            if plan.steps.is_empty()
                && plan.owners.is_empty()
                && plan.commands.is_empty()
                && status == self.cluster.status
            {
                return done;
            }
            done.extend(self.apply());
            plan.owners
                .iter()
                .chain(&plan.commands)
                .for_each(|command| _ = self.brokers.submit(command).unwrap());
            self.cluster.status = status;
            self.look();
        }
        panic!("the plan never comes to rest: {:?}", self.plan());
    }

    fn pod(&mut self, id: i32) -> &mut BrokerPod {
        self.observed.pods.get_mut(&BrokerId(id)).unwrap()
    }

    fn claim(&mut self, id: i32) -> &mut Claim {
        self.observed.claims.get_mut(&BrokerId(id)).unwrap()
    }

    fn delete_claim(&mut self, id: i32) {
        self.observed.terminating_claims.extend(self.observed.claims.remove_entry(&BrokerId(id)));
    }

    fn annotate(&mut self, name: &str, value: &str) {
        self.cluster.annotations_mut().insert(format!("tailrace.dev/{name}"), value.into());
    }

    fn set_disk(&mut self, id: i32, cluster: Option<ClusterId>) {
        let identity = Identity { founding: cluster.map(founding), ..blank(id) };
        self.observed.identities.insert(BrokerId(id), Ok(identity));
    }

    fn edit(&mut self, spec: Value) {
        self.cluster.spec = cluster(spec).spec;
        self.cluster.metadata.generation = self.cluster.metadata.generation.map(|generation| generation + 1);
    }

    fn plan(&self) -> Plan {
        let password = super::security::admin_password(&self.cluster, &self.observed);
        let admin_logins = password.map(|it| self.brokers.matching(crate::login::ADMIN, it));
        plan(&self.cluster, &Observed { admin_logins, ..self.observed.clone() }, &self.environment, self.now)
    }

    /// Does as Kubernetes would, and tells what that was.
    fn apply(&mut self) -> Vec<String> {
        let Plan { steps, safeguards, .. } = self.plan();
        let done = steps.into_iter().map(|step| match step {
            Step::Renew(secret) => {
                self.observed.secrets.insert(secret.name_any(), *secret.clone());
                secret.name_any()
            }
            Step::Store(all) => {
                self.observed.secrets.extend(all.into_iter().map(|secret| (secret.name_any(), secret)));
                "certificate".to_string()
            }
            Step::Delete(kind, name) => {
                self.observed.objects.remove(&(kind, name.clone()));
                format!("delete {name}")
            }
            Step::OrphanPods => {
                self.observed.objects.remove(&(Kind::StatefulSet, "demo".into()));
                "orphan".into()
            }
            Step::Restart(restart) => {
                self.observed.terminating_claims.remove(&restart.broker);
                self.observed.pods.remove(&restart.broker);
                if self.brokers.image.is_live(restart.broker) {
                    self.stop_broker(restart.broker.0);
                }
                format!(
                    "{:?} {}{}",
                    restart.how,
                    restart.broker,
                    if restart.event.warning { "!" } else { "" }
                )
            }
            Step::GrowClaim(id, size) => {
                self.claim(id.0).requested = Some(size);
                format!("grow {id}")
            }
            Step::DeleteClaim(Discard { broker, .. }) => {
                self.claim(broker.0).replace.get_or_insert(super::volumes::TO_SPREAD.into());
                self.delete_claim(broker.0);
                format!("discard {broker}")
            }
            Step::MarkClaim(id) => {
                self.claim(id.0).safeguards = safeguards.clone();
                String::new()
            }
            Step::UnmarkClaim(id) => {
                self.claim(id.0).cluster_id = None;
                format!("unmark {id}")
            }
            Step::Apply(mut object) => {
                let revision = super::objects::digest(&object.body["spec"]["template"].to_string());
                object.body["status"] = json!({"updateRevision": revision});
                self.observed.objects.insert((object.kind, object.name.clone()), object.body);
                format!("{:?} {}", object.kind, object.name)
            }
        });
        done.filter(|step| !step.is_empty()).collect()
    }

    fn object(&mut self, kind: Kind, name: &str) -> &mut Value {
        self.observed.objects.get_mut(&(kind, name.into())).unwrap()
    }

    fn stateful_set(&mut self) -> &mut Value {
        self.object(Kind::StatefulSet, "demo")
    }

    fn status(&self) -> ClusterStatus {
        status(&self.cluster, &self.observed, &self.plan(), None, self.now)
    }

    #[track_caller]
    fn expect(&self, type_: &str, status: &str, reason: &str, phrase: &str) {
        let conditions = self.status().conditions;
        let found = find(&conditions, type_).unwrap();
        assert_eq!((&*found.status, &*found.reason), (status, reason), "{}", found.message);
        assert!(found.message.contains(phrase), "{}", found.message);
        assert_eq!(found.observed_generation, self.cluster.metadata.generation);
    }
}
