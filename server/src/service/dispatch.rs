//! Turns applied commands into events and replies for this member's connections.

use std::sync::Arc;

use paddock_platform::Bug;
use paddock_proto::{EventKind, SessionId};

use super::pipeline::{Connection, Phase};
use super::watches::{Event, FiringCache};
use super::{Attached, Service};
use crate::replication::Observer;
use crate::state::{Caller, Command, Outcome, State, Verdict};

/// An event's frame, less its path.
const EVENT_BYTES: usize = 32;

pub struct Dispatcher {
    service: Arc<Service>,
    /// Those with something new to send. They are woken when the batch is over, so that each writes
    /// to its socket once.
    touched: Vec<Arc<Connection>>,
    events: Vec<Event>,
    /// Where the path of each change is built.
    path: String,
    /// Counts the batches.
    batch: u64,
    /// What this batch's events take. Their connections cannot count them until it is over.
    event_bytes: usize,
}

impl Dispatcher {
    pub fn new(service: Arc<Service>) -> Self {
        Self {
            service,
            touched: Vec::new(),
            events: Vec::new(),
            path: String::new(),
            batch: 1,
            event_bytes: 0,
        }
    }

    fn attach(&mut self, state: &State, ticket: u64, verdict: Verdict) {
        let Some(handshake) = self.service.arrivals.lock().take(ticket) else { return };
        if let Verdict::Attached(caller) = verdict
            && let Some(session) = state.session(caller.session)
        {
            let connection = Arc::new(Connection::new(caller, session.timeout()));
            self.service.connections.lock().insert(caller.session, connection.clone());
            handshake.send(Attached { service: self.service.clone(), connection }).ok();
        }
    }

    fn answer(&mut self, state: &State, caller: Caller, outcome: &Outcome) {
        let Some(connection) = touch(&mut self.touched, &self.service, caller) else { return };
        let mut pipeline = connection.pipeline.lock();
        match outcome.verdict {
            Verdict::Answered => {
                pipeline.after_write(caller, &self.service, state, outcome.answer_bytes())
            }
            Verdict::Ended(_) => pipeline.after_last_write(state, outcome.answer_bytes()),
            Verdict::OutsideWindow => pipeline.after_write_outside_window(),
            // ZooKeeper has no code for this. It closes the connection, and clients rely on that.
            _ => pipeline.end(Phase::Closed),
        }
    }

    fn fire_watches(&mut self, state: &State, outcome: &Outcome) {
        let mut path = std::mem::take(&mut self.path);
        let mut cache = FiringCache::default();
        let mut has_deleted = false;
        outcome.for_each_change(&mut path, |change| {
            has_deleted |= change.kind == EventKind::Deleted;
            self.service.watches.lock().fire(state, change, &mut cache, &mut self.events);
            self.deliver_events(state);
        });
        // Only the command's end result counts, so a multi can swap a node without letting anyone in.
        if has_deleted {
            outcome.for_each_change(&mut path, |change| {
                if change.kind == EventKind::Deleted {
                    self.service.watches.lock().advance(state, change.path, &mut self.events);
                }
            });
            self.deliver_events(state);
        }
        self.path = path;
    }

    fn deliver_events(&mut self, state: &State) {
        for Event { to, kind, path } in self.events.drain(..) {
            let Some(connection) = self.service.connection(to) else { continue };
            let mut pipeline = connection.pipeline.lock();
            self.event_bytes += EVENT_BYTES + path.len();
            pipeline.notify(
                kind,
                &path,
                state.zxid(),
                self.event_bytes > self.service.config.max_buffered_bytes,
            );
            if std::mem::replace(&mut pipeline.notified_in_batch, self.batch) != self.batch {
                self.touched.push(connection.clone());
            }
        }
    }

    fn disconnect(&self, session: SessionId) {
        let connection = self.service.connections.lock().get(&session).cloned();
        connection.inspect(|connection| connection.close());
    }
}

impl Observer for Dispatcher {
    fn before_own(&mut self, state: &State, command: &Command<'_>) {
        if let Some(caller) = command.caller()
            && let Some(connection) = touch(&mut self.touched, &self.service, caller)
        {
            connection.pipeline.lock().before_write(caller, &self.service, state);
        }
    }

    /// Asserts the lease, less the fifth that clients leave for clocks that drift. A release build goes
    /// on, since a clock that is worse than that must not stop the member.
    fn before_expiry(&mut self, session: SessionId) {
        let connection = self.service.connections.lock().get(&session).cloned();
        let now = self.service.platform.clock.now();
        let has_lease = |one: Arc<Connection>| {
            one.pipeline.lock().is_confirmed_within(one.timeout * 4 / 5, now)
        };
        debug_assert!(
            !connection.is_some_and(has_lease) || Bug::ExpiredSessionConfirmed.is_planted(),
            "session {session} expires within its lease"
        );
    }

    fn after(&mut self, state: &State, command: &Command<'_>, outcome: &Outcome, own: bool) {
        let mut caller = command.caller().filter(|_| own);
        // First, so that an expired session does not hear of its nodes' deletion as someone else's.
        if let (Verdict::Attached(Caller { session, .. }) | Verdict::Ended(session), None) =
            (outcome.verdict, caller)
        {
            self.disconnect(session);
        }
        if let Some(caller) = caller.take_if(|_| Bug::EventAfterReply.is_planted()) {
            self.answer(state, caller, outcome);
        }
        if !self.service.watches.lock().is_empty() {
            self.fire_watches(state, outcome);
        }
        if let Some(caller) = caller {
            self.answer(state, caller, outcome);
        } else if let Some(ticket) = command.ticket().filter(|_| own) {
            self.attach(state, ticket, outcome.verdict);
        }
    }

    fn after_batch(&mut self) {
        self.service.grant_due_turns();
        (self.batch, self.event_bytes) = (self.batch + 1, 0);
        self.touched.drain(..).for_each(|connection| connection.wake.notify_one());
    }

    fn before_snapshot(&mut self) {
        self.service.arrivals.lock().abandon_all();
        self.service.close_all_connections();
    }
}

/// Finds a connection and marks it to be woken. A pipelining client's writes come in runs.
fn touch<'a>(
    touched: &'a mut Vec<Arc<Connection>>,
    service: &Service,
    caller: Caller,
) -> Option<&'a Connection> {
    if touched.last().is_none_or(|last| last.caller != caller) {
        touched.push(service.connection(caller)?);
    }
    touched.last().map(Arc::as_ref)
}
