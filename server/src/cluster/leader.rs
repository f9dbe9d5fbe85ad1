//! The commands that the leader proposes by its own decision.
//!
//! Each tick decides afresh from the state. So a proposal that is lost, or is skipped because the
//! leadership has ended, is simply made again by whoever leads then. A tick does not repeat
//! proposals that are still on their way, since that would keep a slow disk busy.

use std::io;
use std::sync::Arc;

use paddock_platform::{Clock, planted_bug, rare_branch, rare_state};
use paddock_proto::SessionId;
use parking_lot::Mutex;

use super::initialisation::Initialisation;
use super::membership::config_node_text;
use super::reaper::Reaper;
use super::session_tracker::{Overdue, SessionTracker};
use crate::raft::{
    AddressBook, Membership, PeerReports, Proposed, RaftNode, Replicated, Succession,
};
use crate::state::{CONFIG_NODE, Command};

/// The log names at most this many of the sessions that expire in one tick.
const MAX_SESSIONS_NAMED: usize = 10;

pub struct LeaderDuties {
    pub node: Arc<RaftNode>,
    pub replicated: Arc<Replicated>,
    pub session_tracker: Arc<Mutex<SessionTracker>>,
    pub reaper: Reaper,
    pub initialisation: Arc<Initialisation>,
    pub addresses: Arc<AddressBook>,
    pub reports: Arc<PeerReports>,
    pub clock: Arc<dyn Clock>,
    /// The latest proposal, apart from expiries, which the session tracker repeats by itself.
    pub last_proposal: Option<Proposed>,
}

impl LeaderDuties {
    /// Proposes nothing unless this member leads a quorum.
    pub async fn tick(&mut self) -> io::Result<()> {
        let Some(leadership) = self.node.leadership_with_quorum() else {
            self.session_tracker.lock().tick_without_quorum(self.clock.now());
            return Ok(());
        };
        // Until the leader has applied an entry of its own, an expiry from an earlier term may
        // still be committed (the session tracker's invariant 2). It serves nobody yet, either.
        let Some(succession) = self.replicated.succession_of(leadership) else { return Ok(()) };

        self.expire_sessions(succession).await?;

        // This is read before the state, which then shows the proposal if it has been applied.
        let last = self.last_proposal.as_mut();
        let is_waiting =
            last.is_some_and(|last| last.leadership == leadership && last.is_pending());
        // The reaper must see every tick, to know how long a container has been empty.
        let mut commands = self.reap();
        if is_waiting {
            return Ok(());
        }
        let membership = self.node.membership();
        let config_text = config_node_text(&membership, |server| self.addresses.address_of(server));
        commands.extend(self.config_node_update(&config_text));
        // The version rises before the initialisation, so that a new cluster opens under the newest
        // rules.
        commands.extend(self.version_raise(&membership));
        commands.extend(self.initialisation.settings_update());
        for command in commands {
            self.last_proposal = Some(self.node.propose_as_leader(leadership, [command]).await?);
        }
        Ok(())
    }

    async fn expire_sessions(&self, succession: Succession) -> io::Result<()> {
        let Overdue { new, repeated } = self.overdue_sessions(succession);
        if new.is_empty() && repeated.is_empty() {
            return Ok(());
        }
        log_expiries(&new);
        rare_state!(ExpiryProposed if !new.is_empty());
        rare_state!(ExpiryRepeated if !repeated.is_empty());
        rare_branch!(DelayExpiry.await);
        let expiries = new.into_iter().chain(repeated).map(Command::ExpireSession);
        planted_bug!(OldLeadersExpiry => return {
            expiries.for_each(|expiry| self.replicated.proposer.submit(&expiry));
            Ok(())
        });
        rare_branch!(HoldExpiry => return {
            self.node.propose_when_elected_again(succession.leadership, expiries.collect());
            Ok(())
        });
        self.node.propose_as_leader(succession.leadership, expiries).await?;
        Ok(())
    }

    fn overdue_sessions(&self, succession: Succession) -> Overdue {
        let state = self.replicated.state.read();
        let mut session_tracker = self.session_tracker.lock();
        // The clock is read under the lock, so that this time is later than every touch so far.
        session_tracker.tick(succession, &state, self.clock.now())
    }

    fn reap(&mut self) -> Vec<Command<'static>> {
        let state = self.replicated.state.read();
        self.reaper.tick(&state, self.clock.now(), self.clock.unix_millis())
    }

    /// The command that brings `/zookeeper/config` up to date, unless it is.
    fn config_node_update<'a>(&self, text: &'a str) -> Option<Command<'a>> {
        let state = self.replicated.state.read();
        let tree = state.tree();
        let current = tree.find(CONFIG_NODE).and_then(|id| tree[id].data());
        (current != Some(text.as_bytes())).then_some(Command::PublishMembers(text))
    }

    /// The command that raises the cluster version, once every member can follow a higher one.
    fn version_raise(&self, membership: &Membership) -> Option<Command<'static>> {
        let common = self.reports.common_version(membership.servers())?;
        planted_bug!(VersionRisesEarly => let common = self.reports.common_version([self.node.id().server])?);
        let current = self.replicated.state.read().version();
        (common > current).then_some(Command::RaiseVersion(common))
    }
}

/// Writes at most one line, so that a mass expiry cannot flood the log.
fn log_expiries(sessions: &[SessionId]) {
    let named = sessions.iter().take(MAX_SESSIONS_NAMED).map(SessionId::to_string);
    let named = Vec::from_iter(named).join(", ");
    match sessions.len() {
        0 => {}
        1 => tracing::info!("session {named} has expired"),
        2..=MAX_SESSIONS_NAMED => tracing::info!("sessions {named} have expired"),
        count => tracing::info!("{count} sessions have expired, among them {named}"),
    }
}
