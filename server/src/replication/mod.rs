//! Puts `raft` and `cluster` together for the service.

mod backup;
mod catch_up;
mod cluster_status;
mod credential;
mod orders;
mod peer_port;
mod readiness;
mod state_hash;
mod status;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;

use paddock_platform::{Listener, Tasks};
use paddock_proto::admin::{ClusterStatus, Order, Refusal, Role, Status};
use paddock_proto::{ClusterId, SessionId};
use parking_lot::Mutex;

use crate::cluster::{Duties, LeaseWait, Parts, Unconfirmed};
pub use crate::raft::{ApplyListener as Observer, HandOffHint as Turn, Linger as Haste};
use crate::raft::{Files, MemberInfo, Membership};
pub use crate::raft::{Replicated, Store, Workers};
use crate::storage::{MemberId, OpenFile};
use crate::{Config, ServerError, ServerId};

#[allow(non_upper_case_globals)]
impl Haste {
    pub const Now: Self = Self::Never;
    pub const Soon: Self = Self::Briefly;
}

impl Membership {
    pub fn seats(&self) -> impl Iterator<Item = (MemberId, &MemberInfo)> {
        self.members.iter().map(|(id, info)| (*id, info))
    }
}

pub trait Host: Send + Sync {
    fn load(&self) -> Status;
    fn is_serving(&self) -> bool;
    fn hear(&self, turn: Turn);
}

pub struct Replica {
    parts: Parts,
    duties: Mutex<Option<Duties>>,
    files: Files,
    readiness: Arc<readiness::Readiness>,
    port: Arc<peer_port::PeerPort>,
    survey: cluster_status::ClusterSurvey,
    backups: backup::Backups,
    credential: credential::AdminCredential,
}

impl Replica {
    pub async fn start(
        config: &Config,
        store: Store,
        listener: Box<dyn Observer>,
        host: Arc<dyn Host>,
        tasks: Tasks,
    ) -> Result<Arc<Self>, ServerError> {
        let parts = Parts::start(config, &store, listener, tasks).await?;
        let Store { files, replicated, .. } = &store;
        let Parts { node, peers, read_index, initialisation, .. } = &parts;
        let readiness = Arc::new(readiness::Readiness {
            node: node.clone(),
            replicated: replicated.clone(),
            initialisation: initialisation.clone(),
            host: host.clone(),
        });
        let own_status = Arc::new(status::OwnStatus {
            node: node.clone(),
            replicated: replicated.clone(),
            readiness: readiness.clone(),
            host: host.clone(),
            configured_max_tree_bytes: config.max_tree_bytes,
        });
        let state_hashes = Arc::new(state_hash::StateHashes {
            own_id: node.id(),
            replicated: replicated.clone(),
            peers: peers.clone(),
            files: files.clone(),
            random: config.platform.random.clone(),
        });
        let orders = Arc::new(orders::Orders {
            node: node.clone(),
            replicated: replicated.clone(),
            read_index: read_index.clone(),
            peers: peers.clone(),
            dir: files.dir.clone(),
            has_peer_port: config.peer_address().is_some(),
        });
        Ok(Arc::new(Self {
            duties: Some(Duties::new(config, &store, &parts)).into(),
            files: files.clone(),
            readiness,
            survey: cluster_status::ClusterSurvey::new(
                node.clone(),
                peers.clone(),
                own_status.clone(),
                state_hashes.clone(),
            ),
            backups: backup::Backups {
                read_index: read_index.clone(),
                replicated: replicated.clone(),
                files: files.clone(),
                clock: config.platform.clock.clone(),
                max_session_timeout: *config.session_timeouts.end(),
            },
            credential: credential::AdminCredential {
                configured: config.admin_token.clone(),
                initialisation: initialisation.clone(),
            },
            port: Arc::new(peer_port::PeerPort {
                handshake: parts.handshake.clone(),
                raft: parts.inbound.clone(),
                read_index: read_index.clone(),
                host,
                own_status,
                state_hashes,
                orders,
                scope: parts.scope.clone(),
            }),
            parts,
        }))
    }

    pub async fn run(self: Arc<Self>, listener: Option<Arc<dyn Listener>>) -> io::Error {
        if let Some(listener) = listener {
            self.parts.scope.spawn(self.port.clone().serve(listener));
        }
        let duties = self.duties.lock().take().expect("a member runs once");
        duties.run().await
    }
    pub fn cluster(&self) -> Option<ClusterId> {
        self.files.dir.cluster()
    }
    pub async fn disk_use(&self) -> io::Result<(u64, u64)> {
        self.files.disk_use().await.map(|used| (used.data_bytes, used.log_bytes))
    }
    pub fn role(&self) -> Option<Role> {
        self.parts.node.role()
    }
    pub async fn hand_over(&self) -> bool {
        self.parts.node.transfer_leadership().await
    }
    pub async fn snapshot(&self) {
        // A snapshot names its cluster. Before there is one, there is also nothing to save.
        if self.cluster().is_some() {
            self.parts.node.take_snapshot().await.ok();
        }
    }
    pub fn roster(&self) -> Membership {
        self.parts.node.membership()
    }
    pub fn status(&self) -> Status {
        self.port.own_status.read()
    }
    pub async fn cluster_status(&self, compares_hashes: bool) -> ClusterStatus {
        self.survey.status(compares_hashes).await
    }
    pub fn closed(&self) -> Option<LeaseWait> {
        self.parts.initialisation.lease_wait()
    }
    pub async fn manage(&self, order: Order) -> Result<(), Refusal> {
        self.port.orders.submit(order).await
    }
    pub fn is_open(&self) -> bool {
        self.parts.initialisation.is_done()
    }
    pub async fn opened(&self) {
        self.parts.initialisation.until_done().await;
    }
    pub async fn until_ready(&self) {
        self.readiness.until_ready().await;
    }
    pub fn readiness(&self) -> Result<(), readiness::Unready> {
        self.readiness.check()
    }
    pub fn send_turn(&self, server: ServerId, turn: Turn) {
        self.parts.hints.send(server, turn);
    }
    pub async fn read_chunk(&self, file: &OpenFile, offset: u64) -> io::Result<Vec<u8>> {
        self.files.read_chunk(file, offset).await
    }
    pub fn is_admin_token(&self, shown: &str) -> bool {
        self.credential.matches(shown)
    }
    pub async fn close(&self) -> io::Result<()> {
        self.parts.checkpoints.note_clean_stop().await
    }
    pub async fn catch_up(&self) -> Result<(), Refusal> {
        catch_up::catch_up(&self.parts.read_index).await
    }
    pub async fn barrier(&self, alive: Vec<SessionId>) -> Unconfirmed {
        self.parts.read_index.run(&alive).await
    }
    pub async fn backup(&self) -> Result<(OpenFile, u64), Refusal> {
        self.backups.take().await
    }
}
