//! A shard's one timer task, which exists only while its machine names a deadline.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::Hosted;
use super::answer::Answer;
use super::shard::{Serving, Shard, State};

/// A timeout may need a record, so while the partition takes none, timeouts wait.
const RETRY: Duration = Duration::from_millis(500);

/// Holds the deadline that the task waits for. Dropping it ends the task.
pub(super) type Timer = watch::Sender<Instant>;

pub(super) fn set<M: Hosted>(shard: &Arc<Shard<M>>, serving: &mut Serving<M>) {
    match (serving.machine.next_deadline().map(Instant::from_std), &serving.timer) {
        (None, _) => serving.timer = None,
        (Some(next), Some(timer)) if *timer.borrow() == next => {}
        (Some(next), Some(timer)) => _ = timer.send_replace(next),
        (Some(next), None) => {
            let (timer, deadlines) = watch::channel(next);
            serving.timer = Some(timer);
            shard.common.broker.env.spawn(run(shard.clone(), deadlines));
        }
    }
}

async fn run<M: Hosted>(shard: Arc<Shard<M>>, mut deadlines: watch::Receiver<Instant>) {
    loop {
        let deadline = *deadlines.borrow_and_update();
        tokio::select! {
            biased;
            changed = deadlines.changed() => match changed {
                Ok(()) => continue,
                Err(_) => return,
            },
            () = sleep_until(deadline) => {}
        }
        if shard.change(|machine, context, effects| machine.expire(context.now, effects)).is_refused() {
            // The requests that wait for a timeout would otherwise wait without end.
            if let State::Serving(serving) = &mut *shard.state.lock() {
                for waiter in std::mem::take(&mut serving.waiting).into_values() {
                    waiter.send(Answer::refused(ResponseError::CoordinatorNotAvailable)).ok();
                }
            }
            sleep(RETRY).await;
        }
    }
}
