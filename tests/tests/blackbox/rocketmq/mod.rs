//! RocketMQ's protocol, call by call. `clients::rocketmq` has its official clients.

mod consumers;
mod held;
mod logins;
mod one_system;
mod refusals;
mod tenants;

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use anyhow::{Result, ensure};
use tailrace_rig::rocketmq::proto::Message;
use tailrace_rig::rocketmq::{Ask, Caller, Code, MessageExt, code_of, run};
use tailrace_rig::{NewTopic, wait};
use tailrace_tests::{TestCluster, metrics};

const TOPIC: &str = "orders";
const GROUP: &str = "billing";
const SECOND: Duration = Duration::from_secs(1);

/// Brokers with their ports open, and [`TOPIC`].
struct Scene(TestCluster);

impl Scene {
    fn new(brokers: usize, partitions: i32, settings: &[&str]) -> Result<Scene> {
        let mut cluster = TestCluster::plan(brokers, settings)?;
        cluster.use_rocketmq();
        cluster.start()?;
        cluster.client().create(NewTopic::new(TOPIC, partitions))?;
        Ok(Scene(cluster))
    }

    fn caller(&self, broker: i32) -> Caller {
        Caller::new(&self[broker].ports.rocketmq)
    }

    /// Waits until the series that have these labels add up to this.
    fn wait_for(
        &self,
        broker: i32,
        page: &str,
        name: &str,
        labels: &[(&str, &str)],
        expected: f64,
    ) -> Result<()> {
        wait::until(&format!("{name} to be {expected}"), || {
            let values = metrics::values(&self[broker].get(page)?, name, labels)?;
            ensure!(!values.is_empty() && values.iter().sum::<f64>() == expected, "it is {values:?}");
            Ok(())
        })
    }
}

impl Deref for Scene {
    type Target = TestCluster;

    fn deref(&self) -> &TestCluster {
        &self.0
    }
}

impl DerefMut for Scene {
    fn deref_mut(&mut self) -> &mut TestCluster {
        &mut self.0
    }
}

/// Its body is its id.
fn message(id: &str) -> Message {
    Message::new(TOPIC, id, id.to_owned())
}

fn send(caller: &Caller, messages: impl IntoIterator<Item = Message>) -> Result<()> {
    run(caller.send_all(messages.into_iter().collect())).map(drop)
}

/// Has the group begin now.
fn join(caller: &Caller, ask: Ask) -> Result<Ask> {
    wait::until("the group's queues", || run(caller.receive(&Ask { wait: Duration::ZERO, ..ask.clone() })))
        .and_then(
            |early| if early.is_empty() { Ok(ask) } else { anyhow::bail!("a new group has got {early:?}") },
        )
}

/// At least so many.
fn receive(caller: &Caller, ask: &Ask, count: usize) -> Result<Vec<Message>> {
    let mut all = Vec::new();
    wait::until(&format!("{count} messages"), || {
        all.extend(run(caller.receive(ask))?);
        ensure!(all.len() >= count, "there are only {:?}", texts(&all));
        Ok(())
    })?;
    Ok(all)
}

/// Sorted.
fn texts(messages: &[Message]) -> Vec<String> {
    let mut texts = Vec::from_iter(messages.iter().map(Message::text));
    texts.sort();
    texts
}

#[track_caller]
fn assert_nothing_comes(caller: &Caller, ask: &Ask) {
    assert_eq!(texts(&run(caller.receive(ask)).unwrap()), [""; 0]);
}

#[track_caller]
fn assert_refused<T>(call: impl Future<Output = Result<T>>, code: Code, cause: &str) {
    let outcome = run(call).map(drop);
    assert!(
        code_of(&outcome) == Some(code)
            && outcome.as_ref().is_err_and(|error| error.to_string().contains(cause)),
        "{outcome:?}"
    );
}
