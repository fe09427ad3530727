//! How a replica tells the tasks of the replication streams that it has work for them: [`WorkQueue`].

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Poll;

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tailrace_types::PartitionId;

/// A follower has two connections to a leader, so that a long catch-up never delays live partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Live,
    CatchUp,
}

/// The queues of the two tasks that talk to one leader.
#[derive(Clone, Default)]
pub struct Upstream {
    live: Arc<WorkQueue>,
    catch_up: Arc<WorkQueue>,
}

impl Upstream {
    pub fn queue(&self, lane: Lane) -> &Arc<WorkQueue> {
        match lane {
            Lane::Live => &self.live,
            Lane::CatchUp => &self.catch_up,
        }
    }
}

/// Partitions that one task should look at. Whoever pushes keeps a flag so as not to push twice,
/// which bounds it by the number of partitions.
#[derive(Default)]
pub struct WorkQueue {
    partitions: Mutex<VecDeque<PartitionId>>,
    waker: AtomicWaker,
}

impl WorkQueue {
    pub fn push(&self, id: PartitionId) {
        self.partitions.lock().push_back(id);
        self.waker.wake();
    }

    pub fn pop(&self) -> Option<PartitionId> {
        self.partitions.lock().pop_front()
    }

    pub fn len(&self) -> usize {
        self.partitions.lock().len()
    }

    /// Resolves while there is something to pop.
    pub fn has_work(&self) -> impl Future<Output = ()> {
        std::future::poll_fn(|cx| {
            self.waker.register(cx.waker());
            if self.len() == 0 { Poll::Pending } else { Poll::Ready(()) }
        })
    }
}
