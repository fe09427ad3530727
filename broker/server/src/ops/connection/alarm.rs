//! The one timer that a connection's requests share: [`Alarm`].

use std::pin::Pin;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep};

/// Starting a timer takes a lock that all threads share, but moving one to a later time does not.
/// One is enough, since only a connection's oldest request is ever waited for.
pub struct Alarm(Mutex<Pin<Box<Sleep>>>);

impl Default for Alarm {
    fn default() -> Alarm {
        Alarm(Mutex::new(Box::pin(sleep(Duration::ZERO))))
    }
}

impl Alarm {
    pub fn at(&self, deadline: Instant) -> impl Future<Output = ()> {
        std::future::poll_fn(move |cx| {
            let mut timer = self.0.lock();
            if timer.deadline() != deadline {
                timer.as_mut().reset(deadline);
            }
            timer.as_mut().poll(cx)
        })
    }

    /// `None` if the deadline comes first.
    pub async fn before<T>(&self, deadline: Instant, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.at(deadline) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_wait_ends_at_its_own_deadline_whatever_the_last_one_was() {
        let (alarm, start) = (Alarm::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        assert_eq!(alarm.before(at(30), sleep(Duration::from_secs(1))).await, Some(()));
        for seconds in [5, 60] {
            assert_eq!(alarm.before(at(seconds), pending::<()>()).await, None);
            assert_eq!(Instant::now(), at(seconds));
        }
    }
}
