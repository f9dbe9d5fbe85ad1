//! How many fsyncs and round trips an outage costs, which only a simulated clock shows exactly.

use std::time::Duration;

use futures_util::future::{join, join_all};
use paddock_client::Client;
use tokio::time::{Instant, sleep};

use super::cluster::SimulatedCluster;
use super::simulation::{Settings, Simulation};
use crate::cluster::{Cluster, OPERATOR};
use crate::fabric::Endpoint;
use crate::world::World;

const SIZE: usize = 3;
const PATIENCE: Duration = Duration::from_secs(60);

/// Slows a cluster, and returns how long a write through a follower takes while `outage` runs. That
/// is given the leader.
fn wait_during(
    slow_down: impl Fn(&SimulatedCluster, usize),
    outage: impl AsyncFnOnce(&SimulatedCluster, usize),
) -> Duration {
    let settings = Settings { seed: 1, world: World::default(), time_limit: 5 * PATIENCE };
    let (wait, _) = Simulation::run(&settings, async |simulation| {
        let cluster = SimulatedCluster::new(&simulation, settings.seed, SIZE);
        join_all((0..SIZE).map(|member| cluster.start(member))).await;
        while !cluster.all_vote().await {
            sleep(Duration::from_millis(100)).await;
        }
        let leader = cluster.leader().await.unwrap();
        let follower = cluster.addresses()[(leader + 1) % SIZE].to_string();
        let builder = Client::builder().platform(cluster.platform(OPERATOR));
        let builder = builder.session_timeout(PATIENCE).deadline(PATIENCE);
        let client = builder.connect(&follower).await.unwrap();

        (0..SIZE).for_each(|member| slow_down(&cluster, member));
        for _ in 0..10 {
            client.set("/", "the members measure how slow they are").await.unwrap();
        }
        let writing = async {
            // The outage begins first.
            sleep(Duration::from_millis(10)).await;
            let began = Instant::now();
            while client.set("/", "").await.is_err() {}
            began.elapsed()
        };
        join(outage(&cluster, leader), writing).await.1
    });
    wait.unwrap()
}

#[test]
fn a_write_to_a_paused_leader_takes_one_fsync_once_it_goes_on() {
    const FSYNC: Duration = Duration::from_secs(2);
    const PAUSE: Duration = Duration::from_secs(2);
    let wait = wait_during(
        |cluster, member| cluster.set_fsync_delay(member, FSYNC),
        async |cluster, leader| {
            cluster.pause(leader);
            sleep(PAUSE).await;
            cluster.resume(leader);
        },
    );
    assert!((PAUSE..PAUSE + FSYNC * 5 / 4).contains(&wait), "{wait:?}");
}

#[test]
fn a_restart_of_far_members_takes_twelve_round_trips_at_most() {
    const ROUND_TRIP: Duration = Duration::from_millis(300);
    let wait = wait_during(
        |cluster, member| {
            for peer in 0..SIZE {
                let direction = (Endpoint::Member(member), Endpoint::Member(peer));
                cluster.fabric().link(direction).set_latency(ROUND_TRIP / 2);
            }
        },
        async |cluster, _| {
            join_all((0..SIZE).map(|member| cluster.kill(member))).await;
            join_all((0..SIZE).map(|member| cluster.start(member))).await;
        },
    );
    assert!((4 * ROUND_TRIP..12 * ROUND_TRIP).contains(&wait), "{wait:?}");
}
