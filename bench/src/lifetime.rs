//! What a cluster's life costs: starting, idling, losing its leader, and holding a million nodes.

use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::Signal;
use paddock_proto::Encode;
use paddock_proto::request::CreateFlags;
use tokio::time::{sleep, timeout};

use crate::bare::Connection;
use crate::measure::{Measurement, millis, together};
use crate::report::{Row, Unit};
use crate::requests::{create, set};
use crate::systems::{Cluster, Setting, System};
use crate::work;

const IDLE_FOR: Duration = Duration::from_secs(5);

/// Long enough for several snapshots of either system.
pub const LOAD_FOR: Duration = Duration::from_secs(15);

pub const MILLION: usize = 1_000_000;

pub async fn measure(
    paddock: &System,
    peer: Option<&System>,
    rounds: u8,
    warm_up: Duration,
    rows: &mut Vec<Row>,
) -> Result<()> {
    let row = |name, unit, target| Row {
        target,
        peer: Some(System::ZooKeeper.to_string()),
        ..Row::new(name, unit)
    };
    let mut ours = vec![
        row("cold start of three members", Unit::Millis, Some(4.0)),
        row("memory of an idle member", Unit::Megabytes, None),
        row("processor use of an idle cluster", Unit::PercentOfACore, None),
        row("gap in writes when the leader is killed", Unit::Millis, Some(4.0)),
        row("gap in writes when the leader freezes", Unit::Millis, Some(10.0)),
        row("memory for 1,000,000 nodes", Unit::Megabytes, None),
        row("slowest write under load, 1,000,000 nodes", Unit::Millis, Some(5.0)),
        row("restart of a member, 1,000,000 nodes", Unit::Millis, Some(6.0)),
    ];
    for system in [paddock].into_iter().chain(peer) {
        eprintln!("the lifetime of {system}");
        for (row, measured) in ours.iter_mut().zip(live(system, rounds.into(), warm_up).await?) {
            *(if system == paddock { &mut row.ours } else { &mut row.theirs }) = measured;
        }
    }
    rows.append(&mut ours);
    Ok(())
}

/// The measurements of each row.
async fn live(system: &System, rounds: usize, warm_up: Duration) -> Result<[Vec<Measurement>; 8]> {
    let [mut starts, mut kills, mut freezes, mut slowest, mut restarts]: [Vec<Measurement>; 5] =
        Default::default();
    let mut cluster = loop {
        let began = Instant::now();
        let cluster = Cluster::start(system, Setting::Usual).await?;
        starts.push(millis(began.elapsed()).into());
        if starts.len() == rounds {
            break cluster;
        }
    };
    sleep(IDLE_FOR).await;
    let busy_before = cluster.busy_seconds()?;
    sleep(IDLE_FOR).await;
    let idle_share = (cluster.busy_seconds()? - busy_before) / IDLE_FOR.as_secs_f64();
    let idle_memory = cluster.resident_mb()?;

    for _ in 0..rounds {
        kills.push(millis(gap(&mut cluster, Signal::SIGKILL).await?).into());
        freezes.push(millis(gap(&mut cluster, Signal::SIGSTOP).await?).into());
    }
    fill(&cluster, MILLION, 1000).await?;
    sleep(IDLE_FOR).await;
    let full_memory = cluster.resident_mb()?;
    if *system == System::ZooKeeper {
        work::writes().run(&cluster, warm_up / 4 + Duration::from_secs(1)).await?;
    }
    for _ in 0..rounds {
        slowest.push(work::writes().run(&cluster, LOAD_FOR).await?.longest_ms());
        restarts.push(millis(cluster.restart((cluster.leader()? + 1) % 3).await?).into());
    }
    let once = |value: f64| vec![value.into()];
    Ok([
        starts,
        once(idle_memory),
        once(100.0 * idle_share),
        kills,
        freezes,
        once(full_memory),
        slowest,
        restarts,
    ])
}

/// From the signal until a follower's client has next written. It opens another session if it must.
async fn gap(cluster: &mut Cluster, signal: Signal) -> Result<Duration> {
    // The member that was restarted last gets time to settle.
    sleep(Duration::from_secs(1)).await;
    let (leader, write) = (cluster.leader()?, set("/", b"").to_bytes());
    let follower = cluster.addresses[(leader + 1) % 3];
    let mut connection = Connection::open(follower).await?;
    connection.call_all(std::iter::repeat_n(write.clone(), 2000)).await?;
    cluster.signal(leader, signal)?;
    let began = Instant::now();
    // A signal takes a moment, in which the old leader may commit one more write.
    sleep(Duration::from_millis(2)).await;
    let mut written = connection.call(&write).await.is_ok();
    while !written {
        let again = timeout(Duration::from_secs(1), async {
            Connection::open(follower).await?.call(&write).await
        });
        written = matches!(again.await, Ok(Ok(_)));
        sleep(Duration::from_millis(2)).await;
    }
    let gap = began.elapsed();
    cluster.restart(leader).await.map(|_| gap)
}

/// Makes this many nodes of 100 bytes, spread over so many parents.
pub async fn fill(cluster: &Cluster, nodes: usize, parents: usize) -> Result<()> {
    let mut connections = Connection::open_many(&cluster.addresses, 3).await?;
    let (count, make) =
        (connections.len(), |path: String| create(&path, &[b'x'; 100], CreateFlags::PERSISTENT));
    connections[0].call_all((0..parents).map(|parent| make(format!("/parent-{parent}")))).await?;
    together(connections.iter_mut().enumerate().map(|(first, connection)| {
        connection.call_all(
            (first..nodes)
                .step_by(count)
                .map(move |node| make(format!("/parent-{}/node-{node}", node % parents))),
        )
    }))
    .await?;
    Connection::close_all(connections).await
}
