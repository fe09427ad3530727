//! Seeded mutations of each target's seeds, and the inputs that once broke one.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

use crate::Target;
use crate::targets::{
    batches, filters, frames, handles, logins, messages, schemas, segments, selectors, stream,
};

fn mutated(rng: &mut Rng, seeds: &[Vec<u8>]) -> Vec<u8> {
    const EDGES: [&[u8]; 6] = [
        &[0; 8],
        &[0xff; 8],
        &[0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
        &[0x80, 0, 0, 0, 0, 0, 0, 0],
        &[0x7f, 0xff, 0xff, 0xff],
        &[0xff, 0xff, 0xff, 0xff, 0x07],
    ];
    let mut bytes = seeds[rng.usize(..seeds.len())].clone();
    for _ in 0..rng.u8(1..4) {
        let (at, other) = (rng.usize(..=bytes.len()), &seeds[rng.usize(..seeds.len())]);
        let end = bytes.len().min(at + rng.usize(1..20));
        match rng.u8(..8) {
            0 => drop(bytes.drain(at..end)),
            1 => drop(bytes.splice(at..at, other.iter().copied().skip(rng.usize(..other.len())).take(12))),
            2..5 => bytes[at..].iter_mut().zip(EDGES[rng.usize(..6)]).for_each(|(old, new)| *old = *new),
            _ => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
        }
    }
    bytes
}

fn survives(target: &Target, mutations: usize) {
    let (seeds, mut rng, mut accepted) = ((target.seeds)(), Rng::with_seed(1), 0);
    seeds.iter().for_each(|seed| assert!(target.check(seed), "refused: {}", seed.escape_ascii()));
    for _ in 0..mutations {
        let input = mutated(&mut rng, &seeds);
        let checked = catch_unwind(AssertUnwindSafe(|| target.check(&input)));
        accepted += usize::from(checked.unwrap_or_else(|_| panic!("input: {}", input.escape_ascii())));
    }
    // Otherwise the mutations stop at the first check, or change nothing that is read.
    assert!((mutations / 100..mutations).contains(&accepted), "{accepted} of {mutations} were accepted");
}

#[test]
fn mutated_frames() {
    survives(&frames::TARGET, 30_000);
}

#[test]
fn mutated_batches() {
    survives(&batches::TARGET, 2000);
}

#[test]
fn mutated_segments() {
    survives(&segments::TARGET, 1000);
}

#[test]
fn mutated_streams() {
    survives(&stream::TARGET, 1500);
}

#[test]
fn mutated_filters() {
    survives(&filters::TARGET, 3000);
}

#[test]
fn mutated_schemas() {
    survives(&schemas::TARGET, 10_000);
}

#[test]
fn mutated_selectors() {
    survives(&selectors::TARGET, 10_000);
}

#[test]
fn mutated_handles() {
    survives(&handles::TARGET, 10_000);
}

#[test]
fn mutated_logins() {
    survives(&logins::TARGET, 5000);
}

#[test]
fn mutated_messages() {
    survives(&messages::TARGET, 5000);
}

#[test]
fn json_of_many_small_objects_is_not_held_parsed() {
    let document = format!(r#"{{"items": [{}0], "id": 1}}"#, r#"{"":0},"#.repeat(100_000));
    assert!(filters::TARGET.check(format!("\0value.id = 1\0{document}").as_bytes()));
}
