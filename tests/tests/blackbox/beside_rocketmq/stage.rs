//! A topic and groups for each script, made alike on both systems: [`Stage`].

use std::fs;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use tailrace_tests::batch::now_ms;
use tailrace_tests::rocketmq::{Ask, Caller, Session, run};
use tailrace_tests::{Cluster, NewTopic, log_dir, wait};

use crate::clients::printed;
use crate::clients::rocketmq::begin_at_the_start;

const QUEUES: i32 = 2;
/// Of a group that is `impatient`.
const DELIVERIES: u8 = 3;
const PAUSE_MS: u64 = 1000;

#[derive(Clone, Copy)]
pub struct Needs {
    /// The type of its topic's messages. With `FIFO` its groups are ordered too.
    pub kind: &'static str,
    pub groups: usize,
    /// Whether its first group soon gives a message up.
    pub is_impatient: bool,
}

impl Needs {
    pub const fn topic(kind: &'static str) -> Needs {
        Needs { kind, groups: 2, is_impatient: false }
    }
}

pub struct Stage {
    pub endpoint: String,
    pub topic: String,
}

impl Stage {
    /// The time keeps it apart from earlier runs.
    fn new(endpoint: &str, script: &str) -> Stage {
        Stage { endpoint: endpoint.into(), topic: format!("{}-{}", script.replace(' ', "-"), now_ms()) }
    }

    pub fn group(&self, number: usize) -> String {
        format!("{}-{number}", self.topic)
    }

    pub fn caller(&self) -> Caller {
        Caller::new(&self.endpoint)
    }

    pub fn ask(&self, group: usize) -> Ask {
        Ask::new(&self.group(group), &self.topic)
    }

    /// RocketMQ serves a consumer only while it has a stream.
    pub fn consumer(&self, ask: &Ask) -> Result<(Caller, Session)> {
        let caller = self.caller();
        run(caller.subscribe(ask)).map(|session| (caller, session))
    }
}

pub fn set_tailrace(cluster: &Cluster, scripts: &[(&str, &Needs)]) -> Result<Vec<Stage>> {
    let (client, mut stages) = (cluster.client(), Vec::new());
    for (script, needs) in scripts {
        let stage = Stage::new(&cluster[0].ports.rocketmq, script);
        client.create(NewTopic::new(&stage.topic, QUEUES).replicas(1))?;
        for group in (0..needs.groups).filter(|_| needs.kind == "FIFO") {
            client.configure_group(&stage.group(group), &[("tailrace.share.ordering", "key")])?;
        }
        // As RocketMQ's groups do on a young topic. The second is left as it is, to show that difference.
        begin_at_the_start(cluster, &[&stage.group(0)])?;
        if needs.is_impatient {
            let [limit, pause] = [DELIVERIES.to_string(), PAUSE_MS.to_string()];
            let configs = [("share.delivery.count.limit", &*limit), ("tailrace.share.backoff.ms", &*pause)];
            client.configure_group(&stage.group(0), &configs)?;
        }
        stages.push(stage);
    }
    Ok(stages)
}

/// `admin` is a shell command that runs `mqadmin`.
pub fn set_rocketmq(endpoint: &str, admin: &str, scripts: &[(&str, &Needs)]) -> Result<Vec<Stage>> {
    let (mut topics, mut groups, mut stages) = (Vec::new(), Vec::new(), Vec::new());
    let topic = |name: &str, kind: &str, queues: i32| {
        let attributes = json!({"+message.type": kind});
        json!({"topicName": name, "readQueueNums": queues, "writeQueueNums": queues, "attributes": attributes})
    };
    for (script, needs) in scripts {
        let stage = Stage::new(endpoint, script);
        for number in 0..needs.groups {
            let mut group =
                json!({"groupName": stage.group(number), "consumeMessageOrderly": needs.kind == "FIFO"});
            if needs.is_impatient && number == 0 {
                group["retryMaxTimes"] = json!(DELIVERIES - 1);
                group["groupRetryPolicy"] =
                    json!({"type": "CUSTOMIZED", "customizedRetryPolicy": {"next": [PAUSE_MS]}});
                // Otherwise it is made with its first letter.
                topics.push(topic(&format!("%DLQ%{}", stage.group(0)), "NORMAL", 1));
            }
            groups.push(group);
        }
        topics.push(topic(&stage.topic, needs.kind, QUEUES));
        stages.push(stage);
    }
    for (command, list) in [("updateSubGroupList", groups), ("updateTopicList", topics)] {
        let file = log_dir()?.join(format!("{command}.json"));
        fs::write(&file, Value::from(list).to_string())?;
        let line = format!(r#"{admin} {command} -c DefaultCluster -f "$0""#);
        printed(Command::new("sh").args(["-c", &line]).arg(file))?;
    }
    for stage in &stages {
        wait::until("the topic's route", || run(stage.caller().route(&stage.topic)))?;
    }
    Ok(stages)
}
