//! A group's members, with the counts and indexes that must move with them: [`Members`].

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::record::ENTRY_BYTES;
use crate::{GroupError, Profile, Protocol, Ticket};

#[derive(Debug)]
pub(super) struct Member {
    pub profile: Profile,
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
    pub expires: Instant,
    /// It has never been answered, so nothing shows that its client still waits.
    pub is_new: bool,
    /// It has not yet asked for this generation's assignment.
    pub owes_sync: bool,
    pub waiting_sync: Option<Ticket>,
}

impl Member {
    pub fn new(profile: Profile, protocols: Vec<Protocol>, now: Instant) -> Self {
        Self {
            expires: now + profile.session_timeout,
            profile,
            protocols,
            assignment: Bytes::new(),
            is_new: false,
            owes_sync: false,
            waiting_sync: None,
        }
    }

    pub fn metadata(&self, protocol: &str) -> Bytes {
        let offer = self.protocols.iter().find(|offer| offer.name == protocol);
        offer.map(|offer| offer.metadata.clone()).unwrap_or_default()
    }

    /// Assignments are left out: they are counted with the group's record, which shares them.
    pub fn bytes(&self, id: &str) -> usize {
        let offers = self.protocols.iter().map(Protocol::bytes);
        id.len() + self.profile.bytes() + offers.sum::<usize>()
    }
}

#[derive(Debug, Default)]
pub(super) struct Members {
    by_id: BTreeMap<String, Member>,
    /// The member id that holds each `group.instance.id`.
    instances: BTreeMap<String, String>,
    /// How many members offer each protocol.
    offers: BTreeMap<String, usize>,
    /// Ids handed out with `MEMBER_ID_REQUIRED`, and when they lapse.
    pending: BTreeMap<String, Instant>,
    bytes: usize,
}

pub(super) fn pending_bytes(id: &str) -> usize {
    ENTRY_BYTES + id.len()
}

impl Members {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&self, id: &str) -> Option<&Member> {
        self.by_id.get(id)
    }

    /// A profile or protocols change only by [`Self::remove`] and [`Self::insert`].
    pub fn get_mut(&mut self, id: &str) -> Option<&mut Member> {
        self.by_id.get_mut(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Member)> {
        self.by_id.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&String, &mut Member)> {
        self.by_id.iter_mut()
    }

    pub fn ids_where(&self, wanted: impl Fn(&str, &Member) -> bool) -> Vec<String> {
        self.iter().filter(|(id, member)| wanted(id, member)).map(|(id, _)| id.clone()).collect()
    }

    pub fn holder_of(&self, instance_id: &str) -> Option<&str> {
        self.instances.get(instance_id).map(String::as_str)
    }

    pub fn check(&self, member_id: &str, instance_id: Option<&str>) -> Result<&Member, GroupError> {
        if let Some(instance_id) = instance_id
            && self.holder_of(instance_id).ok_or(GroupError::UnknownMember)? != member_id
        {
            return Err(GroupError::FencedInstance);
        }
        self.get(member_id).ok_or(GroupError::UnknownMember)
    }

    pub fn insert(&mut self, id: String, member: Member) {
        self.bytes += member.bytes(&id);
        for offer in &member.protocols {
            *self.offers.entry(offer.name.clone()).or_default() += 1;
        }
        if let Some(instance_id) = &member.profile.instance_id {
            self.instances.insert(instance_id.clone(), id.clone());
        }
        let replaced = self.by_id.insert(id, member);
        assert!(replaced.is_none(), "a member was added twice");
    }

    pub fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.by_id.remove(id)?;
        self.bytes -= member.bytes(id);
        for offer in &member.protocols {
            match self.offers.get_mut(&offer.name) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.offers.remove(&offer.name)),
            }
        }
        if let Some(instance_id) = &member.profile.instance_id {
            self.instances.remove(instance_id);
        }
        Some(member)
    }

    pub fn pending(&self) -> &BTreeMap<String, Instant> {
        &self.pending
    }

    pub fn add_pending(&mut self, id: String, expires: Instant) {
        self.remove_pending(&id);
        self.bytes += pending_bytes(&id);
        self.pending.insert(id, expires);
    }

    pub fn remove_pending(&mut self, id: &str) -> bool {
        let removed = self.pending.remove(id).is_some();
        if removed {
            self.bytes -= pending_bytes(id);
        }
        removed
    }

    pub fn all_offer(&self, protocol: &str) -> bool {
        self.offers.get(protocol) == Some(&self.len())
    }

    /// Each member votes for its favourite among the protocols that all offer.
    pub fn elect_protocol(&self) -> Option<&str> {
        let mut votes = BTreeMap::<&str, usize>::new();
        for member in self.by_id.values() {
            let favourite = member.protocols.iter().find(|offer| self.all_offer(&offer.name))?;
            *votes.entry(&favourite.name).or_default() += 1;
        }
        votes.into_iter().min_by_key(|&(_, count)| Reverse(count)).map(|(name, _)| name)
    }

    pub fn rebalance_timeout(&self) -> Duration {
        self.by_id.values().map(|member| member.profile.rebalance_timeout).max().unwrap_or_default()
    }
}
