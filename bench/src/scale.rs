//! Whether time and memory grow in proportion: each thing at two sizes, on a new cluster for each.

use std::time::Instant;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use paddock_client::Client;
use paddock_proto::Encode;
use paddock_proto::request::{Read, SetWatches};

use crate::bare::Connection;
use crate::lifetime::{LOAD_FOR, MILLION, fill};
use crate::measure::together;
use crate::report::{Row, Unit};
use crate::systems::{Cluster, Setting, System};
use crate::work;

const WATCHERS: usize = 100;

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Thing {
    Sessions,
    Watches,
    #[strum(to_string = "children of one node")]
    Children,
}

pub async fn measure(paddock: &System, rows: &mut Vec<Row>) -> Result<()> {
    for (thing, most) in
        [(Thing::Sessions, 10_000), (Thing::Watches, MILLION), (Thing::Children, MILLION)]
    {
        for count in [most / 10, most] {
            eprintln!("{count} {thing}");
            let cluster = Cluster::start(paddock, Setting::Usual).await?;
            let (before, began) = (cluster.resident_mb()?, Instant::now());
            let _connections = make(thing, count, &cluster).await?;
            let (seconds, grown) = (began.elapsed().as_secs_f64(), cluster.resident_mb()? - before);
            for (what, unit, total) in
                [("time", Unit::Micros, seconds), ("memory", Unit::Bytes, grown)]
            {
                let name = format!("{count} {thing}: {what} for each");
                rows.push(Row {
                    ours: vec![(total * 1e6 / count as f64).into()],
                    ..Row::new(&name, unit)
                });
            }
        }
    }
    if Setting::SlowDisk.is_possible() {
        rows.push(send_a_snapshot(paddock).await?);
    }
    Ok(())
}

/// Sessions and watches are all on one member. Returns the connections that keep them.
async fn make(thing: Thing, count: usize, cluster: &Cluster) -> Result<Vec<Connection>> {
    let first = &cluster.addresses[..1];
    let mut connections = match thing {
        Thing::Children => fill(cluster, count, 1).await.map(|()| Vec::new())?,
        Thing::Sessions => Connection::open_many(first, count).await?,
        Thing::Watches => Connection::open_many(first, WATCHERS).await?,
    };
    if let Thing::Watches = thing {
        let watch = |path: String| {
            Read::SetWatches(SetWatches { missing: vec![path.into()], ..Default::default() })
                .to_bytes()
        };
        let paths = |watcher| {
            (0..count / WATCHERS).map(move |number| format!("/services/{watcher}/{number}"))
        };
        together(
            connections
                .iter_mut()
                .enumerate()
                .map(|(watcher, one)| one.call_all(paths(watcher).map(watch))),
        )
        .await?;
    }
    let members = Client::builder().admin(&first[0].to_string())?.members().await?.members;
    let held = members[0]
        .status
        .as_ref()
        .map(|status| [status.sessions, status.watches, status.nodes][thing as usize]);
    ensure!(held >= Some(count), "the member holds only {held:?} {thing}");
    Ok(connections)
}

async fn send_a_snapshot(paddock: &System) -> Result<Row> {
    let name = "2 ms syncs: slowest write while a follower is sent 1,000,000 nodes";
    eprintln!("{name}");
    let mut cluster = Cluster::start(paddock, Setting::SlowDisk).await?;
    let (behind, mut others) = ((cluster.leader()? + 1) % 3, cluster.addresses.clone());
    others.remove(behind);
    cluster.signal(behind, Signal::SIGKILL)?;
    let (others, load) = (Cluster::running(paddock.clone(), &others), work::writes());
    fill(&others, MILLION, 1000).await?;
    let term = others.term().await?;
    // A session that expired would fail the load.
    let (measured, _) = tokio::try_join!(load.run(&others, LOAD_FOR), cluster.restart(behind))?;
    ensure!(others.term().await? == term, "the snapshot caused an election");
    Ok(Row { ours: vec![measured.longest_ms()], ..Row::new(name, Unit::Millis) })
}
