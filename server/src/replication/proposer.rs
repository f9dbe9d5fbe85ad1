//! Packs this member's commands into numbered batches, and keeps each until it has been applied.
//!
//! Apply skips a repeated batch and refuses a gap, so sending the unapplied batches again is always
//! safe. That one remedy covers a new leader, a refusal and a lost message, and makes an election a
//! pause for this member's clients instead of a lost connection.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::types::{Batch, BatchId, Origin};
use crate::encoding;
use crate::state::Command;
use crate::storage::MemberId;

/// A batch takes no more commands once it is this long.
const BATCH_BYTES: usize = 256 << 10;

/// While this many batches are on their way, new commands gather into the next ones.
const BATCHES_IN_FLIGHT: usize = 4;

/// A shorter batch costs mostly its messages, so it is worth letting it grow.
const SMALL_BYTES: usize = 8 << 10;

/// Past this, each connection submits one command at a time.
const MAX_QUEUED_BYTES: usize = 32 << 20;

/// How long commands that are in no hurry wait for others.
const LINGER: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Haste {
    Now,
    /// Nobody's progress waits for it, so it waits a moment to share a commit.
    Soon,
}

pub struct Proposer {
    member: MemberId,
    queue: Mutex<Queue>,
    sendable: Notify,
}

struct Queue {
    /// Batches that have no number yet. Only the last one is still growing.
    gathering: VecDeque<Vec<u8>>,
    /// Whether any of those commands should not linger.
    is_urgent: bool,
    /// Numbered batches that have not been applied.
    in_flight: VecDeque<Batch>,
    oldest_in_flight: BatchId,
    /// How many of those have gone to the present leader.
    sent: usize,
    bytes: usize,
}

impl Queue {
    fn new(start: u64) -> Self {
        let (gathering, in_flight) = Default::default();
        Self {
            gathering,
            is_urgent: false,
            in_flight,
            oldest_in_flight: BatchId { start, number: 0 },
            sent: 0,
            bytes: 0,
        }
    }
}

impl Proposer {
    /// `starts` is the durable count of this member's starts. The low half of a batch's `start` is
    /// left for [`Proposer::start_over`], which therefore needs no disk.
    pub fn new(member: MemberId, starts: u32) -> Self {
        let queue = Queue::new(u64::from(starts) << 32).into();
        Self { member, queue, sendable: Notify::new() }
    }

    /// Queues a command. Commands are applied in the order in which they were submitted.
    pub fn submit(&self, command: &Command<'_>) {
        self.submit_with(Haste::Now, command);
    }

    pub fn submit_with(&self, haste: Haste, command: &Command<'_>) {
        let queue = &mut *self.queue.lock();
        if haste == Haste::Now && !std::mem::replace(&mut queue.is_urgent, true) {
            self.sendable.notify_one();
        }
        if queue.gathering.back().is_none_or(|batch| batch.len() >= BATCH_BYTES) {
            queue.gathering.push_back(Vec::new());
            self.sendable.notify_one();
        }
        if let Some(batch) = queue.gathering.back_mut() {
            let before = batch.len();
            encoding::encode_into(batch, command);
            queue.bytes += batch.len() - before;
        }
    }

    pub fn has_room(&self) -> bool {
        self.queue.lock().bytes < MAX_QUEUED_BYTES
    }

    /// Waits for the next batch that the present leader has not been sent.
    pub(super) async fn next_unsent(&self) -> Batch {
        loop {
            self.let_small_batch_grow().await;
            if let Some(batch) = self.take_unsent() {
                return batch;
            }
            let lingers = {
                let queue = self.queue.lock();
                !queue.is_urgent && !queue.gathering.is_empty()
            };
            if !lingers {
                self.sendable.notified().await;
            } else if tokio::time::timeout(LINGER, self.sendable.notified()).await.is_err() {
                self.queue.lock().is_urgent = true;
            }
        }
    }

    /// Looks at the sockets again for as long as each look brings more. A lone writer never waits.
    async fn let_small_batch_grow(&self) {
        let small_len = || {
            let queue = self.queue.lock();
            let is_busy = !queue.in_flight.is_empty();
            queue.gathering.front().map(Vec::len).filter(|len| is_busy && *len < SMALL_BYTES)
        };
        let mut seen = None;
        while small_len() > seen {
            seen = small_len();
            tokio::task::yield_now().await;
        }
    }

    fn take_unsent(&self) -> Option<Batch> {
        let queue = &mut *self.queue.lock();
        if queue.is_urgent && queue.sent == queue.in_flight.len() && queue.sent < BATCHES_IN_FLIGHT
        {
            queue.is_urgent = queue.gathering.len() > 1;
            let mut commands = queue.gathering.pop_front()?;
            // The log's cache counts a batch's length, not its spare capacity.
            commands.shrink_to_fit();
            let number = queue.oldest_in_flight.number + queue.sent as u64;
            let origin = Origin::Member(self.member, BatchId { number, ..queue.oldest_in_flight });
            queue.in_flight.push_back(Batch { origin, commands: commands.into() });
        }
        queue.in_flight.get(queue.sent).cloned().inspect(|_| queue.sent += 1)
    }

    /// Counts every unapplied batch as unsent.
    pub(super) fn rewind(&self) {
        self.queue.lock().sent = 0;
    }

    pub(super) fn oldest_in_flight(&self) -> Option<BatchId> {
        let queue = self.queue.lock();
        queue.in_flight.front().map(|_| queue.oldest_in_flight)
    }

    /// Forgets a batch that is being applied. Returns whether it was one of those in flight here.
    pub(super) fn settle(&self, origin: Origin) -> bool {
        let queue = &mut *self.queue.lock();
        let own = matches!(origin, Origin::Member(member, batch)
            if member == self.member && batch == queue.oldest_in_flight);
        if own && let Some(batch) = queue.in_flight.pop_front() {
            queue.oldest_in_flight = queue.oldest_in_flight.next();
            queue.sent = queue.sent.saturating_sub(1);
            queue.bytes -= batch.commands.len();
            if queue.is_urgent {
                self.sendable.notify_one();
            }
        }
        own
    }

    /// Drops everything, because a snapshot hides which batches were applied.
    pub(super) fn start_over(&self) {
        let mut queue = self.queue.lock();
        *queue = Queue::new(queue.oldest_in_flight.start + 1);
    }
}
