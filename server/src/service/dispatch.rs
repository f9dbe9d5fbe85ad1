//! The service's part in the apply loop: it turns applied commands into events and replies.
//!
//! All that concerns one command happens under the state's write lock, in this order:
//!
//! 1. If the command is a write of one of this member's connections, the requests ahead of it are
//!    answered.
//! 2. The command is applied.
//! 3. If it ended a session or moved it, the session's old connection is closed, unless that
//!    connection sent the close itself.
//! 4. The events of the watches that it fires are recorded.
//! 5. Its own reply is queued.
//!
//! A connection's recorded events are queued before the apply loop answers any of its requests, and
//! at the latest before the lock is released. Other tasks need that lock to answer a request. That
//! gives ZooKeeper's two promises about watches: an event is queued before any reply that shows its
//! change, and after the reply that set its watch. The exception is a restored watch, whose event
//! can come before the reply to `setWatches`. As in ZooKeeper, it does if the watch has missed its
//! change. It also does if the watch is restored in an early slice, and fires before the last.

use std::mem;
use std::sync::Arc;

use paddock_platform::{Clock, planted_bug};
use paddock_proto::{EventKind, SessionId};
use parking_lot::Mutex;

use super::answers::Answerer;
use super::attachments::Attachments;
use super::buffers::Buffers;
use super::connection::Connection;
use super::connections::Connections;
use super::ending::Limit;
use super::hand_offs::HandOffs;
use super::wakes::WakeQueue;
use super::watches::{
    Delivery, Event, Firing, NARROW_WATCHERS, Recipient, SharedEvents, TooManyEvents, Watches,
};
use crate::Config;
use crate::raft::ApplyListener;
use crate::state::work::SessionWork;
use crate::state::{Caller, Command, Outcome, State, Verdict};

pub struct Dispatcher {
    connections: Arc<Connections>,
    watches: Arc<Mutex<Watches>>,
    attachments: Arc<Attachments>,
    hand_offs: Arc<HandOffs>,
    clock: Arc<dyn Clock>,
    wake_queue: Arc<WakeQueue>,
    buffers: Arc<Buffers>,
    /// The events of the commands that have been applied under this hold of the lock.
    firing: Firing,
    /// The connections that have something new to send. They are woken when the lock has been
    /// released, so that each writes to its socket once.
    to_wake: Vec<Arc<Connection>>,
    /// Scratch space, kept so that no command allocates its own.
    path: String,
}

impl Dispatcher {
    pub(super) fn new(
        config: &Config,
        connections: Arc<Connections>,
        watches: Arc<Mutex<Watches>>,
        attachments: Arc<Attachments>,
        hand_offs: Arc<HandOffs>,
        wake_queue: Arc<WakeQueue>,
        buffers: Arc<Buffers>,
    ) -> Self {
        Self {
            connections,
            watches,
            attachments,
            hand_offs,
            clock: config.platform.clock.clone(),
            wake_queue,
            buffers,
            firing: Firing::default(),
            to_wake: Vec::new(),
            path: String::new(),
        }
    }

    /// Answers requests of the connection that sent a write, unless that connection has gone.
    fn answer(&mut self, state: &State, caller: Caller, answer: impl FnOnce(&mut Answerer<'_>)) {
        // A client's writes tend to come in runs, and only the first of a run needs the table.
        if self.to_wake.last().is_none_or(|last| last.caller != caller) {
            let Some(connection) = self.connections.get(caller) else { return };
            self.to_wake.push(connection);
        }
        let connection = &mut self.to_wake.last().expect("the connection is to be woken").lock();
        let put = |event: &Event| connection.put_event(event.kind, &event.path, event.zxid);
        if self.firing.take_events_of(caller, || recipient(state, caller), put).is_err() {
            connection.close_for(Limit::UnreadBytes);
        }
        answer(&mut Answerer { caller, connection, state, watches: &self.watches });
    }

    fn fire_watches(&mut self, state: &State, outcome: &Outcome) {
        let Self { watches, firing, path, .. } = self;
        let mut watches = watches.lock();
        if watches.is_empty() {
            return;
        }
        let mut has_deleted = false;
        outcome.for_each_change(path, |change| {
            has_deleted |= change.kind == EventKind::Deleted;
            watches.fire(state.zxid(), change, firing);
        });
        // Turns come last, when every waiter whose own znode was deleted has left its lock's queue.
        if has_deleted {
            outcome.for_each_change(path, |change| {
                if change.kind == EventKind::Deleted {
                    watches.fire_turns(state, change.path, firing);
                }
            });
        }
        watches.pass_work_to(firing);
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

    fn after(
        &mut self,
        state: &State,
        command: &Command<'_>,
        outcome: &Outcome,
        own: bool,
    ) -> usize {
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
            self.fire_watches(state, outcome);
            return 0;
        });
        self.fire_watches(state, outcome);

        if let Some(caller) = caller {
            self.answer(state, caller, |answerer| {
                answerer.connection.work =
                    SessionWork::after(outcome, state.tree(), caller.session);
                answerer.after_write(outcome);
            });
        } else if own && let Some(ticket) = command.ticket() {
            self.attachments.complete(ticket, state, outcome.verdict);
        }
        self.firing.take_work()
    }

    fn before_unlock(&mut self, state: &State) {
        let mut wakes_left = NARROW_WATCHERS;
        let mut has_deferred = false;
        let deliveries = mem::take(&mut self.firing).finish(|caller| recipient(state, caller));
        for Delivery { to, events, is_narrow } in deliveries {
            let Some(connection) = self.connections.get(to) else { continue };
            let mut locked = connection.lock();
            has_deferred |= events.as_ref().is_ok_and(SharedEvents::are_worth_deferring);
            match events {
                Ok(events) => locked.put_events(events),
                Err(TooManyEvents) => locked.close_for(Limit::UnreadBytes),
            }
            // An event for a few, such as a lock's turn, must not wait behind one for a crowd.
            if is_narrow && wakes_left > 0 {
                wakes_left -= 1;
                drop(locked);
                self.to_wake.push(connection);
            } else {
                self.wake_queue.push(&connection, &mut locked);
            }
        }
        // Bursts can come faster than the task that closes the largest connections runs.
        if has_deferred && self.buffers.budget.is_overspent() {
            self.buffers.close_largest();
        }
    }

    fn after_unlock(&mut self) {
        self.hand_offs.grant_hints_that_are_due();
        for connection in self.to_wake.drain(..) {
            connection.wake();
        }
    }

    /// A snapshot hides which writes were applied and which watches should have fired. Clients find
    /// out by reconnecting.
    fn before_snapshot(&mut self) {
        self.attachments.abandon_all();
        self.connections.close_all();
    }
}

/// A connection's identities change only by its own command, and its events are queued before that.
fn recipient(state: &State, Caller { session, .. }: Caller) -> Recipient {
    let identities = state.session(session).map(|session| session.shared_identities());
    Recipient { session, identities: identities.unwrap_or_default() }
}
