//! Watches, as futures and streams.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::{FutureExt, Stream, StreamExt};
use tokio::sync::{mpsc, oneshot};

use crate::session::WatchKey;
use crate::{Client, Error, Outcome};

const ENDED: Error = Error::SessionEnded(Outcome::NoEffect);

/// What happened to a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Change {
    /// It was created.
    Created,
    /// It was deleted.
    Deleted,
    /// Its data was set.
    DataChanged,
    /// One of its children was created or deleted.
    ChildrenChanged,
}

/// What a watch saw.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// What happened.
    pub change: Change,
    /// To which node.
    pub path: String,
}

/// Resolves once, at the first change after the read that set it. Dropping it removes the watch.
///
/// It survives reconnects, and then reports a change that it missed. It resolves before any reply
/// that shows the change is delivered. Like ZooKeeper's, a watch on a missing node does not see one
/// that comes and goes while the client is disconnected.
///
/// # Errors
/// [`Error::SessionEnded`] if the session ends first.
#[derive(Debug)]
#[must_use = "dropping a watch removes it"]
pub struct Watch {
    fired: oneshot::Receiver<Event>,
    registration: Registration,
}

impl Watch {
    pub(crate) fn new(fired: oneshot::Receiver<Event>, registration: Registration) -> Self {
        Self { fired, registration }
    }
}

impl Future for Watch {
    type Output = Result<Event, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.fired
            .poll_unpin(cx)
            .map(|event| event.map(|e| self.registration.localize(e)).or(Err(ENDED)))
    }
}

/// What a [`PersistentWatch`] reports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    /// A change, in the cluster's order.
    Event(Event),
    /// Changes may have been missed, because the client reconnected or 4,096 updates were left
    /// unread. Read again whatever you need: the watch goes on from here.
    Gap,
}

/// Reports every change, or else a gap, until it is dropped. As a [`Stream`], it ends with the session.
#[derive(Debug)]
#[must_use = "dropping a watch removes it"]
pub struct PersistentWatch {
    updates: mpsc::Receiver<Update>,
    registration: Registration,
}

impl PersistentWatch {
    pub(crate) fn new(updates: mpsc::Receiver<Update>, registration: Registration) -> Self {
        Self { updates, registration }
    }

    /// Waits for the next update. Cancel safe.
    ///
    /// # Errors
    /// [`Error::SessionEnded`] once the session has ended.
    pub async fn recv(&mut self) -> Result<Update, Error> {
        self.next().await.ok_or(ENDED)
    }
}

impl Stream for PersistentWatch {
    type Item = Update;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Update>> {
        self.updates.poll_recv(cx).map(|update| match update? {
            Update::Event(event) => Some(Update::Event(self.registration.localize(event))),
            Update::Gap => Some(Update::Gap),
        })
    }
}

/// A watch's entry in its session. Dropping it removes the entry.
#[derive(Debug)]
pub(crate) struct Registration {
    client: Client,
    key: WatchKey,
}

impl Registration {
    pub(crate) fn new(client: Client, key: WatchKey) -> Self {
        Self { client, key }
    }

    fn localize(&self, event: Event) -> Event {
        Event { path: self.client.user_path(&event.path), ..event }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.client.session().lock().unwatch(&self.key);
    }
}
