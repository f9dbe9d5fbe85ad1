//! The table of this member's connections. A session has at most one.

use std::sync::Arc;

use foldhash::HashMap;
use paddock_proto::SessionId;
use parking_lot::Mutex;

use super::connection::Connection;
use crate::state::Caller;

/// The table's lock is never held outside these methods, so it has no place in the order of locks.
#[derive(Default)]
pub struct Connections(Mutex<HashMap<SessionId, Arc<Connection>>>);

impl Connections {
    /// Adds a connection, in place of any older one of its session. The older one must be closed.
    pub fn insert(&self, connection: Arc<Connection>) {
        self.0.lock().insert(connection.caller.session, connection);
    }

    /// Removes a connection, unless a newer one of its session has taken its place.
    pub fn remove(&self, caller: Caller) {
        let mut table = self.0.lock();
        if table.get(&caller.session).is_some_and(|current| current.caller == caller) {
            table.remove(&caller.session);
        }
    }

    /// This very connection, and no newer one of the same session.
    pub fn get(&self, caller: Caller) -> Option<Arc<Connection>> {
        self.0.lock().get(&caller.session).filter(|found| found.caller == caller).cloned()
    }

    pub fn of_session(&self, session: SessionId) -> Option<Arc<Connection>> {
        self.0.lock().get(&session).cloned()
    }

    /// Every connection, in the order of their sessions, so that a simulated run can be replayed.
    pub fn all(&self) -> Vec<Arc<Connection>> {
        let mut entries = Vec::from_iter(self.0.lock().clone());
        entries.sort_unstable_by_key(|(session, _)| *session);
        entries.into_iter().map(|(_, connection)| connection).collect()
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub fn close_all(&self) {
        for connection in self.all() {
            connection.close();
        }
    }
}
