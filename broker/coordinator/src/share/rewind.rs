//! What a rewind or a skip leaves of a stored queue.

use std::sync::Arc;

use tailrace_types::Offset;

use super::{DeliveryState, Head, Pending, StoredQueue};
use crate::{Keep, Missed, Move, Moved, Record};

impl StoredQueue {
    /// The pages that stay, and what becomes of the others' records.
    fn sifted(&self, order: &Move) -> (Vec<(u8, Vec<Pending>)>, Moved) {
        let frontier = self.head.map(|head| head.progress.frontier);
        let end = frontier.map_or(Offset(0), |frontier| frontier.min(order.to));
        let was_tried = |it: &Pending| it.deliveries > 0 || it.state != DeliveryState::Available;
        // In key order, a record that was never delivered may only be waiting for one that was.
        let keeps_all =
            order.keep == Keep::Ordered && self.pending().any(|it| it.first < end && was_tried(it));
        // The letters that an earlier rewind was to resend are waiting again.
        let letters =
            frontier.map_or(0, |frontier| self.letters.waiting_in(frontier.max(order.from)..order.to));
        let mut moved = Moved { skipped: order.unread_from(frontier).saturating_sub(letters), kept: 0 };
        let pages = self.pages().into_iter().map(|(page, all)| {
            let mut kept = Vec::new();
            for pending in all.into_iter().filter(|it| it.first < end) {
                let count = (end - pending.first).min(pending.count.into());
                let pending = Pending { count: count as u16, ..pending };
                let resent = self.letters.waiting_in(pending.first..pending.first + count);
                let is_begun = keeps_all || was_tried(&pending) || resent > 0;
                if matches!(pending.state, DeliveryState::Dead(_))
                    || (is_begun && order.keep != Keep::Nothing)
                {
                    moved.kept += count as u64;
                    kept.push(pending);
                } else {
                    // A record that was resent is a waiting letter again.
                    moved.skipped += count as u64 - resent;
                }
            }
            (page, kept)
        });
        (pages.collect(), moved)
    }

    /// `head` is that of an empty queue at the target. Its leader finds itself fenced, and opens it again.
    pub(crate) fn moved(
        &self,
        group: &Arc<str>,
        order: &Move,
        mut head: Head,
        keeps_traces: bool,
        records: &mut Vec<Record>,
    ) -> Moved {
        let ((pages, moved), partition, to) = (self.sifted(order), order.partition, head.progress.frontier);
        // Its counters only ever rise.
        let old = self.head.unwrap_or(head).progress;
        head.progress = super::Progress { frontier: to, ..old };
        if keeps_traces {
            let trace = &mut head.progress.trace;
            trace.missed.add(Missed { skipped: moved.skipped, ..Missed::default() });
            trace.expired_to = trace.expired_to.max(order.log_start.min(Offset(super::MAX_OFFSET)));
            trace.replayed_from =
                trace.replayed_from.into_iter().chain((to < old.frontier).then_some(to)).min();
        }
        // The head is first: if the rest is cut short, records are delivered again, but none is lost.
        records.push(Record::QueueHead { group: group.clone(), partition, value: Some(head) });
        records.extend(pages.into_iter().map(|(page, pending)| Record::QueuePage {
            group: group.clone(),
            partition,
            page,
            value: Some(pending).filter(|it| !it.is_empty()),
        }));
        moved
    }
}
