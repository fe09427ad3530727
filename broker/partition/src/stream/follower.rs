//! The follower's end of a stream: it writes what arrives, and acknowledges it.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use tailrace_host::{Stream, when};
use tailrace_metadata as metadata;
use tailrace_rpc::PROTOCOL_VERSION;
use tailrace_rpc::peer::OpenStreamRequest;
use tailrace_rpc::stream::{Append, FollowerFrame, Halt, LeaderFrame};
use tailrace_types::{BrokerId, PartitionId};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::pipe::Pipe;
use super::{ENCRYPTED_MAGIC, MAGIC, PING_EVERY, Streams};
use crate::replica::{Lane, LocalMetadata, ReplicaManager, WorkQueue, partition_of};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_millis(500);
/// What may be on its way at once: enough for 1 GB/s at a round trip of 8 ms.
const CREDIT_BYTES: u64 = 8 << 20;
const READ_BYTES: usize = 256 << 10;
/// The most that `segment.bytes` allows a batch to be.
const MAX_BATCH_BYTES: u32 = i32::MAX as u32;
/// How a stream ends when its leader's process does.
const CLOSED: [io::ErrorKind; 3] =
    [io::ErrorKind::UnexpectedEof, io::ErrorKind::ConnectionReset, io::ErrorKind::BrokenPipe];

/// Keeps one lane to one leader connected for as long as any partition needs it.
pub async fn follow(streams: Arc<Streams>, leader: BrokerId, lane: Lane, queue: Arc<WorkQueue>) {
    let Streams { manager, suspects, .. } = &*streams;
    let mut pause = FIRST_RETRY;
    loop {
        queue.has_work().await;
        // Taken before the metadata is read: a partition is queued only after its metadata is out.
        let mut waiting: BTreeSet<_> = std::iter::from_fn(|| queue.pop()).collect();
        let metadata = manager.metadata();
        waiting.retain(|id| metadata.replica(*id).is_some_and(|replica| replica.follows_on(&queue)));
        waiting.iter().for_each(|id| queue.push(*id));
        let Some(target) = metadata.image.brokers.get(&leader).filter(|_| !waiting.is_empty()).cloned()
        else {
            sleep(FIRST_RETRY).await;
            continue;
        };
        drop(metadata);
        let session = async {
            let stream = timeout(CONNECT_TIMEOUT, connect(manager, &target, lane)).await??;
            pause = FIRST_RETRY;
            suspects.clear(leader);
            Receiver::new(manager, &queue, stream).run().await.inspect_err(|error| {
                if lane == Lane::Live && CLOSED.contains(&error.kind()) {
                    suspects.add(leader, target.epoch, manager.env.settings().broker_session_timeout);
                }
            })
        };
        let is_replaced =
            |metadata: &Arc<LocalMetadata>| (!metadata.image.is_live_at(leader, target.epoch)).then_some(());
        tokio::select! {
            biased;
            ended = session => if let Err(error) = ended {
                tracing::debug!(%leader, ?lane, %error, "the stream from a leader ended");
            },
            () = when(&manager.updates, is_replaced) => {}
        }
        manager.metadata().replicas().for_each(|replica| replica.restate(&queue));
        sleep(pause).await;
        pause = LAST_RETRY.min(pause * 2);
    }
}

async fn connect(
    manager: &ReplicaManager,
    leader: &metadata::Broker,
    lane: Lane,
) -> io::Result<Box<dyn Stream>> {
    let request = OpenStreamRequest {
        follower_id: manager.id.0,
        follower_epoch: manager.epoch.0,
        leader_id: leader.id.0,
        leader_broker_epoch: leader.epoch.0,
        catching_up: lane == Lane::CatchUp,
        encrypt: manager.env.encrypts_replication,
    };
    let peer = manager.env.peer(&leader.peer_address);
    let ticket = peer.call(request, CONNECT_TIMEOUT / 2, |mut stub, request| async move {
        stub.open_stream(request).await
    });
    let ticket = ticket.await.map_err(io::Error::other)?;
    let mut stream = manager.env.host.network.connect(&leader.peer_address).await?;
    match manager.env.peer_tls.as_ref().filter(|_| ticket.encrypt) {
        Some(tls) => {
            stream.write_all(&ENCRYPTED_MAGIC).await?;
            stream = tls.connect(&leader.peer_address, stream).await?;
        }
        None => stream.write_all(&MAGIC).await?,
    }
    stream.write_all(&[&PROTOCOL_VERSION.to_be_bytes()[..], &ticket.follower_secret].concat()).await?;
    stream.flush().await?;
    if stream.read_u128().await?.to_be_bytes() != ticket.leader_secret[..] {
        return Err(io::Error::other("whoever answered is not the leader"));
    }
    Ok(stream)
}

struct Receiver<'a> {
    manager: &'a ReplicaManager,
    queue: &'a Arc<WorkQueue>,
    metadata: Arc<LocalMetadata>,
    pipe: Pipe,
    /// What is left of the frame being read. Its halts come after its appends.
    appends: VecDeque<Append>,
    halts: Vec<Halt>,
    /// Partitions written to since the last reply.
    written: Vec<PartitionId>,
    reply: FollowerFrame,
    /// A frame has arrived that nothing has answered yet.
    owes_reply: bool,
}

impl<'a> Receiver<'a> {
    fn new(manager: &'a ReplicaManager, queue: &'a Arc<WorkQueue>, stream: Box<dyn Stream>) -> Receiver<'a> {
        Receiver {
            manager,
            queue,
            metadata: manager.metadata(),
            pipe: Pipe::new(stream, READ_BYTES),
            appends: VecDeque::new(),
            halts: Vec::new(),
            written: Vec::new(),
            reply: FollowerFrame { credit: CREDIT_BYTES, ..FollowerFrame::default() },
            owes_reply: true,
        }
    }

    /// Ends without an error when no partition needs the lane any more.
    async fn run(mut self) -> io::Result<()> {
        let mut updates = self.manager.updates.subscribe();
        updates.mark_changed();
        let patience = self.manager.env.settings().broker_session_timeout.max(PING_EVERY * 4);
        let mut checks = interval(patience);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        checks.reset();
        loop {
            self.take_frames()?;
            if self.pipe.unsent.is_empty() {
                // Counted before the metadata is read: a partition is queued only after its metadata is out.
                let queued = self.queue.len();
                if updates.has_changed().unwrap_or(false) {
                    self.metadata = updates.borrow_and_update().clone();
                }
                self.send_reply(queued);
            }
            let may_speak = self.pipe.unsent.is_empty();
            tokio::select! {
                biased;
                exchanged = self.pipe.exchange() => exchanged?,
                () = self.queue.has_work(), if may_speak => {}
                _ = checks.tick() => {
                    if !std::mem::take(&mut self.pipe.heard) {
                        return Err(io::ErrorKind::TimedOut.into());
                    }
                    if !self.metadata.replicas().any(|replica| replica.follows_on(self.queue)) {
                        return Ok(());
                    }
                }
            }
        }
    }

    fn take_frames(&mut self) -> io::Result<()> {
        let now = self.manager.env.now();
        loop {
            while let Some(append) = self.appends.front() {
                let bytes = append.batch_bytes;
                if bytes > MAX_BATCH_BYTES {
                    return Err(io::Error::other(format!("{bytes} bytes of batches are over the limit")));
                }
                let Some(batches) = self.pipe.received.get(..bytes as usize) else { return Ok(()) };
                if let Some(term) = &append.term
                    && let Some(replica) = self.metadata.replica(partition_of(term))
                {
                    replica.replicate(term, append, batches, now);
                    if bytes > 0 && self.written.last() != Some(&replica.id) {
                        self.written.push(replica.id);
                    }
                }
                self.pipe.received.advance(bytes as usize);
                self.reply.credit += u64::from(bytes);
                self.appends.pop_front();
            }
            for halt in self.halts.drain(..) {
                if let Halt { term: Some(term), reason: Some(reason) } = halt {
                    self.metadata.replica(partition_of(&term)).inspect(|replica| replica.halt(term, reason));
                }
            }
            let Some(LeaderFrame { appends, halts }) = self.pipe.take()? else { return Ok(()) };
            (self.appends, self.halts, self.owes_reply) = (appends.into(), halts, true);
        }
    }

    /// One frame answers everything that one read brought.
    fn send_reply(&mut self, queued: usize) {
        let queued = std::iter::from_fn(|| self.queue.pop()).take(queued);
        for replica in self.written.drain(..).chain(queued).filter_map(|id| self.metadata.replica(id)) {
            replica.speak(self.queue, &mut self.reply);
        }
        let reply = &mut self.reply;
        let has_news = reply.credit > 0 || reply.acks.len() + reply.follows.len() + reply.declines.len() > 0;
        if std::mem::take(&mut self.owes_reply) || has_news {
            reply.metadata_version = self.metadata.image.version;
            reply.lacks_room = self.manager.context.disk.lacks_room();
            self.pipe.push(reply);
            reply.credit = 0;
            reply.acks.clear();
            reply.follows.clear();
            reply.declines.clear();
            reply.corrupt.clear();
        }
    }
}
