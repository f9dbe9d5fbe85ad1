//! One member: this module puts its layers together, starts their tasks, and stops them.

mod layers;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use paddock_platform::Tasks;
use paddock_proto::admin::{ClusterStatus, Order, Refusal, Status};
use paddock_proto::{SessionId, Zxid};
use tokio::sync::SetOnce;

use crate::cluster::Checkpoints;
use crate::cluster::membership::voters_difference;
use crate::listeners::{Listeners, check_exposure, local_address};
use crate::raft::{RaftNode, Replicated, Workers};
use crate::state::Command;
use crate::storage::DataDir;
use crate::{Config, ServerError};
use layers::{AdminParts, Layers};

/// One member of a cluster, running inside this process.
///
/// ```
/// # use paddock_server::{Config, Server};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let data_dir = tempfile::tempdir()?;
/// let server = Server::start(Config::new(data_dir.path()).client_address("127.0.0.1:0")).await?;
/// server.ready().await?;
/// println!("connect to {}", server.connect_string());
/// server.shutdown().await;
/// # Ok(())
/// # }
/// ```
///
/// Dropping it stops the member as a crash would, which loses nothing that was acknowledged. Its
/// data directory is then free a moment later, so call [`Server::shutdown`] before a restart.
#[must_use = "dropping a server stops it"]
pub struct Server {
    address: SocketAddr,
    http_address: Option<SocketAddr>,
    node: Arc<RaftNode>,
    replicated: Arc<Replicated>,
    dir: Arc<DataDir>,
    checkpoints: Arc<Checkpoints>,
    admin: AdminParts,
    #[cfg(test)]
    pub(crate) peer_port: Arc<crate::peer_port::PeerPort>,
    /// Why the member stopped by itself, once it has.
    failure: Arc<SetOnce<ServerError>>,
    resources: Resources,
}

/// The member's tasks and I/O threads, which must not outlive it.
struct Resources {
    tasks: Tasks,
    workers: Workers,
}

impl Resources {
    async fn release(&self) {
        self.tasks.stop().await;
        self.workers.stop().await;
    }
}

impl Drop for Resources {
    fn drop(&mut self) {
        self.tasks.abort();
    }
}

impl Server {
    /// Binds the ports and loads the data. It does not wait for the other members.
    ///
    /// # Errors
    /// If the configuration is inconsistent, a port is taken, or the data directory is in use,
    /// damaged or another member's. No stored data is lost then.
    pub async fn start(config: Config) -> Result<Self, ServerError> {
        config.validate()?;
        Self::start_on(Listeners::bind(&config).await?, &config).await
    }

    /// Checks what can be checked without a port or a lock, so that it works beside a running
    /// server. It writes nothing.
    ///
    /// # Errors
    /// If the configuration is inconsistent or unsafe, or the data directory is ZooKeeper's or
    /// another member's.
    pub async fn check(config: &Config) -> Result<(), ServerError> {
        config.validate()?;
        check_exposure(config).await?;
        Ok(DataDir::inspect(config).await?)
    }

    /// What would not stop a start, but needs putting right: a list of servers that differs from
    /// the voters as the member last knew them. It reads one small file, on the calling thread.
    pub fn warnings(config: &Config) -> Vec<String> {
        let voters = DataDir::noted_voters(config);
        Vec::from_iter(voters.and_then(|voters| voters_difference(config, &voters)))
    }

    /// Starts a member on ports that are bound already.
    pub(crate) async fn start_on(
        listeners: Listeners,
        config: &Config,
    ) -> Result<Self, ServerError> {
        let tls = config.client_acceptor()?;
        let resources =
            Resources { tasks: config.platform.tasks(), workers: Workers::start(config)? };
        let tasks = &resources.tasks;
        let loading = Layers::load(config, listeners.clients.address(), &resources.workers, tasks);
        let layers = match boxed(loading).await {
            Ok(layers) => layers,
            Err(error) => {
                resources.release().await;
                return Err(error);
            }
        };
        let address = local_address(&listeners.clients);
        let http_address = listeners.http.as_ref().map(local_address);
        let Layers { store, cluster, service, admin, .. } = &layers;

        tasks.spawn(service.throttle.clone().run());
        tasks.spawn(service.watch_chores());
        tasks.spawn(service.buffers.clone().run());
        let rounds = service.rounds.clone();
        tasks.spawn(rounds.run(cluster.read_index.clone(), cluster.initialisation.clone()));
        tasks.spawn(admin.own_status.problems.clone().run());
        let client_port = Arc::new(layers.client_port());
        tasks.spawn(client_port.clone().serve(listeners.clients, tls, tasks.clone()));
        if let Some(listener) = listeners.plain_clients {
            tasks.spawn(client_port.serve(listener, None, tasks.clone()));
        }
        if let Some(listener) = listeners.http {
            tasks.spawn(layers.http_port().serve(listener, tasks.clone()));
        }
        let peer_port = Arc::new(layers.peer_port());
        if let Some(listener) = listeners.peers {
            tasks.spawn(peer_port.clone().serve(listener));
        }
        let failure = Arc::new(SetOnce::new());
        tasks.spawn(stop_on_failure(layers.duties().run(), tasks.clone(), failure.clone()));

        Ok(Self {
            address,
            http_address,
            node: cluster.node.clone(),
            replicated: store.replicated.clone(),
            dir: store.files.dir.clone(),
            checkpoints: cluster.checkpoints.clone(),
            admin: admin.clone(),
            #[cfg(test)]
            peer_port,
            failure,
            resources,
        })
    }

    /// Waits until this member serves clients and, unless it is an observer, has its vote. The next
    /// member may then be stopped. Cancel safe.
    ///
    /// # Errors
    /// If the member fails first.
    pub async fn ready(&self) -> Result<(), ServerError> {
        tokio::select! {
            biased;
            error = self.failed() => Err(error),
            () = self.admin.readiness.until_ready() => Ok(()),
        }
    }

    /// Waits until the member stops by itself, as it does when its disk fails. By then it has
    /// closed its ports, so its clients move to the other members. Cancel safe.
    pub async fn failed(&self) -> ServerError {
        self.failure.wait().await.clone()
    }

    /// The address at which a client on this machine reaches this member.
    pub fn connect_string(&self) -> String {
        self.address.to_string()
    }

    /// Where a browser on this machine finds the dashboard, if the member has an HTTP port.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }

    /// What this member holds now.
    pub fn status(&self) -> Status {
        let status = self.admin.own_status.read();
        match self.failure.get() {
            Some(failure) => Status { role: None, unready: Some(failure.to_string()), ..status },
            None => status,
        }
    }

    /// Asks every member for its status. Cancel safe.
    pub async fn members(&self) -> ClusterStatus {
        let compares_hashes = false;
        boxed(self.admin.survey.status(compares_hashes)).await
    }

    /// Changes the cluster's members or its leader. If it is dropped, the change may still be made.
    ///
    /// # Errors
    /// If there is no quorum, or there would be none afterwards.
    pub async fn manage(&self, order: Order) -> Result<(), Refusal> {
        boxed(self.admin.orders.submit(order)).await
    }

    /// A hash of all replicated state, and the zxid at which it was taken. Members at the same zxid
    /// have the same hash. It takes time in proportion to the tree, on the calling thread.
    pub fn digest(&self) -> (Zxid, u64) {
        let snapshot = self.replicated.state.read().snapshot();
        (snapshot.zxid(), snapshot.state_hash())
    }

    /// Starts a snapshot now, instead of when the log has grown.
    pub async fn snapshot(&self) {
        // A snapshot names its cluster. Before there is one, there is also nothing to save.
        if self.dir.cluster().is_some() {
            // A member that has stopped reports that through `failed`.
            self.node.take_snapshot().await.ok();
        }
    }

    /// If this member leads, transfers leadership to the most up-to-date other member. It waits
    /// for that member to take over, and returns whether it has. The wait is at most a second,
    /// unless the cluster's disks or links are slow.
    pub async fn hand_over(&self) -> bool {
        self.node.transfer_leadership().await
    }

    /// Transfers leadership to another member if this one has it, and then stops. No task or thread
    /// is left when it returns, and the data directory is free.
    pub async fn shutdown(self) {
        self.hand_over().await;
        self.close().await;
    }

    /// Stops cleanly, but without a word to the other members.
    pub(crate) async fn close(self) {
        self.resources.tasks.stop().await;
        if !self.failure.initialized()
            && let Err(error) = self.checkpoints.note_clean_stop().await
        {
            tracing::warn!("the next start will take this stop for a crash: {error}");
        }
        self.halt().await;
    }

    /// Stops as a crash would.
    pub(crate) async fn halt(self) {
        self.into_resources().release().await;
    }

    /// Lets go of everything else, while the I/O threads are still there to close its files.
    fn into_resources(self) -> Resources {
        self.resources
    }

    pub(crate) fn propose_expiry(&self, session: SessionId) {
        self.replicated.proposer.submit(&Command::ExpireSession(session));
    }

    pub(crate) fn has_session(&self, session: SessionId) -> bool {
        self.replicated.state.read().session(session).is_some()
    }
}

/// Hides the type of a deeply nested future, which could otherwise take a caller's crate past
/// rustc's recursion limit.
fn boxed<'a, T>(future: impl Future<Output = T> + Send + 'a) -> BoxFuture<'a, T> {
    Box::pin(future)
}

/// Waits for the error that ends `running`, and then stops all of the member's tasks. That closes
/// its ports, so that clients move to other members.
async fn stop_on_failure(
    running: impl Future<Output = io::Error>,
    tasks: Tasks,
    failure: Arc<SetOnce<ServerError>>,
) {
    let error = ServerError::failed(running.await);
    tracing::error!("{error}");
    tasks.abort();
    failure.set(error).expect("a member fails only once");
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}
