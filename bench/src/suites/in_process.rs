//! The `in process` rows, for members that run inside this program. Each makes one call at a time.

use std::time::Instant;

use anyhow::Result;
use paddock_client::Client;
use paddock_server::{Config, LocalCluster, Server};

use crate::loads::rust_client::Call as RustCall;
use crate::meter::{Measurement, Meter};
use crate::options::Options;
use crate::report::{Row, Unit};
use crate::systems::{Cluster, Environment, System};
use crate::workload::{Load, Workload};

const VALUE: [u8; 100] = [b'x'; 100];

/// A start is so short that each round takes the median of this many.
const STARTS_PER_ROUND: usize = 21;

#[derive(Clone, Copy)]
enum Call {
    LocalRead,
    Write,
    /// Takes a free fair lock, and waits for its release to commit.
    FairLock,
    /// Takes an unfair lock, and drops its guard.
    UnfairLock,
}

/// Each call is compared with the same one over TCP. The number is the target.
const AGAINST_LOOPBACK: [(&str, Call, f64); 3] = [
    ("in process: local read", Call::LocalRead, 5.0),
    ("in process: write", Call::Write, 1.0),
    ("in process: fair lock", Call::FairLock, 1.0),
];

const AGAINST_REDIS: [(&str, Call, f64); 2] = [
    ("in process: fair lock on one member in memory", Call::FairLock, 5.0),
    ("in process: unfair lock on one member in memory", Call::UnfairLock, 5.0),
];

const FIRST_WRITE: &str = "in process: three members in memory, to their first write";

pub async fn run(options: &Options, rows: &mut Vec<Row>) -> Result<()> {
    for (name, call, target) in AGAINST_LOOPBACK {
        if options.selects(name) {
            rows.push(against_loopback(call, new_row(name, "loopback", target), options).await?);
        }
    }
    for (name, call, target) in AGAINST_REDIS {
        if options.selects(name) {
            rows.push(against_redis(call, new_row(name, "Redis", target), options).await?);
        }
    }
    if options.selects(FIRST_WRITE) {
        let mut row = Row::new(FIRST_WRITE, Unit::Millis);
        for _ in 0..options.rounds {
            row.ours.push(time_to_first_write().await?);
        }
        rows.push(row);
    }
    Ok(())
}

fn new_row(name: &str, peer: &str, target: f64) -> Row {
    eprintln!("{name}");
    Row { target: Some(target), peer: Some(peer.into()), ..Row::new(name, Unit::PerSecond) }
}

/// Both clients use the leader of three members with real files and sockets.
async fn against_loopback(call: Call, mut row: Row, options: &Options) -> Result<Row> {
    let cluster = LocalCluster::start(3).await?;
    let leader = cluster.server(cluster.leader().await)?;
    let embedded = leader.client().await?;
    let remote = Client::connect(&leader.connect_string()).await?;
    for _ in 0..options.rounds {
        row.ours.push(measure(call, &embedded, options).await?);
        row.theirs.push(measure(call, &remote, options).await?);
    }
    embedded.close().await?;
    remote.close().await?;
    cluster.shutdown().await;
    Ok(row)
}

async fn against_redis(call: Call, mut row: Row, options: &Options) -> Result<Row> {
    let server = Server::start(Config::in_memory()).await?;
    let client = server.client().await?;
    let mut redis = None;
    if !options.no_peers && System::Redis.is_installed() {
        redis = Some(Cluster::start(&System::Redis, Environment::Standard).await?);
    }
    let lone_contender = Load::Recipe(RustCall::ExclusiveLock(Client::fair_lock));
    let redis_lock = Workload::new("", lone_contender, 1, 1).against(System::Redis);
    for _ in 0..options.rounds {
        row.ours.push(measure(call, &client, options).await?);
        if let Some(redis) = &redis {
            row.theirs.push(redis_lock.measure(redis, options.time).await?);
        }
    }
    server.shutdown().await;
    Ok(row)
}

async fn measure(call: Call, client: &Client, options: &Options) -> Result<Measurement> {
    client.put("/value", VALUE).await?;
    let local = client.local_reads();
    let fair = client.fair_lock("/fair");
    let unfair = client.unfair_lock("/unfair");
    let meter = Meter::start(options.time);
    let call_once = async || {
        match call {
            Call::LocalRead => drop(local.get("/value").await?),
            Call::Write => _ = client.set("/value", VALUE).await?,
            Call::FairLock => fair.lock().await?.unlock().await?,
            Call::UnfairLock => drop(unfair.lock().await?),
        }
        Ok(())
    };
    meter.repeat(call_once).await?;
    meter.finish()
}

async fn time_to_first_write() -> Result<Measurement> {
    let mut times = Vec::new();
    for _ in 0..STARTS_PER_ROUND {
        let began = Instant::now();
        let cluster = LocalCluster::in_memory(3).await?;
        let client = cluster.client().await?;
        client.set("/", VALUE).await?;
        times.push(began.elapsed());
        client.close().await?;
        cluster.shutdown().await;
    }
    times.sort_unstable();
    Ok(Measurement::of_time(times[times.len() / 2]))
}
