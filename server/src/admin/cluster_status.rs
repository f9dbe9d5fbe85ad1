//! The whole cluster as one member sees it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use paddock_proto::admin::{ClusterStatus, MemberStatus, Status};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::state_hash::StateHashes;
use super::status::OwnStatus;
use crate::raft::{MemberInfo, Peers, RaftNode, Request};
use crate::storage::MemberId;

const STATUS_WITHIN: Duration = Duration::from_secs(1);

/// Asks every member for its status. Anyone may want that, so callers share the work: all who ask
/// while one status is being gathered get the next.
pub struct ClusterSurvey {
    node: Arc<RaftNode>,
    peers: Arc<Peers>,
    own_status: Arc<OwnStatus>,
    state_hashes: Arc<StateHashes>,
    latest_without_hashes: Mutex<Option<Gathered>>,
    latest_with_hashes: Mutex<Option<Gathered>>,
}

struct Gathered {
    begun_at: Instant,
    status: ClusterStatus,
}

impl ClusterSurvey {
    pub fn new(
        node: Arc<RaftNode>,
        peers: Arc<Peers>,
        own_status: Arc<OwnStatus>,
        state_hashes: Arc<StateHashes>,
    ) -> Self {
        Self {
            node,
            peers,
            own_status,
            state_hashes,
            latest_without_hashes: Mutex::default(),
            latest_with_hashes: Mutex::default(),
        }
    }

    pub async fn status(&self, compares_hashes: bool) -> ClusterStatus {
        let asked_at = Instant::now();
        let latest =
            if compares_hashes { &self.latest_with_hashes } else { &self.latest_without_hashes };
        let mut latest = latest.lock().await;
        if let Some(Gathered { begun_at, status }) = &*latest
            && *begun_at > asked_at
        {
            return status.clone();
        }
        let begun_at = Instant::now();
        let status = self.gather(compares_hashes).await;
        *latest = Some(Gathered { begun_at, status: status.clone() });
        status
    }

    async fn gather(&self, compares_hashes: bool) -> ClusterStatus {
        let mut membership = self.node.membership();
        // A member that has no cluster yet still shows itself.
        if membership.members.is_empty() {
            membership.members.insert(self.node.id(), MemberInfo::default());
        }
        let statuses = join_all(membership.ids().map(|member| self.status_of(member))).await;

        let mut hashes = Vec::new();
        if compares_hashes && self.node.role().is_some() {
            let reached = membership.ids().zip(&statuses).filter(|(_, status)| status.is_some());
            let reached: Vec<_> = reached.map(|(member, _)| member).collect();
            hashes = self.state_hashes.gather(&reached).await;
        }
        let count_of = |hash: u64| hashes.iter().filter(|(_, other)| *other == hash).count();
        let commonest_hash =
            hashes.iter().map(|(_, hash)| *hash).max_by_key(|hash| count_of(*hash));

        let highest_zxid = statuses.iter().flatten().map(|status| status.zxid.0).max().unwrap_or(0);
        let voters = membership.voters();
        let mut cluster = ClusterStatus::default();
        cluster.asked = self.node.id().server;
        cluster.digests_agree = commonest_hash.map(|hash| count_of(hash) == hashes.len());
        for ((id, info), status) in membership.members.iter().zip(statuses) {
            let hash = hashes.iter().find(|(other, _)| other == id);
            let mut member = MemberStatus::default();
            member.id = id.server;
            member.address = self.peers.addresses.address_of(id.server);
            member.votes = voters.contains(id);
            member.is_observer = info.is_observer;
            member.lag = status.as_ref().map(|status| highest_zxid - status.zxid.0);
            member.digest_agrees = hash.map(|(_, hash)| Some(*hash) == commonest_hash);
            member.status = status;
            cluster.members.push(member);
        }
        cluster
    }

    async fn status_of(&self, member: MemberId) -> Option<Status> {
        if member == self.node.id() {
            self.own_status.monitor.admit_summary().await;
            return Some(self.own_status.read());
        }
        self.peers.call(member, &Request::Status, STATUS_WITHIN).await.ok()
    }
}
