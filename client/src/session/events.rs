//! What a session reports to its user: changes to the connection, and changes to watched znodes.

use std::fmt;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::{Stream, StreamExt, stream};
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

/// A [`Stream`] of a client's [`SessionEvent`]s, in order. Get one from
/// [`Client::events`](crate::Client::events). It ends when the client is closed.
pub struct SessionEvents(Pin<Box<dyn Stream<Item = SessionEvent> + Send + Sync>>);

impl SessionEvents {
    /// A client that is closed already has no receiver to give.
    pub(super) fn new(receiver: Option<broadcast::Receiver<SessionEvent>>) -> Self {
        let events = stream::unfold(receiver, |mut receiver| async move {
            let event = match receiver.as_mut()?.recv().await {
                Ok(event) => event,
                Err(RecvError::Lagged(count)) => SessionEvent::Missed(count),
                Err(RecvError::Closed) => return None,
            };
            Some((event, receiver))
        });
        Self(Box::pin(events.fuse()))
    }

    /// Waits for the next event. Returns `None` once the client is closed.
    ///
    /// # Cancel safety
    /// Dropping this future loses no event.
    pub async fn recv(&mut self) -> Option<SessionEvent> {
        self.next().await
    }
}

impl Stream for SessionEvents {
    type Item = SessionEvent;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<SessionEvent>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for SessionEvents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionEvents").finish_non_exhaustive()
    }
}

/// What happened to a watched znode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

impl From<Change> for &'static str {
    fn from(change: Change) -> Self {
        match change {
            Change::Created => "created",
            Change::Deleted => "deleted",
            Change::DataChanged => "data-changed",
            Change::ChildrenChanged => "children-changed",
        }
    }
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
