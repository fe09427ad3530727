//! Rows for what Kafka lacks: views, schedule topics, dead letters, and the questions of the `tailrace` command.

use tailrace_metadata::owners::Owned;
use tailrace_rpc::admin::{self, AbortTransaction, AdminRequest, ConfigsOf, OwnerOf, RemovalAction, Target};
use tailrace_tests::acl::Operation::*;
use tailrace_tests::{Batch, Client, NewTopic, Protocol, Session, alter_request};

use super::admin::AdminCall;
use super::administration::{create, replace};
use super::groups::{commit, start_queue};
use super::row::On::{Cluster, Group, Other, Topic, Transaction};
use super::row::{Need, Row, Subject, row};
use crate::timers::{DELAY, TARGET};

const SOURCE: &str = "tailrace.view.source";
const FILTER: &str = "tailrace.view.filter";
const LETTERS: &str = "errors.deadletterqueue.topic.name";
const COPY: &str = "errors.deadletterqueue.copy.record.enable";

pub fn rows() -> Vec<Row> {
    [views(), schedules(), dead_letters(), questions(), chores()].into_iter().flatten().collect()
}

fn views() -> Vec<Row> {
    let view = |s: &Subject| NewTopic::view(&s.other, &s.topic, "key = 'a'");
    let make =
        |admin: &Client, s: &Subject| admin.create(NewTopic::view(&s.other, &s.topic, "key = 'a'")).map(drop);
    let widens = &[Other.to(AlterConfigs), Topic.to(Read)];
    vec![
        row(&[Other.to(Create), Topic.to(Read)], move |s, _| create(view(s))).case("of a view").at(0..=4),
        row(widens, |s, _| alter_request(2, &s.other, [(FILTER, Some("key != 'a'"))]))
            .case("of a view's filter")
            .after(make),
        row(widens, |s, _| alter_request(2, &s.other, [(FILTER, None)]))
            .case("that removes a view's filter")
            .after(make),
        row(widens, |s, _| replace(2, &s.other, &[(SOURCE, &s.topic), (FILTER, "key != 'a'")]))
            .case("of a view's filter")
            .after(make),
        row(widens, |s, _| replace(2, &s.other, &[(SOURCE, &s.topic)]))
            .case("that leaves out a view's filter")
            .after(make),
    ]
}

/// The other topic is the schedule topic, since only an empty one can become that.
fn schedules() -> Vec<Row> {
    let (configures, writes) = (Other.to(AlterConfigs), Topic.to(Write));
    let aim = |s: &Subject, _| alter_request(2, &s.other, [(TARGET, Some(&*s.topic))]);
    let aim_anew = |s: &Subject, _| replace(2, &s.other, &[(TARGET, &s.topic), (DELAY, "5")]);
    let make_plain = |admin: &Client, s: &Subject| admin.create(NewTopic::new(&s.other, 1)).map(drop);
    let aim_elsewhere = |admin: &Client, s: &Subject| {
        admin.create(NewTopic::new(&s.other, 1).config(TARGET, "earlier")).map(drop)
    };
    let redirects = &[configures, writes, Other.to(Read)];
    vec![
        row(&[Other.to(Create), writes], |s, _| create(schedule(s))).case("of a schedule topic"),
        row(redirects, aim).case("that makes a schedule topic").after(make_plain),
        row(redirects, aim_anew).case("that makes a schedule topic").after(make_plain),
        row(redirects, aim).case("of a schedule topic's target").after(aim_elsewhere),
        row(redirects, aim_anew).case("of a schedule topic's target").after(aim_elsewhere),
        row(&[configures], aim).case("that keeps the target").after(make_schedule),
        row(&[configures], aim_anew).case("that keeps the target").after(make_schedule),
    ]
}

fn schedule(s: &Subject) -> NewTopic {
    NewTopic::new(&s.other, 1).config(TARGET, &s.topic)
}

fn make_schedule(admin: &Client, s: &Subject) -> anyhow::Result<()> {
    admin.create(schedule(s)).map(drop)
}

fn dead_letters() -> Vec<Row> {
    let (configures, writes, copies) = (Group.to(AlterConfigs), Other.to(Write), Cluster.to(Alter));
    vec![
        row(&[configures, writes], |s, _| {
            alter_request(32, &s.group, [(LETTERS, Some(&*s.other)), (COPY, Some("false"))])
        })
        .case("of a dead-letter topic without copies"),
        row(&[configures, writes], |s, _| replace(32, &s.group, &[(LETTERS, &s.other), (COPY, "false")]))
            .case("of a dead-letter topic without copies"),
        row(&[configures, writes, copies], |s, _| alter_request(32, &s.group, [(LETTERS, Some(&*s.other))]))
            .case("of a dead-letter topic"),
        row(&[configures, copies], |s, _| alter_request(32, &s.group, [(COPY, Some("true"))]))
            .case("that copies records"),
        row(&[configures, copies], |s, _| replace(32, &s.group, &[(COPY, " TRUE")]))
            .case("that copies records"),
        row(&[configures, writes, copies], |s, _| alter_request(32, &s.group, [(LETTERS, Some(&*s.other))]))
            .case("of the topic that records are copied to")
            .after(|admin, s| admin.configure_group(&s.group, &[(LETTERS, "dlq.earlier"), (COPY, "true")])),
    ]
}

fn questions() -> Vec<Row> {
    // The command shows a refusal's words, and has no use for codes.
    let refused = |need: Need| need.denied_as(Cluster);
    let (sees_group, sees_topic) = (Group.to(Describe).hiding(Group), Topic.to(Describe).hiding(Topic));
    let reads = &[refused(Group.to(Read)), refused(Topic.to(Read))];
    let rewind = |s: &Subject, to, topics| {
        let group = s.group.clone();
        AdminRequest::Rewind(admin::Rewind { group, id: None, to, topics, partition: None, dry_run: false })
    };
    let timers = |topics: &[&String], limit| {
        AdminRequest::Timers(admin::Timers {
            topics: topics.iter().copied().cloned().collect(),
            limit,
            ..Default::default()
        })
    };
    let name_letters = |admin: &Client, s: &Subject| {
        admin.create(NewTopic::new(&s.other, 1))?;
        admin.configure_group(&s.group, &[(LETTERS, &s.other)]).and_then(|()| start_queue(admin, s))
    };
    vec![
        ask("brokers", &[Cluster.to(Describe)], |_| AdminRequest::Brokers(admin::Brokers {})),
        ask("all partitions", &[sees_topic], |_| {
            AdminRequest::Partitions(admin::Partitions { topics: vec![] })
        }),
        ask("a topic's partitions", &[sees_topic], |s| {
            AdminRequest::Partitions(admin::Partitions { topics: vec![s.topic.clone()] })
        }),
        ask("all groups", &[sees_group, sees_topic], |_| {
            AdminRequest::Groups(admin::Groups { groups: vec![] })
        })
        .after(commit),
        ask("a group", &[sees_group, sees_topic], |s| {
            AdminRequest::Groups(admin::Groups { groups: vec![s.group.clone()] })
        })
        .after(commit),
        ask("a rewind", reads, move |s| rewind(s, Target::Earliest, vec![])).after(commit),
        ask("a rewind in a topic", reads, move |s| rewind(s, Target::Earliest, vec![s.topic.clone()])),
        ask("a rewind to offsets", reads, move |s| {
            rewind(s, Target::Offsets(vec![(s.topic.clone(), 0, 1)]), vec![])
        }),
        ask("resending", reads, |s| settle(s, admin::Action::Resend)).after(start_queue),
        ask("discarding letters", &[reads[0], reads[1], refused(Other.to(Read))], |s| {
            settle(s, admin::Action::Discard)
        })
        .after(name_letters),
        ask("a page of dead letters", &[refused(Group.to(Describe)), refused(Other.to(Read))], |s| {
            AdminRequest::Letters(admin::Letters {
                group: s.group.clone(),
                choice: Default::default(),
                limit: 1,
                from: None,
            })
        })
        .after(name_letters),
        ask("settling letters through any broker", &[reads[0], reads[1], refused(Other.to(Read))], |s| {
            let letter = admin::LetterId {
                topic: s.topic.clone(),
                topic_id: None,
                partition: 0,
                offset: 0,
                written: None,
            };
            AdminRequest::SettleLetters(admin::SettleLetters {
                group: s.group.clone(),
                action: admin::Action::Discard,
                letters: vec![letter],
            })
        })
        .after(name_letters),
        ask("all timers' counts", &[Other.to(Describe).hiding(Other)], move |_| timers(&[], 0))
            .after(make_schedule),
        ask("a topic's timers' counts", &[refused(Other.to(Describe))], move |s| timers(&[&s.other], 0))
            .after(make_schedule),
        ask(
            "a target's timers' counts",
            &[refused(Topic.to(Describe)), Other.to(Describe).hiding(Other)],
            move |s| timers(&[&s.topic], 0),
        )
        .after(make_schedule),
        ask("a topic's timers", &[refused(Other.to(Read))], move |s| timers(&[&s.other], 1))
            .after(make_schedule),
        ask("a target's timers", &[refused(Topic.to(Describe)), refused(Other.to(Read))], move |s| {
            timers(&[&s.topic], 1)
        })
        .after(make_schedule),
        ask("deciding a half message", &[refused(Topic.to(Write))], |s| {
            AdminRequest::Decide(admin::Decide {
                topic: s.topic.clone(),
                ids: vec!["1".into()],
                commit: true,
            })
        }),
        ask("a schema", &[refused(Topic.to(Read))], |s| {
            AdminRequest::Schema(admin::Schema {
                topic: s.topic.clone(),
                id: tailrace_schema::SchemaId::Number(1),
            })
        }),
        ask("what is set aside", &[Cluster.to(Describe)], |_| {
            AdminRequest::SetAside(admin::SetAside { topic: None })
        }),
        ask("what is set aside of a topic", &[Cluster.to(Describe), refused(Topic.to(Describe))], |s| {
            AdminRequest::SetAside(admin::SetAside { topic: Some(s.topic.clone()) })
        }),
        ask("taking back", &[Cluster.to(Alter)], |s| {
            AdminRequest::TakeBack(admin::TakeBack { topic: s.topic.clone(), ..Default::default() })
        }),
        ask("what is damaged", &[Cluster.to(Describe)], |_| AdminRequest::Damage(admin::Damage {})),
        ask("dropping damage", &[Cluster.to(Alter), refused(Topic.to(Delete))], |s| {
            AdminRequest::DropDamage(admin::DropDamage { topic: s.topic.clone(), partition: 0, force: false })
        }),
        ask("the backup's status", &[Cluster.to(Describe)], |_| {
            AdminRequest::BackupStatus(admin::BackupStatus {})
        }),
        ask("verifying the backup", &[Cluster.to(Alter)], |_| AdminRequest::VerifyBackup(Default::default())),
        ask("restoring a topic", &[Cluster.to(Alter), refused(Other.to(Create))], |s| {
            let (topic, new_name) = (s.topic.clone(), s.other.clone());
            AdminRequest::RestoreTopic(admin::RestoreTopic {
                topic,
                new_name,
                time_ms: None,
                validate_only: true,
            })
        }),
        ask("claiming", &[Cluster.to(Alter)], |_| AdminRequest::Claim(admin::Claim { logs: vec![] })),
        ask("discarding", &[Cluster.to(Alter)], |_| {
            AdminRequest::Discard(admin::Discard { entries: [].into() })
        }),
    ]
}

fn chores() -> Vec<Row> {
    let (refused, alters) = (|need: Need| need.denied_as(Cluster), &[Cluster.to(Alter)]);
    let delete =
        |s: &Subject, topic| AdminRequest::DeleteGroup(admin::DeleteGroup { group: s.group.clone(), topic });
    let owner = |kind, name: &String| AdminRequest::OwnerOf(OwnerOf::Named(kind, name.clone()));
    let begin = |admin: &Client, s: &Subject| {
        Session::start(admin, &s.transaction, Protocol::New, 60_000)?
            .write(&s.topic, Batch::of(["open"]), 0)
            .map(drop)
    };
    vec![
        ask("moves", &[Cluster.to(Describe)], |_| AdminRequest::Moves(admin::Moves {})),
        ask("setting replicas", alters, |s| {
            AdminRequest::SetReplicas(admin::SetReplicas {
                topic: s.topic.clone(),
                count: 1,
                validate_only: false,
            })
        }),
        ask("moving a topic", alters, |s| {
            AdminRequest::MoveTopic(admin::MoveTopic {
                topic: s.topic.clone(),
                partition: None,
                brokers: vec![0],
            })
        }),
        ask("rebalancing", alters, |_| AdminRequest::Rebalance(admin::Rebalance { at_once: 1 })),
        ask("removing a broker", alters, |_| {
            AdminRequest::RemoveBroker(admin::RemoveBroker {
                id: 7,
                action: RemovalAction::Advance { at_once: 1 },
            })
        }),
        ask("a topic's configs", &[refused(Topic.to(DescribeConfigs))], |s| {
            AdminRequest::ConfigsOf(ConfigsOf::Topic(s.topic.clone()))
        }),
        ask("a group's configs", &[refused(Group.to(DescribeConfigs))], |s| {
            AdminRequest::ConfigsOf(ConfigsOf::Group(s.group.clone()))
        }),
        ask("a broker's configs", &[Cluster.to(DescribeConfigs)], |_| {
            AdminRequest::ConfigsOf(ConfigsOf::Broker(0))
        }),
        ask("a topic's owner", &[refused(Topic.to(Describe))], move |s| owner(Owned::Topic, &s.topic)),
        ask("a group's owner", &[refused(Group.to(Describe))], move |s| owner(Owned::Group, &s.group)),
        ask("a user's owner", &[Cluster.to(Describe)], move |s| owner(Owned::User, &s.group)),
        ask("deleting a group", &[refused(Group.to(Delete))], move |s| delete(s, None)).after(commit),
        ask("deleting offsets", &[refused(Group.to(Delete)), refused(Topic.to(Read))], move |s| {
            delete(s, Some(s.topic.clone()))
        })
        .after(commit),
        ask(
            "transactions",
            &[Transaction.to(Describe).hiding(Transaction), Topic.to(Describe).hiding(Topic)],
            |_| AdminRequest::Transactions(admin::Transactions {}),
        )
        .after(begin),
        ask("aborting a transaction", &[refused(Transaction.to(Write))], |s| {
            AdminRequest::AbortTransaction(AbortTransaction::Open(s.transaction.clone()))
        })
        .after(begin),
        ask("aborting what hangs", alters, |_| {
            AdminRequest::AbortTransaction(AbortTransaction::Hanging(vec![]))
        }),
    ]
}

fn settle(s: &Subject, action: admin::Action) -> AdminRequest {
    let (group, topic) = (s.group.clone(), s.topic.clone());
    AdminRequest::Settle(admin::Settle {
        group,
        topic,
        topic_id: None,
        partition: 0,
        action,
        letters: vec![(0, None)],
    })
}

fn ask(case: &'static str, needs: &[Need], question: impl Fn(&Subject) -> AdminRequest + 'static) -> Row {
    row(needs, move |s, _| match question(s) {
        // A new kind of question stops this from compiling. Give it a row, and then list it here.
        ask @ (AdminRequest::Brokers(_)
        | AdminRequest::Partitions(_)
        | AdminRequest::Groups(_)
        | AdminRequest::Rewind(_)
        | AdminRequest::Settle(_)
        | AdminRequest::Letters(_)
        | AdminRequest::SettleLetters(_)
        | AdminRequest::SetAside(_)
        | AdminRequest::TakeBack(_)
        | AdminRequest::Claim(_)
        | AdminRequest::Damage(_)
        | AdminRequest::DropDamage(_)
        | AdminRequest::Timers(_)
        | AdminRequest::Decide(_)
        | AdminRequest::Moves(_)
        | AdminRequest::SetReplicas(_)
        | AdminRequest::MoveTopic(_)
        | AdminRequest::Rebalance(_)
        | AdminRequest::RemoveBroker(_)
        | AdminRequest::ConfigsOf(_)
        | AdminRequest::OwnerOf(_)
        | AdminRequest::DeleteGroup(_)
        | AdminRequest::Transactions(_)
        | AdminRequest::AbortTransaction(_)
        | AdminRequest::Schema(_)
        | AdminRequest::BackupStatus(_)
        | AdminRequest::VerifyBackup(_)
        | AdminRequest::RestoreTopic(_)
        | AdminRequest::Discard(_)) => AdminCall(ask),
    })
    .case(case)
}
