//! Starts each system on loopback, runs the same work against each in turn, and prints the ratios.

mod bare;
mod chart;
mod classic;
mod etcd;
mod java;
mod library;
mod lifetime;
mod measure;
mod redis;
mod report;
mod requests;
mod scale;
mod systems;
mod work;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use report::Row;
use systems::{Cluster, Setting, System};
use work::Work;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures Paddock beside ZooKeeper, etcd and Redis, all on loopback.
#[derive(Parser)]
struct Arguments {
    /// Run only the rows whose names contain one of these. `lifetime` and `scale` each name a group
    filters: Vec<String>,
    /// How long one measurement lasts
    #[arg(long, default_value = "2s", value_parser = humantime::parse_duration)]
    time: Duration,
    /// How many measurements a median is taken from
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// How long ZooKeeper works before it is measured, so that its JVM is warm
    #[arg(long, default_value = "48s", value_parser = humantime::parse_duration)]
    warm_up: Duration,
    /// Measure Paddock alone
    #[arg(long)]
    no_peers: bool,
    /// Load this cluster instead of starting any. It needs filters, and uses nodes named /bench-*
    #[arg(long, value_name = "IP:PORT", value_delimiter = ',', requires = "filters")]
    servers: Vec<SocketAddr>,
    /// The `paddock` binary. The default is the one beside this program
    #[arg(long, value_name = "PATH")]
    paddock: Option<PathBuf>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Also draw the rows that have targets, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

#[tokio::main(flavor = "local")]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    // Leaving through here drops the clusters, which stops their processes and removes their data.
    let (mut rows, mut terminate) = (Vec::new(), signal(SignalKind::terminate())?);
    let finished = tokio::select! {
        finished = arguments.measure(&mut rows) => finished,
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
        _ = terminate.recv() => Err(anyhow::anyhow!("terminated")),
    };
    print!("{}", if arguments.json { report::json(&rows)? } else { report::table(&rows) });
    arguments.chart.map(|file| std::fs::write(file, chart::draw(&rows))).transpose()?;
    finished
}

impl Arguments {
    fn wants(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| name.contains(filter))
    }

    async fn measure(&self, rows: &mut Vec<Row>) -> Result<()> {
        let paddock = System::Paddock(
            self.paddock.clone().unwrap_or(std::env::current_exe()?.with_file_name("paddock")),
        );
        let mut works = work::all();
        works.retain(|work| self.wants(work.name));
        if !self.servers.is_empty() {
            let theirs = Cluster::running(paddock.clone(), &self.servers);
            for work in works
                .iter()
                .filter(|work| work.setting == Setting::Usual && work.peer == System::ZooKeeper)
            {
                rows.push(self.compare(work, &theirs, None).await?);
            }
        } else {
            for works in works.chunk_by(|a, b| (a.setting, &a.peer) == (b.setting, &b.peer)) {
                self.compare_all(works, &paddock, rows).await?;
            }
            if self.wants("lifetime") {
                let peer = self.peer(&System::ZooKeeper);
                lifetime::measure(&paddock, peer, self.rounds, self.warm_up, rows).await?;
            }
            if self.wants("scale") {
                scale::measure(&paddock, rows).await?;
            }
        }
        ensure!(!rows.is_empty(), "no row's name contains any of {:?}", self.filters);
        Ok(())
    }

    fn peer<'a>(&self, system: &'a System) -> Option<&'a System> {
        Some(system).filter(|system| !self.no_peers && system.is_installed())
    }

    /// The works have one setting and one peer.
    async fn compare_all(
        &self,
        works: &[Work],
        paddock: &System,
        rows: &mut Vec<Row>,
    ) -> Result<()> {
        let Work { setting, peer, .. } = &works[0];
        if !setting.is_possible() {
            return Ok(());
        }
        let ours = Cluster::start(paddock, *setting).await?;
        let theirs = match self.peer(peer) {
            Some(peer) => Some(Cluster::start(peer, *setting).await?),
            None => None,
        };
        if let Some(theirs) = theirs.as_ref().filter(|_| *peer == System::ZooKeeper) {
            work::warm_up(theirs, self.warm_up).await?;
        }
        let term = ours.term().await?;
        for work in works {
            rows.push(self.compare(work, &ours, theirs.as_ref()).await?);
        }
        let elections = ours.term().await? - term;
        if elections > 0 {
            eprintln!("warning: Paddock's term rose by {elections} during those rows");
        }
        Ok(())
    }

    async fn compare(&self, work: &Work, ours: &Cluster, theirs: Option<&Cluster>) -> Result<Row> {
        eprintln!("{}", work.name);
        let mut row =
            Row { target: work.target, peer: work.peer_name(), ..Row::new(work.name, work.unit()) };
        // Taking turns spreads any change in the machine's speed over both.
        for _ in 0..self.rounds {
            row.ours.push(work.run(ours, self.time).await?);
            if let Some(theirs) = theirs.filter(|_| row.peer.is_some()) {
                row.theirs.push(work.run(theirs, self.time).await?);
            }
        }
        Ok(row)
    }
}
