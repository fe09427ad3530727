//! Whether a data folder belongs where `--peers` puts it: [`Roll::judge`]. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_types::ClusterId;

use crate::cluster::gossip::Occupant;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Belongs,
    Undecided,
    /// The listed peers are of this other cluster.
    Foreign(ClusterId),
    /// The same disk runs at this address.
    Copy(String),
    /// The folder's cluster runs at this address, and none of the listed peers is of it.
    Elsewhere(String),
}

pub struct Roll<'a> {
    pub me: Occupant,
    pub address: &'a str,
    pub listed: &'a [String],
    /// `None` where nobody answered.
    pub answers: &'a BTreeMap<String, Option<Occupant>>,
    /// The folder has run with these peers before.
    pub is_familiar: bool,
    /// The folder does not say which peers it has run with, as 0.5.0 leaves it.
    pub is_upgraded: bool,
}

impl Roll<'_> {
    pub fn judge(&self) -> Verdict {
        if let Some(cluster) = self.outvoted_by() {
            return Verdict::Foreign(cluster);
        }
        // Of two that start together, one goes on.
        let is_original = |it: &Occupant| {
            it.disk == self.me.disk && it.run != self.me.run && (it.is_confirmed || it.run < self.me.run)
        };
        let others: Vec<_> = self.others().collect();
        let stranger =
            |it: &Option<Occupant>| it.and_then(|it| it.cluster).filter(|id| Some(*id) != self.me.cluster);
        let strangers: Option<Vec<_>> = others.iter().map(stranger).collect();
        if let Some(&[cluster, ..]) = strangers.as_deref().filter(|_| !self.is_familiar) {
            Verdict::Foreign(cluster)
        } else if let Some(address) = self.find(is_original) {
            Verdict::Copy(address)
        } else if self.is_familiar || others.is_empty() || self.has_listed_fellow() {
            Verdict::Belongs
        } else if self.is_upgraded
            && others.iter().all(Option::is_none)
            && self.find(|it| self.is_fellow(it)).is_some()
        {
            // 0.5.0 read `--peers` only on a blank disk, so those may be long gone.
            Verdict::Belongs
        } else if !others.iter().all(|it| it.is_some_and(|it| it.cluster.is_none())) {
            Verdict::Undecided
        } else {
            // Blank disks are about to join this cluster, unless it runs without them.
            self.find(|it| self.is_fellow(it)).map_or(Verdict::Belongs, Verdict::Elsewhere)
        }
    }

    /// A cluster that has most of the listed peers, and more than this one has. One stranger never does.
    pub fn outvoted_by(&self) -> Option<ClusterId> {
        let mut disks = BTreeMap::<_, BTreeSet<_>>::new();
        for occupant in self.others().flatten().chain([self.me]) {
            disks.entry(occupant.cluster).or_default().insert(occupant.disk);
        }
        let own = disks.remove(&self.me.cluster).map_or(0, |disks| disks.len());
        let larger = disks.into_iter().filter(|(_, disks)| disks.len() > own.max(self.listed.len() / 2));
        larger.into_iter().find_map(|(cluster, _)| cluster)
    }

    pub fn has_listed_fellow(&self) -> bool {
        self.others().flatten().any(|it| self.is_fellow(&it))
    }

    fn is_fellow(&self, other: &Occupant) -> bool {
        other.cluster == self.me.cluster && other.disk != self.me.disk
    }

    /// The listed peers, without this broker under any of its names.
    fn others(&self) -> impl Iterator<Item = Option<Occupant>> {
        let answers = self.listed.iter().filter(|it| *it != self.address).map(|it| *self.answers.get(it)?);
        answers.filter(|answer| answer.is_none_or(|it| (it.disk, it.run) != (self.me.disk, self.me.run)))
    }

    fn find(&self, is_wanted: impl Fn(&Occupant) -> bool) -> Option<String> {
        self.answers
            .iter()
            .find(|(_, it)| it.as_ref().is_some_and(&is_wanted))
            .map(|(address, _)| address.clone())
    }
}

#[cfg(test)]
mod tests {
    use tailrace_types::DiskId;

    use super::*;

    const OTHER: ClusterId = ClusterId(b'b' as u128);

    /// A letter for each other broker: its cluster, `_` if blank, `?` if silent, or `=` for the same disk.
    /// This broker is of cluster `a`.
    fn judge(listed: &str, unlisted: &str, is_familiar: bool) -> Verdict {
        judge_folder(listed, unlisted, is_familiar, false)
    }

    fn judge_folder(listed: &str, unlisted: &str, is_familiar: bool, is_upgraded: bool) -> Verdict {
        let of = |disk, cluster: u8| Occupant {
            disk: DiskId(disk),
            cluster: (cluster != b'_').then_some(ClusterId(cluster.into())),
            run: Some(disk as u64),
            is_confirmed: true,
        };
        let answer = |(n, letter): (u128, u8)| match letter {
            b'?' => (n.to_string(), None),
            b'=' => (n.to_string(), Some(Occupant { run: Some(9), ..of(0, b'a') })),
            _ => (n.to_string(), Some(of(n, letter))),
        };
        let answers = (1..).zip(listed.bytes().chain(unlisted.bytes())).map(answer).collect();
        let listed: Vec<_> = (0..=listed.len()).map(|n| n.to_string()).collect();
        Roll { me: of(0, b'a'), address: "0", listed: &listed, answers: &answers, is_familiar, is_upgraded }
            .judge()
    }

    #[test]
    fn most_of_the_peers_turn_a_folder_away_and_one_stranger_does_not() {
        for is_familiar in [false, true] {
            assert_eq!(judge("bb", "a=", is_familiar), Verdict::Foreign(OTHER));
            assert_eq!(judge("ab", "", is_familiar), Verdict::Belongs);
            assert_eq!(judge("a?bb", "", is_familiar), Verdict::Belongs);
        }
        for peers in ["b", "b?", "bc", "bb??", "??"] {
            assert_eq!(judge(peers, "", true), Verdict::Belongs, "{peers}");
        }
    }

    #[test]
    fn a_folder_that_is_new_to_its_peers_waits_for_them() {
        for peers in ["??", "b?", "_?", "b_"] {
            assert_eq!(judge(peers, "a", false), Verdict::Undecided, "{peers}");
        }
        assert_eq!(judge("b", "", false), Verdict::Foreign(OTHER));
        assert_eq!(judge("__", "?", false), Verdict::Belongs);
        assert_eq!(judge("__", "a", false), Verdict::Elsewhere("3".into()));
        assert_eq!(judge("", "a", false), Verdict::Belongs);
    }

    #[test]
    fn an_upgraded_folder_whose_peers_are_silent_goes_on_once_its_cluster_answers() {
        let judge = |listed, unlisted| judge_folder(listed, unlisted, false, true);
        assert_eq!(judge("??", "?a"), Verdict::Belongs);
        for (listed, unlisted) in [("??", "?"), ("??", "b"), ("b?", "a"), ("_?", "a")] {
            assert_eq!(judge(listed, unlisted), Verdict::Undecided, "{listed} and {unlisted}");
        }
        assert_eq!(judge("??", "a="), Verdict::Copy("4".into()));
    }

    #[test]
    fn a_copy_gives_way_to_the_original() {
        assert_eq!(judge("=a", "", true), Verdict::Copy("1".into()));
        assert_eq!(judge("", "=", false), Verdict::Copy("1".into()));
    }
}
