//! Holds Tailrace's own questions to the ACLs that Kafka's calls for the same work would need: [`Guard`].

use std::collections::BTreeSet;
use std::sync::Arc;

use tailrace_metadata::acls::Operation::{self, Alter, Describe, Read};
use tailrace_metadata::acls::{CLUSTER, Kind};
use tailrace_rpc::admin::{
    AdminRequest, DamageReport, DeadLetterReport, GroupReports, Listing, PartitionReport, Rewind, Rewound,
    Target,
};

use super::rewind;
use crate::access::Access;
use crate::broker::Broker;
use crate::queues::config_of;

pub struct Guard<'a> {
    pub broker: &'a Arc<Broker>,
    pub access: &'a Access,
}

impl Guard<'_> {
    /// Checks what the question names.
    pub fn admit(&self, ask: &AdminRequest) -> Result<(), String> {
        match ask {
            AdminRequest::TakeBack(_) | AdminRequest::Claim(_) | AdminRequest::Discard(_) => {
                self.require(Alter, Kind::Cluster, [CLUSTER])
            }
            AdminRequest::SetAside(asked) => {
                self.require(Describe, Kind::Cluster, [CLUSTER])?;
                self.require(Describe, Kind::Topic, &asked.topic)
            }
            AdminRequest::DropDamage(asked) => {
                self.require(Alter, Kind::Cluster, [CLUSTER])?;
                self.require(Operation::Delete, Kind::Topic, [&asked.topic])
            }
            AdminRequest::Brokers(_) | AdminRequest::Damage(_) => {
                self.require(Describe, Kind::Cluster, [CLUSTER])
            }
            AdminRequest::Partitions(asked) => self.require(Describe, Kind::Topic, &asked.topics),
            AdminRequest::Groups(asked) => self.require(Describe, Kind::Group, &asked.groups),
            AdminRequest::Rewind(asked) => {
                self.require(Read, Kind::Group, [&asked.group])?;
                self.require(Read, Kind::Topic, asked.named_topics())
            }
            AdminRequest::DeadLetters(asked) => self.require_letters(Describe, &asked.group),
            AdminRequest::Settle(asked) => {
                self.require_letters(Read, &asked.group)?;
                self.require(Read, Kind::Topic, [&asked.topic])
            }
        }
    }

    pub fn partitions(&self, mut all: Vec<PartitionReport>) -> Vec<PartitionReport> {
        all.retain(|report| self.sees(Kind::Topic, &report.topic));
        all.iter_mut()
            .for_each(|report| _ = report.view_of.take_if(|source| !self.sees(Kind::Topic, source)));
        all
    }

    /// The entry of a topic that the caller may not know of stays, since it takes room, but without its name.
    pub fn set_aside(&self, mut all: Listing) -> Listing {
        all.entries
            .iter_mut()
            .for_each(|it| _ = it.label.take_if(|label| !self.sees(Kind::Topic, &label.name)));
        all
    }

    pub fn damage(&self, mut all: DamageReport) -> DamageReport {
        all.places.retain(|place| self.sees(Kind::Topic, &place.topic));
        all
    }

    pub fn groups(&self, mut all: GroupReports) -> GroupReports {
        all.groups.retain(|report| self.sees(Kind::Group, &report.group));
        for report in &mut all.groups {
            report.positions.retain(|position| self.sees(Kind::Topic, &position.topic));
            report.missed.retain(|missed| self.sees(Kind::Topic, &missed.topic));
            if report.dead_letter_topic.take_if(|topic| !self.sees(Kind::Topic, topic)).is_some() {
                let hidden = |_| "the group's dead-letter topic does not take them".into();
                report.dead_letter_fault = report.dead_letter_fault.take().map(hidden);
            }
        }
        all
    }

    pub fn letters(&self, mut all: DeadLetterReport) -> DeadLetterReport {
        all.queues.retain(|queue| self.sees(Kind::Topic, &queue.topic));
        all
    }

    /// One that names no topic is tried first, since only the coordinator knows which it would move.
    pub async fn rewind(&self, mut asked: Rewind, forwarded: bool) -> Result<Rewound, String> {
        if self.access.is_checked() && asked.named_topics().next().is_none() {
            let trial = Rewind { to: Target::Earliest, partition: None, dry_run: true, ..asked.clone() };
            // Its reasons could name topics that the caller may not know of.
            let why = "the group's topics cannot be found now; name them with --topic";
            let jumps = match rewind::run(self.broker, trial, forwarded).await.map_err(|_| why)? {
                Rewound::Done(jumps) => jumps,
                Rewound::NotNow(_) => return Ok(Rewound::NotNow(why.into())),
                settled => return Ok(settled),
            };
            asked.topics = Vec::from_iter(jumps.into_iter().map(|jump| jump.topic).collect::<BTreeSet<_>>());
            self.require(Read, Kind::Topic, &asked.topics)
                .map_err(|_| "not authorized: this needs Read on every topic that the group reads")?;
        }
        rewind::run(self.broker, asked, forwarded).await
    }

    fn require_letters(&self, operation: Operation, group: &str) -> Result<(), String> {
        self.require(operation, Kind::Group, [group])?;
        self.require(operation, Kind::Topic, &config_of(&self.broker.view(), group).1.dead_letter_topic)
            .map_err(|_| format!("not authorized: this needs {operation:?} on the group's dead-letter topic"))
    }

    fn require(
        &self,
        operation: Operation,
        kind: Kind,
        names: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<(), String> {
        names.into_iter().try_for_each(|name| {
            let name = name.as_ref();
            let checked = self.access.require(self.broker, operation, kind, name);
            checked.map_err(|_| format!("not authorized: this needs {operation:?} on {kind:?} {name:?}"))
        })
    }

    fn sees(&self, kind: Kind, name: &str) -> bool {
        self.access.may(self.broker, Describe, kind, name)
    }
}
