//! The commands that can take in all the nodes below a path.

use anyhow::{Context, Result};
use clap::Subcommand;
use futures_util::{StreamExt, stream};
use paddock_client::{Client, Error, ErrorCode, Update};
use serde_json::json;

use crate::exit::Unfinished;
use crate::output::{Printer, Progress};

const DELETES_AT_ONCE: usize = 1024;

#[derive(Subcommand)]
pub enum Command {
    /// List all the nodes at and below a path
    Tree {
        #[arg(default_value = "/")]
        path: String,
    },
    /// Delete a node
    Delete {
        path: String,
        /// Only if the node's version is this
        #[arg(long, value_name = "N")]
        if_version: Option<i32>,
        /// Delete all the nodes below it first, one by one
        #[arg(long, short, conflicts_with = "if_version")]
        recursive: bool,
    },
    /// Print each change to a node or to its list of children, until Ctrl-C
    Watch {
        path: String,
        /// Print the changes to all the nodes at and below it
        #[arg(long, short)]
        recursive: bool,
        /// Stop after this many changes
        #[arg(long, short = 'n', value_name = "N")]
        count: Option<usize>,
    },
}

impl Command {
    pub async fn run(self, client: &Client, printer: Printer) -> Result<()> {
        match self {
            Self::Tree { path } => {
                let paths = list(client, &path).await?;
                let depth = |path: &str| path.trim_end_matches('/').matches('/').count();
                let lines = paths.iter().skip(1).map(|below| {
                    "  ".repeat(depth(below) - depth(&path))
                        + below.rsplit('/').next().unwrap_or_default()
                });
                Ok(printer.print(json!(paths), [path.clone()].into_iter().chain(lines))?)
            }
            Self::Delete { path, if_version, recursive: false } => {
                client.delete_if(&path, if_version.unwrap_or(-1)).await?;
                Ok(printer.print(json!({ "deleted": path }), [])?)
            }
            Self::Delete { path, .. } => {
                let nodes = delete_all(client, &path).await?;
                Ok(printer.print(json!({ "deleted": path, "nodes": nodes }), [])?)
            }
            Self::Watch { path, recursive, count } => {
                watch(client, &path, recursive, count, printer).await
            }
        }
    }
}

async fn list(client: &Client, root: &str) -> Result<Vec<String>, Error> {
    let mut progress = Progress::default();
    client.descendants(root, |nodes| progress.show(|| format!("found {nodes} nodes"))).await
}

async fn delete_all(client: &Client, root: &str) -> Result<usize> {
    // It could never go itself, and a slip of the finger must not take all the rest.
    if root == "/" {
        return Err(Error::Refused { code: ErrorCode::BadArguments, path: root.into() }.into());
    }
    let (paths, mut progress, mut deleted) = (list(client, root).await?, Progress::default(), 0);
    // A session's writes keep their order, so each child goes before its parent.
    let mut deletes =
        stream::iter(paths.iter().rev()).map(|path| client.delete(path)).buffered(DELETES_AT_ONCE);
    let mut failure = None;
    while let Some(result) = deletes.next().await {
        match result {
            Ok(()) => deleted += 1,
            Err(error) if error.code() == Some(ErrorCode::NoNode) => {}
            Err(error) if error.code().is_some() => _ = failure.get_or_insert(error),
            Err(error) => return Err(error).context(Unfinished),
        }
        progress.show(|| format!("deleted {deleted} of {} nodes", paths.len()));
    }
    match failure {
        Some(error) if deleted > 0 => Err(error).context(Unfinished),
        failure => failure.map_or(Ok(deleted), |error| Err(error.into())),
    }
}

async fn watch(
    client: &Client,
    path: &str,
    recursive: bool,
    count: Option<usize>,
    printer: Printer,
) -> Result<()> {
    let mut watch =
        if recursive { client.watch_subtree(path).await? } else { client.watch_node(path).await? };
    eprintln!("watching {path:?}");
    let mut changes = 0;
    while Some(changes) != count {
        let update = tokio::select! {
            update = watch.recv() => update?,
            _ = tokio::signal::ctrl_c() => break,
        };
        match update {
            Update::Event(event) => {
                changes += 1;
                let change: &str = event.change.into();
                printer.print(
                    json!({ "change": change, "path": event.path }),
                    [format!("{change} {}", event.path)],
                )?;
            }
            Update::Gap => printer
                .print(json!({ "change": "gap" }), ["gap: changes may have been missed".into()])?,
        }
    }
    Ok(())
}
