//! Starts Raft, gives each duty what it uses, and runs them all.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use super::bootstrap::Bootstrap;
use super::checkpoints::Checkpoints;
use super::closes::Closes;
use super::compaction::Compaction;
use super::hints::HintSender;
use super::idle_times::IdleTimeSender;
use super::initialisation::Initialisation;
use super::leader::LeaderDuties;
use super::membership::{Reconciler, check_stored_voters};
use super::read_index::ReadIndex;
use super::reaper::Reaper;
use super::rollback::RollbackCheck;
use super::tick::Ticker;
use crate::raft::{
    ApplyListener, Elections, FailOver, Forwarder, Handshake, Inbound, Peers, Prober, RaftNode,
    Scope, Store,
};
use crate::storage::DataDir;
use crate::{Config, ServerError};

/// The parts that the layers above are built from. Nothing but their construction holds all of
/// this.
pub struct Parts {
    pub node: Arc<RaftNode>,
    pub handshake: Arc<Handshake>,
    pub peers: Arc<Peers>,
    pub inbound: Inbound,
    pub read_index: Arc<ReadIndex>,
    pub initialisation: Arc<Initialisation>,
    pub hints: Arc<HintSender>,
    pub checkpoints: Arc<Checkpoints>,
    pub closes: Arc<Closes>,
    pub scope: Scope,
}

impl Parts {
    /// Starts Raft on the stored data. The member talks to no other one until [`Duties::run`].
    pub async fn start(
        config: &Config,
        store: &Store,
        listener: Box<dyn ApplyListener>,
        scope: Scope,
    ) -> Result<Self, ServerError> {
        let Store { files, log, snapshots, replicated, .. } = store;
        let clock = &config.platform.clock;
        let stopped = |error| ServerError::stopped(&files.dir, error);
        let handshake = Arc::new(Handshake::new(config, store).await?);
        let peers = Arc::new(Peers::new(handshake.clone(), files.clone(), log.timing.clone()));
        let session_tracker = Arc::default();
        let sender = Box::new(IdleTimeSender {
            session_tracker: Arc::clone(&session_tracker),
            peers: peers.clone(),
            clock: clock.clone(),
        });
        let node = RaftNode::start(store, peers.clone(), listener, sender, clock.clone(), &scope);
        let node = Arc::new(node.await.map_err(stopped)?);

        let stored = node.stored_membership().await.map_err(stopped)?;
        peers.addresses.learn_membership(&stored.members);
        check_stored_voters(config, &stored, &peers.addresses)?;
        // The only voter has nobody to wait for.
        if stored.voters() == [node.id()].into() {
            node.campaign().await.map_err(stopped)?;
        }

        Ok(Self {
            inbound: Inbound {
                node: node.clone(),
                elections: Arc::new(Elections { node: node.clone(), random: scope.random.clone() }),
                replicated: replicated.clone(),
                log: log.clone(),
                snapshots: snapshots.clone(),
                peers: peers.clone(),
                rollback_guard: handshake.rollback_guard.clone(),
            },
            closes: Arc::new(Closes::new(
                node.clone(),
                replicated.clone(),
                peers.clone(),
                Arc::clone(&session_tracker),
            )),
            read_index: Arc::new(ReadIndex {
                node: node.clone(),
                replicated: replicated.clone(),
                peers: peers.clone(),
                rollback_guard: handshake.rollback_guard.clone(),
                session_tracker,
                clock: clock.clone(),
            }),
            initialisation: Arc::new(Initialisation::new(
                config,
                node.clone(),
                replicated.clone(),
                handshake.reports.clone(),
                files.clone(),
            )),
            hints: Arc::new(HintSender::new(node.clone(), peers.clone(), scope.clone())),
            checkpoints: Arc::new(Checkpoints {
                node: node.clone(),
                log: log.clone(),
                files: files.clone(),
            }),
            node,
            handshake,
            peers,
            scope,
        })
    }
}

/// Everything that a member does without being asked.
pub struct Duties {
    node: Arc<RaftNode>,
    dir: Arc<DataDir>,
    rollback_check: RollbackCheck,
    forwarder: Forwarder,
    prober: Prober,
    elections: Arc<Elections>,
    bootstrap: Bootstrap,
    initialisation: Arc<Initialisation>,
    reconciler: Reconciler,
    checkpoints: Arc<Checkpoints>,
    closes: Arc<Closes>,
    pub(super) ticker: Ticker,
    scope: Scope,
}

impl Duties {
    pub fn new(config: &Config, store: &Store, parts: &Parts) -> Self {
        let Store { files, log, snapshots, replicated, .. } = store;
        let Parts { node, handshake, peers, initialisation, .. } = parts;
        Self {
            node: node.clone(),
            dir: files.dir.clone(),
            rollback_check: RollbackCheck {
                node: node.clone(),
                peers: peers.clone(),
                guard: handshake.rollback_guard.clone(),
                files: files.clone(),
                configured_servers: config.servers(),
            },
            forwarder: Forwarder {
                node: node.clone(),
                replicated: replicated.clone(),
                peers: peers.clone(),
                fail_over: FailOver {
                    node: node.clone(),
                    elections: parts.inbound.elections.clone(),
                    peers: peers.clone(),
                    scope: parts.scope.clone(),
                },
            },
            prober: Prober { node: node.clone(), peers: peers.clone(), scope: parts.scope.clone() },
            elections: parts.inbound.elections.clone(),
            bootstrap: Bootstrap {
                node: node.clone(),
                log: log.clone(),
                snapshots: snapshots.clone(),
                handshake: handshake.clone(),
                peers: peers.clone(),
                random: config.platform.random.clone(),
            },
            initialisation: initialisation.clone(),
            reconciler: Reconciler {
                node: node.clone(),
                replicated: replicated.clone(),
                peers: peers.clone(),
                dir: files.dir.clone(),
                configured_servers: config.servers(),
                configured_observers: config.observers.clone(),
            },
            checkpoints: parts.checkpoints.clone(),
            closes: parts.closes.clone(),
            ticker: Ticker {
                compaction: Compaction {
                    node: node.clone(),
                    replicated: replicated.clone(),
                    log: log.clone(),
                    snapshots: snapshots.clone(),
                    peers: peers.clone(),
                    min_bytes_between_snapshots: config.snapshot_after_bytes,
                    next_purge: None,
                    first_kept: 0,
                },
                leader_duties: LeaderDuties {
                    node: node.clone(),
                    replicated: replicated.clone(),
                    session_tracker: parts.read_index.session_tracker.clone(),
                    reaper: Reaper::default(),
                    initialisation: initialisation.clone(),
                    addresses: handshake.addresses.clone(),
                    reports: handshake.reports.clone(),
                    clock: config.platform.clock.clone(),
                    last_proposal: None,
                },
                replicated: replicated.clone(),
                snapshots: snapshots.clone(),
            },
            scope: parts.scope.clone(),
        }
    }

    /// Runs the duties until one of them fails, and returns the failure. The member must then stop.
    pub async fn run(self) -> ServerError {
        // The forwarder has a task of its own, because it wakes for every batch.
        let forwarding = self.scope.spawn(self.forwarder.run());
        let forwarding = async { Ok::<Infallible, io::Error>(forwarding.await?) };
        let all = async {
            tokio::try_join!(
                biased;
                self.node.until_stopped(),
                until_fatal_error(&self.dir),
                self.rollback_check.run(),
                forwarding,
                self.elections.run(),
                self.prober.run(),
                self.bootstrap.run(),
                self.initialisation.run(),
                self.reconciler.run(),
                self.checkpoints.run(),
                self.closes.run(),
                self.ticker.run(),
            )
        };
        let Err(error) = self.scope.enter(all).await;
        ServerError::stopped(&self.dir, error)
    }
}

async fn until_fatal_error(dir: &DataDir) -> io::Result<Infallible> {
    Err(dir.fatal_error.wait().await.clone().into())
}
