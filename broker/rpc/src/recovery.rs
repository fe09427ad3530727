//! Starting the metadata quorum again, after a majority of its voters' disks is lost or its history has forked.

use std::collections::BTreeSet;
use std::time::Duration;

use tailrace_metadata::{Command, Image};
use tailrace_types::{BrokerId, DiskId};
use tokio::time::{Instant, sleep};

use crate::client::CALL_TIMEOUT;
use crate::{History, Identity, PeerClient, Peers, peer};

/// For the chosen brokers to start again and elect a controller.
const RESTART_LIMIT: Duration = Duration::from_secs(60);
const LISTED_TOPICS: usize = 10;

/// A broker whose disk belongs to the cluster.
struct Member {
    identity: Identity,
    standing: peer::StandingResponse,
    history: History,
    client: PeerClient,
}

impl Peers {
    /// Has the broker with the most complete metadata become the only voter, and returns its id.
    ///
    /// Every member must answer. Only a new disk at a voter's address shows that the voter is lost
    /// rather than cut off, and two quorums would each take writes.
    pub async fn recover_quorum(&self, addresses: &[String]) -> Result<BrokerId, String> {
        let members = self.members(addresses).await?;
        let members: Vec<_> = members.iter().collect();
        if has_forked(&members) {
            return Err(describe_fork(&members).await?);
        }
        let best = most_complete(&members)?;
        if has_majority(best, &members) {
            return Err("a majority of the voters still have their disks, so nothing is lost".into());
        }
        best.recover_alone().await.map(|()| best.identity.broker)
    }

    /// Does the same without an order where no disk is lost, and too many have gone back in time. It leaves
    /// the choice to people if the most complete has gone back while another has not.
    pub async fn recover_restored_quorum(&self, addresses: &[String]) -> Option<BrokerId> {
        let members = self.members(addresses).await.ok()?;
        let members: Vec<_> = members.iter().collect();
        let best = most_complete(&members).ok()?;
        let mut voters = best.standing.voter_sets.iter().flat_map(|voters| &voters.disk_ids);
        let is_clear = voters
            .all(|id| members.iter().any(|it| Some(it.identity.disk) == DiskId::from_slice(id)))
            && members.iter().all(|it| it.identity.report.is_some() && (it.is_behind() || !best.is_behind()))
            && !has_forked(&members)
            && !has_majority(best, &members);
        (is_clear && best.recover_alone().await.is_ok()).then_some(best.identity.broker)
    }

    /// Ends a fork in favour of this broker's history, and returns the brokers that set theirs aside.
    /// They are told last, so that the order can be given again if it is cut short.
    pub async fn keep_history(&self, addresses: &[String], keep: BrokerId) -> Result<Vec<BrokerId>, String> {
        let members = self.members(addresses).await?;
        let all: Vec<_> = members.iter().collect();
        let chosen = all.iter().find(|member| member.identity.broker == keep);
        let chosen = chosen.ok_or_else(|| format!("broker {keep} is not among these brokers"))?;
        if !has_forked(&all) {
            return Err("the metadata has not forked, so there is nothing to choose".into());
        }
        let (losers, kept): (Vec<&Member>, Vec<&Member>) =
            all.iter().partition(|member| member.history.conflicts_with(&chosen.history));
        if losers.is_empty() || has_forked(&kept) {
            return Err(format!("broker {keep} stopped before the fork; {}", describe_fork(&all).await?));
        }
        let disk_ids = losers.iter().map(|loser| loser.identity.disk.to_bytes().to_vec().into()).collect();
        let mut order = peer::AbandonRequest { disk_ids, kept_logs: Vec::new() };
        let best = most_complete(&kept)?;
        for member in &kept {
            member.abandon(&order).await?;
        }
        if !has_majority(best, &kept) {
            best.recover_alone().await?;
        }
        for loser in &losers {
            let abandoned = loser.image().await?;
            let epochs = abandoned.partitions().map(|(id, state)| (id, state.leader_epoch)).collect();
            best.submit(Command::Outrun { epochs, producer: Some(abandoned.next_producer_id) }).await?;
        }
        let image = best.image().await?;
        let losing: Vec<_> = losers.iter().map(|loser| loser.identity.broker).collect();
        // Logs of two histories cannot be compared by their leader epochs, so a partition gets those of one.
        if !has_forked(&losers) {
            let only_there =
                image.partitions().filter(|(_, state)| state.replicas.iter().all(|id| losing.contains(id)));
            order.kept_logs = only_there.map(|(id, _)| id.into()).collect();
        }
        for loser in &losers {
            loser.abandon(&order).await?;
        }
        Ok(losing)
    }

    async fn members(&self, addresses: &[String]) -> Result<Vec<Member>, String> {
        let (mut answering, mut members) = (BTreeSet::new(), Vec::new());
        for address in addresses {
            let identity = self.client(address, None).identify().await.map_err(|error| silent(&error))?;
            if !answering.insert(identity.address.clone()) {
                continue;
            }
            let Some(founding) = &identity.founding else { continue };
            let (client, request) = (self.client(address, Some(founding.cluster)), peer::StandingRequest {});
            let asked =
                client.call(request, CALL_TIMEOUT, |mut stub, it| async move { stub.standing(it).await });
            let standing = asked.await.map_err(|error| silent(&error))?;
            // Only now is its log sure to be open.
            let identity = client.identify().await.map_err(|error| silent(&error))?;
            let history = identity.report.as_ref().and_then(|report| report.history.clone());
            members.push(Member { identity, standing, history: history.unwrap_or_default(), client });
        }
        if members.windows(2).any(|pair| pair[0].client.cluster != pair[1].client.cluster) {
            return Err("these brokers belong to different clusters".into());
        }
        let all: Vec<_> = members.iter().collect();
        let longest = all.iter().filter(|member| {
            let mut same_history = all.iter().filter(|other| !other.history.conflicts_with(&member.history));
            same_history.all(|other| other.last() <= member.last())
        });
        match longest.flat_map(|member| &member.standing.addresses).find(|it| !answering.contains(*it)) {
            Some(absent) => Err(silent(&format!("{absent} is missing"))),
            None => Ok(members),
        }
    }
}

impl Member {
    fn last(&self) -> (u64, u64) {
        (self.standing.term, self.standing.index)
    }

    fn is_behind(&self) -> bool {
        self.identity.report.as_ref().is_some_and(|report| report.is_behind)
    }

    async fn image(&self) -> Result<Image, String> {
        let described = self.client.describe(None, Duration::ZERO).await.map_err(|error| silent(&error))?;
        Ok(described.image.unwrap_or_default())
    }

    async fn recover_alone(&self) -> Result<(), String> {
        let order = peer::RecoverQuorumRequest { term: self.standing.term, index: self.standing.index };
        let ordered =
            self.client.call(order, CALL_TIMEOUT, |mut stub, it| async move { stub.take_over(it).await });
        ordered.await.map(drop).map_err(|error| error.to_string())
    }

    async fn abandon(&self, order: &peer::AbandonRequest) -> Result<(), String> {
        let ordered = self
            .client
            .call(order.clone(), RESTART_LIMIT, |mut stub, it| async move { stub.abandon(it).await });
        ordered.await.map(drop).map_err(|error| error.to_string())
    }

    async fn submit(&self, command: Command) -> Result<(), String> {
        let deadline = Instant::now() + RESTART_LIMIT;
        loop {
            match self.client.submit(std::slice::from_ref(&command)).await {
                Ok(mut decided) => {
                    return decided.results.swap_remove(0).map(drop).map_err(|it| it.to_string());
                }
                Err(error) if Instant::now() > deadline => {
                    return Err(format!("{error}; give the order again"));
                }
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

fn most_complete<'a>(members: &[&'a Member]) -> Result<&'a Member, String> {
    let held = members.iter().filter(|member| !member.standing.voter_sets.is_empty());
    // Whoever asks must find the same one.
    let best = held.max_by_key(|member| (member.last(), !member.is_behind(), member.identity.broker));
    Ok(*best.ok_or("no broker holds any of the cluster's metadata; restore a volume")?)
}

/// A disk that has gone back in time does not vote, so it counts as lost.
fn has_majority(best: &Member, members: &[&Member]) -> bool {
    let is_present = |id: &[u8]| {
        members.iter().any(|it| Some(it.identity.disk) == DiskId::from_slice(id) && !it.is_behind())
    };
    best.standing
        .voter_sets
        .iter()
        .all(|voters| 2 * voters.disk_ids.iter().filter(|id| is_present(id)).count() > voters.disk_ids.len())
}

fn has_forked(members: &[&Member]) -> bool {
    members.iter().any(|one| members.iter().any(|other| one.history.conflicts_with(&other.history)))
}

/// A line for each broker, to choose by.
async fn describe_fork(members: &[&Member]) -> Result<String, String> {
    let mut images = Vec::new();
    for member in members {
        images.push(member.image().await?);
    }
    let mut text = "the metadata has forked; choose a history with --keep BROKER".to_string();
    for (member, image) in members.iter().zip(&images) {
        let rivals =
            members.iter().zip(&images).filter(|(other, _)| other.history.conflicts_with(&member.history));
        let (ids, theirs): (Vec<_>, Vec<_>) =
            rivals.map(|(it, image)| (it.identity.broker.to_string(), image)).unzip();
        let own = image.topics().filter(|topic| theirs.iter().all(|other| other.topic(topic.id).is_none()));
        let own: Vec<_> = own.map(|topic| &*topic.name).take(LISTED_TOPICS).collect();
        text += &format!("\n  broker {}: metadata version {}", member.identity.broker, image.version);
        if ids.is_empty() {
            text += ", from before the fork";
        } else {
            let own = if own.is_empty() { "none".into() } else { own.join(", ") };
            text += &format!(", differs from broker {}; topics only on this side: {own}", ids.join(" and "));
        }
    }
    Ok(text)
}

fn silent(why: &impl std::fmt::Display) -> String {
    format!("every broker must run, with its own disk or with an empty one: {why}")
}
