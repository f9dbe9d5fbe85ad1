//! The commands that can act on all the znodes below a path.

use anyhow::{Context, Result};
use clap::Subcommand;
use paddock_client::{Client, Error, PersistentWatch, Update};
use serde_json::json;

use crate::exit::Unfinished;
use crate::output::{Printer, Progress};
use crate::tree::ANY_VERSION;

#[derive(Subcommand)]
pub enum Command {
    /// List all the znodes at and below a path
    Tree {
        /// The path of the subtree's root
        #[arg(default_value = "/")]
        path: String,
    },
    /// Delete a znode
    Delete {
        /// The znode's path
        path: String,
        /// Delete the znode only if it has this version
        #[arg(long, value_name = "N")]
        if_version: Option<i32>,
        /// First delete all the znodes below this one. They are deleted one by one, not atomically
        #[arg(long, short, conflicts_with = "if_version")]
        recursive: bool,
    },
    /// Print each change to a znode or to its list of children, until Ctrl-C
    Watch {
        /// The znode's path
        path: String,
        /// Print the changes to all the znodes at and below the path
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
                client.delete_if(&path, if_version.unwrap_or(ANY_VERSION)).await?;
                Ok(printer.print(json!({ "deleted": path }), [])?)
            }
            Self::Delete { path, .. } => {
                let nodes = delete_all(client, &path).await?;
                Ok(printer.print(json!({ "deleted": path, "nodes": nodes }), [])?)
            }
            Self::Watch { path, recursive, count } => {
                let watch = if recursive {
                    client.watch_subtree(&path).await?
                } else {
                    client.watch_node(&path).await?
                };
                eprintln!("watching {path:?}");
                print_changes(watch, count, printer).await
            }
        }
    }
}

/// Lists the paths at and below `root`, with each parent before its children.
async fn list(client: &Client, root: &str) -> Result<Vec<String>, Error> {
    let mut progress = Progress::default();
    client.descendants(root, |nodes| progress.show(|| format!("found {nodes} nodes"))).await
}

/// Deletes a subtree, and returns how many znodes it deleted.
async fn delete_all(client: &Client, root: &str) -> Result<usize> {
    let mut progress = Progress::default();
    let mut deleted = None;
    let deleting = client.delete_all_with_progress(root, |count| {
        deleted = Some(count);
        progress.show(|| format!("deleted {count} nodes"));
    });
    match (deleting.await, deleted) {
        (Err(error), Some(count)) if count > 0 || error.code().is_none() => {
            Err(error).context(Unfinished)
        }
        (result, _) => Ok(result?),
    }
}

/// Prints a watch's events until Ctrl-C, or until `count` changes have been printed.
async fn print_changes(
    mut watch: PersistentWatch,
    count: Option<usize>,
    printer: Printer,
) -> Result<()> {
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
