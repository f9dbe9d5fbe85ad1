//! One member's status, which every view for operators is made from.

use std::sync::Arc;

use paddock_proto::admin::Status;

use super::problems::Problems;
use super::readiness::{Readiness, Unready};
use crate::raft::{RaftNode, Replicated};
use crate::service::Monitor;

pub struct OwnStatus {
    pub node: Arc<RaftNode>,
    pub replicated: Arc<Replicated>,
    pub readiness: Arc<Readiness>,
    pub problems: Arc<Problems>,
    pub monitor: Monitor,
    /// This member's own setting, which is shown until a leader has set the cluster's.
    pub configured_max_tree_bytes: usize,
}

impl OwnStatus {
    pub fn read(&self) -> Status {
        let role = self.node.role();
        let term = self.node.term();
        let problems = self.problems.list();
        let mut status = self.monitor.load();
        let unready = self.readiness.check().err();
        if let Some(Unready::LeaseWait(wait)) = &unready {
            status.closed_for_ms = Some(wait.time_left.as_millis() as u64);
        }
        status.unready = unready.map(|reason| reason.to_string());
        status.role = role;
        status.term = term;
        status.problems = problems;

        let state = self.replicated.state.read();
        status.cluster_version = state.version().0;
        status.zxid = state.zxid();
        status.nodes = state.tree().node_count();
        status.ephemerals = state.tree().all_ephemerals().len();
        status.tree_bytes = state.tree().approximate_bytes();
        status.max_tree_bytes =
            state.settings().max_tree_bytes.unwrap_or(self.configured_max_tree_bytes);
        status.sessions = state.sessions().len();
        status
    }
}
