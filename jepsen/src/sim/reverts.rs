//! A disk that is reverted at a moment which few seeds find.

use std::time::Duration;

use super::scenario::{self, patient_client, until};
use crate::cluster::{AdminRequest, Cluster, Tampering};

#[test]
fn a_member_that_forgets_a_snapshot_just_after_its_install_does_not_harm_the_leader() {
    scenario::run(3, async |cluster| {
        let leader = cluster.leader().await.unwrap();
        let follower = (leader + 1) % 3;
        let client = patient_client(cluster, leader).await;
        cluster.kill(follower).await;
        // The leader takes several snapshots, and purges the entries that the follower lacks.
        for _ in 0..300 {
            client.set("/", vec![0; 1000]).await.unwrap();
        }
        client.close().await.unwrap();
        cluster.admin(leader, AdminRequest::Snapshot).await;

        let hash_of = |member| cluster.admin(member, AdminRequest::StateHash);
        let old_hash = {
            cluster.set_fsync_delay(follower, Duration::from_secs(2));
            cluster.start(follower).await;
            hash_of(follower).await
        };
        cluster.copy_disk(follower);
        until(async || hash_of(follower).await == hash_of(leader).await).await;
        assert_ne!(hash_of(follower).await, old_hash);
        tokio::time::sleep(Duration::from_millis(100)).await;

        assert!(cluster.tamper(follower, Tampering::Revert).await);
        until(async || hash_of(follower).await == hash_of(leader).await).await;
        assert_eq!(cluster.unexpected_stops(), [""; 0]);
    });
}
