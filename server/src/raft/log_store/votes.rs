//! Stores votes, and waits for as few fsyncs as is safe.
//!
//! openraft saves four votes in a row in one election, and each fsync would add to the outage. Only
//! a vote for another member has to be waited for.
//!
//! - A candidate asks for votes during the fsync of its own. It waits for that before it leads or
//!   campaigns again. If it crashes first, nothing rests on the one vote that it forgets.
//! - The mark that a candidate has won goes with the next fsync. It promises nothing more than the
//!   vote for that candidate did, because no other leadership lies between the two.
//!
//! **Every entry of an earlier leadership must be durable before a vote counts as stored.** openraft
//! takes a stored vote as proof of that, and acknowledges those entries at once.

use std::io;

use paddock_platform::planted_bug;
use tokio::sync::oneshot;

use super::LogStore;
use super::index::Record;
use crate::raft::types::{LogId, Vote};

impl LogStore {
    pub(super) async fn store_vote(&self, vote: Vote) -> io::Result<()> {
        let is_own_candidacy = !vote.committed && vote.leader_id.node_id == self.own_id;
        let only_commits = self.vote().is_some_and(|old| old.leader_id == vote.leader_id);
        if only_commits {
            self.until_candidacy_is_durable().await?;
            self.record(Record::Vote(vote))?;
        } else if is_own_candidacy {
            // The election timer must see the vote during the wait, or it would campaign again.
            self.index.lock().vote = Some(vote);
            self.until_entries_are_durable().await?;
            self.until_candidacy_is_durable().await?;
            let (done, durable) = oneshot::channel();
            *self.candidacy.lock() = Some(durable);
            let position = self.record(Record::Vote(vote))?;
            self.wal.on_durable(self.advancing(Some(position), |fsynced| drop(done.send(fsynced))));
        } else {
            self.record_durably(Record::Vote(vote)).await?;
        }
        Ok(())
    }

    /// Whether an acknowledgement of the log up to `entry` is true. Once the member follows a
    /// leader, that one may have replaced the entry, so only the time of an election can be judged.
    pub(in crate::raft) fn may_acknowledge(&self, entry: LogId) -> bool {
        let index = self.index.lock();
        let follows_leader = index.vote.is_some_and(|vote| vote.committed);
        let position = index.position_of(entry.index);
        drop(index);
        follows_leader || position.is_none_or(|position| self.is_durable(position))
    }

    async fn until_entries_are_durable(&self) -> io::Result<()> {
        planted_bug!(CandidateAcksBeforeSync => return Ok(()));
        let last_entry = self.index.lock().last_position();
        if last_entry.is_some_and(|position| !self.is_durable(position)) {
            self.fsync().await?;
        }
        Ok(())
    }

    async fn until_candidacy_is_durable(&self) -> io::Result<()> {
        let Some(durable) = self.candidacy.lock().take() else { return Ok(()) };
        durable.await.map_err(io::Error::other)?
    }
}
