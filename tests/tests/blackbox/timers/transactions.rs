//! Records and cancels in transactions.

use anyhow::Result;
use tailrace_tests::batch::now_ms;
use tailrace_tests::*;

use super::{Schedule, Timer};

const HELD: &str = "an open transaction";

#[test]
fn only_committed_records_and_cancels_count() -> Result<()> {
    let client = shared()?;
    let schedule = Schedule::new(&client, "decided")?;
    let (plain, transactor) =
        (schedule.scheduler(&[])?, schedule.scheduler(&[("transactional.id", "decided")])?);
    plain.write([Timer::new("kept", "").distant().via(0), Timer::new("dropped", "").distant().via(0)])?;
    let everywhere = |value| (0..3).map(move |partition| Timer::new(partition, value).via(partition));

    transactor.begin(everywhere("aborted").chain([Timer::cancel("kept").via(1)]))?;
    // It is due after the open transaction's records, and lies behind them.
    plain.write([Timer::new("other", "plain").via(1)])?;
    schedule.wait_for_counts([2, 1, 0])?;
    transactor.abort()?;

    transactor.begin(everywhere("committed").chain([Timer::cancel("dropped").via(2)]))?;
    transactor.write([Timer::new("own", "taken back").via(0)])?;
    transactor.write([Timer::cancel("own").via(0)])?;
    assert_eq!(schedule.values()?, ["plain"]);
    transactor.commit()?;
    schedule.wait_for_counts([1, 4, 2])?;
    assert_eq!(schedule.values()?, ["plain", "committed", "committed", "committed"]);
    assert_eq!(columns(&rows(&client, "timers decided")?, &["key"]), serde_json::json!([["kept"]]));
    Ok(())
}

/// A transaction's markers reach its partitions one by one, and so may the timers' broker.
#[test]
fn a_transaction_takes_back_what_it_wrote_to_another_partition() -> Result<()> {
    let client = shared()?;
    let schedule = Schedule::new(&client, "recalled")?;
    let transactor = schedule.scheduler(&[("transactional.id", "recalled")])?;
    for round in 0..6 {
        let (from, to) = (round % 3, (round + 1 + round / 3) % 3);
        transactor.begin([Timer::new(round, "taken back").via(from)])?;
        transactor.write([Timer::cancel(round).via(to)])?;
        transactor.write([Timer::new(round, "new").via(from)])?;
        transactor.commit()?;
    }
    schedule.wait_for_counts([0, 6, 6])?;
    assert_eq!(schedule.values()?, ["new"; 6]);
    Ok(())
}

#[test]
fn an_open_transaction_holds_only_the_keys_that_it_may_cancel_or_go_before() -> Result<()> {
    let client = shared()?;
    let schedule = Schedule::without_target(&client, NewTopic::new("held", 3))?;
    let [commits, aborts] =
        ["held-commits", "held-aborts"].map(|id| schedule.scheduler(&[("transactional.id", id)]));
    let (commits, aborts) = (commits?, aborts?);
    commits.begin([Timer::new("overtaken", "first").via(2)])?;
    schedule
        .write(["paid", "unpaid", "overtaken", "followed", "free"].map(|key| Timer::new(key, key).via(0)))?;
    commits
        .write([Timer::cancel("paid").via(1), Timer::new("followed", "second").at(now_ms() + 1).via(2)])?;
    aborts.begin([Timer::cancel("unpaid").via(2)])?;
    schedule.create_target(1, &[])?;
    schedule.wait_for_counts([3, 2, 0])?;
    schedule.wait_for_problem(3, HELD)?;
    assert_eq!(schedule.values()?, ["followed", "free"]);

    aborts.abort()?;
    schedule.wait_for_counts([2, 3, 0])?;
    commits.commit()?;
    schedule.wait_for_counts([0, 6, 1])?;
    assert_eq!(schedule.values()?, ["followed", "free", "unpaid", "first", "overtaken", "second"]);
    Ok(())
}

#[test]
fn a_transaction_that_times_out_schedules_nothing_and_lets_its_keys_go() -> Result<()> {
    let client = shared()?;
    let schedule = Schedule::without_target(&client, NewTopic::new("abandoned", 1))?;
    schedule.write([Timer::new("k", "stays")])?;
    let transactor = schedule
        .scheduler(&[("transactional.id", "abandoned-timers"), ("transaction.timeout.ms", "3000")])?;
    transactor.begin([Timer::new("other", "never").at(0), Timer::cancel("k")])?;
    schedule.create_target(1, &[])?;
    schedule.wait_for_counts([0, 1, 0])?;
    assert!(transactor.commit().is_err());
    assert_eq!(schedule.values()?, ["stays"]);
    Ok(())
}
