//! The command line.

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

/// Measures Paddock beside ZooKeeper, etcd and Redis, all on loopback.
#[derive(Parser)]
pub struct Options {
    /// Run only the rows whose names contain one of these. `in process`, `lifetime`, `scale`,
    /// `outage` and `neighbour` each name a group
    pub filters: Vec<String>,
    /// How long one measurement lasts
    #[arg(long, default_value = "2s", value_parser = humantime::parse_duration)]
    pub time: Duration,
    /// How many measurements a median is taken from
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    pub rounds: u8,
    /// How long ZooKeeper works before it is measured, so that its JVM is warm
    #[arg(long, default_value = "48s", value_parser = humantime::parse_duration)]
    pub warm_up: Duration,
    /// How long a bystander waits for one write before it gives up
    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
    pub max_wait: Duration,
    /// Measure Paddock alone
    #[arg(long)]
    pub no_peers: bool,
    /// Load this cluster instead of starting any. This needs filters, and uses znodes named
    /// /bench-*
    #[arg(long, value_name = "IP:PORT", value_delimiter = ',', requires = "filters")]
    pub servers: Vec<SocketAddr>,
    /// The `paddock` binary. The default is the one beside this program
    #[arg(long, value_name = "PATH")]
    paddock: Option<PathBuf>,
    /// How many worker threads each Paddock member has. The default is Paddock's own
    #[arg(long, value_name = "N", conflicts_with = "servers")]
    pub threads: Option<NonZeroUsize>,
    /// Print JSON instead of a table
    #[arg(long)]
    pub json: bool,
    /// Also draw the rows that have targets, as SVG
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,
}

impl Options {
    /// Whether the filters select the row or the group with this name.
    pub fn selects(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| name.contains(filter))
    }

    pub fn paddock_binary(&self) -> io::Result<PathBuf> {
        match &self.paddock {
            Some(path) => Ok(path.clone()),
            None => Ok(std::env::current_exe()?.with_file_name("paddock")),
        }
    }
}
