//! What a member says of itself while the latest entries are still on their way to it.

use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::time::sleep;

use super::cluster::SimulatedCluster;
use super::scenario::{self, until};
use crate::cluster::{AdminRequest, Cluster};
use crate::fabric::Endpoint;

fn set_latency_to(cluster: &SimulatedCluster, member: usize, latency: Duration) {
    for peer in 0..cluster.size() {
        let direction = (Endpoint::Member(peer), Endpoint::Member(member));
        cluster.fabric().link(direction).set_latency(latency);
    }
}

#[test]
fn a_member_that_lacks_the_initialisation_does_not_report_a_wait_for_old_leases() {
    for stagger in [200, 400, 800].map(Duration::from_millis) {
        scenario::run_unstarted(3, async |cluster| {
            (0..3).for_each(|member| set_latency_to(cluster, member, Duration::from_millis(150)));
            let starts = (0..3).map(async |member| {
                sleep(member as u32 * stagger).await;
                cluster.start(member).await;
            });
            let polls = (0..200).map(async |poll| {
                sleep(poll * Duration::from_millis(50)).await;
                for status in
                    cluster.statuses().await.into_iter().filter_map(|member| member.status)
                {
                    assert_eq!(status.closed_for_ms, None, "with starts {stagger:?} apart");
                }
            });
            join(join_all(starts), join_all(polls)).await;
            assert!(cluster.all_vote().await, "the polls must cover the whole bootstrap");
        });
    }
}

#[test]
fn a_member_that_is_removed_and_added_again_is_not_ready_before_it_has_its_vote_back() {
    scenario::run(3, async |cluster| {
        let leader = cluster.leader().await.unwrap();
        let member = (leader + 1) % 3;
        let link = cluster.fabric().link((Endpoint::Member(leader), Endpoint::Member(member)));
        // Only new connections flow, so the member hears nothing of its removal.
        link.connection_gates().iter().for_each(|gate| gate.shut());
        assert!(cluster.ask(leader, AdminRequest::Remove(member)).await);
        set_latency_to(cluster, member, Duration::from_millis(50));
        assert!(cluster.ask(leader, AdminRequest::Add(member)).await);

        until(async || cluster.ask(member, AdminRequest::IsReady).await).await;
        let statuses = cluster.operator(&[cluster.addresses()[leader]]).members().await.unwrap();
        assert!(statuses.members.iter().all(|member| member.votes));
    });
}
