//! The ports that a field of the spec opens, on the bootstrap Service: [`OptionalPort`].

use serde_json::{Value, json};
use tailrace_metadata::access_keys::ROCKETMQ_FORMAT;

use super::names::{self, CONSOLE_PORT, ROCKETMQ_PORT};
use super::network::Listeners;
use super::objects::Kind;
use super::observe::Observed;
use super::plan::Plan;
use crate::conditions::Condition;
use crate::resources::{Cluster, Key};
use crate::{Environment, bare_keys};

/// That of the first release that has both.
const FORMAT: u16 = ROCKETMQ_FORMAT;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OptionalPort {
    /// Of the spec's field, and of the container's port. A Service that targets it by name leaves out the pods that lack it.
    pub name: &'static str,
    pub flag: &'static str,
    pub number: u16,
}

pub const ROCKETMQ: OptionalPort =
    OptionalPort { name: "rocketmq", flag: "--rocketmq-listen", number: ROCKETMQ_PORT };
pub const CONSOLE: OptionalPort =
    OptionalPort { name: "console", flag: "--http-listen", number: CONSOLE_PORT };
pub const ALL: [OptionalPort; 2] = [ROCKETMQ, CONSOLE];

pub fn decide(cluster: &Cluster, observed: &Observed, environment: &Environment, plan: &mut Plan) {
    for port in ALL {
        match Listeners::asked(cluster).has(port).then(|| port.check_brokers(cluster, observed)) {
            Some(Ok(())) => plan.optional_ports.push(port),
            Some(Err(why)) => plan.unapplied.push(why),
            None => plan.unapplied.extend(port.check_not_bare(cluster).err()),
        }
    }
    let served = |port| {
        observed
            .pods
            .values()
            .map(|pod| pod.listeners)
            .find(|it| it.has(port) && Listeners::asked(cluster).has(port))
    };
    plan.rocketmq_endpoint = served(ROCKETMQ).map(|_| names::rocketmq_endpoint(cluster, environment));
    let host = names::bootstrap_host(cluster, environment);
    plan.console_url = served(CONSOLE)
        .map(|it| format!("{}://{host}:{CONSOLE_PORT}", if it.tls { "https" } else { "http" }));
}

impl OptionalPort {
    /// Any broker answers for all, so only the bootstrap Services have it.
    pub fn of_service(self) -> Value {
        json!({"name": self.name, "port": self.number, "targetPort": self.name})
    }

    /// An earlier release would stop at the flag. The format shows that none runs, and that none can come back.
    fn check_brokers(self, cluster: &Cluster, observed: &Observed) -> Result<(), Condition> {
        let OptionalPort { name, flag, number } = self;
        let closed =
            |reason, why: &str| Err(Condition::no(reason, format!("port {number} is closed: {why}")));
        let needs = format!("spec.{name} needs format {FORMAT}");
        match observed.metadata().map(|metadata| &metadata.image).filter(|image| !image.brokers.is_empty()) {
            Some(image) if image.format() >= FORMAT => Ok(()),
            Some(image) if image.available_format() >= FORMAT => closed(
                "NotFinalized",
                &format!("{needs}; to finalize the upgrade, set spec.format to {}", image.available_format()),
            ),
            Some(_) => closed("ImageTooOld", &format!("{needs}, which the brokers' image lacks; upgrade it")),
            None if observed.pods.values().any(|pod| pod.refuses_optional_ports) => {
                closed("ImageTooOld", &format!("the brokers' image has no {flag}; upgrade it"))
            }
            // A new cluster starts with the port, and an outage changes no pod.
            None if template(cluster, observed).is_none_or(|listeners| listeners.has(self)) => Ok(()),
            None => closed("WaitingForController", "the brokers have yet to tell their format"),
        }
    }

    /// A field with nothing after it looks like a wish for the port, and is stored as none.
    pub fn check_not_bare(
        self,
        resource: &(impl kube::Resource + serde::Serialize),
    ) -> Result<(), Condition> {
        let name = self.name;
        match bare_keys::of(resource).iter().any(|path| path == name) {
            true => Err(Condition::no(
                "InvalidSpec",
                format!("spec.{name} was applied with no value; write `{name}: {{}}`, or leave it out"),
            )),
            false => Ok(()),
        }
    }
}

/// Those of the pods that the StatefulSet would make now.
fn template(cluster: &Cluster, observed: &Observed) -> Option<Listeners> {
    let set = observed.object(Kind::StatefulSet, &Key::of(cluster).name)?;
    let containers = set["spec"]["template"]["spec"]["containers"].as_array()?;
    let arguments = containers.iter().find(|it| it["name"] == names::CONTAINER)?["args"].as_array()?;
    Some(Listeners::of(&Vec::from_iter(arguments.iter().filter_map(Value::as_str).map(String::from))))
}

/// Clients outside share the port with those inside, so it waits for the last pod that takes them with no login.
pub fn is_rocketmq_external(cluster: &Cluster, observed: &Observed) -> bool {
    let mut all = observed.pods.values().map(|pod| pod.listeners).chain(template(cluster, observed));
    let asked = cluster.spec.external.as_ref().filter(|_| cluster.spec.rocketmq.is_some());
    asked.is_some_and(|external| external.insecure || all.all(|it| it.logins || !it.rocketmq))
}

/// The names that the console answers to, each with its port. `NAME.NAMESPACE` is not among them, since a stranger
/// may own that name on the internet.
pub fn console_addresses(cluster: &Cluster, environment: &Environment) -> String {
    let key = Key::of(cluster);
    let domains = [environment.domain.as_deref().or(Some("cluster.local")), None];
    let inside = domains
        .map(|domain| names::client_host(&key, &key.name, domain))
        .into_iter()
        .chain([key.name.clone()]);
    let outside =
        cluster.spec.console.iter().flat_map(|console| &console.hosts).map(|host| format!("{host}:443"));
    Vec::from_iter(outside.chain(inside.map(|host| format!("{host}:{CONSOLE_PORT}")))).join(",")
}
