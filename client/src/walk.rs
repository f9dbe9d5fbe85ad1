//! Reading a whole subtree.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use paddock_proto::{ErrorCode, Stat, path};

use crate::error::unless;
use crate::{Client, Error};

/// Enough to fill the pipeline, and few enough to leave it to other callers too.
pub(crate) const READS_AT_ONCE: usize = 256;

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
        let (mut unread, mut reading) = (vec![root.to_owned()], FuturesUnordered::new());
        loop {
            while reading.len() < READS_AT_ONCE
                && let Some(path) = unread.pop()
            {
                reading.push(client.read_with_children(path));
            }
            let Some(read) = reading.next().await else { return Ok(()) };
            if let Some((path, (data, stat), names)) = read? {
                unread.extend(names.iter().map(|name| path::join(&path, name)));
                visit(path, data, stat);
            }
        }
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
    ) -> Result<Option<(String, (Vec<u8>, Stat), Vec<String>)>, Error> {
        let Some(node) = self.get_if_visible(&path).await? else { return Ok(None) };
        let names =
            if node.1.num_children == 0 { None } else { visible(self.children(&path).await)? };
        Ok(Some((path, node, names.unwrap_or_default())))
    }
}

fn visible<T>(read: Result<T, Error>) -> Result<Option<T>, Error> {
    Ok(unless(ErrorCode::NoAuth, unless(ErrorCode::NoNode, read))?.flatten())
}
