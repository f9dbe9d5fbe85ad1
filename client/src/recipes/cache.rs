//! A local copy of a subtree.
//!
//! A recursive watch says which znodes to read again. After a gap, or in a new session, the whole
//! subtree is read again, so nothing depends on having seen every event.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use paddock_platform::planted_bug;
use paddock_proto::{Stat, path};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::retry::should_retry;
use crate::client::Client;
use crate::error::Error;
use crate::session::{Change, FOREVER, Update};
use crate::walk::READS_AT_ONCE;
use crate::watch::{PersistentWatch, SESSION_ENDED};

/// The cached znodes, by path.
type Nodes = BTreeMap<String, Arc<CachedNode>>;

/// One znode in a [`SubtreeCache`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CachedNode {
    /// The znode's data.
    pub data: Vec<u8>,
    /// The znode's stat.
    pub stat: Stat,
}

/// A local copy of every znode at or below a path that the client may read. Get one from
/// [`Client::cache`].
///
/// A background task keeps the copy up to date until this is dropped. The copy lags behind the
/// cluster, and catches up after any reconnect or new session.
///
/// ```
/// # use paddock_client::{Client, CreateMode};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = paddock_server::LocalCluster::start(1).await?;
/// # let client = Client::connect(&cluster.connect_string()).await?;
/// let mut settings = client.cache("/settings").await?;
/// client.create("/settings/colour", "green", CreateMode::Persistent.with_parents()).await?;
/// while settings.get("/settings/colour").is_none() {
///     settings.changed().await?;
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use = "dropping a cache stops it"]
pub struct SubtreeCache {
    nodes: watch::Receiver<Nodes>,
    _task: AbortOnDropHandle<()>,
}

impl Client {
    /// Reads the subtree at `root`, which need not exist yet, and keeps a copy of it up to date.
    ///
    /// # Errors
    /// Any [`Error`] from the first reading of the subtree.
    ///
    /// # Cancel safety
    /// This call only reads, so dropping it has no effect.
    pub async fn cache(&self, root: &str) -> Result<SubtreeCache, Error> {
        let (sender, mut nodes) = watch::channel(Nodes::new());
        let mut updater = Updater { client: self.local_reads(), root: root.into(), nodes: sender };
        let watch = updater.watch_and_reload().await?;
        nodes.mark_unchanged();

        // Only the first reading has a caller whose deadline matters.
        updater.client.deadline = FOREVER;
        let task = AbortOnDropHandle::new(self.spawn(updater.run(watch)));
        Ok(SubtreeCache { nodes, _task: task })
    }
}

impl SubtreeCache {
    /// Returns the znode at `path`, if the cache has it.
    pub fn get(&self, path: &str) -> Option<Arc<CachedNode>> {
        self.nodes.borrow().get(path).cloned()
    }

    /// Returns a znode's children, by name.
    pub fn children(&self, parent: &str) -> BTreeMap<String, Arc<CachedNode>> {
        let prefix = path::join(parent, "");
        let mut children = BTreeMap::new();
        for (path, node) in self.nodes.borrow().range(prefix.clone()..) {
            let Some(relative) = path.strip_prefix(&prefix) else { break };
            if !relative.is_empty() && !relative.contains('/') {
                children.insert(relative.into(), node.clone());
            }
        }
        children
    }

    /// Returns all the cached znodes, by path.
    pub fn snapshot(&self) -> BTreeMap<String, Arc<CachedNode>> {
        self.nodes.borrow().clone()
    }

    /// Waits until the cache has changed since this method last returned, or since the first
    /// reading.
    ///
    /// # Errors
    /// [`Error::SessionEnded`] once the client has been closed.
    ///
    /// # Cancel safety
    /// Dropping this future misses no change.
    pub async fn changed(&mut self) -> Result<(), Error> {
        self.nodes.changed().await.map_err(|_| SESSION_ENDED)
    }
}

/// The background task of a cache.
struct Updater {
    client: Client,
    root: String,
    nodes: watch::Sender<Nodes>,
}

impl Updater {
    /// Follows one watch after another, until the client closes.
    async fn run(self, first_watch: PersistentWatch) {
        let Err(mut error) = self.follow(first_watch).await;
        while should_retry(&self.client, "caching", &self.root, &error).await {
            Err(error) = match self.watch_and_reload().await {
                Ok(watch) => self.follow(watch).await,
                Err(error) => Err(error),
            };
        }
    }

    /// The watch is set first, so that no change can fall between the reading and the watch.
    async fn watch_and_reload(&self) -> Result<PersistentWatch, Error> {
        let watch = self.client.watch_subtree(&self.root).await?;
        self.reload().await?;
        Ok(watch)
    }

    /// Applies the watch's updates until something fails.
    async fn follow(&self, watch: PersistentWatch) -> Result<Infallible, Error> {
        let mut batches = watch.ready_chunks(READS_AT_ONCE);
        while let Some(updates) = batches.next().await {
            match self.stale_paths(&updates) {
                Some(paths) => self.refresh(paths).await?,
                None => self.reload().await?,
            }
        }
        Err(SESSION_ENDED)
    }

    /// The znodes that these updates make stale, or `None` after a gap, when any may be.
    fn stale_paths<'a>(&self, updates: &'a [Update]) -> Option<BTreeSet<&'a str>> {
        let mut stale = BTreeSet::new();
        for update in updates {
            planted_bug!(CacheIgnoresGap => if *update == Update::Gap { continue });
            let Update::Event(event) = update else { return None };
            stale.insert(event.path.as_str());
            // A znode that comes or goes changes its parent's stat too.
            if event.change != Change::DataChanged
                && event.path != self.root
                && let Some((parent, _)) = path::split(&event.path)
            {
                stale.insert(parent);
            }
        }
        Some(stale)
    }

    /// Reads the whole subtree again.
    async fn reload(&self) -> Result<(), Error> {
        let mut fresh = Nodes::new();
        let visit = |path, data, stat| {
            fresh.insert(path, Arc::new(CachedNode { data, stat }));
        };
        self.client.walk(&self.root, visit).await?;
        self.nodes.send_if_modified(|nodes| {
            let is_changed = *nodes != fresh;
            *nodes = fresh;
            is_changed
        });
        Ok(())
    }

    /// Reads these znodes again.
    async fn refresh(&self, paths: BTreeSet<&str>) -> Result<(), Error> {
        let reads: Vec<_> = paths.iter().map(|path| self.client.get_if_visible(path)).collect();
        let results = try_join_all(reads).await?;
        self.nodes.send_if_modified(|nodes| {
            let mut is_changed = false;
            for (path, result) in paths.into_iter().zip(results) {
                let new = result.map(|(data, stat)| Arc::new(CachedNode { data, stat }));
                is_changed |= nodes.remove(path) != new;
                if let Some(new) = new {
                    nodes.insert(path.to_owned(), new);
                }
            }
            is_changed
        });
        Ok(())
    }
}
