//! What a client tells of its connection and its session.

use std::net::SocketAddr;

use paddock_proto::{ClusterId, SessionId};
use tokio::sync::broadcast::{self, error::RecvError};

/// How many events an observer may leave unread.
pub const BACKLOG: usize = 64;

/// Whether a client is connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectionState {
    /// It has a connection to this server.
    Connected(SocketAddr),
    /// It is looking for a server. Calls wait, and the session may well be alive.
    Reconnecting,
    /// It has been closed.
    Closed,
}

/// A change to a client's connection or session.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SessionEvent {
    /// The connection broke or went silent.
    Disconnected,
    /// The same session goes on, through this server.
    Reconnected(SocketAddr),
    /// This session is over, with its locks, watches and ephemeral nodes.
    Expired(SessionId),
    /// The client has a new session in place of the one that expired.
    NewSession(SessionId),
    /// A server in the connect string belongs to another cluster. The client moves there, with a
    /// new session, only if that was restored from its own, and its own has been out of reach for a
    /// whole session timeout.
    OtherCluster {
        /// The server.
        server: SocketAddr,
        /// Its cluster, or `None` if it is ZooKeeper.
        cluster: Option<ClusterId>,
    },
    /// This many events were dropped because they were not read in time.
    Missed(u64),
}

/// A client's [`SessionEvent`]s, in order.
#[derive(Debug)]
pub struct SessionEvents(pub(super) Option<broadcast::Receiver<SessionEvent>>);

impl SessionEvents {
    /// Waits for the next event. It gives `None` once the client is closed. Cancel safe.
    pub async fn recv(&mut self) -> Option<SessionEvent> {
        match self.0.as_mut()?.recv().await {
            Ok(event) => Some(event),
            Err(RecvError::Lagged(count)) => Some(SessionEvent::Missed(count)),
            Err(RecvError::Closed) => None,
        }
    }
}
