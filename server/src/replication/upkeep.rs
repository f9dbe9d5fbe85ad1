//! What a member does on a timer: snapshots and purges, and as leader, expiries and sweeps.

use std::convert::Infallible;
use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use paddock_platform::Bug;

use super::Replica;
use super::sweeper::Sweeper;
use super::types::{Batch, Leadership, LogId, Origin, Types};
use crate::state::{CONFIG_NODE, Command};

const INTERVAL: Duration = Duration::from_millis(50);

impl Replica {
    pub(super) async fn keep_up(&self) -> io::Result<Infallible> {
        let mut sweeper = Sweeper::default();
        let mut newest_snapshot = None;
        loop {
            tokio::time::sleep(INTERVAL).await;
            self.compact(&mut newest_snapshot).await.map_err(io::Error::other)?;
            self.replicated.audits.drop_stale();
            let applied = *self.replicated.applied.borrow();
            if applied.is_some_and(|entry| entry.index > 0) {
                self.snapshots.discard_seed().await?;
            }
            // A leader that is still applying older entries serves nobody, and has stale sessions.
            let caught_up = applied.map(|entry| entry.leader_id);
            if let Some(leadership) =
                self.leadership_with_quorum().filter(|own| Some(*own) == caught_up)
            {
                self.lead(leadership, &mut sweeper).await?;
            }
        }
    }

    async fn lead(&self, leadership: Leadership, sweeper: &mut Sweeper) -> io::Result<()> {
        let (expired, sweeps) = {
            let (state, mut deadlines) = (self.replicated.state.read(), self.deadlines.lock());
            // Read under the lock, so that it is later than every sign of life so far.
            let now = self.clock.now();
            (
                deadlines.look(leadership, &state, now),
                sweeper.look(&state, now, self.clock.unix_millis()),
            )
        };
        let origin = Origin::Leader(leadership);
        if Bug::OldLeadersExpiry.is_planted() {
            expired
                .iter()
                .for_each(|id| self.replicated.proposer.submit(&Command::ExpireSession(*id)));
        } else if !expired.is_empty() {
            expired.iter().for_each(|session| tracing::info!("session {session} has expired"));
            self.append(Batch::new(origin, expired.into_iter().map(Command::ExpireSession)))
                .await?;
        }
        let members = self.roster().published(|server| self.peers.address_of(server));
        // The version comes before the charter, so that a new cluster opens under the newest rules.
        let changes = [self.unless_published(&members), self.raise_due(), self.charter_due()];
        for command in sweeps.into_iter().chain(changes.into_iter().flatten()) {
            self.append(Batch::new(origin, [command])).await?;
        }
        Ok(())
    }

    /// The command that raises the cluster version, once every member can follow a higher one.
    fn raise_due(&self) -> Option<Command<'static>> {
        let roster = self.roster();
        let common = self.peers.common_version(roster.seats().map(|(member, _)| member.server))?;
        (common > self.replicated.state.read().version()).then_some(Command::RaiseVersion(common))
    }

    fn unless_published<'a>(&self, members: &'a str) -> Option<Command<'a>> {
        let state = self.replicated.state.read();
        let published = state.tree().find(CONFIG_NODE).and_then(|id| state.tree()[id].data());
        (published != Some(members.as_bytes())).then_some(Command::PublishMembers(members))
    }

    /// A snapshot is due once the log has outgrown the tree, so snapshots at most double the bytes
    /// written. The log is kept back to the snapshot before, for members that are catching up.
    async fn compact(&self, newest: &mut Option<LogId>) -> Result<(), Fatal<Types>> {
        let tree_bytes = self.replicated.state.read().tree().approximate_bytes() as u64;
        let logged_bytes = self.replicated.bytes_since_snapshot.load(Ordering::Relaxed);
        if logged_bytes > self.config.snapshot_after_bytes.max(tree_bytes) {
            self.raft.trigger().snapshot().await?;
        }
        let snapshot = self.raft.metrics().borrow_watched().snapshot;
        // Whoever is being sent a snapshot needs the entries after it next.
        if snapshot > *newest
            && !self.peers.is_sending_snapshot()
            && let Some(previous) = std::mem::replace(newest, snapshot)
        {
            self.raft.trigger().purge_log(previous.index).await?;
        }
        Ok(())
    }
}
