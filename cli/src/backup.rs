//! `paddock backup`, `restore` and `recover`, which save a cluster's data and prepare a new cluster
//! from what is left of an old one.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use paddock_server::{Restored, Survivor};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::connect;
use crate::output::{Printer, Progress, timestamp};
use crate::target::{LeaseWait, Target};

#[derive(Subcommand)]
pub enum Command {
    /// Save a consistent copy of the tree while the cluster runs
    Backup {
        /// The file to write
        file: PathBuf,
        /// Replace the file if it exists. The old file stays until the new one is complete
        #[arg(long)]
        force: bool,
    },
    /// Prepare the data of a new cluster from a backup
    Restore {
        /// The backup to read
        file: PathBuf,
        #[command(flatten)]
        target: Target,
    },
    /// Prepare the data of a new cluster from the surviving members of one that has lost its quorum
    /// for good. Stop the survivors first
    Recover {
        /// A survivor's `dataDir`. Repeat this option for every survivor. The most up-to-date one
        /// is used
        #[arg(long, value_name = "DIR", required = true)]
        from: Vec<PathBuf>,
        /// A survivor's `dataLogDir`, if the survivors have them. Give one for each --from, in the
        /// same order
        #[arg(long, value_name = "DIR")]
        from_logs: Vec<PathBuf>,
        #[command(flatten)]
        target: Target,
    },
}

/// What to do if the backup's file exists already.
#[derive(Clone, Copy, PartialEq)]
enum IfExists {
    Refuse,
    Replace,
}

impl Command {
    pub async fn run(self, connection: &connect::Options, printer: Printer) -> Result<()> {
        match self {
            Self::Backup { file, force } => {
                let if_exists = if force { IfExists::Replace } else { IfExists::Refuse };
                let saved = save(connection, &file, if_exists).await?;
                let line = format!("Saved {} to {file:?}.", extent(&saved));
                Ok(printer.print(json!(saved), [line])?)
            }
            Self::Restore { file, target } => {
                eprintln!("reading {file:?}");
                let restored = target.new_cluster().restore(&file)?;
                print_restored(&restored, "Every later write is missing.", &target, printer)
            }
            Self::Recover { from, from_logs, target } => {
                eprintln!("reading {from:?}");
                let restored = target.new_cluster().recover(&survivors(&from, &from_logs)?).await?;
                let caveat = format!(
                    "They are from {:?}. Any write that only other members had is missing, and the \
                     last few may never have been acknowledged.",
                    from[restored.survivor.unwrap_or(0)]
                );
                print_restored(&restored, &caveat, &target, printer)
            }
        }
    }
}

/// Prints what the new cluster has, what it may lack, and what the operator must do next.
fn print_restored(
    restored: &Restored,
    caveat: &str,
    target: &Target,
    printer: Printer,
) -> Result<()> {
    let dropped = restored.dropped_ephemerals;
    let mut lines = vec![
        format!("Kept {}. {caveat}", extent(restored)),
        format!("Ended every session, and dropped {dropped} ephemeral node(s)."),
    ];
    lines.extend(target.next_steps(LeaseWait::AtLeast(restored.lease_wait_ms)));
    Ok(printer.print(json!(restored), lines)?)
}

/// Pairs each `--from` with its `--from-logs`.
fn survivors(data_dirs: &[PathBuf], log_dirs: &[PathBuf]) -> Result<Vec<Survivor>> {
    ensure!(
        log_dirs.is_empty() || log_dirs.len() == data_dirs.len(),
        "give one --from-logs for each --from, or none; for a survivor without a `dataLogDir`, \
         repeat its `dataDir`"
    );
    let survivor = |(index, data_dir): (usize, &PathBuf)| Survivor {
        data_dir: data_dir.clone(),
        log_dir: log_dirs.get(index).cloned(),
    };
    Ok(data_dirs.iter().enumerate().map(survivor).collect())
}

/// Downloads a backup into a file that only its owner can read.
///
/// The backup goes to a temporary file, which is renamed only once it has been fsynced and read
/// back. So a failure never leaves a broken backup under the file's name.
async fn save(connection: &connect::Options, file: &Path, if_exists: IfExists) -> Result<Restored> {
    ensure!(
        if_exists == IfExists::Replace || !file.exists(),
        "{file:?} exists; choose another name, or add --force"
    );
    let cannot_write = || format!("cannot write {file:?}");
    let absolute = std::path::absolute(file)?;
    let dir = absolute.parent().unwrap_or(&absolute);
    let mut temporary = NamedTempFile::new_in(dir).with_context(cannot_write)?;

    let admin = connection.admin()?;
    let mut progress = Progress::default();
    let mut received = 0;
    let download = admin.backup(|part, length| {
        received += part.len();
        progress.show(|| format!("received {} of {} MiB", received >> 20, length >> 20));
        temporary.write_all(part)
    });
    // Ctrl-C is caught so that the temporary file is removed on the way out.
    tokio::select! {
        result = download => result?,
        _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
    }

    temporary.as_file().sync_all().with_context(cannot_write)?;
    let saved = paddock_server::inspect_backup(temporary.path())?;
    let renamed = match if_exists {
        IfExists::Replace => temporary.persist(file),
        IfExists::Refuse => temporary.persist_noclobber(file),
    };
    renamed.with_context(cannot_write)?;
    File::open(dir)?.sync_all().with_context(cannot_write)?;
    Ok(saved)
}

/// Says how many znodes a backup or a new cluster has, and how recent they are.
fn extent(Restored { zxid, as_of_ms, nodes, .. }: &Restored) -> String {
    let time = as_of_ms.map(|millis| format!(", at {}", timestamp(millis))).unwrap_or_default();
    format!("{nodes} nodes as of zxid {zxid}{time}")
}
