//! The start and the end of a connection's place in the service.
//!
//! A handshake proposes a command that opens or resumes its session, and waits. The apply loop
//! makes the connection as it applies that command, under the state's write lock. So the connection
//! is in the table before any later command is applied, and cannot miss its session's expiry or its
//! move to another connection.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::budget::Budget;
use super::connection::Connection;
use super::connections::Connections;
use super::watches::{self, Watches};
use crate::state::{State, Verdict, work};
use crate::throttle::{Pacer, Throttle};

pub struct Attachments {
    waiting: Mutex<Waiting>,
    connections: Arc<Connections>,
    watches: Arc<Mutex<Watches>>,
    budget: Arc<Budget>,
    needs_cleanup: Notify,
}

/// The handshakes whose commands have been proposed and not yet applied.
#[derive(Default)]
struct Waiting {
    last_ticket: u64,
    by_ticket: HashMap<u64, oneshot::Sender<Attached>>,
}

/// A connection that has its session. Dropping this closes the connection and frees all that it
/// held.
pub struct Attached {
    pub(super) connection: Arc<Connection>,
    attachments: Arc<Attachments>,
}

impl Attachments {
    pub fn new(
        connections: Arc<Connections>,
        watches: Arc<Mutex<Watches>>,
        budget: Arc<Budget>,
    ) -> Self {
        Self {
            waiting: Mutex::default(),
            connections,
            watches,
            budget,
            needs_cleanup: Notify::new(),
        }
    }

    /// Returns the ticket for a handshake's command to carry. `handshake` gets the connection when
    /// that command is applied, and is dropped if the command is void or a snapshot is installed.
    /// Hold the state's lock from this call until the command has been proposed.
    pub fn register(&self, handshake: oneshot::Sender<Attached>) -> u64 {
        let mut waiting = self.waiting.lock();
        waiting.last_ticket += 1;
        let ticket = waiting.last_ticket;
        waiting.by_ticket.insert(ticket, handshake);
        ticket
    }

    /// Ends the wait of the handshake whose command has just been applied.
    pub fn complete(self: &Arc<Self>, ticket: u64, state: &State, verdict: Verdict) {
        // The ticket is unknown if it has been abandoned.
        let Some(handshake) = self.waiting.lock().by_ticket.remove(&ticket) else { return };
        let Verdict::Attached(caller) = verdict else { return };
        let session = state.session(caller.session).expect("the session has just been attached");
        let connection = Arc::new(Connection::new(caller, session.timeout(), self.budget.clone()));
        connection.lock().work.close = work::of_session_end(state.tree(), caller.session);
        self.connections.insert(connection.clone());
        // If the client has left meanwhile, this drops the connection again.
        handshake.send(Attached { connection, attachments: self.clone() }).ok();
    }

    /// Fails every waiting handshake, because their commands may be lost.
    pub fn abandon_all(&self) {
        self.waiting.lock().by_ticket.clear();
    }

    /// Removes the watches of connections that have ended, for as long as the member lives.
    pub async fn clean_up(&self, throttle: &Throttle) {
        loop {
            self.needs_cleanup.notified().await;
            while self.watches.lock().needs_cleanup() {
                let clean = |watches: &mut Watches, path: &Arc<str>| {
                    watches.remove_abandoned(path);
                    true
                };
                watches::walk(&self.watches, &mut Pacer::new(throttle), clean).await;
            }
        }
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        let Attachments { connections, watches, needs_cleanup, .. } = &*self.attachments;
        // Closing comes first, since a closed connection sets no more watches.
        self.connection.close();
        self.connection.lock().share.release();
        connections.remove(self.connection.caller);
        let mut watches = watches.lock();
        watches.abandon(self.connection.caller);
        if watches.needs_cleanup() {
            needs_cleanup.notify_one();
        }
    }
}
