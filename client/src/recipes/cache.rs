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
use parking_lot::Mutex;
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

#[derive(Debug, Default)]
struct Contents {
    nodes: Nodes,
    /// What [`SubtreeCache::changes`] last reported of each znode that differs from that now. A
    /// znode that came and went has no entry, so this is bounded even if nobody asks again. It is
    /// `None` until the first call.
    reported: Mutex<Option<BTreeMap<String, Option<Arc<CachedNode>>>>>,
}

impl Contents {
    /// Returns whether anything has changed.
    fn replace(&mut self, path: &str, new: Option<Arc<CachedNode>>) -> bool {
        if self.nodes.get(path) == new.as_ref() {
            return false;
        }
        let old = match new.clone() {
            Some(new) => self.nodes.insert(path.into(), new),
            None => self.nodes.remove(path),
        };
        if let Some(reported) = self.reported.get_mut()
            && *reported.entry(path.into()).or_insert(old) == new
        {
            reported.remove(path);
        }
        true
    }

    fn take_changes(&self) -> Vec<CacheChange> {
        let all_missing = || self.nodes.keys().map(|path| (path.clone(), None)).collect();
        let reported = self.reported.lock().replace(BTreeMap::new()).unwrap_or_else(all_missing);
        let change = |(path, old)| CacheChange { new: self.nodes.get(&path).cloned(), old, path };
        reported.into_iter().map(change).collect()
    }
}

/// How one znode in a [`SubtreeCache`] has changed. A parent's stat changes with its children.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheChange {
    /// The znode's path.
    pub path: String,
    /// The znode as it was, or `None` if it has been created.
    pub old: Option<Arc<CachedNode>>,
    /// The znode as it is, or `None` if it has been deleted.
    pub new: Option<Arc<CachedNode>>,
}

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
    contents: watch::Receiver<Contents>,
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
        let (sender, mut contents) = watch::channel(Contents::default());
        let mut updater =
            Updater { client: self.local_reads(), root: root.into(), contents: sender };
        let watch = updater.watch_and_reload().await?;
        contents.mark_unchanged();

        // Only the first reading has a caller whose deadline matters.
        updater.client.deadline = FOREVER;
        let task = AbortOnDropHandle::new(self.spawn(updater.run(watch)));
        Ok(SubtreeCache { contents, _task: task })
    }
}

impl SubtreeCache {
    /// Returns the znode at `path`, if the cache has it.
    pub fn get(&self, path: &str) -> Option<Arc<CachedNode>> {
        self.contents.borrow().nodes.get(path).cloned()
    }

    /// Returns a znode's children, by name.
    pub fn children(&self, parent: &str) -> BTreeMap<String, Arc<CachedNode>> {
        let prefix = path::join(parent, "");
        let mut children = BTreeMap::new();
        for (path, node) in self.contents.borrow().nodes.range(prefix.clone()..) {
            let Some(relative) = path.strip_prefix(&prefix) else { break };
            if !relative.is_empty() && !relative.contains('/') {
                children.insert(relative.into(), node.clone());
            }
        }
        children
    }

    /// Returns all the cached znodes, by path.
    pub fn snapshot(&self) -> BTreeMap<String, Arc<CachedNode>> {
        self.contents.borrow().nodes.clone()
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
        self.contents.changed().await.map_err(|_| SESSION_ENDED)
    }

    /// Waits until the cache differs from what it was when this method last returned. Returns
    /// the differences, in the order of their paths. The first call gives every znode as created.
    ///
    /// Several changes to one znode can come as one, and a znode that came and went may not come at
    /// all. Applying the changes in turn to an empty map always gives the cache's contents.
    ///
    /// # Errors
    /// [`Error::SessionEnded`] once the client has been closed.
    ///
    /// # Cancel safety
    /// Dropping this future misses no change.
    pub async fn changes(&mut self) -> Result<Vec<CacheChange>, Error> {
        loop {
            let changes = self.contents.borrow_and_update().take_changes();
            if !changes.is_empty() {
                return Ok(changes);
            }
            self.changed().await?;
        }
    }
}

/// The background task of a cache.
struct Updater {
    client: Client,
    root: String,
    contents: watch::Sender<Contents>,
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
        let gone = Vec::from_iter(
            self.contents.borrow().nodes.keys().filter(|path| !fresh.contains_key(*path)).cloned(),
        );
        let gone = gone.iter().map(|path| (path.as_str(), None));
        self.replace(
            gone.chain(fresh.iter().map(|(path, node)| (path.as_str(), Some(node.clone())))),
        );
        Ok(())
    }

    /// Reads these znodes again.
    async fn refresh(&self, paths: BTreeSet<&str>) -> Result<(), Error> {
        let reads: Vec<_> = paths.iter().map(|path| self.client.get_if_visible(path)).collect();
        let results = try_join_all(reads).await?;
        let cached = |(data, stat)| Arc::new(CachedNode { data, stat });
        self.replace(paths.into_iter().zip(results.into_iter().map(|read| read.map(cached))));
        Ok(())
    }

    /// Replaces or removes znodes, all in one step.
    fn replace<'a>(&self, nodes: impl Iterator<Item = (&'a str, Option<Arc<CachedNode>>)>) {
        self.contents.send_if_modified(|contents| {
            let mut is_changed = false;
            for (path, node) in nodes {
                is_changed |= contents.replace(path, node);
            }
            is_changed
        });
    }
}
