//! Which resources a change to a cluster's metadata concerns: [`Change`].

use std::collections::BTreeSet;
use std::sync::Arc;

use tailrace_metadata::acls::USER;
use tailrace_metadata::owners::Owned;
use tailrace_metadata::quotas::{Pick, Quota};
use tailrace_metadata::{Partition, Scope};
use tailrace_rpc::watch::RedactedImage;

use super::PollResult;
use crate::login::ADMIN;

/// Who has to look again after a poll.
#[derive(Debug, Default, PartialEq)]
pub struct Change {
    pub cluster: bool,
    pub all_topics: bool,
    pub topics: BTreeSet<Arc<str>>,
    /// Those whose credentials, ACLs or quotas have changed.
    pub users: BTreeSet<String>,
}

impl Change {
    pub fn between(earlier: Option<&PollResult>, current: &PollResult) -> Change {
        let (old, new) = match (earlier, current) {
            (Some(Ok(old)), Ok(new)) => (old, new),
            (Some(Err(old)), Err(new)) => return Change { cluster: old != new, ..Change::default() },
            _ => return Change { cluster: true, all_topics: true, ..Change::default() },
        };
        let quorum = (old.controller, &old.voters) != (new.controller, &new.voters);
        let (old, new) = (&old.image, &new.image);
        if old.version == new.version {
            return Change { cluster: quorum, ..Change::default() };
        }
        let changed = new.topics().filter(|topic| old.topic(topic.id) != Some(topic));
        let removed = old.topics().filter(|topic| new.topic(topic.id).is_none());
        let released =
            old.owners(Owned::Topic).keys().filter(|it| !new.owners(Owned::Topic).contains_key(*it));
        let brokers = old.brokers != new.brokers;
        let users = changed_users(old, new).chain(changed_users(new, old)).map(Into::into);
        let users: BTreeSet<String> = users.collect();
        Change {
            cluster: quorum || brokers || users.contains(ADMIN) || outline(old) != outline(new),
            // Topics that do not exist yet may be waiting for a broker, or for a higher limit.
            all_topics: brokers
                || old.tenants() != new.tenants()
                || old.format() != new.format()
                || buckets(old) != buckets(new)
                || outward_schedules(old).ne(outward_schedules(new)),
            topics: changed.chain(removed).map(|topic| topic.name.clone()).chain(released.cloned()).collect(),
            users,
        }
    }
}

fn buckets(image: &RedactedImage) -> (bool, bool) {
    (image.policy.bucket.is_some(), image.is_restoring())
}

/// The schedule topics that lead out of a tenant's names, and whose they are. Its Users' ACLs depend on them.
fn outward_schedules(image: &RedactedImage) -> impl Iterator<Item = (&str, Option<&str>)> {
    let tenant = |name| image.tenants().namespace_of(Owned::Topic, name);
    let outward = image.topics().filter(move |topic| {
        let leads_out = |target| tenant(&topic.name).is_some_and(|own| Some(own) != tenant(target));
        topic.kind().target().is_some_and(leads_out)
    });
    outward.map(|topic| (&*topic.name, image.namespace_of(Owned::Topic, &topic.name)))
}

/// The users that have something in `one` which `other` lacks.
fn changed_users<'a>(one: &'a RedactedImage, other: &'a RedactedImage) -> impl Iterator<Item = &'a str> {
    let logins = one.users().iter().filter(|(name, held)| other.users().get(*name) != Some(held));
    let keys = one.access_keys().iter().filter(|(id, _)| !other.access_keys().contains_key(*id));
    let acls = one.acls().iter().filter(|acl| !other.acls().contains(acl));
    let has = |quota: &Quota| {
        let at =
            other.quotas().binary_search_by_key(&(&quota.entity, quota.flow), |it| (&it.entity, it.flow));
        at.is_ok_and(|at| other.quotas()[at] == *quota)
    };
    let quotas =
        one.quotas().iter().filter(move |quota| !has(quota)).filter_map(|quota| match &quota.entity.user {
            Pick::Named(user) => Some(user.as_str()),
            Pick::All | Pick::Default => None,
        });
    logins
        .map(|(name, _)| &**name)
        .chain(keys.map(|(_, key)| &*key.user))
        .chain(acls.filter_map(|acl| acl.principal.strip_prefix(USER)))
        .chain(quotas)
}

/// What a Cluster's plan or status depends on, beyond the brokers. Most changes to topics leave it as it is.
fn outline(image: &RedactedImage) -> impl PartialEq {
    let count =
        |chosen: fn(&Partition) -> bool| image.partitions().filter(|(_, state)| chosen(state)).count();
    let moving: Vec<_> =
        image.partitions().filter(|(_, state)| state.moving.is_some()).map(|(id, _)| id).collect();
    let counts = [
        count(|state| state.leader.is_none()),
        count(Partition::is_under_replicated),
        count(|state| state.original().len() == 1),
        image.topics().filter(|topic| topic.kind().is_internal()).count(),
    ];
    (counts, moving, image.format(), buckets(image), image.configs(&Scope::AllBrokers))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tailrace_metadata::Command;
    use tailrace_metadata::owners::Owner;

    use super::*;
    use crate::fixtures::{Brokers, cluster};
    use crate::tenants;

    #[test]
    fn a_change_enqueues_only_what_it_touches() {
        let mut brokers = Brokers::racked(3);
        brokers.create("quiet", 1, 3);
        let doomed = brokers.create("doomed", 1, 3);
        let before = Ok(brokers.metadata());
        assert_eq!(Change::between(Some(&before), &before), Change::default());

        brokers.create("new", 1, 3);
        brokers.submit(&Command::DeleteTopic(doomed)).unwrap();
        let topics = ["doomed".into(), "new".into()].into();
        assert_eq!(
            Change::between(Some(&before), &Ok(brokers.metadata())),
            Change { topics, ..Change::default() }
        );

        brokers.fence(2);
        let change = Change::between(Some(&before), &Ok(brokers.metadata()));
        assert!(change.cluster && change.all_topics);
        assert!(Change::between(Some(&before), &Err("gone".into())).all_topics);
    }

    #[test]
    fn users_look_again_when_a_schedule_topic_begins_or_ceases_to_lead_out_of_a_tenant() {
        let mut brokers = Brokers::racked(3);
        let shared = cluster(json!({"allowedNamespaces": [{"name": "shop", "prefix": "shop."}]}));
        brokers.submit(&Command::SetTenants(tenants::of(&shared, &brokers.redacted()))).unwrap();
        brokers.create("shop.timeouts", 1, 3);
        let mut is_for_all = |change: &dyn Fn(&mut Brokers)| {
            let before = Ok(brokers.metadata());
            change(&mut brokers);
            Change::between(Some(&before), &Ok(brokers.metadata())).all_topics
        };
        assert!(!is_for_all(&|it| it.set_target("shop.timeouts", "shop.orders")));
        assert!(is_for_all(&|it| it.set_target("shop.timeouts", "ledger")));
        let home = Owner { namespace: "data".into(), ..Owner::default() };
        let declared = Command::SetOwner(Owned::Topic, "shop.timeouts".into(), Some(home));
        assert!(is_for_all(&|it| _ = it.submit(&declared).unwrap()));
        assert!(is_for_all(&|it| it.set_target("shop.timeouts", "shop.orders")));
    }
}
