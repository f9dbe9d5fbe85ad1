//! The proposer: this member's commands on their way into the log.
//!
//! # Promise
//!
//! Commands are applied **exactly once, in the order in which they were submitted**, whatever
//! happens to leaders and links. So an election is only a pause for this member's clients. If the
//! member crashes or installs a snapshot, some first part of its commands is applied and the rest
//! never are, and all its connections end.
//!
//! # States of a command
//!
//! ```text
//!            Batcher                      ResendWindow
//! submit -> gathering -> numbered, unsent  ---------->  sent  -> applied, and forgotten
//!                                          <----------
//!                                  a new leader, a broken link or a timeout
//! ```
//!
//! The [`window`] bears on safety, and says why resending is safe. The [`batcher`] is only speed:
//! any way to cut the commands into batches would be correct. Both are pure. This file adds the
//! lock and the waiting, for three kinds of caller: connections submit, the
//! [forwarder](super::forwarding) sends, and the apply loop removes what it applies.

mod batcher;
mod window;

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::batch::{Batch, BatchId, Origin};
use crate::state::Command;
use crate::storage::MemberId;
use batcher::Batcher;
pub use batcher::Linger;
use window::ResendWindow;

/// With this much unapplied, the member applies backpressure: each connection may submit only one
/// command at a time.
const MAX_UNAPPLIED_BYTES: usize = 32 << 20;

/// How long a command that may linger waits for others to share its commit.
const LINGER: Duration = Duration::from_millis(1);

/// A shorter batch costs mostly its messages, so it is worth letting it grow.
const SMALL_BATCH_BYTES: usize = 8 << 10;

pub struct Proposer {
    queue: Mutex<Queue>,
    /// Wakes the forwarder when there may be something to send.
    wake_forwarder: Notify,
}

struct Queue {
    batcher: Batcher,
    window: ResendWindow,
}

impl Proposer {
    /// `starts` is the durable count of this member's starts.
    pub(super) fn new(member: MemberId, starts: u32) -> Self {
        let queue =
            Queue { batcher: Batcher::default(), window: ResendWindow::new(member, starts) };
        Self { queue: Mutex::new(queue), wake_forwarder: Notify::new() }
    }

    /// Queues a command, to be sent as soon as possible.
    pub fn submit(&self, command: &Command<'_>) {
        self.submit_with(Linger::Never, command);
    }

    pub fn submit_with(&self, linger: Linger, command: &Command<'_>) {
        let is_news = self.queue.lock().batcher.push(linger, command);
        if is_news {
            self.wake_forwarder.notify_one();
        }
    }

    /// Whether connections may submit freely, or must apply backpressure.
    pub fn is_below_limit(&self) -> bool {
        let queue = self.queue.lock();
        queue.batcher.bytes() + queue.window.bytes() < MAX_UNAPPLIED_BYTES
    }

    /// Waits for the next batch that the present leader has not been sent. Cancel safe.
    pub(super) async fn next_unsent(&self) -> Batch {
        loop {
            self.let_small_batch_grow().await;
            if let Some(batch) = self.take_unsent() {
                return batch;
            }
            let is_lingering = self.queue.lock().batcher.is_lingering();
            if !is_lingering {
                self.wake_forwarder.notified().await;
            } else if timeout(LINGER, self.wake_forwarder.notified()).await.is_err() {
                self.queue.lock().batcher.stop_lingering();
            }
        }
    }

    fn take_unsent(&self) -> Option<Batch> {
        let Queue { batcher, window } = &mut *self.queue.lock();
        if window.wants_batch()
            && let Some(commands) = batcher.pop_due()
        {
            window.push(commands);
        }
        window.next_unsent()
    }

    /// Lets the connections' tasks run for as long as that makes the next batch longer. It does so
    /// only while another batch is in flight, so a lone writer never waits.
    async fn let_small_batch_grow(&self) {
        let mut seen_bytes = 0;
        while let Some(bytes) = self.small_batch_bytes()
            && bytes > seen_bytes
        {
            seen_bytes = bytes;
            tokio::task::yield_now().await;
        }
    }

    fn small_batch_bytes(&self) -> Option<usize> {
        let queue = self.queue.lock();
        let is_busy = queue.window.oldest().is_some();
        queue.batcher.next_batch_bytes().filter(|bytes| is_busy && *bytes < SMALL_BATCH_BYTES)
    }

    /// See [`ResendWindow::rewind`].
    pub(super) fn rewind(&self) {
        self.queue.lock().window.rewind();
    }

    /// See [`ResendWindow::oldest`].
    pub(super) fn oldest_unapplied(&self) -> Option<BatchId> {
        self.queue.lock().window.oldest()
    }

    /// See [`ResendWindow::remove_applied`].
    pub(super) fn remove_applied(&self, origin: Origin) -> bool {
        let mut queue = self.queue.lock();
        let was_own = queue.window.remove_applied(origin);
        if was_own && queue.batcher.is_due() {
            self.wake_forwarder.notify_one();
        }
        was_own
    }

    /// Drops every unapplied command. See [`ResendWindow::begin_next_epoch`].
    pub(super) fn begin_next_epoch(&self) {
        let mut queue = self.queue.lock();
        queue.batcher = Batcher::default();
        queue.window.begin_next_epoch();
    }
}
