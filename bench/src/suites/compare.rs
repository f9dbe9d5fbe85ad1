//! Runs the catalogue's workloads against Paddock and its peers.

use std::time::Duration;

use anyhow::Result;

use crate::catalogue;
use crate::options::Options;
use crate::report::Row;
use crate::systems::{Cluster, Environment, System};
use crate::workload::{Load, Workload};

const MIN_WARM_UP_PER_WORKLOAD: Duration = Duration::from_millis(500);

pub async fn run(paddock: &System, options: &Options, rows: &mut Vec<Row>) -> Result<()> {
    let workloads = selected_workloads(options);
    for group in workloads.chunk_by(|a, b| a.environment == b.environment && a.peer == b.peer) {
        if group[0].environment.is_available() {
            run_group(group, paddock, options, rows).await?;
        }
    }
    Ok(())
}

/// Loads the cluster that `--servers` names. Rows for other environments or peers are left out.
pub async fn run_on_given_servers(
    paddock: &System,
    options: &Options,
    rows: &mut Vec<Row>,
) -> Result<()> {
    let cluster = Cluster::external(paddock.clone(), &options.servers);
    for workload in selected_workloads(options) {
        if workload.environment == Environment::Standard && workload.peer == System::ZooKeeper {
            rows.push(measure_row(&workload, &cluster, None, options).await?);
        }
    }
    Ok(())
}

fn selected_workloads(options: &Options) -> Vec<Workload> {
    catalogue::all().into_iter().filter(|workload| options.selects(workload.name)).collect()
}

/// Runs workloads that have the same environment and peer, on one cluster of each system.
async fn run_group(
    workloads: &[Workload],
    paddock: &System,
    options: &Options,
    rows: &mut Vec<Row>,
) -> Result<()> {
    let Workload { environment, ref peer, .. } = workloads[0];
    let ours = Cluster::start(paddock, environment).await?;
    let mut theirs = None;
    if !options.no_peers && peer.is_installed() {
        let cluster = Cluster::start(peer, environment).await?;
        if *peer == System::ZooKeeper {
            warm_up(&cluster, options.warm_up).await?;
        }
        theirs = Some(cluster);
    }

    let first_term = ours.term().await?;
    for workload in workloads {
        rows.push(measure_row(workload, &ours, theirs.as_ref(), options).await?);
    }
    // Load alone should cause no election.
    let elections = ours.term().await? - first_term;
    if elections > 0 {
        eprintln!("warning: Paddock's term rose by {elections} during those rows");
    }
    Ok(())
}

/// Lets a JVM compile its hot paths, by running the workloads that have targets for about `time` in
/// all. Curator's are left out, because each of those would start a JVM of its own.
async fn warm_up(cluster: &Cluster, time: Duration) -> Result<()> {
    eprintln!("warming {} up for {time:?}", cluster.system);
    let mut workloads = catalogue::all();
    workloads.retain(|workload| {
        workload.target.is_some()
            && workload.peer == System::ZooKeeper
            && !matches!(workload.load, Load::AgainstCurator(_))
    });
    let time_each = (time / workloads.len() as u32).max(MIN_WARM_UP_PER_WORKLOAD);
    for workload in &workloads {
        workload.measure(cluster, time_each).await?;
    }
    Ok(())
}

async fn measure_row(
    workload: &Workload,
    ours: &Cluster,
    theirs: Option<&Cluster>,
    options: &Options,
) -> Result<Row> {
    eprintln!("{}", workload.name);
    let mut row = Row {
        target: workload.target,
        peer: workload.peer_name(),
        ..Row::new(workload.name, workload.unit())
    };
    // Alternating between the systems spreads any change in the machine's speed over both.
    for _ in 0..options.rounds {
        row.ours.push(workload.measure(ours, options.time).await?);
        if let Some(theirs) = theirs
            && row.peer.is_some()
        {
            row.theirs.push(workload.measure(theirs, options.time).await?);
        }
    }
    Ok(row)
}
