//! The commands that save a cluster's data, and make a new cluster from what is left of one.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use paddock_server::Restored;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::connect;
use crate::output::{Printer, Progress, timestamp};

#[derive(Subcommand)]
pub enum Command {
    /// Save a consistent copy of the tree, while the cluster runs
    Backup {
        file: PathBuf,
        /// Replace the file if it exists, once the new one is whole
        #[arg(long)]
        force: bool,
    },
    /// Make the data of a new cluster from a backup
    Restore {
        file: PathBuf,
        /// The `dataDir` of any one member of the new cluster
        #[arg(long, value_name = "DIR")]
        data_dir: PathBuf,
    },
    /// Make the data of a new cluster from one stopped member, once the quorum is lost for good
    Recover {
        /// The survivor's `dataDir`
        #[arg(long, value_name = "DIR")]
        from: PathBuf,
        /// Its `dataLogDir`, if it has one
        #[arg(long, value_name = "DIR")]
        from_logs: Option<PathBuf>,
        /// The `dataDir` of any one member of the new cluster
        #[arg(long, value_name = "DIR")]
        data_dir: PathBuf,
    },
}

impl Command {
    pub async fn run(self, connection: &connect::Options, printer: Printer) -> Result<()> {
        let (restored, caveat, data_dir) = match self {
            Self::Backup { file, force } => {
                let saved = save(connection, &file, force).await?;
                return Ok(printer
                    .print(json!(saved), [format!("Saved {} to {file:?}.", extent(&saved))])?);
            }
            Self::Restore { file, data_dir } => {
                eprintln!("reading {file:?}");
                (
                    paddock_server::restore(&file, &data_dir)?,
                    "Every later write is missing.",
                    data_dir,
                )
            }
            Self::Recover { from, from_logs, data_dir } => {
                eprintln!("reading {from:?}");
                let caveat = "Any later write that the other members acknowledged is missing, \
                              and the last few here may never have been acknowledged.";
                (
                    paddock_server::recover(&from, from_logs.as_deref(), &data_dir).await?,
                    caveat,
                    data_dir,
                )
            }
        };
        let lines = [
            format!("Kept {}. {caveat}", extent(&restored)),
            format!("Ended every session, and dropped {} ephemeral node(s).", restored.dropped_ephemerals),
            format!("Now start one member on {data_dir:?}, and the others on empty directories."),
            "They serve once the longest session timeout has passed, so that no old lock is still trusted.".into(),
        ];
        Ok(printer.print(json!(restored), lines)?)
    }
}

/// The file gets its name only once it is durable and has been read back. Only its owner can read it.
async fn save(connection: &connect::Options, file: &Path, replaces: bool) -> Result<Restored> {
    ensure!(replaces || !file.exists(), "{file:?} exists; choose another name, or add --force");
    let whole_path = std::path::absolute(file)?;
    let (dir, cannot_write) =
        (whole_path.parent().unwrap_or(&whole_path), || format!("cannot write {file:?}"));
    let mut draft = NamedTempFile::new_in(dir).with_context(cannot_write)?;
    let (admin, mut progress, mut received) = (connection.admin()?, Progress::default(), 0);
    let receiving = admin.backup(|part, length| {
        received += part.len();
        progress.show(|| format!("received {} of {} MiB", received >> 20, length >> 20));
        draft.write_all(part)
    });
    tokio::select! {
        received = receiving => received?,
        _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
    }
    draft.as_file().sync_all().with_context(cannot_write)?;
    let saved = paddock_server::inspect_backup(draft.path())?;
    if replaces { draft.persist(file) } else { draft.persist_noclobber(file) }
        .with_context(cannot_write)?;
    File::open(dir)?.sync_all().map(|()| saved).with_context(cannot_write)
}

fn extent(Restored { zxid, as_of_ms, nodes, .. }: &Restored) -> String {
    let time = as_of_ms.map(|millis| format!(", at {}", timestamp(millis))).unwrap_or_default();
    format!("{nodes} nodes as of zxid {zxid}{time}")
}
