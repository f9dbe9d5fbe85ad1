//! The `lifetime` rows, which follow one cluster through its life: it starts, idles, loses its
//! leader, and then holds a million znodes.

use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::Signal;
use paddock_proto::Encode;
use paddock_testkit::Encoded;
use paddock_testkit::requests::set;
use tokio::time::{sleep, timeout};

use super::fill::{fill_with_a_million, slowest_write_under_load};
use crate::catalogue;
use crate::clients::raw::Connection;
use crate::meter::Measurement;
use crate::options::Options;
use crate::report::{Row, Unit};
use crate::systems::{Cluster, Environment, System};

/// A cluster rests for this long before its memory is read, and its idle processor use is taken
/// over as long.
const REST_TIME: Duration = Duration::from_secs(5);

/// The member that was restarted last gets this long to catch up before the next fail-over.
const CATCH_UP_TIME: Duration = Duration::from_secs(1);

const WRITES_BEFORE_FAIL_OVER: usize = 2000;

/// A signal takes a moment to arrive, in which the old leader could commit one more write.
const SIGNAL_DELAY: Duration = Duration::from_millis(2);

const RECONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(2);

/// One system's measurements for each row.
#[derive(Default)]
struct Figures {
    cold_start: Vec<Measurement>,
    idle_memory: Vec<Measurement>,
    idle_processor: Vec<Measurement>,
    gap_after_kill: Vec<Measurement>,
    gap_after_freeze: Vec<Measurement>,
    full_memory: Vec<Measurement>,
    slowest_write: Vec<Measurement>,
    restart: Vec<Measurement>,
}

pub async fn run(paddock: &System, options: &Options, rows: &mut Vec<Row>) -> Result<()> {
    let peer = System::ZooKeeper;
    let has_peer = !options.no_peers && peer.is_installed();
    let ours = measure(paddock, options).await?;
    let theirs = if has_peer { measure(&peer, options).await? } else { Figures::default() };

    let mut add = |name, unit, target, pick: fn(&Figures) -> &[Measurement]| {
        rows.push(Row {
            target,
            peer: Some(peer.to_string()),
            ours: pick(&ours).into(),
            theirs: pick(&theirs).into(),
            ..Row::new(name, unit)
        });
    };
    use Unit::{Megabytes, Millis, PercentOfACore};
    add("cold start of three members", Millis, Some(4.0), |of| &of.cold_start);
    add("memory of an idle member", Megabytes, None, |of| &of.idle_memory);
    add("processor use of an idle cluster", PercentOfACore, None, |of| &of.idle_processor);
    add("gap in writes when the leader is killed", Millis, Some(4.0), |of| &of.gap_after_kill);
    add("gap in writes when the leader freezes", Millis, Some(10.0), |of| &of.gap_after_freeze);
    add("memory for 1,000,000 nodes", Megabytes, None, |of| &of.full_memory);
    add("slowest write under load, 1,000,000 nodes", Millis, Some(5.0), |of| &of.slowest_write);
    add("restart of a member, 1,000,000 nodes", Millis, Some(6.0), |of| &of.restart);
    Ok(())
}

async fn measure(system: &System, options: &Options) -> Result<Figures> {
    eprintln!("the lifetime of {system}");
    let mut figures = Figures::default();

    // Each round starts a new cluster, and the last one is kept for the other rows.
    let mut cluster = loop {
        let began = Instant::now();
        let cluster = Cluster::start(system, Environment::Standard).await?;
        figures.cold_start.push(Measurement::of_time(began.elapsed()));
        if figures.cold_start.len() == usize::from(options.rounds) {
            break cluster;
        }
    };

    sleep(REST_TIME).await;
    figures.idle_processor.push(idle_processor_percent(&cluster).await?);
    figures.idle_memory.push(Measurement::of(cluster.resident_mb()?));

    for _ in 0..options.rounds {
        figures.gap_after_kill.push(fail_over_gap(&mut cluster, Signal::SIGKILL).await?);
        figures.gap_after_freeze.push(fail_over_gap(&mut cluster, Signal::SIGSTOP).await?);
    }

    fill_with_a_million(&cluster).await?;
    sleep(REST_TIME).await;
    figures.full_memory.push(Measurement::of(cluster.resident_mb()?));

    if *system == System::ZooKeeper {
        // Only the path of a write has to be warm here, which takes a part of the usual time.
        let warm_up = options.warm_up / 4 + Duration::from_secs(1);
        catalogue::pipelined_writes().measure(&cluster, warm_up).await?;
    }
    for _ in 0..options.rounds {
        figures.slowest_write.push(slowest_write_under_load(&cluster).await?);
        let follower = cluster.follower_of(cluster.leader().await?);
        figures.restart.push(Measurement::of_time(cluster.restart(follower).await?));
    }
    Ok(figures)
}

async fn idle_processor_percent(cluster: &Cluster) -> Result<Measurement> {
    let before = cluster.processor_seconds()?;
    sleep(REST_TIME).await;
    let used = cluster.processor_seconds()? - before;
    Ok(Measurement::of(100.0 * used / REST_TIME.as_secs_f64()))
}

/// Signals the leader, and measures the time until a follower's client has next written. The client
/// opens another session if it loses its connection. The old leader is restarted afterwards.
async fn fail_over_gap(cluster: &mut Cluster, signal: Signal) -> Result<Measurement> {
    sleep(CATCH_UP_TIME).await;
    let leader = cluster.leader().await?;
    let follower = cluster.addresses[cluster.follower_of(leader)];
    let write = set("/", b"").to_bytes();
    let mut connection = Connection::open(follower).await?;
    connection.call_all(std::iter::repeat_n(&write, WRITES_BEFORE_FAIL_OVER)).await?;

    cluster.signal(leader, signal)?;
    let began = Instant::now();
    sleep(SIGNAL_DELAY).await;
    let mut is_written = connection.call(Encoded(&write)).await.is_ok();
    while !is_written {
        let write_in_new_session =
            async { Connection::open(follower).await?.call(Encoded(&write)).await };
        is_written = matches!(timeout(RECONNECT_TIMEOUT, write_in_new_session).await, Ok(Ok(_)));
        sleep(RECONNECT_INTERVAL).await;
    }
    let gap = began.elapsed();

    cluster.restart(leader).await?;
    Ok(Measurement::of_time(gap))
}
