//! The proposer: this member's commands on their way into the log.
//!
//! # Promise
//!
//! Commands are applied **exactly once, and a connection's in the order in which they were
//! submitted**, whatever happens to leaders and links. So an election is only a pause for this
//! member's clients. If the member crashes or installs a snapshot, some first part of each
//! connection's commands is applied and the rest never are, and all its connections end.
//! The same may befall a single connection that [ends](Proposer::end_connection) while the member
//! is over its limit.
//!
//! # States of a command
//!
//! ```text
//!           FairQueue    Batcher                      ResendWindow
//! submit -> held back -> gathering -> numbered, unsent  ---------->  sent  -> applied
//!           (if busy)                                   <----------
//!                                               a new leader, a broken link or a timeout
//! ```
//!
//! The [`window`] bears on safety, and says why resending is safe. The [`batcher`] is only speed:
//! any way to cut the commands into batches would be correct. The [`fair_queue`] keeps one client's
//! costly writes from delaying the others'. All three are pure. This file adds the lock and the
//! waiting, for three kinds of caller: connections submit, the [forwarder](super::forwarding)
//! sends, and the apply loop removes what it applies.

mod batcher;
mod fair_queue;
mod window;

use std::collections::VecDeque;
use std::time::Duration;

use paddock_platform::rare_branch;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::batch::{Batch, BatchId, Origin};
use crate::state::{Caller, Command, work};
use crate::storage::MemberId;
use batcher::Batcher;
pub use batcher::Linger;
use fair_queue::FairQueue;
use window::ResendWindow;

/// With this much unapplied, the member applies backpressure: each connection may submit only one
/// command at a time.
const MAX_UNAPPLIED_BYTES: usize = 32 << 20;

/// An ended connection's held writes are small up to this size, as a close or a lock's release is.
const SMALL_REMAINDER_BYTES: usize = 1 << 10;

/// With this much [work] on its way to be applied, further writes are held back. That is more than
/// the window holds of ordinary writes.
const MAX_ADMITTED_WORK: usize = 32 << 20;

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
    /// Writes are held only while `admitted_work` is at its limit.
    held: FairQueue,
    batcher: Batcher,
    window: ResendWindow,
    /// The work of each batch that has left the batcher and is not wholly applied, oldest first.
    batch_work: VecDeque<usize>,
    /// The work of those batches and of the batcher's.
    admitted_work: usize,
}

impl Queue {
    fn is_below_limit(&self) -> bool {
        self.held.bytes() + self.batcher.bytes() + self.window.bytes() < MAX_UNAPPLIED_BYTES
    }
}

impl Proposer {
    /// `starts` is the durable count of this member's starts.
    pub(super) fn new(member: MemberId, starts: u32) -> Self {
        let queue = Queue {
            held: FairQueue::default(),
            batcher: Batcher::default(),
            window: ResendWindow::new(member, starts),
            batch_work: VecDeque::new(),
            admitted_work: 0,
        };
        Self { queue: Mutex::new(queue), wake_forwarder: Notify::new() }
    }

    /// Queues a small command, to be sent as soon as possible.
    pub fn submit(&self, command: &Command<'_>) {
        self.submit_with(Linger::Never, command, work::NODE);
    }

    /// Queues a command that will take about so much `work` to apply.
    pub fn submit_with(&self, linger: Linger, command: &Command<'_>, work: usize) {
        let mut queue = self.queue.lock();
        if queue.admitted_work >= MAX_ADMITTED_WORK
            && let Some(caller) = command.caller()
        {
            return queue.held.push(caller, command, work);
        }
        assert!(command.caller().is_none() || queue.held.is_empty(), "a write would overtake");
        queue.admitted_work += work;
        let is_news = queue.batcher.push(linger, command, work);
        drop(queue);
        if is_news {
            self.wake_forwarder.notify_one();
        }
    }

    /// Whether connections may submit freely, or must apply backpressure.
    pub fn is_below_limit(&self) -> bool {
        self.queue.lock().is_below_limit()
    }

    /// Takes note that a connection will submit nothing more. Backpressure cannot slow a client
    /// that leaves and comes back, so over the limit its held writes are dropped. They are the last
    /// that it submitted, and none of them has been sent.
    pub fn end_connection(&self, caller: Caller) {
        let mut queue = self.queue.lock();
        // Other clients would wait a session timeout for a close or a release that was dropped.
        let is_spared = queue.held.bytes_of(caller) <= SMALL_REMAINDER_BYTES
            && queue.held.connections() * SMALL_REMAINDER_BYTES <= MAX_UNAPPLIED_BYTES;
        if !queue.is_below_limit() && !is_spared {
            queue.held.remove(caller);
        }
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
        let Queue { batcher, window, batch_work, .. } = &mut *self.queue.lock();
        rare_branch!(RepeatProposals => window.rewind());
        if window.wants_batch()
            && let Some((commands, work)) = batcher.pop_due()
        {
            window.push(commands);
            batch_work.push_back(work);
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

    /// Lets held writes take the place of a batch that has been removed and is now wholly applied.
    pub(super) fn finish_applied(&self) {
        let queue = &mut *self.queue.lock();
        queue.admitted_work -= queue.batch_work.pop_front().expect("the batch was in the window");
        while queue.admitted_work < MAX_ADMITTED_WORK
            && let Some(run) = queue.held.pop()
        {
            queue.admitted_work += run.work;
            queue.batcher.push_run(run);
            self.wake_forwarder.notify_one();
        }
    }

    /// Drops every unapplied command. See [`ResendWindow::begin_next_epoch`].
    pub(super) fn begin_next_epoch(&self) {
        let mut queue = self.queue.lock();
        queue.held = FairQueue::default();
        queue.batcher = Batcher::default();
        queue.window.begin_next_epoch();
        queue.batch_work.clear();
        queue.admitted_work = 0;
    }
}

#[cfg(test)]
mod tests {
    use paddock_proto::{SessionId, Zxid};

    use super::*;
    use crate::encoding;

    fn caller(client: u8) -> Caller {
        Caller { session: SessionId(client.into()), connection: Zxid(1) }
    }

    fn submit(proposer: &Proposer, client: u8, number: u8, work: usize) {
        let caller = caller(client);
        let command = Command::Write { caller, request: &[client, number] };
        proposer.submit_with(Linger::Never, &command, work);
    }

    /// Sends and applies one batch, and returns the client and the number of each write in it.
    fn apply_next(proposer: &Proposer) -> Option<Vec<(u8, u8)>> {
        let batch = proposer.take_unsent()?;
        assert!(proposer.remove_applied(batch.origin));
        proposer.finish_applied();
        let mut commands = &batch.commands[..];
        let mut writes = Vec::new();
        while let Ok(Command::Write { request, .. }) = encoding::decode_next(&mut commands) {
            writes.push((request[0], request[1]));
        }
        Some(writes)
    }

    #[test]
    fn a_cheap_write_gets_ahead_of_other_clients_costly_ones_and_not_of_its_own() {
        let proposer = Proposer::new(1.into(), 1);
        for client in 1..=5 {
            for number in 0..5 {
                submit(&proposer, client, number, MAX_ADMITTED_WORK);
            }
            submit(&proposer, client, 5, 1);
        }
        for _ in 0..2 {
            apply_next(&proposer);
        }
        submit(&proposer, 9, 0, 1);

        let applied = Vec::from_iter(std::iter::from_fn(|| apply_next(&proposer)).flatten());
        assert_eq!(applied[1], (9, 0), "only the write that was admitted already goes first");
        assert_eq!(applied.len(), 5 * 6 - 2 + 1);
        for client in 1..=5 {
            let own = applied.iter().filter(|(sender, _)| *sender == client);
            assert!(own.map(|(_, number)| *number).is_sorted());
        }
    }

    #[test]
    fn ended_connections_leave_only_small_writes_beyond_the_limit() {
        const LARGE_BYTES: usize = MAX_UNAPPLIED_BYTES / 8;
        let proposer = Proposer::new(1.into(), 1);
        for client in 0..12 {
            let command =
                Command::Write { caller: caller(client), request: &vec![client; LARGE_BYTES] };
            proposer.submit_with(Linger::Never, &command, MAX_ADMITTED_WORK);
            submit(&proposer, client, 0, 1);
            // This connection lives on, and keeps the member over its limit.
            if client != 10 {
                proposer.end_connection(caller(client));
            }
        }
        submit(&proposer, 12, 0, 1);
        proposer.end_connection(caller(12));

        let applied = std::iter::from_fn(|| apply_next(&proposer)).flatten();
        let mut clients = Vec::from_iter(applied.map(|(client, _)| client));
        clients.sort_unstable();
        assert_eq!(clients, [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 10, 10, 12]);
        assert_eq!(proposer.queue.lock().held.bytes(), 0);
    }

    #[test]
    fn a_flood_of_cheaper_writes_does_not_starve_a_costly_one() {
        let proposer = Proposer::new(1.into(), 1);
        for number in 0..100 {
            submit(&proposer, 1, number, MAX_ADMITTED_WORK / 4);
        }
        submit(&proposer, 2, 0, MAX_ADMITTED_WORK);
        let mut applied = std::iter::from_fn(|| apply_next(&proposer)).flatten();
        assert!(applied.position(|write| write == (2, 0)).unwrap() <= 8);
    }
}
