//! Runs a test's own script against a simulated cluster, without workloads or a nemesis.

use std::time::Duration;

use futures_util::future::join_all;
use paddock_client::Client;
use tokio::time::sleep;

use super::cluster::SimulatedCluster;
use super::simulation::{Settings, Simulation};
use crate::cluster::{Cluster, OPERATOR};
use crate::world::World;

const PATIENCE: Duration = Duration::from_secs(60);

/// Runs `script` once all members vote. It panics if any task does, or if the script never ends.
pub fn run<T>(size: usize, script: impl AsyncFnOnce(&SimulatedCluster) -> T) -> T {
    run_unstarted(size, async |cluster| {
        join_all((0..size).map(|member| cluster.start(member))).await;
        until(async || cluster.all_vote().await).await;
        script(cluster).await
    })
}

/// Like [`run`], but the script starts the members.
pub fn run_unstarted<T>(size: usize, script: impl AsyncFnOnce(&SimulatedCluster) -> T) -> T {
    // With this seed, every member runs the new build.
    let settings = Settings { seed: 1, world: World::default(), time_limit: 5 * PATIENCE };
    let (result, _) = Simulation::run(&settings, async |simulation| {
        script(&SimulatedCluster::new(&simulation, settings.seed, size)).await
    });
    result.unwrap()
}

/// A client of one member, whose session and calls outlast any outage.
pub async fn patient_client(cluster: &SimulatedCluster, member: usize) -> Client {
    client_of(cluster, member, PATIENCE).await
}

pub async fn client_of(
    cluster: &SimulatedCluster,
    member: usize,
    session_timeout: Duration,
) -> Client {
    let builder = Client::builder().platform(cluster.platform(OPERATOR));
    let builder = builder.session_timeout(session_timeout).deadline(PATIENCE);
    builder.connect(&cluster.addresses()[member].to_string()).await.unwrap()
}

pub async fn until(condition: impl AsyncFn() -> bool) {
    while !condition().await {
        sleep(Duration::from_millis(100)).await;
    }
}
