//! Asks a controller to look at objects again: [`WorkQueue`].

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream};
use kube::Resource;
use kube::runtime::reflector::ObjectRef;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Requests for one object coalesce, so the queue is never longer than there are objects.
pub struct WorkQueue<K: Resource<DynamicType = ()>> {
    waiting: Mutex<HashSet<ObjectRef<K>>>,
    changed: Notify,
}

impl<K: Resource<DynamicType = ()>> WorkQueue<K> {
    pub fn new() -> Arc<Self> {
        Arc::new(WorkQueue { waiting: Mutex::default(), changed: Notify::new() })
    }

    pub fn enqueue(&self, objects: impl IntoIterator<Item = ObjectRef<K>>) {
        self.waiting.lock().extend(objects);
        self.changed.notify_one();
    }

    pub fn requests(self: Arc<Self>) -> impl Stream<Item = ObjectRef<K>> {
        let batches = stream::unfold(self, |queue| async move {
            queue.changed.notified().await;
            let batch = std::mem::take(&mut *queue.waiting.lock());
            Some((stream::iter(batch), queue))
        });
        batches.flatten()
    }
}
