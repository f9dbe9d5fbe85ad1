//! What a session reports to its user: changes to the connection, and changes to watched znodes.

use std::net::SocketAddr;

use paddock_proto::{ClusterId, SessionId};
use tokio::sync::broadcast::{self, error::RecvError};

/// Whether a client is connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectionState {
    /// The client has a connection to this server.
    Connected(SocketAddr),
    /// The client is looking for a server. Calls wait meanwhile, and the session may well be alive.
    Reconnecting,
    /// The client has been closed.
    Closed,
}

/// A change to a client's connection or session.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SessionEvent {
    /// The connection broke or went silent.
    Disconnected,
    /// The client has resumed the same session, through this server.
    Reconnected(SocketAddr),
    /// This session has expired. Its locks, watches and ephemeral znodes are gone.
    Expired(SessionId),
    /// The client has opened this session in place of the one that expired.
    NewSession(SessionId),
    /// A server in the connect string belongs to another cluster.
    ///
    /// The client moves to that cluster, with a new session, only if it was restored from the
    /// client's own cluster and the client's own has been out of reach for a whole session timeout.
    OtherCluster {
        /// The server's address.
        server: SocketAddr,
        /// The server's cluster, or `None` if the server is ZooKeeper.
        cluster: Option<ClusterId>,
    },
    /// This many events were dropped because they were not read in time.
    Missed(u64),
}

/// A client's [`SessionEvent`]s, in order. Get them from [`Client::events`](crate::Client::events).
#[derive(Debug)]
pub struct SessionEvents(pub(super) Option<broadcast::Receiver<SessionEvent>>);

impl SessionEvents {
    /// Waits for the next event. Returns `None` once the client is closed.
    ///
    /// # Cancel safety
    /// Dropping this future loses no event.
    pub async fn recv(&mut self) -> Option<SessionEvent> {
        match self.0.as_mut()?.recv().await {
            Ok(event) => Some(event),
            Err(RecvError::Lagged(count)) => Some(SessionEvent::Missed(count)),
            Err(RecvError::Closed) => None,
        }
    }
}

/// What happened to a watched znode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Change {
    /// The znode was created.
    Created,
    /// The znode was deleted.
    Deleted,
    /// The znode's data was set.
    DataChanged,
    /// One of the znode's children was created or deleted.
    ChildrenChanged,
}

/// A change that a watch saw.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// What happened.
    pub change: Change,
    /// The path of the znode that it happened to.
    pub path: String,
}

/// What a [`PersistentWatch`](crate::PersistentWatch) reports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    /// A znode has changed. Changes come in the order in which the cluster made them.
    Event(Event),
    /// Changes may have been missed, because the client reconnected or 4,096 updates were left
    /// unread. The watch goes on from here, so read again whatever you need.
    Gap,
}
