//! The program that each member runs. Both kinds read the same `zoo.cfg`.

use std::path::Path;

use anyhow::Result;
use paddock_platform::Bug;
use paddock_testkit::zookeeper;
use tokio::process::Command;

#[derive(Clone, Copy)]
pub enum Program {
    /// This binary with its hidden `member` command, and with the bug if one is planted.
    Paddock {
        bug: Option<Bug>,
        threads: usize,
    },
    ZooKeeper,
}

impl Program {
    pub fn command(self, config: &Path) -> Result<Command> {
        match self {
            Self::Paddock { bug, threads } => {
                let mut command = Command::new(std::env::current_exe()?);
                if let Some(bug) = bug {
                    command.arg(format!("--bug={bug}"));
                }
                command.arg("member").arg(format!("--threads={threads}")).arg(config);
                Ok(command)
            }
            Self::ZooKeeper => zookeeper::command(&["-Xmx512m"], config),
        }
    }
}
