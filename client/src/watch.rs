//! Setting watches, and awaiting them as futures and streams. The session keeps them alive through
//! reconnects (`session/watches.rs`).

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::{FutureExt, Stream, StreamExt};
use paddock_proto::Stat;
use paddock_proto::request::{AddWatch, Lookup, Read, WatchMode, WatchType};
use tokio::sync::{mpsc, oneshot};

use crate::client::Client;
use crate::error::{Error, Outcome};
use crate::reads::{decode_data, decode_sorted_names, decode_stat_if_found};
use crate::session::{Answer, Effect, Event, Request, Sink, Update, WatchKey};

/// The error of a watch whose session has ended.
pub(crate) const SESSION_ENDED: Error = Error::SessionEnded(Outcome::NoEffect);

/// Watches.
///
/// The reads here are linearizable, as the others are. Dropping one of these futures leaves no
/// watch behind.
impl Client {
    /// Reads a znode's data, and watches for the next change to the data or the znode's deletion.
    ///
    /// ```
    /// # use paddock_client::{Change, Client, CreateMode};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = paddock_server::LocalCluster::start(1).await?;
    /// # let client = Client::connect(&cluster.connect_string()).await?;
    /// client.create("/mode", "day", CreateMode::Persistent).await?;
    /// let (mode, _, watch) = client.watch_data("/mode").await?;
    /// assert_eq!(mode, b"day");
    ///
    /// client.set("/mode", "night").await?;
    /// assert_eq!(watch.await?.change, Change::DataChanged);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// [`ErrorCode::NoNode`](crate::ErrorCode::NoNode) if there is no such znode, or any other
    /// [`Error`].
    pub async fn watch_data(&self, path: &str) -> Result<(Vec<u8>, Stat, Watch), Error> {
        let (answer, watch) = self.read_and_watch(path, Read::GetData, WatchType::Data).await?;
        let (data, stat) = decode_data(&answer.map_err(Error::refused(path))?)?;
        Ok((data, stat, watch))
    }

    /// Reads a znode's stat if it exists, and watches for the znode's creation, its deletion, or
    /// the next change to its data.
    ///
    /// # Errors
    /// Any [`Error`], except that a missing znode is not one.
    pub async fn watch_exists(&self, path: &str) -> Result<(Option<Stat>, Watch), Error> {
        let (answer, watch) = self.read_and_watch(path, Read::Exists, WatchType::Data).await?;
        let stat = decode_stat_if_found(answer.map_err(Error::refused(path)))?;
        Ok((stat, watch))
    }

    /// Lists a znode's children, and watches for the next change to the list or the znode's
    /// deletion.
    ///
    /// # Errors
    /// [`ErrorCode::NoNode`](crate::ErrorCode::NoNode) if there is no such znode, or any other
    /// [`Error`].
    pub async fn watch_children(&self, path: &str) -> Result<(Vec<String>, Watch), Error> {
        let (answer, watch) =
            self.read_and_watch(path, Read::GetChildren, WatchType::Children).await?;
        let names = decode_sorted_names(&answer.map_err(Error::refused(path))?)?;
        Ok((names, watch))
    }

    /// Watches a znode and its list of children until the watch is dropped. The znode need not
    /// exist.
    ///
    /// # Errors
    /// Any [`Error`].
    pub async fn watch_node(&self, path: &str) -> Result<PersistentWatch, Error> {
        self.add_watch(path, WatchMode::Persistent).await
    }

    /// Watches every znode at or below `path` until the watch is dropped. None of them need exist.
    ///
    /// # Errors
    /// Any [`Error`].
    pub async fn watch_subtree(&self, path: &str) -> Result<PersistentWatch, Error> {
        self.add_watch(path, WatchMode::Recursive).await
    }

    async fn read_and_watch<'a>(
        &self,
        path: &'a str,
        make_read: fn(Lookup<'a>) -> Read<'a>,
        watch_type: WatchType,
    ) -> Result<(Answer, Watch), Error> {
        let server_path = self.server_path(path)?;
        let read = make_read(Lookup { path: server_path.clone(), watch: true });
        let (sender, event) = oneshot::channel();
        let (answer, registration) =
            self.register(&read, &server_path, watch_type, Sink::Once(sender)).await?;
        Ok((answer, Watch { event, registration }))
    }

    async fn add_watch(&self, path: &str, mode: WatchMode) -> Result<PersistentWatch, Error> {
        let watch_type = match mode {
            WatchMode::Persistent => WatchType::Persistent,
            WatchMode::Recursive => WatchType::Recursive,
        };
        let server_path = self.server_path(path)?;
        let read = Read::AddWatch(AddWatch { path: server_path.clone(), mode });
        let (sink, updates) = Sink::persistent();
        let (answer, registration) = self.register(&read, &server_path, watch_type, sink).await?;
        answer.map_err(Error::refused(path))?;
        Ok(PersistentWatch { updates, registration })
    }

    /// Adds a watch to the session, and makes the read that sets it on the server.
    async fn register(
        &self,
        read: &Read<'_>,
        server_path: &str,
        watch_type: WatchType,
        sink: Sink,
    ) -> Result<(Answer, Registration), Error> {
        let request = Request::read(read, self.consistency);
        let watches_absence = matches!(read, Read::Exists(_));
        self.call_with(request, |core| {
            let key = core.watches.add(server_path, watch_type, sink);
            let effect = Effect::ArmWatch { key: key.clone(), watches_absence };
            (effect, Registration { client: self.clone(), key })
        })
        .await
    }
}

/// A one-shot watch. It is a future that resolves at the first change after the read that set it.
/// Dropping it removes the watch.
///
/// The watch resolves before the client delivers any reply that shows the change.
///
/// The watch survives reconnects, and then reports a change that it missed. There is one exception,
/// as with ZooKeeper: a watch on a missing znode does not see a znode that comes and goes while the
/// client is disconnected.
///
/// # Errors
/// [`Error::SessionEnded`] if the session ends first.
#[derive(Debug)]
#[must_use = "dropping a watch removes it"]
pub struct Watch {
    event: oneshot::Receiver<Event>,
    registration: Registration,
}

impl Future for Watch {
    type Output = Result<Event, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(match ready!(self.event.poll_unpin(cx)) {
            Ok(event) => Ok(self.registration.strip_chroot(event)),
            Err(_) => Err(SESSION_ENDED),
        })
    }
}

/// A watch that lasts until it is dropped. It reports every change, or else says that there was a
/// gap.
///
/// It is also a [`Stream`], which ends when the session does.
#[derive(Debug)]
#[must_use = "dropping a watch removes it"]
pub struct PersistentWatch {
    updates: mpsc::Receiver<Update>,
    registration: Registration,
}

impl PersistentWatch {
    /// Waits for the next update.
    ///
    /// # Errors
    /// [`Error::SessionEnded`] once the session has ended.
    ///
    /// # Cancel safety
    /// Dropping this future loses no update.
    pub async fn recv(&mut self) -> Result<Update, Error> {
        self.next().await.ok_or(SESSION_ENDED)
    }
}

impl Stream for PersistentWatch {
    type Item = Update;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Update>> {
        Poll::Ready(match ready!(self.updates.poll_recv(cx)) {
            Some(Update::Event(event)) => {
                Some(Update::Event(self.registration.strip_chroot(event)))
            }
            gap_or_end => gap_or_end,
        })
    }
}

/// A watch's entry in its session. Dropping this removes the entry.
#[derive(Debug)]
struct Registration {
    client: Client,
    key: WatchKey,
}

impl Registration {
    fn strip_chroot(&self, event: Event) -> Event {
        Event { path: self.client.user_path(&event.path), ..event }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.client.session().lock().unwatch(&self.key);
    }
}
