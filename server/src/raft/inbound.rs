//! Answers the requests of other members that are for Raft itself.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryFutureExt, future, stream};
use openraft::Snapshot;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use paddock_platform::rare_state;
use serde::Serialize;
use tokio::time::{sleep, timeout};

use super::batch::Batch;
use super::elections::Elections;
use super::log_store::LogStore;
use super::node::RaftNode;
use super::replicated::Replicated;
use super::snapshots::Snapshots;
use super::transport::{
    APPEND_WINDOW, AppendAnswer, Link, PROGRESS_WITHIN, Peers, RollbackGuard, VOTE_WITHIN, within,
};
use super::types::{LogId, SnapshotMeta, Types, Vote};
use crate::storage::{Disqualification, MemberId};

/// An AppendEntries that only brings a new commit index gets the same answer as the one before it.
/// The leader learns nothing from that, so such an answer waits this long to share a write with the
/// next.
const REPEATED_ANSWER_WAITS: Duration = Duration::from_millis(100);

/// Closing a link with unread input resets it, which could lose the last answer. So it stays this
/// long.
const CLOSE_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Inbound {
    pub node: Arc<RaftNode>,
    pub elections: Arc<Elections>,
    pub replicated: Arc<Replicated>,
    pub log: LogStore,
    pub snapshots: Arc<Snapshots>,
    pub peers: Arc<Peers>,
    pub rollback_guard: Arc<RollbackGuard>,
}

impl Inbound {
    pub async fn vote(&self, link: &mut Link, request: VoteRequest<Types>) -> io::Result<()> {
        answer(link, VOTE_WITHIN, self.elections.vote(request)).await
    }

    pub async fn pre_vote(&self, link: &mut Link, request: VoteRequest<Types>) -> io::Result<()> {
        answer(link, PROGRESS_WITHIN, self.elections.pre_vote(request)).await
    }

    pub async fn heartbeat(
        &self,
        link: &mut Link,
        request: AppendEntriesRequest<Types>,
        can_lead: bool,
    ) -> io::Result<()> {
        self.node.election_timer().note_heartbeat(request.vote, can_lead);
        // Raft gives up its pre-vote whenever it hears the leader, so on far links it would never
        // replace this one. The leader needs the answer to regain its quorum, and learns from it
        // only that this member has voted for no later one.
        if !can_lead && self.log.vote() == Some(request.vote) {
            rare_state!(LeaderCannotLead);
            return link.sender.send(&AppendAnswer::MatchesUpTo(request.prev_log_id)).await;
        }
        let appending = self.node.raft.append_entries(request).map_err(io::Error::other);
        answer(link, PROGRESS_WITHIN, appending.map_ok(AppendAnswer::from)).await
    }

    pub async fn transfer_leader(
        &self,
        link: &mut Link,
        request: TransferLeaderRequest<Types>,
    ) -> io::Result<()> {
        answer(link, VOTE_WITHIN, self.elections.transfer_leader(request)).await
    }

    pub async fn probe(&self, link: &mut Link) -> io::Result<()> {
        link.sender.send(&self.peers.timing.disk_report()).await
    }

    pub async fn install_snapshot(
        &self,
        link: &mut Link,
        vote: Vote,
        meta: SnapshotMeta,
    ) -> io::Result<()> {
        let (snapshot, _only_one) = self.peers.files.receive(link).await?;
        let snapshot = Snapshot { meta, snapshot };
        let installed = self.node.raft.install_full_snapshot(vote, snapshot).await;
        let answer = installed.map_err(io::Error::other)?;
        // The leader counts on the snapshot from now on, so its loss must show as a rollback.
        self.log.advance_watermark().await?;
        link.sender.send(&answer).await
    }

    pub async fn send_bootstrap_snapshot(&self, link: &mut Link) -> io::Result<()> {
        let snapshot = self.snapshots.bootstrap_snapshot().ok_or(io::ErrorKind::NotFound)?;
        self.peers.files.send(link, snapshot.file).await
    }

    /// Call it before the first [`Inbound::propose`] on a link. It fails if the sender is no
    /// member: one that has been removed never sees its batches applied, and would send them for
    /// ever.
    pub fn begin_proposals(&self, sender: MemberId) -> io::Result<()> {
        if !self.node.membership().contains(sender) {
            return Err(io::Error::other("its writes are refused, since it is no member"));
        }
        Ok(())
    }

    /// Appends a batch that another member has forwarded, if this member leads.
    pub async fn propose(&self, sender: MemberId, batch: Batch) -> io::Result<()> {
        if let Err(problem) = batch.check_forwarded_by(sender) {
            tracing::warn!("refused writes from server {}: {problem}", sender.server);
            return Err(io::Error::other(problem));
        }
        self.node.append(batch).await
    }

    /// Takes a leader's stream of AppendEntries, and answers each in order, until the link ends.
    pub async fn follow(&self, Link { mut sender, receiver, .. }: Link) -> io::Result<()> {
        let room = self.log.room.clone();
        let requests = stream::unfold((receiver, room), |(mut receiver, room)| async {
            let request: AppendEntriesRequest<Types> = receiver.next_request().await.ok()?;
            room.take_for_entries(&request.entries).await.ok()?;
            Some((request, (receiver, room)))
        });
        let inbound = self.clone();
        let requests = requests.take_while(move |request| future::ready(inbound.may_take(request)));
        let results = self.node.raft.stream_append(requests);
        let mut results = pin!(results.ready_chunks(APPEND_WINDOW).peekable());

        let mut unsent = Vec::new();
        let mut last_sent = None;
        while let Some(ready) = results.next().await {
            for result in ready {
                let result = result.map_err(io::Error::other)?;
                if let Ok(Some(matched)) = result {
                    debug_assert!(self.log.may_acknowledge(matched), "{matched} is not durable");
                }
                unsent.push(AppendAnswer::from(result));
            }
            let can_wait = unsent.last() == last_sent.as_ref() && unsent.len() < APPEND_WINDOW / 4;
            if can_wait
                && let Ok(Some(_)) = timeout(REPEATED_ANSWER_WAITS, results.as_mut().peek()).await
            {
                continue;
            }
            sender.send_all(&unsent).await?;
            last_sent = unsent.pop();
            unsent.clear();
        }
        sleep(CLOSE_AFTER).await;
        Ok(())
    }

    /// Whether this member may take these entries. If they would replace an entry that it has
    /// applied, it stops for good, and so keeps the committed writes for an operator to recover.
    ///
    /// Raft rules out a leader that lacks committed entries, and so openraft does not check. A
    /// member that votes from an old copy of its directory can still elect one.
    fn may_take(&self, request: &AppendEntriesRequest<Types>) -> bool {
        let leader = request.vote.leader_id;
        let contradicts = |applied: LogId| {
            let entries = request.entries.iter().map(|entry| &entry.log_id);
            let mut ids = request.prev_log_id.iter().chain(entries);
            // Ids compare by leadership first, so such an entry is another leader's.
            ids.any(|id| id.index <= applied.index && *id > applied)
        };
        // A deposed leader may well have other entries there, and Raft refuses those itself.
        let is_deposed = || self.log.vote().is_some_and(|own| leader < own.leader_id);

        if self.replicated.last_applied().is_some_and(contradicts) && !is_deposed() {
            let leader = leader.node_id.server;
            self.rollback_guard.disqualify(Disqualification::Diverged { leader });
        }
        !self.rollback_guard.is_disqualified()
    }
}

/// Sends Raft's answer. The caller soon gives up and dials again, so if Raft is held up, waiting
/// without a limit would pile up links.
async fn answer(
    link: &mut Link,
    limit: Duration,
    result: impl Future<Output = io::Result<impl Serialize>>,
) -> io::Result<()> {
    link.sender.send(&within(limit, result).await?).await
}
