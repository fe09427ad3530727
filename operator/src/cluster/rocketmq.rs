//! Whether the brokers open the port for RocketMQ's clients, and where the status says that it is.

use serde_json::Value;
use tailrace_metadata::access_keys::ROCKETMQ_FORMAT;

use super::names::{self, ROCKETMQ_PORT};
use super::network::Listeners;
use super::objects::Kind;
use super::observe::Observed;
use super::plan::Plan;
use crate::conditions::Condition;
use crate::resources::{Cluster, Key};
use crate::{Environment, bare_keys};

pub const FLAG: &str = "--rocketmq-listen";
/// Of the container's port. A Service that targets it by name leaves out the pods that lack it.
pub const PORT_NAME: &str = "rocketmq";

pub fn decide(cluster: &Cluster, observed: &Observed, environment: &Environment, plan: &mut Plan) {
    if cluster.spec.rocketmq.is_none() {
        plan.unapplied.extend(check_not_bare(cluster).err());
        return;
    }
    match check_brokers(cluster, observed) {
        Ok(()) => plan.opens_rocketmq = true,
        Err(why) => plan.unapplied.push(why),
    }
    let is_served = observed.pods.values().any(|pod| pod.listeners.rocketmq);
    plan.rocketmq_endpoint = is_served.then(|| names::rocketmq_endpoint(cluster, environment));
}

/// An earlier release would stop at the flag. The format shows that none runs, and that none can come back.
fn check_brokers(cluster: &Cluster, observed: &Observed) -> Result<(), Condition> {
    let closed =
        |reason, why: &str| Err(Condition::no(reason, format!("port {ROCKETMQ_PORT} is closed: {why}")));
    let needs = format!("spec.rocketmq needs format {ROCKETMQ_FORMAT}");
    match observed.metadata().map(|metadata| &metadata.image).filter(|image| !image.brokers.is_empty()) {
        Some(image) if image.format() >= ROCKETMQ_FORMAT => Ok(()),
        Some(image) if image.available_format() >= ROCKETMQ_FORMAT => closed(
            "NotFinalized",
            &format!("{needs}; to finalize the upgrade, set spec.format to {}", image.available_format()),
        ),
        Some(_) => closed("ImageTooOld", &format!("{needs}, which the brokers' image lacks; upgrade it")),
        None if observed.pods.values().any(|pod| pod.refuses_rocketmq) => {
            closed("ImageTooOld", &format!("the brokers' image has no {FLAG}; upgrade it"))
        }
        // A new cluster starts with the port, and an outage changes no pod.
        None if template(cluster, observed).is_none_or(|listeners| listeners.rocketmq) => Ok(()),
        None => closed("WaitingForController", "the brokers have yet to tell their format"),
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
pub fn is_external(cluster: &Cluster, observed: &Observed) -> bool {
    let mut all = observed.pods.values().map(|pod| pod.listeners).chain(template(cluster, observed));
    let asked = cluster.spec.external.as_ref().filter(|_| cluster.spec.rocketmq.is_some());
    asked.is_some_and(|external| external.insecure || all.all(|it| it.logins || !it.rocketmq))
}

/// `rocketmq:` with nothing after it looks like a wish for it, and is stored as none.
pub fn check_not_bare(resource: &(impl kube::Resource + serde::Serialize)) -> Result<(), Condition> {
    match bare_keys::of(resource).iter().any(|path| path == "rocketmq") {
        true => Err(Condition::no(
            "InvalidSpec",
            "spec.rocketmq was applied with no value; write `rocketmq: {}`, or leave it out",
        )),
        false => Ok(()),
    }
}
