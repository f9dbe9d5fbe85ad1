//! How many fsyncs and round trips an outage costs, which only a simulated clock shows exactly.

use std::time::Duration;

use futures_util::future::{join, join_all};
use paddock_client::Client;
use tokio::time::{Instant, sleep};

use super::cluster::SimulatedCluster;
use super::scenario::{self, client_of, patient_client};
use crate::cluster::{Affliction, Cluster};
use crate::fabric::Endpoint;

const SIZE: usize = 3;

/// Slows a cluster, and returns how long a write through a follower takes while `outage` runs. That
/// is given the leader, and the write goes through the next member.
fn wait_during(
    size: usize,
    slow_down: impl Fn(&SimulatedCluster, usize),
    outage: impl AsyncFnOnce(&SimulatedCluster, usize),
) -> Duration {
    scenario::run(size, async |cluster| {
        let leader = cluster.leader().await.unwrap();
        let client = patient_client(cluster, (leader + 1) % size).await;
        (0..size).for_each(|member| slow_down(cluster, member));
        for _ in 0..10 {
            client.set("/", "the members measure how slow they are").await.unwrap();
        }
        let writing = async {
            // The outage begins first.
            sleep(Duration::from_millis(10)).await;
            time_write(&client).await
        };
        join(outage(cluster, leader), writing).await.1
    })
}

async fn time_write(client: &Client) -> Duration {
    let began = Instant::now();
    while client.set("/", "").await.is_err() {}
    began.elapsed()
}

#[test]
fn a_write_to_a_paused_leader_takes_one_fsync_once_it_goes_on() {
    const FSYNC: Duration = Duration::from_secs(2);
    const PAUSE: Duration = Duration::from_secs(2);
    let wait = wait_during(
        SIZE,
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
        SIZE,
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

#[test]
fn a_leader_whose_quorum_needs_a_hung_disk_gives_way_to_a_sound_majority() {
    let wait = wait_during(
        5,
        |_, _| {},
        async |cluster, leader| {
            // The next member is a bridge between the leader and the last two.
            let [_, hung, third, fourth] = [1, 2, 3, 4].map(|offset| (leader + offset) % 5);
            cluster.afflict(hung, Affliction::StalledSyncs);
            for near in [leader, hung].map(Endpoint::Member) {
                for far in [third, fourth].map(Endpoint::Member) {
                    cluster.fabric().link((near, far)).gate.shut();
                    cluster.fabric().link((far, near)).gate.shut();
                }
            }
        },
    );
    assert!(wait < Duration::from_secs(5), "{wait:?}");
}

#[test]
fn disks_that_are_quick_again_do_not_hold_back_an_election() {
    let wait = scenario::run(SIZE, async |cluster| {
        let leader = cluster.leader().await.unwrap();
        let client = patient_client(cluster, (leader + 1) % SIZE).await;
        for (fsync, writes) in [(Duration::from_millis(2500), 3), (Duration::ZERO, 1)] {
            (0..SIZE).for_each(|member| cluster.set_fsync_delay(member, fsync));
            for _ in 0..writes {
                client.set("/", "").await.unwrap();
            }
            // The member that the last write did not need finishes its fsync.
            sleep(2 * fsync + Duration::from_millis(100)).await;
        }
        cluster.pause(leader);
        time_write(&client).await
    });
    assert!(wait < Duration::from_secs(2), "{wait:?}");
}

#[test]
fn hung_disks_cost_no_lock_and_no_election_if_no_other_leader_could_commit() {
    for (size, hung, dead) in [(3, 2, 0), (3, 1, 1), (5, 3, 0)] {
        scenario::run(size, async |cluster| {
            let leader = cluster.leader().await.unwrap();
            let followers = Vec::from_iter((1..size).map(|offset| (leader + offset) % size));
            let holder = client_of(cluster, followers[0], Duration::from_secs(5)).await;
            let guard = holder.fair_lock("/lock").lock().await.unwrap();
            let writer = patient_client(cluster, leader).await;
            let term = cluster.term().await;

            join_all(followers[hung..][..dead].iter().map(|member| cluster.kill(*member))).await;
            let stall = async {
                for member in &followers[..hung] {
                    cluster.afflict(*member, Affliction::StalledSyncs);
                }
                sleep(Duration::from_secs(20)).await;
                for member in &followers[..hung] {
                    cluster.cure(*member, Affliction::StalledSyncs);
                }
            };
            join(stall, time_write(&writer)).await;
            sleep(Duration::from_secs(2)).await;
            assert!(guard.is_held());
            assert_eq!(cluster.term().await, term);
        });
    }
}
