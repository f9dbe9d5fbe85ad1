//! The service's part in the apply loop: it turns applied commands into events and replies.
//!
//! All that concerns one command happens under the state's write lock, in this order:
//!
//! 1. If the command is a write of one of this member's connections, the requests ahead of it are
//!    answered.
//! 2. The command is applied.
//! 3. If it ended a session or moved it, the session's old connection is closed, unless that
//!    connection sent the close itself.
//! 4. The events of the watches that it fires are queued.
//! 5. Its own reply is queued, and then those of the reads that waited behind it.
//!
//! Reads need the state's lock too, so none can come between 2 and 4. That gives ZooKeeper's two
//! promises about watches: an event is queued before any reply that shows its change, and after the
//! reply that set its watch. As in ZooKeeper, the exception is a restored watch that has missed its
//! change, whose event comes before the reply to `setWatches`.

use std::sync::Arc;

use paddock_platform::{Clock, planted_bug};
use paddock_proto::{EventKind, SessionId, Zxid};
use parking_lot::Mutex;

use super::answers::Answerer;
use super::attachments::Attachments;
use super::buffers::UNIT_BYTES;
use super::connection::Connection;
use super::connections::Connections;
use super::ending::Limit;
use super::hand_offs::HandOffs;
use super::watches::{Event, FiringCache, Watches};
use crate::Config;
use crate::raft::ApplyListener;
use crate::state::{Caller, Command, Outcome, State, Verdict};

/// The size of an event's frame, less its path.
const EVENT_BYTES: usize = 32;

pub struct Dispatcher {
    connections: Arc<Connections>,
    watches: Arc<Mutex<Watches>>,
    attachments: Arc<Attachments>,
    hand_offs: Arc<HandOffs>,
    clock: Arc<dyn Clock>,
    batch: Batch,
    /// These two are scratch space, kept so that no command allocates its own.
    events: Vec<Event>,
    path: String,
}

/// What the batch of commands that is being applied has queued so far.
struct Batch {
    /// Counts batches from 1.
    number: u64,
    /// The connections that have something new to send. They are woken when the batch is over, so
    /// that each writes to its socket once.
    to_wake: Vec<Arc<Connection>>,
    /// The size of the batch's events. Connections cannot record them in the member's buffer budget
    /// before they are woken, so the batch keeps within that limit itself.
    event_bytes: usize,
    max_event_bytes: usize,
}

impl Dispatcher {
    pub(super) fn new(
        config: &Config,
        connections: Arc<Connections>,
        watches: Arc<Mutex<Watches>>,
        attachments: Arc<Attachments>,
        hand_offs: Arc<HandOffs>,
    ) -> Self {
        let batch = Batch {
            number: 1,
            to_wake: Vec::new(),
            event_bytes: 0,
            max_event_bytes: config.max_buffered_bytes,
        };
        Self {
            connections,
            watches,
            attachments,
            hand_offs,
            clock: config.platform.clock.clone(),
            batch,
            events: Vec::new(),
            path: String::new(),
        }
    }

    /// Answers requests of the connection that sent a write, unless that connection has gone.
    fn answer(&mut self, state: &State, caller: Caller, answer: impl FnOnce(&mut Answerer<'_>)) {
        if let Some(connection) = self.batch.find_and_wake_later(&self.connections, caller) {
            let connection = &mut connection.lock();
            answer(&mut Answerer { caller, connection, state, watches: &self.watches });
        }
    }

    fn fire_watches(&mut self, state: &State, outcome: &Outcome) {
        let Self { connections, watches, batch, events, path, .. } = self;
        if watches.lock().is_empty() {
            return;
        }
        let mut cache = FiringCache::default();
        let mut has_deleted = false;
        outcome.for_each_change(path, |change| {
            has_deleted |= change.kind == EventKind::Deleted;
            watches.lock().fire(state, change, &mut cache, events);
            batch.deliver(events, connections, state.zxid());
        });
        // Turns come last, when every waiter whose own znode was deleted has left its lock's queue.
        if has_deleted {
            outcome.for_each_change(path, |change| {
                if change.kind == EventKind::Deleted {
                    watches.lock().fire_turns(state, change.path, events);
                }
            });
            batch.deliver(events, connections, state.zxid());
        }
    }

    fn may_rely_on_lease(&self, session: SessionId) -> bool {
        let Some(connection) = self.connections.of_session(session) else { return false };
        connection.lock().lease.may_be_relied_on(self.clock.now())
    }
}

impl ApplyListener for Dispatcher {
    fn before_own(&mut self, state: &State, command: &Command<'_>) {
        if let Some(caller) = command.caller() {
            self.answer(state, caller, |answerer| answerer.before_write());
        }
    }

    /// Asserts the lease's promise. A release build does not, because a bad clock could break the
    /// promise too, and that must not stop the member.
    fn before_expiry(&mut self, session: SessionId) {
        planted_bug!(ExpiredSessionConfirmed => return);
        debug_assert!(
            !self.may_rely_on_lease(session),
            "session {session} expires within its lease"
        );
    }

    fn after(&mut self, state: &State, command: &Command<'_>, outcome: &Outcome, own: bool) {
        // The connection on this member that waits for the command's reply.
        let caller = if own { command.caller() } else { None };

        // This comes before the events, or an expired session would hear that its ephemeral znodes
        // were deleted, and take that for someone else's doing. A session that closes itself gets
        // its reply.
        if let Verdict::Attached(Caller { session, .. }) | Verdict::Ended(session) = outcome.verdict
            && caller.is_none()
            && let Some(old_connection) = self.connections.of_session(session)
        {
            old_connection.close();
        }

        planted_bug!(EventAfterReply => if let Some(caller) = caller {
            self.answer(state, caller, |answerer| answerer.after_write(outcome));
            return self.fire_watches(state, outcome);
        });
        self.fire_watches(state, outcome);

        if let Some(caller) = caller {
            self.answer(state, caller, |answerer| answerer.after_write(outcome));
        } else if own && let Some(ticket) = command.ticket() {
            self.attachments.complete(ticket, state, outcome.verdict);
        }
    }

    fn after_batch(&mut self) {
        self.hand_offs.grant_hints_that_are_due();
        self.batch.finish();
    }

    /// A snapshot hides which writes were applied and which watches should have fired. Clients find
    /// out by reconnecting.
    fn before_snapshot(&mut self) {
        self.attachments.abandon_all();
        self.connections.close_all();
    }
}

impl Batch {
    fn find_and_wake_later(
        &mut self,
        connections: &Connections,
        caller: Caller,
    ) -> Option<&Connection> {
        // A client's writes tend to come in runs, and only the first of a run needs the table.
        if self.to_wake.last().is_none_or(|last| last.caller != caller) {
            self.to_wake.push(connections.get(caller)?);
        }
        self.to_wake.last().map(Arc::as_ref)
    }

    /// Moves `events` to their connections' outboxes.
    fn deliver(&mut self, events: &mut Vec<Event>, connections: &Connections, zxid: Zxid) {
        for Event { to, kind, path } in events.drain(..) {
            let Some(connection) = connections.get(to) else { continue };
            let mut locked = connection.lock();
            self.event_bytes += EVENT_BYTES + path.len();
            // Past the member's limit, only a connection that holds little still gets events.
            if self.event_bytes > self.max_event_bytes && locked.outbox.capacity() > UNIT_BYTES {
                locked.close_for(Limit::MemberBuffers);
            } else {
                locked.put_event(kind, &path, zxid);
            }
            if locked.last_event_batch != self.number {
                locked.last_event_batch = self.number;
                drop(locked);
                self.to_wake.push(connection);
            }
        }
    }

    fn finish(&mut self) {
        self.number += 1;
        self.event_bytes = 0;
        for connection in self.to_wake.drain(..) {
            connection.wake();
        }
    }
}
