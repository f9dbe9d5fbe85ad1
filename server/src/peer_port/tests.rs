//! What a member makes of messages that no member of this release would send.

use std::error::Error;

use bytes::Bytes;
use paddock_platform::Platform;

use crate::raft::{Batch, BatchId, Introduction, Link, Origin, Request};
use crate::state::{ClusterVersion, Command};
use crate::storage::MemberId;
use crate::{LocalCluster, Status, encoding};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[tokio::test]
async fn a_forwarded_batch_that_could_not_be_applied_never_enters_the_log() -> Result<()> {
    let cluster = LocalCluster::start(3).await?;
    let leader = cluster.leader().await;
    let follower = &cluster.server(leader % 3 + 1)?.peer_port.raft;
    let leader = &cluster.server(leader)?.peer_port.raft;

    let undecodable = (follower.node.id(), vec![255; 4]);
    let leaders_own =
        (follower.node.id(), encoding::encode(&Command::RaiseVersion(ClusterVersion(99))));
    let in_anothers_name = (leader.node.id(), encoding::encode(&Command::HashState(0)));

    let last_entry = leader.log.last();
    for (member, commands) in [undecodable, leaders_own, in_anothers_name] {
        let origin = Origin::Member(member, BatchId { epoch: u64::MAX, number: 0 });
        let mut link = follower.peers.connect(leader.node.id()).await?;
        link.sender
            .send(&Request::Propose(Batch { origin, commands: Bytes::from(commands) }))
            .await?;
        // Requests are taken in order, so an answer would mean that the batch had been taken.
        assert!(link.exchange::<Status>(&Request::Status).await.is_err());
    }
    assert_eq!(leader.log.last(), last_entry);
    Ok(())
}

#[tokio::test]
async fn a_member_of_release_0_1_0_is_told_why_it_is_refused() -> Result<()> {
    let cluster = LocalCluster::start(2).await?;
    let handshake = &cluster.server(1)?.peer_port.handshake;
    let Introduction { member, cluster: cluster_id, .. } = handshake.own_introduction();
    let address = handshake.addresses.address_of(1).ok_or("no address")?;

    let mut link = Link::new(Platform::default().network.dial(&address).await?);
    let old_hello = (1u32, cluster_id, MemberId::default(), member.server, Some(member.disk));
    let answer: std::result::Result<Introduction, String> = link.exchange(&old_hello).await?;
    assert!(answer.is_err_and(|reason| reason.contains("upgrade them together")));
    Ok(())
}
