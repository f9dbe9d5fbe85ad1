//! Starts each system on loopback, runs the same workloads against each, and prints the ratios.
//!
//! Most loads are closed loops: every connection keeps a fixed number of operations in flight, and
//! begins the next when one completes. All connections run on this one thread, which leaves the
//! other cores to the servers.
//!
//! A module imports only from the layers below its own:
//!
//! | layer | modules | job |
//! |--:|---|---|
//! | 7 | [`suites`] | the groups of rows: comparisons, `in process`, `lifetime`, `scale`, `outage` and `neighbour` |
//! | 6 | [`catalogue`] | the list of workloads, one for each compared row |
//! | 5 | [`workload`] | which load a workload puts on which system |
//! | 4 | [`systems`] | starting, signalling and observing clusters |
//! | 3 | [`loads`] | the load generators |
//! | 2 | [`clients`], [`report`] | small clients for each protocol, and the results as a table, JSON or a chart |
//! | 1 | [`meter`], [`options`] | counting operations and their latencies, and the command line |

mod catalogue;
mod clients;
mod loads;
mod meter;
mod options;
mod report;
mod suites;
mod systems;
mod workload;

use anyhow::{Result, anyhow};
use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use options::Options;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "local")]
async fn main() -> Result<()> {
    let options = Options::parse();
    raise_open_file_limit()?;

    // Catching the signals lets the clusters be dropped, which kills their processes and removes
    // their data.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut rows = Vec::new();
    let outcome = tokio::select! {
        outcome = suites::run(&options, &mut rows) => outcome,
        _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
        _ = terminate.recv() => Err(anyhow!("terminated")),
    };

    // The rows that were finished are worth having even if a later one failed.
    print!("{}", if options.json { report::json(&rows)? } else { report::table(&rows) });
    if let Some(file) = &options.chart {
        std::fs::write(file, report::chart(&rows))?;
    }
    outcome
}

/// Some rows open thousands of connections. The servers inherit this limit.
fn raise_open_file_limit() -> Result<()> {
    let (_soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?)
}
