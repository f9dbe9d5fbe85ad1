//! The commands that save a cluster's data, and make a new cluster from what is left of one.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use paddock_server::{NewCluster, Restored, Survivor};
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
        #[command(flatten)]
        target: Target,
    },
    /// Make the data of a new cluster from the stopped members that are left, once the quorum is lost for good
    Recover {
        /// A survivor's `dataDir`. Name every survivor, and the most up-to-date one is used
        #[arg(long, value_name = "DIR", required = true)]
        from: Vec<PathBuf>,
        /// Their `dataLogDir`s, if they have them: one for each --from, in the same order
        #[arg(long, value_name = "DIR")]
        from_logs: Vec<PathBuf>,
        #[command(flatten)]
        target: Target,
    },
}

/// The new cluster that `restore`, `recover` and `import` make.
#[derive(Args)]
pub struct Target {
    /// The `dataDir` of any one member of the new cluster
    #[arg(long, value_name = "DIR")]
    pub data_dir: PathBuf,
    /// Keep the new cluster closed for this long, such as 30s or 0, instead of until every lease of
    /// the old one must have lapsed. A holder that is still at work by then shares its lock
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    lease_wait: Option<Duration>,
}

impl Target {
    pub fn new_cluster(&self) -> NewCluster {
        let cluster = NewCluster::new(&self.data_dir);
        match self.lease_wait {
            Some(wait) => cluster.lease_wait(wait),
            None => cluster,
        }
    }

    /// What to do next. Unless `is_exact`, the new cluster's settings can make its wait longer.
    pub fn next_steps(&self, lease_wait_ms: u64, is_exact: bool) -> [String; 2] {
        let wait = humantime::format_duration(Duration::from_millis(lease_wait_ms));
        let unknown = match is_exact {
            true => "",
            false => {
                ", or after `maxSessionTimeout` or a minute, whichever is less, if that is longer"
            }
        };
        let opening = match self.lease_wait {
            Some(_) => format!("They serve after {wait}, as you asked."),
            None => format!(
                "They serve after {wait}, when the old cluster's locks have lapsed{unknown}. \
                 --lease-wait changes that."
            ),
        };
        [
            format!(
                "Now start one member on {:?}, and the others on empty directories.",
                self.data_dir
            ),
            opening,
        ]
    }
}

impl Command {
    pub async fn run(self, connection: &connect::Options, printer: Printer) -> Result<()> {
        let (restored, caveat, target) = match self {
            Self::Backup { file, force } => {
                let saved = save(connection, &file, force).await?;
                return Ok(printer
                    .print(json!(saved), [format!("Saved {} to {file:?}.", extent(&saved))])?);
            }
            Self::Restore { file, target } => {
                eprintln!("reading {file:?}");
                (
                    target.new_cluster().restore(&file)?,
                    "Every later write is missing.".into(),
                    target,
                )
            }
            Self::Recover { from, from_logs, target } => {
                eprintln!("reading {from:?}");
                let restored = target.new_cluster().recover(&survivors(&from, &from_logs)?).await?;
                let caveat = format!(
                    "They are from {:?}. Any write that only other members had is missing, and the \
                     last few may never have been acknowledged.",
                    from[restored.survivor.unwrap_or(0)]
                );
                (restored, caveat, target)
            }
        };
        let lines = [
            format!("Kept {}. {caveat}", extent(&restored)),
            format!(
                "Ended every session, and dropped {} ephemeral node(s).",
                restored.dropped_ephemerals
            ),
        ];
        let lines = lines.into_iter().chain(target.next_steps(restored.lease_wait_ms, false));
        Ok(printer.print(json!(restored), lines)?)
    }
}

fn survivors(data_dirs: &[PathBuf], log_dirs: &[PathBuf]) -> Result<Vec<Survivor>> {
    ensure!(
        log_dirs.is_empty() || log_dirs.len() == data_dirs.len(),
        "give one --from-logs for each --from, or none; for a survivor without a `dataLogDir`, repeat its `dataDir`"
    );
    let survivor = |(index, data_dir): (usize, &PathBuf)| Survivor {
        data_dir: data_dir.clone(),
        log_dir: log_dirs.get(index).cloned(),
    };
    Ok(data_dirs.iter().enumerate().map(survivor).collect())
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
