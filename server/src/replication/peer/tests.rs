//! What a member makes of messages that no member of this release would send.

use std::error::Error;

use bytes::Bytes;

use super::message::Welcome;
use super::{Link, Request};
use crate::replication::types::{Batch, BatchId, Origin};
use crate::state::{ClusterVersion, Command};
use crate::storage::MemberId;
use crate::{LocalCluster, encoding};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[tokio::test]
async fn a_forwarded_batch_that_could_not_be_applied_never_enters_the_log() -> Result<()> {
    let cluster = LocalCluster::start(3).await?;
    let leader = cluster.leader().await;
    let follower = &cluster.server(leader % 3 + 1)?.replica;
    let leader = &cluster.server(leader)?.replica;

    let batch_id = BatchId { start: u64::MAX, number: 0 };
    let raise = encoding::encode(&Command::RaiseVersion(ClusterVersion(99)));
    let audit = encoding::encode(&Command::Audit(0));
    let last_entry = leader.log.last();
    for (member, commands) in
        [(follower.id, vec![255; 4]), (follower.id, raise), (leader.id, audit)]
    {
        let batch =
            Batch { origin: Origin::Member(member, batch_id), commands: Bytes::from(commands) };
        let mut link = follower.peers.connect(leader.id).await?;
        link.sender.send(&Request::Append(batch)).await?;
        // Requests are taken in order, so an answer would mean that the batch was.
        assert!(link.exchange::<crate::Status>(&Request::Status).await.is_err());
    }
    assert_eq!(leader.log.last(), last_entry);
    Ok(())
}

#[tokio::test]
async fn a_member_of_release_0_1_0_is_told_why_it_is_refused() -> Result<()> {
    let cluster = LocalCluster::start(2).await?;
    let replica = &cluster.server(1)?.replica;
    let address = replica.peers.address_of(1).ok_or("no address")?;
    let mut link = Link::new(replica.config.platform.network.dial(&address).await?);
    let old_hello = (1u32, replica.cluster(), MemberId::default(), 1u64, Some(replica.id.disk));
    let welcome: Welcome = link.exchange(&old_hello).await?;
    assert!(welcome.is_err_and(|refusal| refusal.contains("upgrade them together")));
    Ok(())
}
