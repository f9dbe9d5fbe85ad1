//! The `scale` rows, which show whether Paddock's time and memory grow in proportion to what it
//! holds.
//!
//! Each kind of item is made at two sizes, a factor of ten apart, on a new cluster each time. If
//! the cost for each item is the same at both sizes, growth is linear.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use paddock_proto::Encode;
use paddock_proto::request::{Read, SetWatches};

use super::fill::{MILLION, fill, fill_with_a_million, slowest_write_under_load};
use crate::clients::raw::Connection;
use crate::meter::{Measurement, run_all};
use crate::report::{Row, Unit};
use crate::systems::{Cluster, Environment, System};

/// The watches are spread over this many sessions.
const WATCHERS: usize = 100;

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Items {
    Sessions,
    Watches,
    #[strum(to_string = "children of one node")]
    Children,
}

pub async fn run(paddock: &System, rows: &mut Vec<Row>) -> Result<()> {
    let largest_counts =
        [(Items::Sessions, 10_000), (Items::Watches, MILLION), (Items::Children, MILLION)];
    for (items, largest_count) in largest_counts {
        for count in [largest_count / 10, largest_count] {
            rows.extend(cost_of_each(paddock, items, count).await?);
        }
    }
    if Environment::SlowDisk.is_available() {
        rows.push(stall_during_snapshot_transfer(paddock).await?);
    }
    Ok(())
}

/// Returns a row for the time that each item takes to make, and one for its memory.
async fn cost_of_each(paddock: &System, items: Items, count: usize) -> Result<[Row; 2]> {
    eprintln!("{count} {items}");
    let cluster = Cluster::start(paddock, Environment::Standard).await?;
    let mb_before = cluster.resident_mb()?;
    let began = Instant::now();
    let _keep_alive = make(items, count, &cluster).await?;
    check_first_member_holds(items, count, &cluster).await?;
    let micros = began.elapsed().as_secs_f64() * 1e6;
    let bytes = (cluster.resident_mb()? - mb_before) * 1e6;

    let row = |cost: &str, unit, total: f64| Row {
        ours: vec![Measurement::of(total / count as f64)],
        ..Row::new(&format!("{count} {items}: {cost} for each"), unit)
    };
    Ok([row("time", Unit::Micros, micros), row("memory", Unit::Bytes, bytes)])
}

/// Sessions and watches are all made on the first member. Returns the connections that keep them
/// alive.
async fn make(items: Items, count: usize, cluster: &Cluster) -> Result<Vec<Connection>> {
    let first_member = &cluster.addresses[..1];
    match items {
        Items::Sessions => Connection::open_many(first_member, count).await,
        Items::Watches => {
            let mut watchers = Connection::open_many(first_member, WATCHERS).await?;
            run_all(watchers.iter_mut().enumerate().map(|(index, watcher)| {
                let paths = (0..count / WATCHERS).map(move |n| format!("/services/{index}/{n}"));
                watcher.call_all(paths.map(watch_for_creation))
            }))
            .await?;
            Ok(watchers)
        }
        Items::Children => {
            fill(cluster, count, 1).await?;
            Ok(Vec::new())
        }
    }
}

/// `setWatches` can watch a missing znode and still succeed, whereas `exists` would answer with an
/// error.
fn watch_for_creation(path: String) -> Vec<u8> {
    Read::SetWatches(SetWatches { missing: vec![path.into()], ..Default::default() }).to_bytes()
}

async fn check_first_member_holds(items: Items, count: usize, cluster: &Cluster) -> Result<()> {
    let statuses = cluster.statuses().await?;
    let status = statuses[0].as_ref().context("the first member does not answer")?;
    let held = match items {
        Items::Sessions => status.sessions,
        Items::Watches => status.watches,
        Items::Children => status.nodes,
    };
    ensure!(held >= count, "the member holds only {held} {items}");
    Ok(())
}

/// Loads two members while the third, which missed a million writes, is sent a snapshot.
async fn stall_during_snapshot_transfer(paddock: &System) -> Result<Row> {
    let name = "2 ms syncs: slowest write while a follower is sent 1,000,000 nodes";
    eprintln!("{name}");
    let mut cluster = Cluster::start(paddock, Environment::SlowDisk).await?;
    let laggard = cluster.follower_of(cluster.leader().await?);
    cluster.signal(laggard, Signal::SIGKILL)?;
    let mut addresses = cluster.addresses.clone();
    addresses.remove(laggard);
    let majority = Cluster::external(paddock.clone(), &addresses);
    fill_with_a_million(&majority).await?;

    // The transfer must cause no election, and must expire no session, which would fail the load.
    let term = majority.term().await?;
    let (slowest_write, _restart_time) =
        tokio::try_join!(slowest_write_under_load(&majority), cluster.restart(laggard))?;
    ensure!(majority.term().await? == term, "the snapshot caused an election");
    Ok(Row { ours: vec![slowest_write], ..Row::new(name, Unit::Millis) })
}
