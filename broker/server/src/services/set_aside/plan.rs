//! Which logs a take-back uses, and what topic it makes of them: [`Plan`]. It does no I/O.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use tailrace_metadata as metadata;
use tailrace_metadata::rollback::{epoch_beyond, is_plausible};
use tailrace_metadata::{Holder, Image, MAX_PARTITIONS, internal};
use tailrace_rpc::admin::{Entry, Listing, TakeBack, TakenBack};
use tailrace_settings::{SCHEDULE_DELAY, SCHEDULE_TARGET};
use tailrace_types::{BrokerId, TopicId};

pub struct Plan {
    /// `None` if there is nothing to do.
    pub order: Option<metadata::TakeBack>,
    pub report: TakenBack,
}

/// `listing` holds the entries of the topic that was asked for.
pub fn plan(image: &Image, listing: &Listing, asked: &TakeBack) -> Result<Plan, String> {
    if let Some((id, why)) = listing.silent.first_key_value().filter(|_| !asked.force) {
        return Err(format!("broker {id} may hold the best copy, but {why}; start it, or give --force"));
    }
    let logs: Vec<_> = listing.entries.iter().filter(|entry| entry.log.is_some()).collect();
    let label = logs.iter().filter_map(|it| it.label.as_ref()).max_by_key(|it| (it.revision, it.partitions));
    let old_name = label.map(|label| &label.name);
    let name = asked.new_name.as_ref().or(old_name).unwrap_or(&asked.topic);
    let mut report =
        TakenBack { topic: name.clone(), partitions: Vec::new(), keeps_all: false, left: logs.len() };
    let existing = image.topic_named(name);
    let old_id = match Vec::from_iter(BTreeSet::from_iter(
        logs.iter().filter_map(|it| Some(it.partition?.topic)),
    ))[..]
    {
        // An earlier run of the command may have taken them all.
        [] if existing.is_some() => return Ok(Plan { order: None, report }),
        [] => {
            return Err(format!(
                "no log of {} is set aside; give a name from the TOPIC column of `tailrace set-aside list`",
                asked.topic
            ));
        }
        [id] => id,
        ref ids => {
            return Err(format!(
                "several topics were called {}; give one of their ids: {ids:?}",
                asked.topic
            ));
        }
    };
    if old_name.is_none() && asked.new_name.is_none() {
        return Err("the topic's name is not known; give it one with --as".into());
    } else if internal::named(name).is_some() && old_name != Some(name) {
        return Err(format!("only its own logs can become {name}"));
    }
    let id = choose_id(image, old_id, name, old_name.is_none_or(|old| old == name));
    if existing.is_some_and(|topic| topic.id != id) {
        return Err(format!("another topic is called {name}; delete that, or choose a name with --as"));
    }

    let indexes = logs.iter().filter_map(|entry| Some(entry.partition?.index.saturating_add(1)));
    let labelled = logs.iter().filter_map(|entry| Some(entry.label.as_ref()?.partitions));
    let partitions = indexes.chain(labelled).max().unwrap_or(0);
    if partitions as usize > MAX_PARTITIONS {
        return Err(format!("a cluster cannot hold {partitions} partitions"));
    }
    let mut copies = BTreeMap::<_, Vec<_>>::new();
    logs.iter().for_each(|entry| copies.entry(entry.partition.map(|id| id.index)).or_default().push(*entry));
    let (mut holders, mut led) = (BTreeMap::new(), BTreeMap::new());
    for index in existing.map_or(0, |topic| topic.partitions.len() as i32)..partitions {
        let copies = copies.remove(&Some(index)).unwrap_or_default();
        let best = best_copy(&copies, &led);
        if let Some((entry, Some(Err(why)))) =
            copies.first().map(|it| (it, &it.log)).filter(|_| best.is_none())
            && !asked.force
        {
            return Err(format!(
                "no copy of partition {index} opens, such as {} on broker {}: {why}; with --force it begins empty",
                entry.name, entry.broker
            ));
        }
        if let Some(Entry { broker, .. }) = best {
            // Past every copy's, and past those that clients have seen.
            let epochs = copies.iter().filter_map(|entry| entry.content()?.position.last_epoch);
            let leader_epoch = epoch_beyond(epochs.filter(|it| is_plausible(*it)).max().unwrap_or_default());
            let run = listing.runs.get(broker).copied().unwrap_or_default();
            holders.insert(index, Holder { broker: *broker, run, leader_epoch });
            *led.entry(*broker).or_default() += 1;
        }
        report.partitions.push((index, best.cloned()));
    }
    report.left -= holders.len();

    let mut configs = label.map(|label| label.configs.clone()).unwrap_or_default();
    if existing.is_none() && internal::named(name).is_none() {
        // The records have aged while nobody could read them.
        let unlimited = ["retention.ms", "retention.bytes"];
        configs.extend(unlimited.map(|name| (name.into(), "-1".into())));
        // A broker's default may be to compact.
        configs.insert("cleanup.policy".into(), label.map_or("delete".into(), |label| label.policy()));
        report.keeps_all = unlimited.iter().all(|name| !asked.configs.contains_key(*name));
    }
    configs.extend(asked.configs.clone());
    if id != old_id {
        // Timers go by their topic's id, so under another all its records would be delivered again.
        configs.retain(|name, _| ![SCHEDULE_TARGET, SCHEDULE_DELAY].contains(&name.as_str()));
    }
    let order = (!report.partitions.is_empty()).then(|| metadata::TakeBack {
        id,
        name: name.clone(),
        configs,
        partitions,
        replicas: label.map_or(image.default_replication_factor(), |label| label.replicas),
        logs: holders,
        last_producer: logs.iter().filter_map(|entry| entry.content()?.last_producer).max(),
    });
    Ok(Plan { order, report })
}

/// The most complete. Of equals, an undamaged one, then the one that reaches back furthest, and then
/// that of the broker which leads the fewest so far.
fn best_copy<'a>(copies: &[&'a Entry], led: &BTreeMap<BrokerId, usize>) -> Option<&'a Entry> {
    let usable = copies.iter().filter_map(|entry| Some((*entry, entry.content()?)));
    let usable = usable.filter(|(_, content)| content.position.last_epoch.is_none_or(is_plausible));
    let best = usable.max_by_key(|(entry, content)| {
        (content.position, entry.reason != "damaged", Reverse((content.start, led.get(&entry.broker))))
    });
    best.map(|(entry, _)| entry)
}

/// The old id where it can be had, since groups' offsets go by it. Otherwise one that depends only on the
/// old id and the name, so that a repeat finds the topic which the first attempt made.
fn choose_id(image: &Image, old: TopicId, name: &str, may_keep: bool) -> TopicId {
    const FNV_PRIME: u128 = (1 << 88) + 0x13b;
    let derive = |id: &TopicId| {
        let mixed = name.bytes().fold(id.0, |bits, byte| (bits ^ u128::from(byte)).wrapping_mul(FNV_PRIME));
        Some(TopicId::from_random(mixed.rotate_left(64)))
    };
    let is_free =
        |id: &TopicId| !image.was_deleted(*id) && image.topic(*id).is_none_or(|it| *it.name == *name);
    let mut ids = std::iter::successors(Some(old), derive).skip(usize::from(!may_keep));
    ids.find(is_free).unwrap_or(old)
}
