//! One member, as its host sees it. [`start`] puts its [`layers`] together and starts their tasks,
//! on its [`threads`].

mod layers;
mod start;
mod threads;

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use paddock_client::{Client, ClientBuilder, Error};
use paddock_proto::admin::{ClusterStatus, Order, Refusal, Status};
use paddock_proto::{SessionId, Zxid};
use tokio::sync::SetOnce;

use crate::cluster::Checkpoints;
use crate::cluster::membership::voters_difference;
use crate::embedded::EmbeddedClients;
use crate::listeners::{Listeners, check_exposure};
use crate::raft::{RaftNode, Replicated, Scope, Workers};
use crate::state::Command;
use crate::storage::DataDir;
use crate::{Config, ServerError};
use layers::AdminParts;
pub use threads::WorkerThreads;

/// One member of a cluster, running inside this process.
///
/// ```
/// # use paddock_server::{Config, Server};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let data_dir = tempfile::tempdir()?;
/// let server = Server::start(Config::new(data_dir.path()).without_client_port()).await?;
/// let client = server.client().await?;
/// client.put("/greeting", "hello").await?;
/// client.close().await?;
/// server.shutdown().await;
/// # Ok(())
/// # }
/// ```
///
/// Dropping it stops the member as a crash would, which loses nothing that was acknowledged. Its
/// data directory is then free a moment later, so call [`Server::shutdown`] before a restart.
#[must_use = "dropping a server stops it"]
pub struct Server {
    address: Option<SocketAddr>,
    http_address: Option<SocketAddr>,
    node: Arc<RaftNode>,
    replicated: Arc<Replicated>,
    dir: Arc<DataDir>,
    checkpoints: Arc<Checkpoints>,
    admin: AdminParts,
    embedded_clients: Arc<EmbeddedClients>,
    is_single: bool,
    #[cfg(test)]
    pub(crate) peer_port: Arc<crate::peer_port::PeerPort>,
    /// Why the member stopped by itself, once it has.
    failure: Arc<SetOnce<ServerError>>,
    resources: Resources,
}

/// The member's tasks and threads, which must not outlive it.
struct Resources {
    scope: Scope,
    io_threads: Workers,
    worker_threads: WorkerThreads,
}

impl Resources {
    async fn release(&mut self) {
        self.scope.tasks.stop().await;
        self.io_threads.stop().await;
        self.worker_threads.stop().await;
    }
}

impl Drop for Resources {
    fn drop(&mut self) {
        self.scope.tasks.abort();
    }
}

impl Server {
    /// Binds the ports and loads the data. It does not wait for the other members.
    ///
    /// # Errors
    /// If the configuration is inconsistent, a port is taken, or the data directory is in use,
    /// damaged or another member's. No stored data is lost then. Also if tokio's clock is paused,
    /// unless the member is [in memory](Config::in_memory).
    pub async fn start(config: Config) -> Result<Self, ServerError> {
        config.validate()?;
        let mut threads = WorkerThreads::start(&config)?;
        let starting = async {
            let listeners = threads.run(Box::pin(Listeners::bind(config.clone()))).await?;
            Self::start_on(&threads, listeners, &config).await
        };
        match starting.await {
            Ok(mut server) => {
                server.resources.worker_threads = threads;
                Ok(server)
            }
            Err(error) => {
                threads.stop().await;
                Err(error)
            }
        }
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

    /// Connects a client to this member through memory, with the default settings. It waits for up
    /// to 10 s until the member serves.
    ///
    /// The client has a session and all the guarantees of any other. If this member stops or is cut
    /// off, the client moves to another, through the port for members. The client of a single server
    /// ends with the server instead, and its locks are free as soon as the server starts again.
    ///
    /// # Errors
    /// If the member fails first, or does not serve in time.
    ///
    /// # Cancel safety
    /// If this future is dropped after a session was opened, that session expires unused.
    pub async fn client(&self) -> Result<Client, ServerError> {
        self.client_with(Client::builder()).await
    }

    /// Does what [`Server::client`] does, with the builder's settings other than TLS and platform.
    ///
    /// # Errors
    /// If the member fails first, or does not serve within the builder's connect timeout.
    pub async fn client_with(&self, builder: ClientBuilder) -> Result<Client, ServerError> {
        let client = tokio::select! {
            biased;
            _ = self.failure.wait() => return Err(self.failed().await),
            client = self.embedded_clients.connect(builder) => client,
        };
        // The member knows better than the client what is in the way.
        let explain = |error| match self.admin.readiness.check() {
            Err(reason) => Error::Unreachable(format!("the member is not ready: {reason}")),
            Ok(()) => error,
        };
        let client = client.map_err(explain)?;
        if self.is_single {
            self.embedded_clients.end_with_member(&client, self.dir.clone());
        }
        Ok(client)
    }

    /// Waits until this member serves clients and, unless it is an observer, has its vote. The next
    /// member may then be stopped. Cancel safe.
    ///
    /// # Errors
    /// If the member fails first.
    pub async fn ready(&self) -> Result<(), ServerError> {
        tokio::select! {
            biased;
            _ = self.failure.wait() => Err(self.failed().await),
            () = self.admin.readiness.until_ready() => Ok(()),
        }
    }

    /// Waits until the member stops by itself, as it does when its disk fails. By then it has
    /// closed its ports, so its clients move to the other members. Cancel safe.
    ///
    /// A cause in its files is a [`ServerError::Storage`], for which see also
    /// [`ServerError::is_disk_full`]. Any other is a [`ServerError::Failed`].
    pub async fn failed(&self) -> ServerError {
        let failure = self.failure.wait().await;
        self.resources.scope.tasks.stop().await;
        failure.clone()
    }

    /// The address at which a client on this machine reaches this member. It is empty if the member
    /// has no client port.
    pub fn connect_string(&self) -> String {
        self.address.map(|address| address.to_string()).unwrap_or_default()
    }

    /// Where a browser on this machine finds the dashboard, if the member has an HTTP port.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }

    /// What this member holds now.
    pub fn status(&self) -> Status {
        let mut status = self.admin.own_status.read();
        if let Some(failure) = self.failure.get() {
            status.role = None;
            status.unready = Some(failure.to_string());
        }
        status
    }

    /// Asks every member for its status. Cancel safe.
    pub async fn members(&self) -> ClusterStatus {
        let compares_hashes = false;
        let survey = self.admin.survey.clone();
        self.run(async move { survey.status(compares_hashes).await }).await
    }

    /// Changes the cluster's members or its leader. If it is dropped, the change may still be made.
    ///
    /// # Errors
    /// If there is no quorum, or there would be none afterwards.
    pub async fn manage(&self, order: Order) -> Result<(), Refusal> {
        let orders = self.admin.orders.clone();
        self.run(async move { orders.submit(order).await }).await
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
            let node = self.node.clone();
            self.run(async move { node.take_snapshot().await.ok() }).await;
        }
    }

    /// If this member leads, transfers leadership to the most up-to-date other member. It waits
    /// for that member to take over, and returns whether it has. The wait is at most a second,
    /// unless the cluster's disks or links are slow.
    pub async fn hand_over(&self) -> bool {
        let node = self.node.clone();
        self.run(async move { node.transfer_leadership().await }).await
    }

    /// Transfers leadership to another member if this one has it, and then stops. No task or thread
    /// is left when it returns, and the data directory is free.
    pub async fn shutdown(self) {
        self.hand_over().await;
        self.close().await;
    }

    /// Stops cleanly, but without a word to the other members.
    pub(crate) async fn close(self) {
        self.resources.scope.tasks.stop().await;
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

    /// Runs a call on the member's own threads.
    fn run<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        call: F,
    ) -> BoxFuture<'_, T> {
        let Resources { scope, worker_threads, .. } = &self.resources;
        Box::pin(worker_threads.run(Box::pin(scope.enter(call))))
    }

    pub(crate) fn propose_expiry(&self, session: SessionId) {
        self.replicated.proposer.submit(&Command::ExpireSession(session));
    }

    pub(crate) fn has_session(&self, session: SessionId) -> bool {
        self.replicated.state.read().session(session).is_some()
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}
