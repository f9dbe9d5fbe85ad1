//! Starts each system on loopback, runs the same work against each in turn, and prints the ratios.

mod bare;
mod library;
mod measure;
mod report;
mod systems;
mod work;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;

use report::Row;
use systems::Cluster;
use work::Work;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures three Paddock members beside three ZooKeeper members, all on loopback with syncs on.
#[derive(Parser)]
struct Arguments {
    /// Run only the rows whose names contain one of these
    filters: Vec<String>,
    /// How long one measurement lasts
    #[arg(long, default_value = "3s", value_parser = humantime::parse_duration)]
    time: Duration,
    /// How many measurements a median is taken from
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// How long ZooKeeper runs the work before it is measured, so that its JVM is warm
    #[arg(long, default_value = "48s", value_parser = humantime::parse_duration)]
    warm_up: Duration,
    /// Measure Paddock alone
    #[arg(long)]
    no_peers: bool,
    /// The `paddock` binary. The default is the one beside this program
    #[arg(long, value_name = "PATH")]
    paddock: Option<PathBuf>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

#[tokio::main(flavor = "local")]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    // Leaving through here drops the clusters, which stops their processes and removes their data.
    let rows = tokio::select! {
        rows = compare(&arguments) => rows?,
        _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
    };
    print!("{}", if arguments.json { report::json(&rows) } else { report::table(&rows) });
    Ok(())
}

async fn compare(arguments: &Arguments) -> Result<Vec<Row>> {
    let Arguments { filters, time, rounds, warm_up, .. } = arguments;
    let mut works = work::all();
    works.retain(|work| {
        filters.is_empty() || filters.iter().any(|filter| work.name.contains(filter))
    });
    ensure!(!works.is_empty(), "no row's name contains any of {filters:?}");

    let binary =
        arguments.paddock.clone().unwrap_or(std::env::current_exe()?.with_file_name("paddock"));
    let paddock = Cluster::paddock(&binary).await?;
    let zookeeper = if arguments.no_peers { None } else { Cluster::zookeeper().await? };
    let shared: Vec<&Work> = works.iter().filter(|work| work.runs_on_zookeeper()).collect();
    if let Some(zookeeper) = &zookeeper {
        eprintln!("warming ZooKeeper up for {warm_up:?}");
        for work in &shared {
            work.run(&zookeeper.addresses, *warm_up / shared.len() as u32).await?;
        }
    }

    let mut rows = Vec::new();
    for work in &works {
        eprintln!("{}", work.name);
        let mut row = Row { name: work.name, paddock: Vec::new(), zookeeper: Vec::new() };
        // Taking turns spreads any change in the machine's speed over both.
        for _ in 0..*rounds {
            row.paddock.push(work.run(&paddock.addresses, *time).await?);
            if let Some(zookeeper) = zookeeper.as_ref().filter(|_| work.runs_on_zookeeper()) {
                row.zookeeper.push(work.run(&zookeeper.addresses, *time).await?);
            }
        }
        rows.push(row);
    }
    Ok(rows)
}
