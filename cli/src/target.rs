//! The options for the new cluster that `restore`, `recover` and `import` prepare.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use paddock_server::NewCluster;

#[derive(Args)]
pub struct Target {
    /// Write the data to this directory, which is the `dataDir` of any one member of the new
    /// cluster
    #[arg(long, value_name = "DIR")]
    pub data_dir: PathBuf,
    /// Make the new cluster wait this long before it serves, such as 30s or 0. By default it waits
    /// until every lease of the old cluster must have lapsed. After a shorter wait, an old holder
    /// may still be working when its lock is granted again
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    lease_wait: Option<Duration>,
}

/// How long a new cluster will wait for the old one's leases to lapse, in milliseconds.
pub enum LeaseWait {
    Exactly(u64),
    /// The new cluster's own settings can make the wait longer.
    AtLeast(u64),
}

impl Target {
    pub fn new_cluster(&self) -> NewCluster {
        let cluster = NewCluster::new(&self.data_dir);
        match self.lease_wait {
            Some(wait) => cluster.lease_wait(wait),
            None => cluster,
        }
    }

    /// The lines that tell the operator what to do next, and when the new cluster will serve.
    pub fn next_steps(&self, wait: LeaseWait) -> [String; 2] {
        let (millis, or_longer) = match wait {
            LeaseWait::Exactly(millis) => (millis, ""),
            LeaseWait::AtLeast(millis) => (
                millis,
                ", or after `maxSessionTimeout` or a minute, whichever is less, if that is longer",
            ),
        };
        let wait = humantime::format_duration(Duration::from_millis(millis));
        let when = match self.lease_wait {
            Some(_) => format!("They serve after {wait}, as you asked."),
            None => format!(
                "They serve after {wait}, when the old cluster's locks have lapsed{or_longer}. \
                 --lease-wait changes that."
            ),
        };
        let dir = &self.data_dir;
        [format!("Now start one member on {dir:?}, and the others on empty directories."), when]
    }
}
