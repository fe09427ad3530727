//! Which fault comes next, from a seed: [`faults`].

use std::iter::repeat_with;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// `kill -9`, and a start once the others have taken over.
    Kill,
    /// `kill -9`, and a start at once.
    Bounce,
    KillTwo,
    KillAll,
    Sigterm,
    Sigstop,
    /// SIGSTOP for four seconds, under a producer whose connections outlast that.
    Freeze,
    /// One bit flips in the quorum's log.
    QuorumBit,
    /// A whole byte of it, which cannot be repaired.
    QuorumByte,
    /// No packet passes between the broker and anyone.
    CutOff,
    /// The same, but clients still reach it.
    CutFromPeers,
    /// One way: its peers' packets do not reach it.
    Deaf,
    /// The other way.
    Mute,
    /// Between two brokers, which both still reach the third.
    CutLink,
    /// More silent connections on each port than the broker may have files.
    Flood,
    /// They stop reading in the middle of a segment, which is then deleted.
    StuckConsumers,
    NearlyFull,
    /// To the last byte.
    Full,
    Wipe,
    /// In a running leader's log.
    FlipBit,
    /// In another batch on each replica.
    FlipAndKillAll,
    /// In a batch that the other replicas compact away.
    FlipCompacted,
    DeleteFolder,
    ShortenSegment,
    /// An older copy of the whole folder, made while the broker ran or was stopped.
    Restore,
    RestoreQuorum,
    /// One, two or all brokers come back on other peer ports.
    NewAddresses,
    ForeignFolder,
}

const KINDS: &[Kind] = {
    use Kind::*;
    &[
        Kill,
        Bounce,
        KillTwo,
        KillAll,
        Sigterm,
        Sigstop,
        Freeze,
        QuorumBit,
        QuorumByte,
        CutOff,
        CutFromPeers,
        Deaf,
        Mute,
        CutLink,
        Flood,
        StuckConsumers,
        NearlyFull,
        Full,
        Wipe,
        FlipBit,
        FlipAndKillAll,
        FlipCompacted,
        DeleteFolder,
        ShortenSegment,
        Restore,
        RestoreQuorum,
        NewAddresses,
        ForeignFolder,
    ]
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    /// How many ids past the controller's the victim's is. Elections do not follow the seed.
    pub victim: i32,
    /// Likewise past the victim's, for a fault that takes two.
    pub second: i32,
    /// How long the fault lasts beyond its first effects.
    pub linger: Duration,
}

/// The kinds in a list such as `Kill,Wipe`, or all if it is empty.
pub fn kinds(names: &str) -> Result<Vec<Kind>> {
    let named = |name: &str| {
        let found = KINDS.iter().find(|kind| format!("{kind:?}").eq_ignore_ascii_case(name.trim()));
        found.copied().with_context(|| format!("no fault is named {name:?}; there are {KINDS:?}"))
    };
    if names.is_empty() { Ok(KINDS.into()) } else { names.split(',').map(named).collect() }
}

/// Each of the kinds once in a shuffled order, and so on for ever.
pub fn faults(kinds: &[Kind], seed: u64, brokers: i32) -> impl Iterator<Item = Fault> {
    let mut rng = Rng::with_seed(seed);
    let deal = move || {
        let mut kinds = kinds.to_vec();
        rng.shuffle(&mut kinds);
        Vec::from_iter(kinds.into_iter().map(|kind| Fault {
            kind,
            victim: rng.i32(0..brokers),
            second: rng.i32(1..brokers),
            linger: Duration::from_millis(rng.u64(0..300)),
        }))
    };
    repeat_with(deal).flatten()
}

#[test]
fn a_seed_fixes_the_order_and_the_shortest_run_has_every_kind() {
    let run = |seed| faults(KINDS, seed, 3).take(KINDS.len()).collect::<Vec<_>>();
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
    let mut kinds: Vec<_> = run(1).iter().map(|fault| fault.kind).collect();
    kinds.sort();
    assert_eq!(kinds, KINDS);
}
