//! The commands that read and change one znode.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use paddock_client::{Client, CreateMode, Error, ErrorCode, NodeKind, Stat};
use serde_json::json;

use crate::output::{Printer, timestamp};

/// No request can hold this much, so input is read no further. That also ends an endless input.
const MAX_INPUT_BYTES: u64 = 1 << 20;

/// The expected version that matches every znode, as in ZooKeeper.
pub const ANY_VERSION: i32 = -1;

#[derive(Subcommand)]
pub enum Command {
    /// List a znode's children
    Ls {
        /// The znode's path
        #[arg(default_value = "/")]
        path: String,
    },
    /// Print a znode's data
    Get {
        /// The znode's path
        path: String,
    },
    /// Print a znode's kind and metadata
    Stat {
        /// The znode's path
        path: String,
    },
    /// Set a znode's data
    #[command(group = clap::ArgGroup::new("value").args(["data", "file"]).required(true))]
    Set {
        /// The znode's path
        path: String,
        #[command(flatten)]
        data: Data,
        /// Set the data only if the znode has this version
        #[arg(long, value_name = "N")]
        if_version: Option<i32>,
    },
    /// Create a znode, and print its path
    Create {
        /// The new znode's path
        path: String,
        #[command(flatten)]
        data: Data,
        /// Append a rising ten-digit number to the znode's name
        #[arg(long, short)]
        sequential: bool,
        /// Create a container, which the cluster deletes once its last child is gone
        #[arg(long, short, conflicts_with = "sequential")]
        container: bool,
        /// Create any missing parents too
        #[arg(long, short)]
        parents: bool,
    },
}

#[derive(Args)]
pub struct Data {
    /// The znode's data
    #[arg(allow_negative_numbers = true)]
    data: Option<OsString>,
    /// Read the data from this file, or from standard input if the file is -
    #[arg(long, short, conflicts_with = "data")]
    file: Option<PathBuf>,
}

impl Data {
    fn read(self) -> Result<Vec<u8>> {
        let Some(path) = self.file else { return Ok(self.data.unwrap_or_default().into_vec()) };
        let bytes = read_input(&path).with_context(|| format!("cannot read {path:?}"))?;
        ensure!(
            (bytes.len() as u64) < MAX_INPUT_BYTES,
            "{path:?} is too long: a node holds less than 1 MiB"
        );
        Ok(bytes)
    }
}

/// Reads a file, or standard input if the path is `-`, up to [`MAX_INPUT_BYTES`].
fn read_input(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path.as_os_str() == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(MAX_INPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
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
                let stat =
                    client.set_if(&path, data.read()?, if_version.unwrap_or(ANY_VERSION)).await?;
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

/// Reads a znode's kind and stat. ZooKeeper cannot report the kind, so with it the kind is known
/// only for an ephemeral znode, whose stat shows that.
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
        _ => "unknown",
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
