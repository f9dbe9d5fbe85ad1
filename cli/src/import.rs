//! `paddock import`: ZooKeeper's files into the seed of a new cluster.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use paddock_server::{ImportStep, Imported};
use serde_json::json;

use crate::output::Printer;

#[derive(Args)]
pub struct Command {
    /// The `dataDir` of a ZooKeeper that has been stopped. Its files are only read
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
    /// Its `dataLogDir`, if it has one
    #[arg(long, value_name = "DIR")]
    from_logs: Option<PathBuf>,
    /// The `dataDir` of any one member of the new cluster. It may be the same as --from
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
}

impl Command {
    pub fn run(self, printer: Printer) -> Result<()> {
        let Self { from, from_logs, data_dir } = self;
        let imported =
            paddock_server::import(&from, from_logs.as_deref(), &data_dir, |step| match step {
                ImportStep::Reading { path, number, of } => {
                    eprintln!("[{number}/{of}] reading {path:?}")
                }
                _ => eprintln!("writing to {data_dir:?}"),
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
        lines.extend((dropped_ephemerals > 0).then(|| {
            "Any locks among them are free at once, so their holders must have stopped or timed out.".into()
        }));
        lines.extend((quotas > 0).then(|| format!("{quotas} quota(s) will not be enforced.")));
        lines.push(format!("Now start every member, one of them on {data_dir:?}."));
        Ok(printer.print(json!(imported), lines)?)
    }
}
