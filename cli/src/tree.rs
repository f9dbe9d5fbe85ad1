//! The commands that read and change one node.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use paddock_client::{Client, CreateMode, Error, ErrorCode, NodeKind, Stat};
use serde_json::json;

use crate::output::{Printer, timestamp};

/// More than any request can hold, so that an endless input is refused instead of read.
const MAX_INPUT_BYTES: u64 = 1 << 20;

#[derive(Subcommand)]
pub enum Command {
    /// List a node's children
    Ls {
        #[arg(default_value = "/")]
        path: String,
    },
    /// Print a node's data
    Get { path: String },
    /// Print a node's kind and metadata
    Stat { path: String },
    /// Set a node's data
    #[command(group = clap::ArgGroup::new("value").args(["data", "file"]).required(true))]
    Set {
        path: String,
        #[command(flatten)]
        data: Data,
        /// Only if the node's version is this
        #[arg(long, value_name = "N")]
        if_version: Option<i32>,
    },
    /// Create a node, and print its path
    Create {
        path: String,
        #[command(flatten)]
        data: Data,
        /// Put a rising ten-digit number at the end of the name
        #[arg(long, short)]
        sequential: bool,
        /// Have the node removed once its last child is gone
        #[arg(long, short, conflicts_with = "sequential")]
        container: bool,
        /// Create missing parents too
        #[arg(long, short)]
        parents: bool,
    },
}

#[derive(Args)]
pub struct Data {
    /// The node's data
    #[arg(allow_negative_numbers = true)]
    data: Option<OsString>,
    /// Read the data from a file, or from standard input if it is -
    #[arg(long, short, conflicts_with = "data")]
    file: Option<PathBuf>,
}

impl Data {
    fn read(self) -> Result<Vec<u8>> {
        let Some(path) = self.file else { return Ok(self.data.unwrap_or_default().into_vec()) };
        let mut bytes = Vec::new();
        let mut read = |source: &mut dyn Read| source.take(MAX_INPUT_BYTES).read_to_end(&mut bytes);
        if path.as_os_str() == "-" {
            read(&mut io::stdin())
        } else {
            File::open(&path).and_then(|mut file| read(&mut file))
        }
        .with_context(|| format!("cannot read {path:?}"))?;
        ensure!(
            (bytes.len() as u64) < MAX_INPUT_BYTES,
            "{path:?} is too long: a node holds less than 1 MiB"
        );
        Ok(bytes)
    }
}

impl Command {
    pub async fn run(self, client: &Client, printer: Printer) -> Result<()> {
        match self {
            Self::Ls { path } => {
                let names = client.children(&path).await?;
                printer.print(json!(names), names)?;
            }
            Self::Get { path } => {
                let (data, stat) = client.get(&path).await?;
                printer.print_data(&data, json!({ "stat": stat }))?;
            }
            Self::Stat { path } => {
                let (kind, stat) = kind_and_stat(client, path).await?;
                let mut value = json!(stat);
                value["kind"] = json!(kind.map(kind_name));
                let mut kind_line =
                    format!("kind            {}", kind.map_or("unknown", kind_name));
                if let Some(NodeKind::Ttl { millis }) = kind {
                    value["ttl_ms"] = json!(millis);
                    kind_line += &format!(" ({millis} ms)");
                }
                printer.print(value, [kind_line].into_iter().chain(stat_lines(&stat)))?;
            }
            Self::Set { path, data, if_version } => {
                let stat = client.set_if(&path, data.read()?, if_version.unwrap_or(-1)).await?;
                printer.print(json!(stat), [])?;
            }
            Self::Create { path, data, sequential, container, parents } => {
                let mode = match (sequential, container) {
                    (true, _) => CreateMode::Sequential,
                    (_, true) => CreateMode::Container,
                    _ => CreateMode::Persistent,
                };
                let options = if parents { mode.with_parents() } else { mode.into() };
                let created = client.create(&path, data.read()?, options).await?;
                printer
                    .print(json!({ "path": created.path, "stat": created.stat }), [created.path])?;
            }
        }
        Ok(())
    }
}

/// A server that cannot tell the kind still shows in the stat whether it is ephemeral.
async fn kind_and_stat(client: &Client, path: String) -> Result<(Option<NodeKind>, Stat), Error> {
    match client.kind(&path).await {
        Err(Error::NeedsPaddock) => {
            let stat = client.exists(&path).await?;
            let stat = stat.ok_or(Error::Refused { code: ErrorCode::NoNode, path })?;
            Ok((stat.is_ephemeral().then_some(NodeKind::Ephemeral), stat))
        }
        answer => answer.map(|(kind, stat)| (Some(kind), stat)),
    }
}

fn kind_name(kind: NodeKind) -> &'static str {
    match kind {
        NodeKind::Persistent => "persistent",
        NodeKind::Ephemeral => "ephemeral",
        NodeKind::Container => "container",
        NodeKind::Ttl { .. } => "ttl",
        NodeKind::ImplicitParent => "implicit-parent",
    }
}

fn stat_lines(stat: &Stat) -> [String; 11] {
    [
        format!("czxid           {}", stat.czxid),
        format!("mzxid           {}", stat.mzxid),
        format!("pzxid           {}", stat.pzxid),
        format!("ctime           {}", timestamp(stat.ctime)),
        format!("mtime           {}", timestamp(stat.mtime)),
        format!("version         {}", stat.version),
        format!("cversion        {}", stat.cversion),
        format!("aversion        {}", stat.aversion),
        format!("ephemeral_owner {}", stat.ephemeral_owner),
        format!("data_length     {}", stat.data_length),
        format!("num_children    {}", stat.num_children),
    ]
}
