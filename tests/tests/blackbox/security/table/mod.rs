//! What every API needs of the ACLs. Each row is played at each version: with no ACL, without each of
//! the row's, and with all of them. The differential test plays the same rows to Kafka.

mod admin;
mod administration;
mod data;
mod groups;
mod own;
mod row;
mod transactions;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::*;
use tailrace_tests::acl::{self, Acl, Operation};
use tailrace_tests::*;

use super::{Arena, USER};
use crate::differential::{Exchange, Tree, is_hang_up};
use row::{DENIALS, Denial, Need, On, Row, Subject};

pub type Advertised = BTreeMap<i16, RangeInclusive<i16>>;

/// Those that Kafka has too.
pub fn common_rows() -> Vec<Row> {
    [data::rows(), groups::rows(), transactions::rows(), administration::rows()]
        .into_iter()
        .flatten()
        .collect()
}

pub fn advertised(client: &Client) -> Result<Advertised> {
    let listed = client.connect()?.call(0, &ApiVersionsRequest::default())?.api_keys;
    let mut all: Advertised =
        listed.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect();
    // Older ones are listed, and yet refused.
    all.entry(ApiKey::Produce as i16).and_modify(|versions| *versions = 3..=*versions.end());
    Ok(all)
}

#[test]
fn every_api_is_denied_without_its_acls_and_let_through_with_them() -> Result<()> {
    let (_cluster, arena) = Arena::of_tailrace()?;
    let (mut advertised, mut rows) = (advertised(&arena.admin)?, common_rows());
    advertised.insert(admin::ADMIN_KEY, 0..=0);
    rows.extend(own::rows());
    for (&key, versions) in &advertised {
        for version in versions.clone() {
            let has_row = rows.iter().any(|row| row.key == key && row.versions.contains(&version));
            ensure!(has_row, "API {key} v{version} is advertised, but has no row; add one");
        }
    }
    let faults = play(&arena, &advertised, &rows, true)?.faults;
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

#[derive(Default)]
pub struct Played {
    pub transcript: Vec<Exchange>,
    /// Where the broker did otherwise than the table says.
    pub faults: Vec<String>,
}

/// With `watch`, also checks that what is denied changes nothing. Kafka shows changes too late for that.
pub fn play(arena: &Arena, advertised: &Advertised, rows: &[Row], watch: bool) -> Result<Played> {
    let (mut played, mut user) = (Played::default(), arena.user.connect()?);
    let mut watcher = watch.then(|| arena.admin.connect()).transpose()?;
    for (number, row) in rows.iter().enumerate() {
        let subject = Subject::new(&arena.admin, number)?;
        (row.prepare)(&arena.admin, &subject).with_context(|| format!("cannot prepare {}", row.title()))?;
        for (trial, missing, acls) in trials(row, &subject) {
            arena.admin.set_acls(&acls)?;
            let mut look = || watcher.as_mut().filter(|_| missing.is_some()).map(|it| state(it, &subject));
            let before = look().transpose()?;
            let mut faults = BTreeMap::<String, Vec<i16>>::new();
            let versions = advertised.get(&row.key).cloned().into_iter().flatten();
            for version in versions.filter(|version| row.versions.contains(version)) {
                let reply = (row.ask)(&mut user, &subject, version).or_else(|error| {
                    user = arena.user.connect()?;
                    anyhow::Ok(Tree::Value(format!("{error:#}")))
                })?;
                if !is_as_expected(row, &subject, missing, &reply) {
                    faults.entry(format!("{:.600}", reply.to_string())).or_default().push(version);
                }
                let (script, label) = (row.title(), trial.clone());
                played.transcript.push(Exchange { script, version, label, reply: decision(&reply) });
            }
            let after = look().transpose()?;
            let heading = format!("{}, {trial}", row.title());
            played.faults.extend(faults.iter().map(|(reply, at)| format!("{heading}, at {at:?}: {reply}")));
            let changes = before.iter().flatten().zip(after.iter().flatten()).filter(|(old, new)| old != new);
            played.faults.extend(changes.map(|(old, new)| format!("{heading}: {old} became {new}")));
        }
    }
    Ok(played)
}

/// Each with its name, the need that it leaves unmet, and its ACLs. The one that may change things is last.
fn trials<'a>(row: &'a Row, subject: &Subject) -> Vec<(String, Option<&'a Need>, Vec<Acl>)> {
    let grant = |need: &Need, operation| {
        let (kind, name) = subject.resource(need.on);
        acl::allow(USER, operation, kind, name)
    };
    let mut trials = Vec::from_iter(row.needs.first().map(|need| ("with no ACL".into(), Some(need), vec![])));
    for missing in &row.needs {
        let others = row.needs.iter().filter(|need| *need != missing).map(|need| grant(need, need.operation));
        // A check of a weaker operation than the row's must not pass.
        let weaker = [Operation::Describe, Operation::DescribeConfigs];
        let weaker = weaker.into_iter().filter(|it| *it != missing.operation).map(|it| grant(missing, it));
        let name = format!("without {:?} on {:?}", missing.operation, missing.on);
        trials.push((name, Some(missing), others.chain(weaker).collect()));
    }
    trials.push(("with its ACLs".into(), None, row.needs.iter().map(|it| grant(it, it.operation)).collect()));
    trials
}

fn is_as_expected(row: &Row, subject: &Subject, missing: Option<&Need>, reply: &Tree) -> bool {
    let shown = reply.to_string();
    let shows = |on| {
        shown.contains(subject.resource(on).1) || on == On::Topic && shown.contains(&subject.id.to_string())
    };
    let is_met = |need: &Need| !matches!(need.denial, Denial::Hides(on) if !shows(on));
    matches!(reply, Tree::Fields(_))
        && match missing.map(|need| need.denial) {
            Some(Denial::Code(error)) => reply.has_error(error.code()),
            Some(Denial::Hides(on)) => !shows(on),
            None => !is_denial(reply) && row.needs.iter().all(is_met),
        }
}

fn is_denial(reply: &Tree) -> bool {
    DENIALS.iter().any(|error| reply.has_error(error.code()))
}

/// Where a denial has its error codes, and which operations a reply says are allowed.
fn decision(reply: &Tree) -> Tree {
    let (mut leaves, is_denial) = (reply.leaves(), is_denial(reply));
    leaves.retain(|(path, value)| {
        path.ends_with("authorized_operations") || is_denial && path.ends_with("error_code") && *value != "0"
    });
    Tree::Fields(leaves.into_iter().map(|(path, value)| (path, Tree::Value(value.into()))).collect())
}

/// What the rows' requests can change.
fn state(admin: &mut Connection, subject: &Subject) -> Result<Vec<String>> {
    let Subject { topic, other, group, transaction, .. } = subject;
    let resources = [(2, topic.as_str()), (2, other), (32, group), (4, "")].map(|(kind, name)| {
        new!(describe_configs_request::DescribeConfigsResource {
            resource_type: kind,
            resource_name: text(name),
            configuration_keys: None
        })
    });
    let configs = admin.call(4, &new!(DescribeConfigsRequest { resources: resources.into() }))?.results;
    let configs = configs.iter().flat_map(|it| &it.configs).filter(|it| it.config_source != 5);
    let transactions =
        new!(DescribeTransactionsRequest { transactional_ids: vec![text(transaction).into()] });
    Ok([
        Tree::of(&admin.metadata(&[topic, other])?.topics),
        Tree::of(&[EARLIEST, LATEST].map(|end| admin.offset_at(topic, 0, end).ok())),
        Tree::of(&configs.map(|it| format!("{}={:?}", it.name, it.value)).collect::<Vec<_>>()),
        Tree::of(&admin.call(7, &new!(OffsetFetchRequest { group_id: text(group).into(), topics: None }))?),
        Tree::of(
            &admin.call(1, &new!(ConsumerGroupDescribeRequest { group_ids: vec![text(group).into()] }))?,
        ),
        Tree::of(&admin.call(1, &share::DescribeOffsets::of(group))?),
        Tree::of(&admin.call(0, &transactions)?),
        Tree::of(&admin.call(3, &acl::describe_all())?),
        Tree::of(&admin.call(0, &new!(DescribeUserScramCredentialsRequest { users: None }))?),
        Tree::of(&admin.call(1, &DescribeClientQuotasRequest::default())?),
    ]
    .map(|tree| tree.to_string())
    .into())
}

/// Checks that a connection which has not logged in is closed at any request but those of a login.
pub fn check_all_unanswered(admin: &Client, stranger: &Client) -> Result<()> {
    let (subject, mut advertised) = (Subject::new(admin, 0)?, advertised(admin)?);
    advertised.insert(admin::ADMIN_KEY, 0..=0);
    let exempt = [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate].map(|key| key as i16);
    for row in common_rows().into_iter().chain(own::rows()).filter(|row| !exempt.contains(&row.key)) {
        let version = *advertised[&row.key].end().min(row.versions.end());
        let reply = (row.ask)(&mut stranger.connect()?, &subject, version);
        ensure!(reply.as_ref().is_err_and(is_hang_up), "{} got {reply:?}", row.title());
    }
    Ok(())
}
