//! Everything that knows openraft: proposing, read barriers, session deadlines and the peers.
//!
//! The service sees three things. It submits commands to the [`Replicated`] state's proposer, hears
//! them applied as an [`Observer`], and asks the [`Replica`] for barriers.

mod audit;
mod backup;
mod barrier;
mod deadlines;
mod durability;
mod formation;
mod forwarding;
mod hints;
mod log_store;
mod machine;
mod opening;
mod orders;
mod peer;
mod proposer;
mod readiness;
mod recovery;
mod roster;
mod runtime;
mod snapshots;
mod state_file;
mod store;
mod succession;
#[cfg(test)]
mod suite;
mod sweeper;
mod types;
mod upkeep;
mod watermarks;

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant, ServerState, SnapshotPolicy};
use paddock_platform::{Bug, Clock, Listener, Moment, Tasks};
use paddock_proto::ClusterId;
use paddock_proto::admin::{Role, Status};
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use crate::config::Secret;
use crate::{Config, ServerError, ServerId};
use deadlines::Deadlines;
pub use hints::Turn;
use log_store::LogStore;
use machine::Machine;
pub use machine::{Observer, Replicated};
use peer::Peers;
pub use proposer::Haste;
pub use recovery::{NewCluster, Restored, Survivor, inspect_backup, recover, restore};
use runtime::Scope;
use snapshots::Snapshots;
pub use store::{Store, Workers};
use types::{Leadership, Raft, Vote};

use crate::storage::MemberId;

/// A follower campaigns after the maximum, plus a random time between the two.
const ELECTION_TIMEOUT_MIN: Duration = Duration::from_millis(250);
const ELECTION_TIMEOUT_MAX: Duration = Duration::from_millis(400);

/// It is also the longest round trip that a barrier tolerates between members.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);

/// How long a leader that is shutting down waits for its successor.
const HAND_OVER_WITHIN: Duration = Duration::from_secs(1);

/// The side of a member that has its clients.
pub trait Host: Send + Sync {
    /// The parts of a status that concern connections.
    fn load(&self) -> Status;

    /// Whether it has caught up with a leader, and takes clients.
    fn is_serving(&self) -> bool;

    fn hear(&self, turn: Turn);
}

/// One member's part in the cluster.
pub struct Replica {
    id: MemberId,
    raft: Raft,
    replicated: Arc<Replicated>,
    log: LogStore,
    snapshots: Arc<Snapshots>,
    peers: Arc<Peers>,
    deadlines: Mutex<Deadlines>,
    config: Config,
    host: Arc<dyn Host>,
    couriers: hints::Couriers,
    /// When a leader last refused this member's connection.
    last_refused: Mutex<Option<tokio::time::Instant>>,
    /// When this member first saw that the cluster had formed and was not yet open.
    formed_by: OnceLock<Moment>,
    /// The administrator's credential, once the cluster is open to clients.
    token: SetOnce<Secret>,
    clock: Arc<dyn Clock>,
    scope: Scope,
}

impl Replica {
    pub async fn start(
        config: &Config,
        Store { log, snapshots, key, replicated }: Store,
        observer: Box<dyn Observer>,
        host: Arc<dyn Host>,
        tasks: Tasks,
    ) -> Result<Arc<Self>, ServerError> {
        let id = snapshots.dir.member();
        let scope = Scope { tasks, random: config.platform.random.clone() };
        let peers = Arc::new(Peers::new(config, snapshots.clone(), log.watermarks.clone(), key)?);
        if snapshots.dir.has_served {
            peers.note_lease(*config.session_timeouts.end());
        }
        let machine = Machine::new(replicated.clone(), snapshots.clone(), observer);
        let raft = Raft::new(id, raft_config().into(), peers.clone(), log.clone(), machine);
        let raft = scope.enter(raft).await.map_err(ServerError::failed)?;

        let stored = raft.with_raft_state(|state| state.membership_state.effective().clone());
        let stored = stored.await.map_err(ServerError::failed)?;
        peers.learn_addresses(stored.nodes().map(|(member, seat)| (*member, seat)));
        let voters: BTreeSet<_> = stored.voter_ids().map(|member| member.server).collect();
        let is_known =
            |server: &&ServerId| **server == id.server || peers.address_of(**server).is_some();
        // A few may be unknown, if they were removed while this member was down.
        if !voters.is_empty() && 2 * voters.iter().filter(is_known).count() <= voters.len() {
            let (path, configured) = (config.data_dir.clone(), config.servers());
            return Err(ServerError::OtherMembers { path, stored: voters, configured });
        }
        if stored.voter_ids().eq([id]) {
            // It has nobody to wait for.
            raft.trigger().elect(false).await.map_err(ServerError::failed)?;
        }
        Ok(Arc::new(Self {
            id,
            raft,
            replicated,
            log,
            snapshots,
            peers,
            deadlines: Mutex::default(),
            config: config.clone(),
            host,
            couriers: Mutex::default(),
            last_refused: Mutex::default(),
            formed_by: OnceLock::new(),
            token: SetOnce::new(),
            clock: config.platform.clock.clone(),
            scope,
        }))
    }

    /// Plays this member's part until it fails, and says why it did.
    pub async fn run(self: Arc<Self>, peer_listener: Option<Arc<dyn Listener>>) -> io::Error {
        if let Some(listener) = peer_listener {
            self.scope.spawn(self.clone().serve_peers(listener));
        }
        // A task of its own, because it wakes for every batch.
        let replica = self.clone();
        let forwarding = self.scope.spawn(async move { replica.forward_batches().await });
        let duties = async {
            let forwarding = async { Ok(forwarding.await?) };
            let disk = async { Err::<(), _>(self.snapshots.failure.wait().await.clone().into()) };
            tokio::try_join!(
                biased;
                self.watch_raft(),
                disk,
                self.watch_for_disqualification(),
                forwarding,
                self.form(),
                self.open(),
                self.report_while_closed(),
                self.keep_roster(),
                self.keep_checkpoints(),
                self.keep_up(),
            )
        };
        let Err(error) = self.scope.enter(duties).await;
        error
    }

    /// Fails when Raft stops, which a failure of the disk or a panic makes it do.
    async fn watch_raft(&self) -> io::Result<()> {
        self.raft.watch_vote_progress().wait_until(|_| false).await.ok();
        self.raft.with_raft_state(|_| ()).await.map_err(io::Error::other)
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.snapshots.dir.cluster()
    }

    /// The bytes in the data directory, and in the log.
    pub async fn disk_use(&self) -> io::Result<(u64, u64)> {
        let dir = self.snapshots.dir.clone();
        self.snapshots.worker.run(move || Ok((dir.files.bytes()?, dir.log.bytes()?))).await?
    }

    /// `None` while this member is out of touch with a leader that has a quorum.
    pub fn role(&self) -> Option<Role> {
        if self.leadership_with_quorum().is_some() {
            return Some(
                if self.raft.metrics().borrow_watched().membership_config.nodes().count() == 1 {
                    Role::Standalone
                } else {
                    Role::Leader
                },
            );
        }
        let contact = self.raft.metrics().borrow_watched().last_leader_contact?;
        let votes = self.raft.voter_ids().any(|voter| voter == self.id);
        let role = if votes { Role::Follower } else { Role::Observer };
        (contact.elapsed() < 2 * ELECTION_TIMEOUT_MAX).then_some(role)
    }

    /// If this member leads, makes the most up-to-date member that it can reach the leader.
    pub async fn hand_over(&self) -> bool {
        let Some(successor) = self.roster().successor(|_| true) else { return false };
        self.hand_over_to(successor).await
    }

    async fn hand_over_to(&self, successor: MemberId) -> bool {
        let Some(leadership) = self.leadership_with_quorum() else { return false };
        let succeeded = self.vote_where(|vote| vote.committed && vote.leader_id > leadership);
        self.raft.trigger().transfer_leader(successor).await.is_ok()
            && tokio::time::timeout(HAND_OVER_WITHIN, succeeded).await.is_ok()
    }

    pub async fn snapshot(&self) {
        // A snapshot names its cluster. Before there is one, there is also nothing to save.
        if self.cluster().is_some() {
            // A member that has stopped reports that through `run`.
            self.raft.trigger().snapshot().await.ok();
        }
    }

    /// A leader that is cut off never steps down, so only its followers' answers can tell.
    fn leadership_with_quorum(&self) -> Option<Leadership> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let is_alone = metrics.membership_config.voter_ids().eq([self.id]);
        let is_heard =
            metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < ELECTION_TIMEOUT_MAX);
        (metrics.state == ServerState::Leader
            && (is_alone || is_heard || Bug::OldLeadersExpiry.is_planted()))
        .then_some(metrics.vote.leader_id)
    }

    /// Waits until a leader is known. Returns it, and a future that ends when that is out of date.
    async fn leader(&self) -> (Leadership, impl Future<Output = ()>) {
        let known = self.vote_where(|vote| vote.committed).await;
        (known.leader_id, async move { _ = self.vote_where(|vote| *vote != known).await })
    }

    async fn vote_where(&self, wanted: impl Fn(&Vote) -> bool + Send) -> Vote {
        let mut votes = self.raft.watch_vote_progress();
        match votes.wait_until(move |vote| vote.as_ref().is_some_and(&wanted)).await {
            Ok(Some(vote)) => vote,
            // Raft has stopped, which ends the member and every caller with it.
            _ => std::future::pending().await,
        }
    }
}

fn raft_config() -> openraft::Config {
    let millis = |duration: Duration| duration.as_millis() as u64;
    openraft::Config {
        heartbeat_interval: millis(HEARTBEAT_INTERVAL),
        election_timeout_min: millis(ELECTION_TIMEOUT_MIN),
        election_timeout_max: millis(ELECTION_TIMEOUT_MAX),
        // Without it, a member that returns from a partition deposes a healthy leader.
        enable_pre_vote: Some(true),
        // Without it, a leader that can send but not hear keeps anyone else from being elected.
        quorum_loss_probe_interval: Some(2 * millis(ELECTION_TIMEOUT_MAX)),
        // A restarted leader has forgotten which sessions it began to expire, so it needs a new term.
        enable_leader_restore: Some(false),
        broadcast_submitted_on_append: Some(true),
        backoff: Some("10ms 20ms ...100ms".into()),
        // `upkeep` decides on snapshots and purges, by bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX / 2,
        ..openraft::Config::default()
    }
}
