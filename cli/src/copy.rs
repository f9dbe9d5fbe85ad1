//! `paddock copy`, which copies a subtree and its ACLs from any ZooKeeper or Paddock to any other.

use anyhow::{Context, Result};
use clap::Args;
use paddock_client::{Client, Subtree};
use serde_json::json;

use crate::connect;
use crate::exit::Unfinished;
use crate::output::{Printer, Progress};

#[derive(Args)]
pub struct Command {
    /// The subtree to copy, as `host:port[,host:port][/path]`. Without a path, the whole tree is
    /// copied
    source: String,
    /// Where to put the copy, in the same form. The znode at that path must be missing, or have no
    /// data and no children
    destination: String,
}

impl Command {
    pub async fn run(self, connection: &connect::Options, printer: Printer) -> Result<()> {
        let subtree = read(connection, Location::parse(&self.source)).await?;
        write(connection, Location::parse(&self.destination), &subtree).await?;
        let nodes = subtree.len();
        let skipped = subtree.skipped_ephemerals();
        let line = format!("Copied {nodes} node(s), and left out {skipped} ephemeral one(s).");
        Ok(printer.print(json!({ "nodes": nodes, "skipped_ephemerals": skipped }), [line])?)
    }
}

/// A path in some cluster.
struct Location<'a> {
    hosts: &'a str,
    path: &'a str,
}

impl<'a> Location<'a> {
    fn parse(text: &'a str) -> Self {
        let (hosts, path) = text.find('/').map_or((text, "/"), |slash| text.split_at(slash));
        Self { hosts, path }
    }
}

async fn read(connection: &connect::Options, source: Location<'_>) -> Result<Subtree> {
    let work = async |client: &Client| {
        let mut progress = Progress::default();
        let on_progress = |nodes| progress.show(|| format!("read {nodes} nodes"));
        Ok(Subtree::read(client, source.path, on_progress).await?)
    };
    let subtree = connection.in_session_with(source.hosts, connection.builder()?, work).await;
    subtree.context("cannot read the source")
}

async fn write(
    connection: &connect::Options,
    destination: Location<'_>,
    subtree: &Subtree,
) -> Result<()> {
    let work = async |client: &Client| {
        let mut progress = Progress::default();
        let mut has_begun = false;
        let written = subtree.write(client, destination.path, |done| {
            has_begun = true;
            progress.show(|| format!("wrote {done} of {} nodes", subtree.len()));
        });
        match written.await {
            Err(error) if has_begun => Err(error).context(Unfinished),
            written => Ok(written?),
        }
    };
    // A one-off identity lets the copy create children below znodes whose final ACLs would forbid
    // that. Nobody knows its password afterwards.
    let builder = connection.builder()?.digest("paddock-copy", &rand::random::<u128>().to_string());
    let written = connection.in_session_with(destination.hosts, builder, work).await;
    written.context("cannot write the destination")
}
