//! Reading or deleting a whole subtree, with many calls in flight at once.
//!
//! A walk is not a snapshot. It sees every write that finished before it began, and may or may not
//! see those that are made meanwhile.

use futures_util::StreamExt;
use futures_util::stream::{self, FuturesUnordered};
use paddock_proto::{ErrorCode, Stat, path};

use crate::client::Client;
use crate::error::{Error, unless};

/// This many reads keep the connection busy, and still leave room in it for other callers.
pub(crate) const READS_AT_ONCE: usize = 256;

const DELETES_AT_ONCE: usize = 1024;

/// What a walk has read of one znode.
pub(crate) struct Visited<T> {
    pub path: String,
    pub value: T,
    /// The names of the children to walk into.
    pub children: Vec<String>,
}

/// Calls `read` for `root` and each znode below it, and passes what it finds to `visit`. A parent
/// is always visited before its children. `read` returns `None` to leave out a znode and all below
/// it.
pub(crate) async fn walk<T, F>(
    root: &str,
    read: impl Fn(String) -> F,
    mut visit: impl FnMut(String, T),
) -> Result<(), Error>
where
    F: Future<Output = Result<Option<Visited<T>>, Error>>,
{
    let mut unread = vec![root.to_owned()];
    let mut reading = FuturesUnordered::new();
    loop {
        while reading.len() < READS_AT_ONCE
            && let Some(path) = unread.pop()
        {
            reading.push(read(path));
        }
        let Some(result) = reading.next().await else { return Ok(()) };
        if let Some(Visited { path, value, children }) = result? {
            unread.extend(children.iter().map(|name| path::join(&path, name)));
            visit(path, value);
        }
    }
}

impl Client {
    /// Lists the paths at and below `root`, each before those of its children. `progress` is told
    /// how many have been found so far.
    ///
    /// The list is not a snapshot: znodes that are created or deleted meanwhile may or may not be
    /// in it. A znode that the client may not read is listed without its children.
    ///
    /// # Errors
    /// [`ErrorCode::NoNode`] if `root` is missing, [`ErrorCode::NoAuth`] if the client may not read
    /// it, or any other [`Error`].
    ///
    /// # Cancel safety
    /// This call only reads, so dropping it has no effect.
    pub async fn descendants(
        &self,
        root: &str,
        mut progress: impl FnMut(usize),
    ) -> Result<Vec<String>, Error> {
        // This read checks the root, and brings the member up to date for the local reads that
        // follow.
        self.get(root).await?;
        let client = self.local_reads();
        let mut paths = Vec::new();
        let visit = |path, ()| {
            paths.push(path);
            progress(paths.len());
        };
        walk(root, |path| client.visit_name(path), visit).await?;
        paths.sort_unstable_by(|a, b| a.split('/').cmp(b.split('/')));
        Ok(paths)
    }

    /// Deletes a znode and all that is below it, and returns how many znodes that was.
    ///
    /// The znodes go one by one, not atomically. So after an error, or if this future is dropped,
    /// some may be gone. One that the server refuses does not keep the others from going.
    ///
    /// # Errors
    /// [`ErrorCode::NoNode`] if `root` is missing, [`ErrorCode::BadArguments`] if it is `/`,
    /// [`ErrorCode::NotEmpty`] if a child is created meanwhile, or any other [`Error`].
    pub async fn delete_all(&self, root: &str) -> Result<usize, Error> {
        self.delete_all_with_progress(root, |_| {}).await
    }

    /// Does what [`Client::delete_all`] does, and tells `progress` how many znodes have been deleted
    /// so far, starting with zero just before the first delete.
    ///
    /// # Errors
    /// Any error of [`Client::delete_all`].
    pub async fn delete_all_with_progress(
        &self,
        root: &str,
        mut progress: impl FnMut(usize),
    ) -> Result<usize, Error> {
        // The root can never be deleted, and a mistake must not delete all that is below it.
        if root == "/" {
            return Err(Error::refused(root)(ErrorCode::BadArguments));
        }
        let paths = self.descendants(root, |_| {}).await?;
        // A session's writes keep their order, so each child goes before its parent.
        let deletes = stream::iter(paths.iter().rev()).map(|path| self.delete(path));
        // Unless the stream is boxed, the compiler cannot prove that this future is `Send`.
        let mut deletes = deletes.buffered(DELETES_AT_ONCE).boxed();
        let mut deleted = 0;
        let mut first_refusal = None;
        progress(deleted);
        while let Some(result) = deletes.next().await {
            match unless(ErrorCode::NoNode, result) {
                Ok(Some(())) => {
                    deleted += 1;
                    progress(deleted);
                }
                // Someone else has deleted this znode already.
                Ok(None) => {}
                Err(error) if error.code().is_some() => _ = first_refusal.get_or_insert(error),
                Err(error) => return Err(error),
            }
        }
        first_refusal.map_or(Ok(deleted), Err)
    }

    /// Visits the path, data and stat of every znode at or below `root` that the client may read.
    pub(crate) async fn walk(
        &self,
        root: &str,
        mut visit: impl FnMut(String, Vec<u8>, Stat),
    ) -> Result<(), Error> {
        self.sync().await?;
        let client = self.local_reads();
        let read = |path| client.visit_data(path);
        walk(root, read, |path, (data, stat)| visit(path, data, stat)).await
    }

    /// Reads a znode, or returns `None` if it is missing or the client may not read it.
    pub(crate) async fn get_if_visible(
        &self,
        path: &str,
    ) -> Result<Option<(Vec<u8>, Stat)>, Error> {
        if_visible(self.get(path).await)
    }

    async fn visit_name(&self, path: String) -> Result<Option<Visited<()>>, Error> {
        let children = match self.children(&path).await {
            Ok(names) => names,
            Err(Error::Refused { code: ErrorCode::NoAuth, .. }) => Vec::new(),
            Err(Error::Refused { code: ErrorCode::NoNode, .. }) => return Ok(None),
            Err(error) => return Err(error),
        };
        Ok(Some(Visited { path, value: (), children }))
    }

    async fn visit_data(&self, path: String) -> Result<Option<Visited<(Vec<u8>, Stat)>>, Error> {
        let Some((data, stat)) = self.get_if_visible(&path).await? else { return Ok(None) };
        let children = match stat.num_children {
            0 => Vec::new(),
            _ => if_visible(self.children(&path).await)?.unwrap_or_default(),
        };
        Ok(Some(Visited { path, value: (data, stat), children }))
    }
}

fn if_visible<T>(read: Result<T, Error>) -> Result<Option<T>, Error> {
    Ok(unless(ErrorCode::NoAuth, unless(ErrorCode::NoNode, read))?.flatten())
}
