//! This member's Raft instance, behind methods that need no knowledge of openraft.
//!
//! A method fails with an I/O error only if Raft has stopped, unless it says otherwise. That ends
//! the whole member, through [`RaftNode::until_stopped`].

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::future::{BoxFuture, join};
use openraft::async_runtime::WatchReceiver;
use openraft::{
    ChangeMembers, Instant as _, LogIdOptionExt, Precondition, RaftMetrics, ReadPolicy,
    ServerState, Snapshot, StoredMembership,
};
use paddock_platform::{Clock, planted_bug};
use paddock_proto::admin::Role;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, timeout};

use super::batch::{Batch, Leadership, Origin, Proposal};
use super::election_timer::{ElectionTimer, LEADER_LEASE, Slowness};
use super::listener::ApplyListener;
use super::log_store::LogStore;
use super::membership::{CAUGHT_UP_WITHIN_ENTRIES, Membership, MembershipChange, Replication};
use super::openraft_config::openraft_config;
use super::runtime::Scope;
use super::state_machine::StateMachine;
use super::store::Store;
use super::timing::Timing;
use super::transport::{Network, Peers};
use super::types::{LogId, MemberInfo, SnapshotMeta, Types, Vote};
use crate::state::Command;
use crate::storage::{MemberId, OpenFile};

// These limits are for a fast cluster. Each use adds the time that `Timing` has measured.

/// How long a proposal is held back for a quorum to answer a new leader.
const ESTABLISHED_WITHIN: Duration = Duration::from_millis(200);

/// How long a leader waits for its successor to take over.
const TRANSFER_WITHIN: Duration = Duration::from_secs(1);

/// A membership change that is not committed by then may still be.
const CHANGE_WITHIN: Duration = Duration::from_secs(5);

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
}

/// Starting and stopping.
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
        Ok(Self { id, raft, transfer_listener, clock, timing, log, election_timer, can_lead })
    }

    /// The membership that the log held at the start. [`RaftNode::membership`] may not show it yet.
    pub async fn stored_membership(&self) -> io::Result<Membership> {
        let stored = self.raft.with_raft_state(|state| state.membership_state.effective().clone());
        let stored = stored.await.map_err(io::Error::other)?;
        Ok(self.view_of(stored.membership()))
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
}

/// Who leads.
impl RaftNode {
    pub fn id(&self) -> MemberId {
        self.id
    }

    pub fn term(&self) -> u64 {
        self.read_metrics(|metrics| metrics.current_term)
    }

    /// The last leader that this member has heard of, which may have been deposed since.
    pub fn leader(&self) -> Option<MemberId> {
        let vote = self.read_metrics(|metrics| metrics.vote);
        vote.committed.then_some(vote.leader_id.node_id)
    }

    /// This member's role, or `None` while it is out of touch with a leader that has a quorum.
    pub fn role(&self) -> Option<Role> {
        if self.leadership_with_quorum().is_some() {
            let members = self.read_metrics(|metrics| metrics.membership_config.nodes().count());
            return Some(if members == 1 { Role::Standalone } else { Role::Leader });
        }
        // A member whose own disk holds it back has no more time than any other.
        let limit = 2 * (LEADER_LEASE + self.timing.commit_time());
        let has_leader =
            self.election_timer().leader_heard_at().is_some_and(|at| at.elapsed() < limit);
        if !has_leader || self.followed_vote().is_none() {
            return None;
        }
        let votes = self.raft.voter_ids().any(|voter| voter == self.id);
        Some(if votes { Role::Follower } else { Role::Observer })
    }

    /// This member's leadership, if it leads and a quorum has answered it lately. A leader that is
    /// cut off never steps down, so only its followers' answers can tell.
    pub fn leadership_with_quorum(&self) -> Option<Leadership> {
        let limit = LEADER_LEASE + self.timing.commit_time();
        self.read_metrics(|metrics| {
            let is_only_voter = metrics.membership_config.voter_ids().eq([self.id]);
            let has_quorum =
                is_only_voter || metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < limit);
            planted_bug!(OldLeadersExpiry => let has_quorum = true);
            (metrics.state == ServerState::Leader && has_quorum).then_some(metrics.vote.leader_id)
        })
    }

    /// The vote of this member's leader, unless that is this member itself.
    pub(super) fn followed_vote(&self) -> Option<Vote> {
        self.log.vote().filter(|vote| vote.committed && vote.leader_id.node_id != self.id)
    }

    /// The timer, brought up to date.
    pub(super) fn election_timer(&self) -> MutexGuard<'_, ElectionTimer> {
        let mut timer = self.election_timer.lock();
        let now = Instant::now();
        // The log shows a vote during its fsync, which the metrics do only afterwards.
        if let Some(vote) = self.log.vote() {
            timer.see_vote(vote, now);
        }
        let contact =
            self.read_metrics(|metrics| metrics.last_leader_contact.or(metrics.last_quorum_acked));
        if let Some(at) = contact {
            timer.hear_leader(now - at.elapsed());
        }
        timer
    }

    pub(super) fn slowness(&self) -> Slowness {
        Slowness { round_trip: self.timing.exchange_time(), election: self.timing.election_time() }
    }

    /// Waits until some leader is known.
    pub async fn known_leader(&self) -> Leadership {
        self.until_vote(|vote| vote.committed).await.leader_id
    }

    /// Waits until this member no longer follows `leader`.
    pub async fn until_leader_changes(&self, leader: Leadership) {
        self.until_vote(|vote| *vote != Vote { leader_id: leader, committed: true }).await;
    }

    /// Waits, for a short while at most, until a quorum has answered the present leader. A new
    /// leader drops proposals until then, and only a timeout would show their sender.
    pub(super) async fn until_leader_is_established(&self) {
        let is_established = |metrics: &RaftMetrics<Types>| {
            let first_entry = LogId::new(metrics.vote.leader_id, 0);
            metrics.last_quorum_acked.is_some() || metrics.last_applied >= Some(first_entry)
        };
        let mut metrics = self.raft.metrics();
        let limit = ESTABLISHED_WITHIN + self.timing.commit_time();
        timeout(limit, async { metrics.wait_until(is_established).await.is_ok() }).await.ok();
    }

    /// Starts an election at once, in a new term.
    pub async fn campaign(&self) -> io::Result<()> {
        self.raft.trigger().elect(false).await.map_err(io::Error::other)
    }

    /// If this member leads, makes the most up-to-date voter that it can reach the leader. Returns
    /// whether another has taken over.
    pub async fn transfer_leadership(&self) -> bool {
        match self.membership().best_successor(None) {
            Some(successor) => {
                self.transfer_leadership_to(successor).await.is_some_and(|leader| leader != self.id)
            }
            None => false,
        }
    }

    /// Returns the next leader, if there is one in time. If the successor is too slow, that is
    /// another member, or this one again.
    pub async fn transfer_leadership_to(&self, successor: MemberId) -> Option<MemberId> {
        let own = self.leadership_with_quorum()?;
        self.raft.trigger().transfer_leader(successor).await.ok()?;
        let next = self.until_vote(|vote| vote.committed && vote.leader_id > own);
        let listener = self.transfer_listener.transfer_begun(own, successor);
        let limit = TRANSFER_WITHIN + self.timing.slowest_election_time();
        let (next, _) = join(timeout(limit, next), timeout(limit, listener)).await;
        Some(next.ok()?.leader_id.node_id)
    }

    async fn until_vote(&self, is_wanted: impl Fn(&Vote) -> bool + Send) -> Vote {
        let mut votes = self.raft.watch_vote_progress();
        match votes.wait_until(move |vote| vote.as_ref().is_some_and(&is_wanted)).await {
            Ok(Some(vote)) => vote,
            // Raft has stopped, which ends the member and every caller with it.
            _ => std::future::pending().await,
        }
    }

    fn read_metrics<T>(&self, read: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }
}

/// The log.
impl RaftNode {
    /// Stamps a batch with the time and gives it to Raft, which drops it unless this member leads.
    /// A member's batch first waits for room in the log, and fails if none comes in time.
    pub(super) async fn append(&self, batch: Batch) -> io::Result<()> {
        // The leader's own decisions do not wait, because the same task makes the room.
        if let Origin::Member(..) = batch.origin {
            self.log.room.take_for_batch(&batch).await?;
        }
        // A leader whose disk hangs is about to be replaced, and no follower wins a pre-vote while
        // the others' logs keep growing.
        if self.timing.is_disk_hung() {
            return Ok(());
        }
        let proposal = Proposal { time_ms: self.clock.unix_millis(), batch };
        self.raft.client_write_ff(proposal, None).await.map_err(io::Error::other)
    }

    /// Proposes commands that the leader has decided on. They take effect only if they enter the
    /// log under the same `leadership`. Nothing resends them, so the leader must decide again if
    /// need be.
    pub async fn propose_as_leader<'a>(
        &self,
        leadership: Leadership,
        commands: impl IntoIterator<Item = Command<'a>>,
    ) -> io::Result<()> {
        self.append(Batch::new(Origin::Leader(leadership), commands)).await
    }

    /// The leader's step of ReadIndex. It notes its commit index, or its own first entry if that is
    /// later, and then checks with a quorum that it still leads. It gives `None` if it cannot.
    pub async fn read_index(&self) -> Option<LogId> {
        let linearizer = self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await.ok()?;
        Some(*linearizer.read_log_id().log_id())
    }

    /// Whether this member has yet to apply much of what the leader last said is committed.
    pub fn is_behind_leader(&self) -> bool {
        self.read_metrics(|metrics| {
            let applied = metrics.last_applied.next_index();
            metrics.cluster_committed.next_index() >= applied + CAUGHT_UP_WITHIN_ENTRIES
        })
    }

    /// Begins a snapshot, unless one is being taken.
    pub async fn take_snapshot(&self) -> io::Result<()> {
        self.raft.trigger().snapshot().await.map_err(io::Error::other)
    }

    /// The last entry that the latest snapshot covers.
    pub fn last_snapshot(&self) -> Option<LogId> {
        self.read_metrics(|metrics| metrics.snapshot)
    }

    pub async fn purge_log_through(&self, index: u64) -> io::Result<()> {
        self.raft.trigger().purge_log(index).await.map_err(io::Error::other)
    }
}

/// The membership.
impl RaftNode {
    pub fn membership(&self) -> Membership {
        self.read_metrics(|metrics| {
            let stored = &metrics.membership_config;
            Membership {
                version: *stored.log_id(),
                is_applied: *stored.log_id() <= metrics.last_applied,
                replication: replication_in(metrics, &self.timing),
                ..self.view_of(stored.membership())
            }
        })
    }

    /// The members and voters alone, with nothing about the log.
    fn view_of(&self, membership: &openraft::Membership<MemberId, MemberInfo>) -> Membership {
        Membership {
            own_id: self.id,
            members: membership.nodes().map(|(member, info)| (*member, info.clone())).collect(),
            voter_sets: membership.get_joint_config().clone(),
            ..Membership::default()
        }
    }

    /// Whether a committed membership makes this member a voter, or an observer that needs no vote.
    /// During joint consensus a replaced voter still counts, so the member must be in both sets.
    pub fn is_voter_or_observer(&self) -> bool {
        self.read_metrics(|metrics| {
            let committed = metrics.committed_membership_config.membership();
            let votes = committed.get_joint_config().iter().all(|set| set.contains(&self.id));
            committed.get_node(&self.id).is_some_and(|info| info.is_observer || votes)
        })
    }

    /// Makes a change that was decided on the basis of `seen`. It fails if the membership has
    /// changed since, if this member does not lead, or if the change is not committed in time.
    pub async fn change_membership(
        &self,
        seen: &Membership,
        change: MembershipChange,
    ) -> io::Result<()> {
        let unchanged = Precondition::LastMembershipLogId { last_membership_log_id: seen.version };
        let keeps_old_voters_as_learners = false;
        let change = ChangeMembers::from(change);
        let changing =
            self.raft.change_membership_if(change, keeps_old_voters_as_learners, [unchanged]);
        // Joint consensus takes two commits.
        timeout(CHANGE_WITHIN + 2 * self.timing.commit_time(), changing)
            .await?
            .map_err(io::Error::other)?;

        let membership = self.membership();
        let voters = membership.voters();
        let learners = &membership.ids().collect() - &voters;
        let list = |members: &BTreeSet<MemberId>| {
            Vec::from_iter(members.iter().map(MemberId::to_string)).join(" ")
        };
        tracing::info!(
            "the voters are now [{}], and the other members [{}]",
            list(&voters),
            list(&learners)
        );
        Ok(())
    }
}

fn replication_in(metrics: &RaftMetrics<Types>, timing: &Timing) -> Replication {
    // The time is that of the request, and the next one leaves only when the answer has come.
    let limit_for = |member| LEADER_LEASE + 2 * timing.round_trip(member).unwrap_or_default();
    let matched = metrics.replication.iter().flatten();
    let answers = metrics.heartbeat.iter().flatten();
    Replication {
        log_length: metrics.last_log_index.map_or(0, |last| last + 1),
        matched_lengths: matched.map(|(member, last)| (*member, last.next_index())).collect(),
        in_touch: answers
            .filter(|(member, asked)| asked.is_some_and(|at| at.elapsed() < limit_for(**member)))
            .map(|(member, _)| *member)
            .collect(),
    }
}
