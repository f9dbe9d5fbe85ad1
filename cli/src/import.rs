//! `paddock import`, which converts ZooKeeper's files into the bootstrap snapshot of a new cluster.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use paddock_server::{ImportStep, Imported};
use serde_json::json;

use crate::output::Printer;
use crate::target::{LeaseWait, Target};

#[derive(Args)]
pub struct Command {
    /// The `dataDir` of a ZooKeeper server that has been stopped. Its files are not changed
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
    /// That server's `dataLogDir`, if it has one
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
        let mut lines = summary(&imported);
        lines.extend(target.next_steps(LeaseWait::Exactly(imported.lease_wait_ms)));
        Ok(printer.print(json!(imported), lines)?)
    }
}

/// The lines that say what was imported, and what was not carried over.
fn summary(imported: &Imported) -> Vec<String> {
    let Imported { zxid, nodes, transactions, dropped_ephemerals, foreign_acls, quotas, .. } =
        imported;
    let mut lines = vec![
        format!(
            "Imported {nodes} nodes up to zxid {zxid}, with {transactions} transaction(s) from the \
             logs."
        ),
        format!(
            "Dropped {dropped_ephemerals} ephemeral node(s), since sessions do not carry over."
        ),
    ];
    for log in &imported.torn_logs {
        lines.push(format!("Left out an unfinished write at the end of {log:?}."));
    }
    if *foreign_acls > 0 {
        lines.push(format!(
            "{foreign_acls} node(s) have ACL entries that will match nobody, such as `sasl` ones."
        ));
    }
    for zxid in &imported.possible_gaps_after {
        lines.push(format!(
            "No file proves that the epoch of {zxid} ended there. Check that no later log is missing."
        ));
    }
    if *quotas > 0 {
        lines.push(format!("{quotas} quota(s) will not be enforced."));
    }
    lines
}
