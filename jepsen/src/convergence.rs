//! Checks that the members have the same state at the same zxid, during a run and at its end.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::cluster::{AdminReply, AdminRequest, Cluster};
use crate::timing::RECOVERY_LIMIT;
use crate::verdict::{Verdict, violation};

const COMPARE_EVERY: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Has the members compare their hashes as `paddock status` does. The end of the run would not show
/// a difference that a snapshot has overwritten.
pub async fn keep_comparing(cluster: &impl Cluster, verdict: &mut Verdict) -> Infallible {
    let operator = cluster.operator(&cluster.addresses());
    loop {
        sleep(COMPARE_EVERY).await;
        if let Ok(Ok(status)) = timeout(COMPARE_EVERY, operator.status()).await
            && status.digests_agree == Some(false)
        {
            *verdict = violation("the members' states differed during the run", []);
        }
    }
}

/// Checks that the members converge: they must reach the same zxid, and have the same state there.
pub async fn check(cluster: &impl Cluster) -> Verdict {
    match timeout(RECOVERY_LIMIT, state_hashes_at_one_zxid(cluster)).await {
        Ok(hashes) if hashes.iter().all(|hash| *hash == hashes[0]) => Ok(()),
        Ok(hashes) => violation(format!("the members' states differ: {hashes:?}"), []),
        Err(_) => violation("the members never came to the same zxid", []),
    }
}

async fn state_hashes_at_one_zxid(cluster: &impl Cluster) -> Vec<Option<AdminReply>> {
    let zxid = |reply: &Option<AdminReply>| match reply {
        Some(AdminReply::StateHash { zxid, .. }) => Some(*zxid),
        _ => None,
    };
    loop {
        let requests =
            (0..cluster.size()).map(|member| cluster.admin(member, AdminRequest::StateHash));
        let replies = join_all(requests).await;
        let first_zxid = zxid(&replies[0]);
        if first_zxid.is_some() && replies.iter().all(|reply| zxid(reply) == first_zxid) {
            return replies;
        }
        sleep(POLL_INTERVAL).await;
    }
}
