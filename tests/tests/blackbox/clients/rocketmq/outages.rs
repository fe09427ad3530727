//! Brokers that go away under a running producer and push consumer.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use anyhow::Result;

use super::*;

#[test]
#[ignore = "needs RocketMQ's clients; run `cargo xtask clients`"]
fn java_loses_nothing_acknowledged_while_each_broker_is_killed_and_restarted() -> Result<()> {
    let mut cluster = three_brokers(QUICK_CHECKS)?;
    cluster.wait_for_voters()?;
    // What a dead broker had handed out comes back after this.
    cluster.client().configure_group("billing", &[("share.record.lock.duration.ms", "15000")])?;
    let start = || Driver::start(Language::Java, &[&endpoints(&cluster, Language::Java)]);
    let (mut producer, mut consumer) = (start()?, start()?);
    consumer.run("push billing orders tag *")?;
    producer.run("producer orders")?;

    let (rounds, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    let wait_for_progress = || {
        let goal = rounds.load(Relaxed) + 20;
        wait::until("sends to succeed", || {
            ensure!(rounds.load(Relaxed) >= goal);
            Ok(())
        })
    };
    thread::scope(|scope| {
        let sending = scope.spawn(|| {
            for number in (0..).take_while(|_| !is_over.load(Relaxed)) {
                // The checker answers where the decision is lost.
                let commands = [
                    format!("send orders plain-{number}"),
                    format!("send orders delayed-{number},due={}", now_seconds() + 2),
                    format!("begin orders committed-{number},check=commit"),
                    format!("commit committed-{number}"),
                    format!("begin orders void-{number},check=rollback"),
                    format!("rollback void-{number}"),
                ];
                let mut is_whole = true;
                for command in commands {
                    is_whole &= producer.attempt(&command)?.is_ok();
                }
                rounds.fetch_add(is_whole.into(), Relaxed);
                thread::sleep(std::time::Duration::from_millis(20));
            }
            anyhow::Ok(())
        });
        // The client uses one broker at a time, so it is bound to lose its own.
        let disturbed = [0, 1, 2, 0].into_iter().enumerate().try_for_each(|(step, broker)| {
            wait_for_progress()?;
            if step < 3 {
                cluster[broker].kill()?
            } else {
                cluster[broker].terminate()?
            }
            wait_for_progress()?;
            cluster.start()?;
            cluster.client().wait_for("orders", "all replicas", |it| it.is_whole()).map(drop)
        });
        is_over.store(true, Relaxed);
        sending.join().expect("the sender does not panic").and(disturbed)
    })?;

    let sent = producer.take("sent", 0)?;
    let owed = BTreeSet::from_iter(bodies(&sent).into_iter().filter(|body| !body.starts_with("void")));
    let mut consumed = Vec::new();
    while let Some(missing) =
        owed.difference(&BTreeSet::from_iter(bodies(&consumed))).next().map(|it| it.to_string())
    {
        consumed.extend(consumer.take_when("consumed", |all| all.iter().any(|it| it.body() == missing))?);
    }
    wait_until_decided(&cluster)?;
    wait_until_drained(&cluster, "billing")?;
    let stored = stored(&cluster, "orders")?;
    assert!(!stored.iter().any(|body| body.starts_with("void")));
    assert!(stored.windows(2).all(|pair| pair[0] != pair[1] || !pair[0].starts_with("committed")));
    println!("{} were acknowledged, {} stored and {} consumed", owed.len(), stored.len(), consumed.len());
    Ok(())
}
