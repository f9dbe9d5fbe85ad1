//! The `neighbour` rows: a bystander's longest wait while others ask a lot of the leader.
//!
//! Each measurement has a new cluster, and nothing runs beside it. There is one bystander on the
//! leader and one on a follower, and the figure is the longer of their waits. Each has a thread of
//! its own, so that the neighbour's clients cannot hold it up inside this process.

use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use paddock_proto::admin::Order;
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};

use crate::loads::bystander::Bystander;
use crate::loads::neighbour::Neighbour::{self, *};
use crate::meter::{Measurement, SideEffects};
use crate::options::Options;
use crate::report::{Row, Unit};
use crate::systems::{Cluster, Environment, System};

/// The snapshots and the garbage of the set-up get this long to pass.
const REST_TIME: Duration = Duration::from_secs(2);

/// The bystanders go on for this long, because a server may clean up after it has answered.
const AFTERMATH_TIME: Duration = Duration::from_secs(2);

/// Each bystander first makes this many writes, so that a JVM has run their path.
const WARM_UP_WRITES: usize = 200;

/// The lines are a row's name, its neighbour, and what it adds to `zoo.cfg`.
#[rustfmt::skip]
const ROWS: &[(&str, Neighbour, &str)] = &[
    ("500 clients list 50,000 children", List { clients: 500, children: 50_000 }, ""),
    ("wchs with 1,000,000 watches", Word { word: "wchs", watches: 1_000_000 }, ""),
    ("wchp with 1,000,000 watches", Word { word: "wchp", watches: 1_000_000 }, ""),
    ("a client with 1,900,000 watches leaves", Leave { watches: 1_900_000, ephemerals: 0 }, ""),
    ("a client with 100,000 ephemerals leaves", Leave { watches: 0, ephemerals: 100_000 }, ""),
    ("one change reaches 10,000 watchers", FanOut { clients: 10_000, changes: 1 }, ""),
    ("a multi of 1,000 changes reaches 1,000 watchers", FanOut { clients: 1000, changes: 1000 }, ""),
    ("10,000 sessions with 10 ephemerals each expire", Expire { sessions: 10_000, ephemerals_each: 10 }, ""),
    ("600 slow readers of 1 MB, with 50 MB of buffers", ReadSlowly { clients: 600 }, "maxBufferedBytes=50000000\n"),
    ("3,000 readers of 1 MB", ReadBigValue { clients: 3000 }, ""),
    ("a backup of 1 GB", Backup { megabytes: 1000 }, ""),
];

pub async fn run(paddock: &System, options: &Options, rows: &mut Vec<Row>) -> Result<()> {
    let peer = System::ZooKeeper;
    for &(name, neighbour, settings) in ROWS {
        let name = format!("neighbour: {name}");
        if !options.selects(&name) {
            continue;
        }
        eprintln!("{name}");
        let is_compared = !matches!(neighbour, Backup { .. });
        let has_peer = is_compared && !options.no_peers && peer.is_installed();
        let mut row =
            Row { peer: is_compared.then(|| peer.to_string()), ..Row::new(&name, Unit::Millis) };
        for _ in 0..options.rounds {
            row.ours.push(measure(paddock, neighbour, settings, options.max_wait).await?);
            if has_peer {
                row.theirs.push(measure(&peer, neighbour, settings, options.max_wait).await?);
            }
        }
        rows.push(row);
    }
    Ok(())
}

async fn measure(
    system: &System,
    neighbour: Neighbour,
    settings: &str,
    max_wait: Duration,
) -> Result<Measurement> {
    let cluster = Cluster::start_with(system, Environment::Standard, settings).await?;
    let leader = cluster.leader().await?;
    let address = cluster.addresses[leader];
    let backup = cluster.backup_command(leader)?;
    let term = cluster.term().await?;
    let mut clients =
        neighbour.prepare(address).await.with_context(|| format!("cannot set {system} up"))?;
    sleep(REST_TIME).await;
    reinstate(&cluster, leader).await?;

    let memory = cluster.track_memory(leader)?;
    let (stop, stopped) = watch::channel(());
    let (on_leader, on_follower) = tokio::try_join!(
        start_bystander(address, max_wait, stopped.clone()),
        start_bystander(cluster.healthiest_follower_of(leader), max_wait, stopped),
    )?;

    let acted = timeout(max_wait, neighbour.act(address, &mut clients, backup)).await;
    sleep(AFTERMATH_TIME).await;
    drop(stop);
    let waits = on_leader.await??.zip(on_follower.await??);

    let Ok(failed_clients) = acted else {
        eprintln!("{system} did not finish the neighbour's work");
        return Ok(Measurement::of_wait(None));
    };
    let side_effects = SideEffects {
        had_election: cluster.term().await.ok() != Some(term),
        growth_mb: memory
            .peak_growth_mb()
            .with_context(|| format!("{system}'s leader has died"))?,
        failed_clients: failed_clients?,
    };
    let longest_wait = waits.map(|(one, other)| one.max(other));
    Ok(Measurement { side_effects: Some(side_effects), ..Measurement::of_wait(longest_wait) })
}

/// A set-up can itself cause an election, after which the neighbour would be on a follower. Only
/// Paddock can give the leadership back.
async fn reinstate(cluster: &Cluster, leader: usize) -> Result<()> {
    if cluster.is_leader(leader).await {
        return Ok(());
    }
    eprintln!("warning: the set-up deposed {}'s leader", cluster.system);
    if let System::Paddock(_) = cluster.system {
        let server = leader as u64 + 1;
        cluster.admin(leader)?.manage(Order::TransferLeadership(Some(server))).await?;
    }
    Ok(())
}

/// Returns once the bystander is writing. Its longest wait is sent after the sender of `stopped`
/// has been dropped.
async fn start_bystander(
    address: SocketAddr,
    max_wait: Duration,
    mut stopped: watch::Receiver<()>,
) -> Result<oneshot::Receiver<Result<Option<Duration>>>> {
    let (ready, is_ready) = oneshot::channel();
    let write = async move || {
        let mut bystander = Bystander::new(address, max_wait);
        for _ in 0..WARM_UP_WRITES {
            bystander.write().await.context("the cluster does not serve")?;
        }
        ready.send(()).ok();
        let until_stopped = async {
            stopped.changed().await.ok();
            Ok(())
        };
        bystander.longest_wait_during(until_stopped).await
    };
    let (result, longest_wait) = oneshot::channel();
    thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        result.send(runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(write()))).ok();
    });
    is_ready.await.context("a bystander cannot write even before the neighbour acts")?;
    Ok(longest_wait)
}
