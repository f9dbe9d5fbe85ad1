//! How empty members become a cluster.
//!
//! A cluster forms only when every listed member answers and none has a log, and only the lowest
//! server id forms it. So a member that lost its disk can never start a second cluster.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use paddock_proto::ClusterId;
use tokio::time::{Instant, sleep};

use super::Replica;
use super::peer::Introduction;
use crate::ServerId;
use crate::storage::MemberId;

const ASK_EVERY: Duration = Duration::from_millis(50);

/// Members that are started together should not complain about each other.
const QUIET_AT_FIRST: Duration = Duration::from_secs(1);
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);

impl Replica {
    /// Returns once this member has a log.
    pub(super) async fn form(&self) -> io::Result<()> {
        let mut complain_at = Instant::now() + QUIET_AT_FIRST;
        while self.log.is_empty() {
            match self.founders().await {
                Ok(members) if members.first() == Some(&self.id) => {
                    self.join_cluster(ClusterId(self.scope.random.u64())).await?;
                    return self.raft.initialize(members).await.map_err(io::Error::other);
                }
                Err(obstacles) if Instant::now() >= complain_at => {
                    complain_at = Instant::now() + COMPLAIN_EVERY;
                    tracing::warn!("server {} has no cluster yet: {obstacles}", self.id.server);
                }
                _ => {}
            }
            sleep(ASK_EVERY).await;
        }
        Ok(())
    }

    /// Every listed member, or what keeps them from forming a cluster.
    async fn founders(&self) -> Result<BTreeSet<MemberId>, String> {
        let others = self.peers.servers().into_iter().filter(|server| *server != self.id.server);
        let answers = join_all(others.map(|server| self.founder(server))).await;
        let obstacles: Vec<_> = answers.iter().filter_map(|answer| answer.clone().err()).collect();
        if obstacles.is_empty() {
            Ok(answers.into_iter().flatten().chain([self.id]).collect())
        } else {
            Err(obstacles.join("; "))
        }
    }

    async fn founder(&self, server: ServerId) -> Result<MemberId, String> {
        match self.peers.introduce(server).await {
            Err(error) => Err(format!("it waits for server {server} ({error})")),
            Ok(Introduction { has_log: true, .. }) => {
                Err(format!("server {server} is in a cluster that has not called on this member"))
            }
            Ok(Introduction { servers, .. }) if servers != self.peers.servers() => {
                Err(format!("server {server} is configured with other servers, {servers:?}"))
            }
            Ok(Introduction { member, .. }) => Ok(member),
        }
    }

    pub(super) async fn join_cluster(&self, cluster: ClusterId) -> io::Result<()> {
        let dir = self.snapshots.dir.clone();
        Ok(self.snapshots.worker.run(move || dir.join_cluster(cluster)).await??)
    }
}
