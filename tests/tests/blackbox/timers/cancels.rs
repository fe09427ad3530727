//! Cancels, and the order of one key's records. Both hold across the schedule topic's partitions.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use tailrace_tests::batch::now_ms;
use tailrace_tests::*;

use super::scheduler::CANCEL;
use super::{Schedule, Timer};

#[test]
fn a_keys_records_arrive_by_their_times_and_then_in_the_order_of_writing() -> Result<()> {
    let client = shared()?;
    let schedule = Schedule::without_target(&client, NewTopic::new("ordered-timers", 3))?;
    let (scheduler, offset_ms) = (schedule.scheduler(&[])?, |number: usize| [2, 0, 1, 0][number % 4]);
    // A time that has passed counts as that of the writing, so a machine that is too slow starts again.
    let (mut lead_ms, mut cancelled) = (1000, 0);
    loop {
        let base = now_ms() + lead_ms;
        for number in 0..24 {
            scheduler
                .write([Timer::new("k", number).at(base + offset_ms(number)).via(2 - number as i32 % 3)])?;
        }
        if now_ms() < base {
            break;
        }
        scheduler.write([Timer::cancel("k")])?;
        (lead_ms, cancelled) = (2 * lead_ms, cancelled + 24);
    }
    schedule.create_target(3, &[])?;
    schedule.wait_for_counts([0, 24, cancelled])?;
    let mut expected = Vec::from_iter(0..24);
    expected.sort_by_key(|number| offset_ms(*number));
    assert_eq!(schedule.values()?, Vec::from_iter(expected.iter().map(usize::to_string)));
    Ok(())
}

#[test]
fn a_cancel_takes_its_keys_earlier_records_and_no_others() -> Result<()> {
    let client = shared()?;
    let schedule = Schedule::new(&client, "cancelled")?;
    let scheduler = schedule.scheduler(&[])?;
    let everywhere = |key| (0..3).map(move |partition| Timer::new(key, "old").distant().via(partition));
    scheduler.write(["a", "b", "c", "aa", ""].into_iter().flat_map(everywhere))?;
    scheduler.write([Timer::new("", "").keyless().distant()])?;
    // Whatever the header's value, and even with a time and a value of its own.
    scheduler.write([
        Timer::new("a", "a cancel").header(CANCEL, None).via(0),
        Timer::new("b", "a cancel").header(CANCEL, Some("false")).at(0).via(1),
        Timer::cancel("").via(2),
        Timer::cancel("unknown"),
    ])?;
    assert_eq!(schedule.counts()?, [7, 0, 9]);

    // This moves a timer.
    scheduler.write([Timer::cancel("c").via(1), Timer::new("c", "moved").via(1)])?;
    scheduler.write([Timer::new("a", "later").via(2)])?;
    schedule.wait_for_counts([4, 2, 12])?;
    scheduler.write([Timer::cancel("c")])?;
    assert_eq!(schedule.counts()?, [4, 2, 12], "what is delivered stays so");
    assert_eq!(schedule.values()?, ["moved", "later"]);
    let left = columns(&rows(&client, "timers cancelled")?, &["key"]);
    assert_eq!(left, serde_json::json!([["aa"], ["aa"], ["aa"], [null]]));
    Ok(())
}

#[test]
fn a_cancel_that_is_acknowledged_just_before_the_due_time_wins() -> Result<()> {
    let client = shared()?;
    let schedule = Schedule::new(&client, "raced")?;
    let scheduler = schedule.scheduler(&[])?;
    let (mut in_time, mut keys, mut lead_ms) = (BTreeSet::new(), 0, 50);
    // The lead shrinks until a cancel is late, so the race is close on a machine of any speed.
    while in_time.len() < 40 {
        let (due, partition) = (now_ms() + lead_ms, keys as i32 % 3);
        scheduler.write([Timer::new(keys, "").at(due).via(partition)])?;
        scheduler.write([Timer::cancel(keys).via((partition + 1) % 3)])?;
        let is_in_time = now_ms() < due;
        in_time.extend(is_in_time.then(|| keys.to_string()));
        (keys, lead_ms) = (keys + 1, if is_in_time { lead_ms * 7 / 8 } else { lead_ms * 3 / 2 + 1 });
    }
    let [_, delivered, cancelled] = wait::until("the late ones to be delivered", || {
        let counts = schedule.counts()?;
        ensure!(counts[0] == 0, "the counts are {counts:?}");
        Ok(counts)
    })?;
    let arrivals = schedule.arrivals()?;
    assert!(!arrivals.iter().any(|it| in_time.contains(&it.key)), "{arrivals:?} despite {in_time:?}");
    assert_eq!((arrivals.len(), delivered + cancelled), (delivered, keys));
    Ok(())
}
