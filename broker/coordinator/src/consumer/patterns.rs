//! The topics that members' regular expressions stand for: [`Matches`].

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::ConsumerMember;
use crate::{GroupError, Pattern, Topics};

/// Each is matched against every topic's name whenever the metadata changes.
const MAX_PATTERNS: usize = 16;

/// Does the work once for members with the same pattern and rights.
pub(super) struct Matches<'a> {
    topics: &'a dyn Topics,
    by_pattern: BTreeMap<&'a str, Vec<&'a str>>,
    /// By pattern, user and host.
    by_rights: BTreeMap<[&'a str; 3], Vec<&'a str>>,
    /// How often the ACLs have been asked.
    pub decisions: usize,
}

impl<'a> Matches<'a> {
    pub fn among(topics: &'a dyn Topics) -> Self {
        Matches { topics, by_pattern: BTreeMap::new(), by_rights: BTreeMap::new(), decisions: 0 }
    }

    /// The topics that the member's pattern matches, and that it may describe.
    pub fn of(&mut self, member: &'a ConsumerMember) -> Result<&[&'a str], GroupError> {
        let Some(pattern) = member.subscription.pattern.as_deref() else { return Ok(&[]) };
        let (topics, is_full) = (self.topics, self.by_pattern.len() == MAX_PATTERNS);
        let matched = match self.by_pattern.entry(pattern) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(_) if is_full => {
                return Err(GroupError::InvalidPattern(format!(
                    "a group may use {MAX_PATTERNS} different ones"
                )));
            }
            Entry::Vacant(new) => {
                let pattern = Pattern::new(pattern).map_err(GroupError::InvalidPattern)?;
                new.insert(topics.names().filter(|name| pattern.matches(name)).collect())
            }
        };
        let Some(user) = member.subscription.user.as_deref() else { return Ok(matched) };
        let host = &*member.profile.client_host;
        let rights = [pattern, user, if topics.minds_host(user) { host } else { "" }];
        Ok(self.by_rights.entry(rights).or_insert_with(|| {
            self.decisions += matched.len();
            topics.describable(user, host, matched)
        }))
    }
}
