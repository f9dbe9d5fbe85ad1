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
        let load = self.monitor.load();
        let unready = self.readiness.check().err();
        let closed_for_ms = match &unready {
            Some(Unready::LeaseWait(wait)) => Some(wait.time_left.as_millis() as u64),
            _ => None,
        };
        let state = self.replicated.state.read();
        Status {
            role,
            unready: unready.map(|reason| reason.to_string()),
            closed_for_ms,
            problems,
            term,
            cluster_version: state.version().0,
            zxid: state.zxid(),
            nodes: state.tree().node_count(),
            ephemerals: state.tree().all_ephemerals().len(),
            tree_bytes: state.tree().approximate_bytes(),
            max_tree_bytes: state
                .settings()
                .max_tree_bytes
                .unwrap_or(self.configured_max_tree_bytes),
            sessions: state.sessions().len(),
            ..load
        }
    }
}
