//! A local copy of a subtree.
//!
//! A recursive watch says which nodes to read again. After a gap, or in a new session, the whole
//! subtree is read again, so nothing depends on having seen every event.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use paddock_proto::{Stat, path};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::should_resume;
use crate::session::FOREVER;
use crate::walk::READS_AT_ONCE;
use crate::{Change, Client, Error, Outcome, PersistentWatch, Update};

const ENDED: Error = Error::SessionEnded(Outcome::NoEffect);

type Nodes = BTreeMap<String, Arc<CachedNode>>;

/// One node in a [`SubtreeCache`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CachedNode {
    /// Its data.
    pub data: Vec<u8>,
    /// Its stat.
    pub stat: Stat,
}

/// Every node at or below a path that the client may read, kept up to date in the background until
/// this is dropped. It lags the cluster, and catches up after any reconnect or new session.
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
    /// Reads the subtree at `root`, which need not exist yet, and keeps it up to date. Cancel safe.
    ///
    /// # Errors
    /// Any [`Error`] from the first reading.
    pub async fn cache(&self, root: &str) -> Result<SubtreeCache, Error> {
        let (nodes, reader) = watch::channel(Nodes::new());
        let mut follower = Follower { client: self.local_reads(), root: root.into(), nodes };
        let watch = follower.begin().await?;
        follower.client.deadline = FOREVER;
        let mut cache = SubtreeCache {
            nodes: reader,
            _task: AbortOnDropHandle::new(self.spawn(follower.run(watch))),
        };
        cache.nodes.mark_unchanged();
        Ok(cache)
    }
}

impl SubtreeCache {
    /// One node.
    pub fn get(&self, path: &str) -> Option<Arc<CachedNode>> {
        self.nodes.borrow().get(path).cloned()
    }

    /// A node's children, by name.
    pub fn children(&self, parent: &str) -> BTreeMap<String, Arc<CachedNode>> {
        let (nodes, prefix) = (self.nodes.borrow(), path::join(parent, ""));
        let below = nodes
            .range(prefix.clone()..)
            .map_while(|(path, node)| Some((path.strip_prefix(&prefix)?, node)));
        let children = below.filter(|(name, _)| !name.is_empty() && !name.contains('/'));
        children.map(|(name, node)| (name.into(), node.clone())).collect()
    }

    /// All the nodes, by path.
    pub fn snapshot(&self) -> BTreeMap<String, Arc<CachedNode>> {
        self.nodes.borrow().clone()
    }

    /// Waits until the contents differ from when this last returned. Cancel safe.
    ///
    /// # Errors
    /// [`Error::SessionEnded`] once the client has been closed.
    pub async fn changed(&mut self) -> Result<(), Error> {
        self.nodes.changed().await.or(Err(ENDED))
    }
}

struct Follower {
    client: Client,
    root: String,
    nodes: watch::Sender<Nodes>,
}

impl Follower {
    async fn run(self, watch: PersistentWatch) {
        let mut watch = Ok(watch);
        loop {
            let Err(error) = async { self.follow(watch?).await }.await;
            if !should_resume(&self.client, "caching", &self.root, error).await {
                return;
            }
            watch = self.begin().await;
        }
    }

    /// The watch comes first, so that no change falls between the reading and the watch.
    async fn begin(&self) -> Result<PersistentWatch, Error> {
        let watch = self.client.watch_subtree(&self.root).await?;
        self.reload().await.map(|()| watch)
    }

    async fn follow(&self, watch: PersistentWatch) -> Result<std::convert::Infallible, Error> {
        let mut batches = watch.ready_chunks(READS_AT_ONCE);
        loop {
            let updates = batches.next().await.ok_or(ENDED)?;
            if updates.contains(&Update::Gap) {
                self.reload().await?;
            } else {
                self.refresh(updates.iter().flat_map(|update| self.stale_after(update)).collect())
                    .await?;
            }
        }
    }

    /// A node that comes or goes changes its parent's stat too.
    fn stale_after<'a>(&self, update: &'a Update) -> Vec<&'a str> {
        let Update::Event(event) = update else { return Vec::new() };
        let with_parent = event.change != Change::DataChanged && event.path != self.root;
        path::ancestors(&event.path).take(if with_parent { 2 } else { 1 }).collect()
    }

    async fn reload(&self) -> Result<(), Error> {
        let mut fresh = Nodes::new();
        self.client
            .walk(&self.root, |path, data, stat| {
                _ = fresh.insert(path, CachedNode { data, stat }.into())
            })
            .await?;
        self.nodes.send_if_modified(|nodes| std::mem::replace(nodes, fresh) != *nodes);
        Ok(())
    }

    async fn refresh(&self, paths: BTreeSet<&str>) -> Result<(), Error> {
        let reads: Vec<_> = paths.iter().map(|path| self.client.get_if_visible(path)).collect();
        let found = try_join_all(reads).await?;
        self.nodes.send_if_modified(|nodes| {
            let mut is_changed = false;
            for (path, node) in paths.into_iter().zip(found) {
                let node = node.map(|(data, stat)| Arc::new(CachedNode { data, stat }));
                is_changed |= nodes.remove(path) != node;
                nodes.extend(node.map(|node| (path.to_owned(), node)));
            }
            is_changed
        });
        Ok(())
    }
}
