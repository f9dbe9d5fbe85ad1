//! The fault that every client here must outlast.

use paddock_server::LocalCluster;

use crate::support::*;

/// Kills and restarts the leader and then each other member. So every client loses its connection,
/// and at least two leaders die. Each member stays down until `meanwhile` returns.
pub async fn kill_each_member(
    cluster: &mut LocalCluster,
    mut meanwhile: impl AsyncFnMut(&LocalCluster) -> Result<()>,
) -> Result<()> {
    for id in roles(cluster).await {
        cluster.kill(id).await?;
        meanwhile(cluster).await?;
        cluster.restart(id).await?;
        until_ready(cluster, id).await?;
    }
    Ok(())
}
