//! Builds a member's layers from the bottom up, and gives each part what it uses.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::admin::{
    AdminCredential, Backups, ClusterSurvey, Operators, Orders, OwnStatus, Problems, Readiness,
    StateHashes, Words,
};
use crate::client_port::ClientPort;
use crate::cluster::{self, Duties};
use crate::embedded::{EmbeddedClients, OldSessions};
#[cfg(feature = "http")]
use crate::http::{Dashboard, HttpPort, Metrics};
use crate::peer_port::{MAX_TUNNELS, PeerPort};
use crate::raft::{Scope, Store, Workers};
use crate::service::Service;
use crate::{Config, ServerError};

/// A member that has loaded its data, and does not serve anyone yet.
pub struct Layers {
    /// The configuration, with the client port that was really bound.
    config: Arc<Config>,
    pub store: Store,
    pub cluster: cluster::Parts,
    pub service: Service,
    pub admin: AdminParts,
}

/// The parts of `admin` that several ports share.
#[derive(Clone)]
pub struct AdminParts {
    pub readiness: Arc<Readiness>,
    pub own_status: Arc<OwnStatus>,
    pub survey: Arc<ClusterSurvey>,
    pub orders: Arc<Orders>,
    state_hashes: Arc<StateHashes>,
}

impl Layers {
    pub async fn load(
        config: &Config,
        client_address: Option<SocketAddr>,
        workers: &Workers,
        scope: Scope,
    ) -> Result<Self, ServerError> {
        let store = Store::open(config, workers).await?;
        let client_address = client_address.map(|address| address.to_string());
        let config = Arc::new(Config { client_address, ..config.clone() });
        // The service is made before Raft starts, since it must hear the first entry that is
        // applied.
        let service = Service::new(config.clone(), store.replicated.clone());
        let listener = Box::new(service.dispatcher());
        let cluster = cluster::Parts::start(&config, &store, listener, scope).await?;
        let admin = AdminParts::new(&config, &store, &cluster, &service);
        Ok(Self { config, store, cluster, service, admin })
    }

    pub fn duties(&self) -> Duties {
        Duties::new(&self.config, &self.store, &self.cluster)
    }

    pub fn client_port(&self) -> ClientPort {
        let Self { config, store, cluster, service, admin } = self;
        let operators = Operators {
            replicated: store.replicated.clone(),
            read_index: cluster.read_index.clone(),
            initialisation: cluster.initialisation.clone(),
            credential: AdminCredential {
                configured: config.admin_token.clone(),
                initialisation: cluster.initialisation.clone(),
            },
            survey: admin.survey.clone(),
            orders: admin.orders.clone(),
            backups: Backups::new(config, store, cluster.read_index.clone()),
            throttle: service.throttle.clone(),
            requires_certificate: config.requires_certificate,
        };
        let words = Words {
            config: config.clone(),
            replicated: store.replicated.clone(),
            node: cluster.node.clone(),
            initialisation: cluster.initialisation.clone(),
            own_status: admin.own_status.clone(),
            files: store.files.clone(),
            monitor: service.monitor(),
            started: config.platform.clock.now(),
        };
        let handshakes =
            service.handshakes(cluster.initialisation.clone(), store.files.dir.clone());
        let driver = service.driver(cluster.hints.clone(), cluster.closes.clone());
        ClientPort::new(config, handshakes, driver, operators, words, cluster.scope.clone())
    }

    /// Starts the task that opens the member to them.
    pub fn embedded_clients(&self, client_port: Arc<ClientPort>) -> EmbeddedClients {
        let Self { config, store, cluster, service, .. } = self;
        EmbeddedClients::start(
            client_port,
            OldSessions {
                server: config.id,
                replicated: store.replicated.clone(),
                closes: cluster.closes.clone(),
                rounds: service.rounds.clone(),
            },
            cluster.handshake.tunnels(config),
            cluster.scope.tasks.clone(),
            config.platform.clone(),
        )
    }

    pub fn peer_port(&self, client_port: Arc<ClientPort>) -> PeerPort {
        let Self { cluster, service, admin, .. } = self;
        PeerPort {
            handshake: cluster.handshake.clone(),
            raft: cluster.inbound.clone(),
            read_index: cluster.read_index.clone(),
            hand_offs: service.hand_offs.clone(),
            own_status: admin.own_status.clone(),
            state_hashes: admin.state_hashes.clone(),
            orders: admin.orders.clone(),
            client_port,
            tunnel_slots: Semaphore::new(MAX_TUNNELS),
            scope: cluster.scope.clone(),
        }
    }

    #[cfg(feature = "http")]
    pub fn http_port(&self) -> HttpPort {
        let Self { config, store, cluster, service, admin } = self;
        HttpPort {
            readiness: admin.readiness.clone(),
            metrics: Metrics {
                own_status: admin.own_status.clone(),
                node: cluster.node.clone(),
                replicated: store.replicated.clone(),
            },
            dashboard: Dashboard {
                config: config.clone(),
                replicated: store.replicated.clone(),
                survey: admin.survey.clone(),
                throttle: service.throttle.clone(),
            },
        }
    }
}

impl AdminParts {
    fn new(config: &Config, store: &Store, cluster: &cluster::Parts, service: &Service) -> Self {
        let Store { files, replicated, .. } = store;
        let cluster::Parts { node, peers, .. } = cluster;
        let readiness = Arc::new(Readiness {
            node: node.clone(),
            replicated: replicated.clone(),
            initialisation: cluster.initialisation.clone(),
            rounds: service.rounds.clone(),
        });
        let own_status = Arc::new(OwnStatus {
            node: node.clone(),
            replicated: replicated.clone(),
            readiness: readiness.clone(),
            problems: Arc::new(Problems::new(config, node.clone(), files.clone())),
            monitor: service.monitor(),
            configured_max_tree_bytes: config.max_tree_bytes,
        });
        let state_hashes = Arc::new(StateHashes {
            own_id: node.id(),
            replicated: replicated.clone(),
            peers: peers.clone(),
            files: files.clone(),
            random: config.platform.random.clone(),
        });
        let survey = ClusterSurvey::new(
            node.clone(),
            peers.clone(),
            own_status.clone(),
            state_hashes.clone(),
        );
        let orders = Orders {
            node: node.clone(),
            replicated: replicated.clone(),
            read_index: cluster.read_index.clone(),
            peers: peers.clone(),
            dir: files.dir.clone(),
            has_peer_port: !config.is_single(),
        };
        Self {
            readiness,
            own_status,
            survey: Arc::new(survey),
            orders: Arc::new(orders),
            state_hashes,
        }
    }
}
