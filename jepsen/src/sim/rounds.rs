//! How soon a member's ReadIndex rounds answer a read, and when it sends its client on instead.

use std::time::Duration;

use paddock_client::{Client, ConnectionState};
use tokio::time::{Instant, sleep};

use super::cluster::SimulatedCluster;
use super::scenario::{self, patient_client, until};
use crate::cluster::{Affliction, Cluster};

async fn leader_and_follower(cluster: &SimulatedCluster) -> (usize, usize) {
    let leader = cluster.leader().await.unwrap();
    (leader, (leader + 1) % cluster.size())
}

async fn time_read(client: &Client) -> Duration {
    let began = Instant::now();
    client.get("/").await.unwrap();
    began.elapsed()
}

#[test]
fn a_read_waits_for_no_timer_and_goes_on_under_the_next_leader() {
    scenario::run(3, async |cluster| {
        let (leader, follower) = leader_and_follower(cluster).await;
        let client = patient_client(cluster, follower).await;
        for _ in 0..10 {
            assert!(time_read(&client).await < Duration::from_millis(70));
        }
        cluster.pause(leader);
        assert!(time_read(&client).await < Duration::from_secs(2));
    });
}

#[test]
fn a_member_whose_disk_hangs_sends_its_client_on_although_it_hears_the_leader() {
    scenario::run(3, async |cluster| {
        let (leader, follower) = leader_and_follower(cluster).await;
        let reader = patient_client(cluster, follower).await;
        cluster.afflict(follower, Affliction::StalledSyncs);
        // The member goes on applying entries until its disk counts as hung.
        let writer = patient_client(cluster, leader).await;
        writer.set("/", "").await.unwrap();
        sleep(Duration::from_secs(4)).await;
        writer.set("/", "").await.unwrap();

        let began = Instant::now();
        tokio::select! {
            biased;
            _ = reader.get("/") => panic!("the member cannot have applied the write"),
            () = until(async || reader.state() == ConnectionState::Reconnecting) => {}
        }
        assert!(began.elapsed() < Duration::from_secs(6), "{:?}", began.elapsed());
    });
}
