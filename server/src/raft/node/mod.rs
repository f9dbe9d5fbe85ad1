//! This member's Raft instance, behind methods that need no knowledge of openraft.
//!
//! This file starts and stops it. Its other methods are about the [`leadership`], the [`log`] and
//! the [`members`].
//!
//! A method fails with an I/O error only if Raft has stopped, unless it says otherwise. That ends
//! the whole member, through [`RaftNode::until_stopped`].

mod leadership;
mod log;
mod members;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures_util::future::BoxFuture;
use openraft::async_runtime::WatchReceiver;
use openraft::{RaftMetrics, Snapshot, StoredMembership};
use paddock_platform::Clock;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::batch::Leadership;
use super::election_timer::ElectionTimer;
use super::listener::ApplyListener;
use super::log_store::LogStore;
use super::openraft_config::openraft_config;
use super::runtime::Scope;
use super::state_machine::StateMachine;
use super::store::Store;
use super::timing::Timing;
use super::transport::{Network, Peers};
use super::types::{LogId, MemberInfo, SnapshotMeta, Types, Vote};
use crate::storage::{MemberId, OpenFile};
pub use log::Proposed;

/// Hears that this member has begun to transfer its leadership.
pub trait TransferListener: Send + Sync {
    /// The leadership `from` is certain to end: if `to` does not take over, Raft steps down and
    /// holds an election. The transfer waits for the future, within its own time limit.
    fn transfer_begun(&self, from: Leadership, to: MemberId) -> BoxFuture<'_, ()>;
}

pub struct RaftNode {
    id: MemberId,
    pub(super) raft: openraft::Raft<Types, StateMachine>,
    transfer_listener: Box<dyn TransferListener>,
    clock: Arc<dyn Clock>,
    pub timing: Arc<Timing>,
    log: LogStore,
    election_timer: Mutex<ElectionTimer>,
    /// What this member's heartbeats say of it.
    pub(super) can_lead: Arc<AtomicBool>,
    /// See [`RaftNode::note_addition`].
    added_at: Mutex<Option<LogId>>,
}

impl RaftNode {
    pub async fn start(
        store: &Store,
        peers: Arc<Peers>,
        listener: Box<dyn ApplyListener>,
        transfer_listener: Box<dyn TransferListener>,
        clock: Arc<dyn Clock>,
        scope: &Scope,
    ) -> io::Result<Self> {
        let id = store.files.dir.member();
        let machine =
            StateMachine::new(store.replicated.clone(), store.snapshots.clone(), listener);
        let config = Arc::new(openraft_config());
        let can_lead = Arc::new(AtomicBool::new(true));
        let network = Network { peers, can_lead: can_lead.clone() };
        let raft = openraft::Raft::new(id, config, network, store.log.clone(), machine);
        let raft = scope.enter(raft).await.map_err(io::Error::other)?;
        let log = store.log.clone();
        let timing = log.timing.clone();
        let election_timer = ElectionTimer::new(log.vote(), Instant::now()).into();
        Ok(Self {
            id,
            raft,
            transfer_listener,
            clock,
            timing,
            log,
            election_timer,
            can_lead,
            added_at: Mutex::default(),
        })
    }

    pub fn id(&self) -> MemberId {
        self.id
    }

    /// Gives an empty member its first membership, and starts an election. It fails if the member
    /// has a log or has voted.
    pub async fn bootstrap(&self, voters: BTreeMap<MemberId, MemberInfo>) -> io::Result<()> {
        self.raft.initialize(voters).await.map_err(|error| {
            let problem = format!("it cannot form a cluster ({error}); empty its data directory");
            io::Error::other(problem)
        })
    }

    /// Like [`RaftNode::bootstrap`], but the cluster begins with the state in `snapshot`.
    pub async fn bootstrap_from(
        &self,
        snapshot: OpenFile,
        voters: BTreeSet<MemberId>,
        members: BTreeMap<MemberId, MemberInfo>,
    ) -> io::Result<()> {
        // Raft takes a snapshot only from a leader, so this one comes from a leader that never
        // existed.
        let leader_id = Leadership { term: 1, node_id: MemberId::default() };
        let last_log_id = Some(LogId::new(leader_id, 0));
        let membership =
            openraft::Membership::new(vec![voters], members).map_err(io::Error::other)?;
        let last_membership = StoredMembership::new(last_log_id, membership);
        let snapshot = Snapshot { meta: SnapshotMeta { last_log_id, last_membership }, snapshot };

        let vote = Vote { leader_id, committed: true };
        self.raft.install_full_snapshot(vote, snapshot).await.map_err(io::Error::other)?;
        self.campaign().await
    }

    /// Fails when Raft stops, which a failure of the disk or a panic makes it do.
    pub async fn until_stopped(&self) -> io::Result<()> {
        self.raft.watch_vote_progress().wait_until(|_| false).await.ok();
        // Any call to a stopped Raft gives the reason.
        self.raft.with_raft_state(|_| ()).await.map_err(io::Error::other)
    }

    fn read_metrics<T>(&self, read: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }
}
