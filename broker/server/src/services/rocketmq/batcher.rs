//! Joins calls that arrive together into one to their leader: [`Batcher`].
//!
//! The official clients make a call for each message and each acknowledgement. A batch waits only for the work that
//! is ready to run, and never for a timer or an earlier batch.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_host::BoxFuture;
use tailrace_rocketmq::Refusal;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::unavailable;

/// A consumer that wants one record of a batch reads all of it.
pub const MAX_BYTES: usize = 16 << 10;
const MAX_ITEMS: usize = 256;
/// A batch ends at its first deadline, which must not cut another call much shorter.
const DEADLINE_SPREAD: Duration = Duration::from_millis(100);

pub type Answers<A> = Vec<Result<A, Refusal>>;

/// Items `T` with the same key `K` may go together, and each is answered with an `A`.
pub struct Batcher<K, T, A> {
    open: Arc<Mutex<BTreeMap<K, Open<T, A>>>>,
}

type Open<T, A> = Arc<Mutex<Batch<T, A>>>;

struct Batch<T, A> {
    items: Vec<T>,
    callers: Vec<oneshot::Sender<Result<A, Refusal>>>,
    bytes: usize,
    first_deadline: Instant,
    last_deadline: Instant,
}

pub struct Item<K, T> {
    pub key: K,
    pub value: T,
    pub bytes: usize,
    pub deadline: Instant,
}

impl<K, T, A> Default for Batcher<K, T, A> {
    fn default() -> Self {
        Batcher { open: Arc::default() }
    }
}

impl<K: Ord + Clone + Send + 'static, T: Send + 'static, A: Send + 'static> Batcher<K, T, A> {
    /// The first item of a batch gives `spawn` its task, which answers all with what `sender` makes. That is dropped
    /// if all its callers are.
    pub async fn submit<S, F>(
        &self,
        Item { key, value, bytes, deadline }: Item<K, T>,
        spawn: impl FnOnce(BoxFuture<'static, ()>),
        sender: impl FnOnce() -> S,
    ) -> Result<A, Refusal>
    where
        S: FnOnce(K, Vec<T>, Instant) -> F + Send + 'static,
        F: Future<Output = Answers<A>> + Send + 'static,
    {
        let (caller, answer) = oneshot::channel();
        let fresh = {
            let all = &mut *self.open.lock();
            let open = all.get(&key).map(|batch| batch.lock()).filter(|it| it.has_room(bytes, deadline));
            if let Some(mut batch) = open {
                batch.bytes += bytes;
                batch.first_deadline = batch.first_deadline.min(deadline);
                batch.last_deadline = batch.last_deadline.max(deadline);
                batch.items.push(value);
                batch.callers.push(caller);
                None
            } else {
                drop(open);
                let (items, callers) = (vec![value], vec![caller]);
                let batch =
                    Batch { items, callers, bytes, first_deadline: deadline, last_deadline: deadline };
                let batch = Arc::new(Mutex::new(batch));
                all.insert(key.clone(), batch.clone());
                Some(batch)
            }
        };
        if let Some(batch) = fresh {
            spawn(Box::pin(run(self.open.clone(), key, batch, sender())));
        }
        answer.await.unwrap_or_else(|_| Err(unavailable("the broker is shutting down")))
    }
}

impl<T, A> Batch<T, A> {
    fn has_room(&self, bytes: usize, deadline: Instant) -> bool {
        self.items.len() < MAX_ITEMS
            && self.bytes + bytes <= MAX_BYTES
            && self.last_deadline.max(deadline) - self.first_deadline.min(deadline) <= DEADLINE_SPREAD
    }
}

async fn run<K: Ord, T, A, F: Future<Output = Answers<A>>>(
    open: Arc<Mutex<BTreeMap<K, Open<T, A>>>>,
    key: K,
    batch: Open<T, A>,
    send: impl FnOnce(K, Vec<T>, Instant) -> F,
) {
    tokio::task::yield_now().await;
    let (items, mut callers, deadline) = {
        let all = &mut *open.lock();
        if all.get(&key).is_some_and(|newest| Arc::ptr_eq(newest, &batch)) {
            all.remove(&key);
        }
        let Batch { items, callers, first_deadline, .. } = &mut *batch.lock();
        let waiting = items.drain(..).zip(callers.drain(..)).filter(|(_, caller)| !caller.is_closed());
        let (items, callers): (Vec<_>, Vec<_>) = waiting.unzip();
        (items, callers, *first_deadline)
    };
    if items.is_empty() {
        return;
    }
    // Its memory is counted as theirs.
    let abandoned = async {
        for caller in &mut callers {
            caller.closed().await;
        }
    };
    let answers = tokio::select! {
        biased;
        answers = send(key, items, deadline) => answers,
        () = abandoned => return,
    };
    callers.into_iter().zip(answers).for_each(|(caller, answer)| drop(caller.send(answer)));
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::{sleep, timeout};

    use super::*;

    type Echo = Batcher<u8, usize, (usize, usize)>;

    /// Answers with the item and the size of its batch, once `held` has been held for a second.
    async fn submit(
        batcher: &Echo,
        key: u8,
        (value, bytes): (usize, usize),
        ms: u64,
        held: &Arc<()>,
    ) -> usize {
        let item = Item { key, value, bytes, deadline: Instant::now() + Duration::from_millis(ms) };
        let sender = || {
            let held = held.clone();
            async move |_, all: Vec<usize>, _| {
                sleep(Duration::from_secs(1)).await;
                drop(held);
                Vec::from_iter(all.iter().map(|it| Ok((*it, all.len()))))
            }
        };
        let (own, size) = batcher.submit(item, |task| drop(tokio::spawn(task)), sender).await.unwrap();
        assert_eq!(own, value);
        size
    }

    #[tokio::test(start_paused = true)]
    async fn calls_go_together_within_a_key_a_size_and_a_deadline() {
        let (batcher, held) = (Echo::default(), Arc::default());
        let calls =
            [(1, 10, 3000), (2, 10, 3000), (1, 10, 2950), (1, MAX_BYTES, 3000), (2, 10, 500), (2, 10, 500)];
        let calls = calls.into_iter().enumerate();
        let sizes =
            join_all(calls.map(|(at, (key, bytes, ms))| submit(&batcher, key, (at, bytes), ms, &held)));
        assert_eq!(sizes.await, [2, 1, 2, 1, 2, 2]);
        assert!(batcher.open.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn deadlines_that_creep_down_do_not_cut_the_first_short() {
        let (batcher, held) = (Echo::default(), Arc::default());
        let sizes = join_all((0..4).map(|at| submit(&batcher, 1, (at, 0), 3000 - 100 * at as u64, &held)));
        assert_eq!(sizes.await, [2; 4]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_batch_lasts_as_long_as_any_of_its_callers() {
        let (batcher, held) = (Echo::default(), Arc::default());
        let impatient = |at| timeout(Duration::from_millis(10), submit(&batcher, 1, (at, 0), 3000, &held));
        let (first, second) = tokio::join!(biased; impatient(0), submit(&batcher, 1, (1, 0), 3000, &held));
        assert_eq!((first.ok(), second), (None, 2));

        assert!(join_all([impatient(0), impatient(1)]).await.iter().all(Result::is_err));
        sleep(Duration::from_millis(10)).await;
        assert_eq!(Arc::strong_count(&held), 1);
    }
}
