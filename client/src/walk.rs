//! Reading a whole subtree.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use paddock_proto::{ErrorCode, Stat, path};

use crate::error::unless;
use crate::{Client, Error};

/// Enough to fill the pipeline, and few enough to leave it to other callers too.
pub(crate) const READS_AT_ONCE: usize = 256;

/// Visits what `read` makes of each node, after its parent. `read` also gives the paths to read
/// next, or nothing for a node that is to be left out.
pub(crate) async fn walk<T, F>(
    root: &str,
    read: impl Fn(String) -> F,
    mut visit: impl FnMut(T),
) -> Result<(), Error>
where
    F: Future<Output = Result<Option<(T, Vec<String>)>, Error>>,
{
    let (mut unread, mut reading) = (vec![root.to_owned()], FuturesUnordered::new());
    loop {
        while reading.len() < READS_AT_ONCE
            && let Some(path) = unread.pop()
        {
            reading.push(read(path));
        }
        let Some(found) = reading.next().await else { return Ok(()) };
        if let Some((node, children)) = found? {
            unread.extend(children);
            visit(node);
        }
    }
}

impl Client {
    /// Visits every node at or below `root` that may be read, each after its parent. It sees all
    /// that finished before it began, but is no snapshot: nodes that change meanwhile may go either way.
    pub(crate) async fn walk(
        &self,
        root: &str,
        mut visit: impl FnMut(String, Vec<u8>, Stat),
    ) -> Result<(), Error> {
        self.sync().await?;
        let client = self.local_reads();
        let read = |path| client.read_with_children(path);
        walk(root, read, |(path, (data, stat))| visit(path, data, stat)).await
    }

    /// Lists the paths at and below `root`, each before its children. It is no snapshot: nodes that
    /// change meanwhile may go either way. A node that may not be read is listed without children.
    ///
    /// # Errors
    /// [`ErrorCode::NoNode`] or [`ErrorCode::NoAuth`] if that is so of `root`, or any other [`Error`].
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn descendants(
        &self,
        root: &str,
        mut progress: impl FnMut(usize),
    ) -> Result<Vec<String>, Error> {
        self.get(root).await?;
        let (client, mut paths) = (&self.local_reads(), Vec::new());
        let read = move |path: String| async move {
            let names =
                unless(ErrorCode::NoNode, unless(ErrorCode::NoAuth, client.children(&path).await))?;
            Ok(names.map(|names| {
                (path.clone(), names.iter().flatten().map(|name| path::join(&path, name)).collect())
            }))
        };
        walk(root, read, |path| {
            paths.push(path);
            progress(paths.len());
        })
        .await?;
        paths.sort_unstable_by(|a, b| a.split('/').cmp(b.split('/')));
        Ok(paths)
    }

    /// `None` if the node is missing or may not be read.
    pub(crate) async fn get_if_visible(
        &self,
        path: &str,
    ) -> Result<Option<(Vec<u8>, Stat)>, Error> {
        visible(self.get(path).await)
    }

    async fn read_with_children(
        &self,
        path: String,
    ) -> Result<Option<((String, (Vec<u8>, Stat)), Vec<String>)>, Error> {
        let Some(node) = self.get_if_visible(&path).await? else { return Ok(None) };
        let names =
            if node.1.num_children == 0 { None } else { visible(self.children(&path).await)? };
        let children = names.iter().flatten().map(|name| path::join(&path, name)).collect();
        Ok(Some(((path, node), children)))
    }
}

fn visible<T>(read: Result<T, Error>) -> Result<Option<T>, Error> {
    Ok(unless(ErrorCode::NoAuth, unless(ErrorCode::NoNode, read))?.flatten())
}
