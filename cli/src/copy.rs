//! `paddock copy`: a subtree and its ACLs, from any ZooKeeper or Paddock to any other.

use anyhow::{Context, Result};
use clap::Args;
use paddock_client::{Client, Subtree};
use serde_json::json;

use crate::connect;
use crate::exit::Unfinished;
use crate::output::{Printer, Progress};

#[derive(Args)]
pub struct Command {
    /// What to copy, as `host:port[,host:port][/path]`. With no path, the whole tree
    source: String,
    /// Where to put it, likewise. That node must be missing, or have no data and no children
    destination: String,
}

impl Command {
    pub async fn run(self, connection: &connect::Options, printer: Printer) -> Result<()> {
        let ((from, source), (to, destination)) = (split(&self.source), split(&self.destination));
        let read = async |client: &Client| {
            let mut progress = Progress::default();
            Ok(Subtree::read(client, source, |nodes| {
                progress.show(|| format!("read {nodes} nodes"))
            })
            .await?)
        };
        let subtree = connection
            .with_hosts(from, connection.builder()?, read)
            .await
            .context("cannot read the source")?;
        let (nodes, skipped) = (subtree.len(), subtree.skipped_ephemerals());

        let write = async |client: &Client| {
            let (mut progress, mut has_begun) = (Progress::default(), false);
            let written = subtree.write(client, destination, |done| {
                has_begun = true;
                progress.show(|| format!("wrote {done} of {nodes} nodes"));
            });
            match written.await {
                Err(error) if has_begun => Err(error).context(Unfinished),
                written => Ok(written?),
            }
        };
        // This identity lets it create children under any ACL, and nobody knows it afterwards.
        let builder =
            connection.builder()?.digest("paddock-copy", &rand::random::<u128>().to_string());
        connection.with_hosts(to, builder, write).await.context("cannot write the destination")?;
        let line = format!("Copied {nodes} node(s), and left out {skipped} ephemeral one(s).");
        Ok(printer.print(json!({ "nodes": nodes, "skipped_ephemerals": skipped }), [line])?)
    }
}

/// The hosts, and the path.
fn split(place: &str) -> (&str, &str) {
    place.find('/').map_or((place, "/"), |slash| place.split_at(slash))
}
