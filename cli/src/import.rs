//! `paddock import`: ZooKeeper's files into the seed of a new cluster.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use paddock_server::{ImportStep, Imported};
use serde_json::json;

use crate::backup::Target;
use crate::output::Printer;

#[derive(Args)]
pub struct Command {
    /// The `dataDir` of a ZooKeeper that has been stopped. Its files are only read
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
    /// Its `dataLogDir`, if it has one
    #[arg(long, value_name = "DIR")]
    from_logs: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

impl Command {
    pub fn run(self, printer: Printer) -> Result<()> {
        let Self { from, from_logs, target } = self;
        let imported =
            target.new_cluster().import(&from, from_logs.as_deref(), |step| match step {
                ImportStep::Reading { path, number, of } => {
                    eprintln!("[{number}/{of}] reading {path:?}")
                }
                _ => eprintln!("writing to {:?}", target.data_dir),
            })?;
        let Imported {
            zxid, nodes, transactions, dropped_ephemerals, foreign_acls, quotas, ..
        } = imported;
        let mut lines = vec![
            format!(
                "Imported {nodes} nodes up to zxid {zxid}, with {transactions} transaction(s) from the logs."
            ),
            format!(
                "Dropped {dropped_ephemerals} ephemeral node(s), since sessions do not carry over."
            ),
        ];
        lines.extend(
            imported
                .torn_logs
                .iter()
                .map(|log| format!("Left out an unfinished write at the end of {log:?}.")),
        );
        lines.extend((foreign_acls > 0).then(|| {
            format!("{foreign_acls} node(s) have ACL entries that will match nobody, such as `sasl` ones.")
        }));
        lines.extend(imported.possible_gaps_after.iter().map(|zxid| {
            format!("No file proves that the epoch of {zxid} ended there. Check that no later log is missing.")
        }));
        lines.extend((quotas > 0).then(|| format!("{quotas} quota(s) will not be enforced.")));
        lines.extend(target.next_steps(imported.lease_wait_ms, true));
        Ok(printer.print(json!(imported), lines)?)
    }
}
