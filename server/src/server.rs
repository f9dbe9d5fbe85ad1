//! One member: its layers put together, started and stopped.

use std::net::SocketAddr;
use std::sync::Arc;

use paddock_platform::Tasks;
use paddock_proto::admin::{ClusterStatus, Order, Refusal, Status};
use paddock_proto::{SessionId, Zxid};
use tokio::sync::SetOnce;

use crate::listeners::{Listeners, check_exposure, local_address};
use crate::replication::{Replica, Store, Workers};
use crate::service::{Dispatcher, Service};
use crate::state::Command;
use crate::storage::DataDir;
use crate::{Config, ServerError, admin};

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
/// Dropping it stops the member as a crash would, which loses nothing that was acknowledged.
#[must_use = "dropping a server stops it"]
pub struct Server {
    address: SocketAddr,
    http_address: Option<SocketAddr>,
    pub(crate) replica: Arc<Replica>,
    service: Arc<Service>,
    failure: Arc<SetOnce<ServerError>>,
    resources: Resources,
}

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

    /// Checks what can be checked without a port or a lock, so that it works beside a running server.
    /// It writes nothing.
    ///
    /// # Errors
    /// If the configuration is inconsistent or unsafe, or the data directory is ZooKeeper's or another member's.
    pub async fn check(config: &Config) -> Result<(), ServerError> {
        config.validate()?;
        check_exposure(config).await?;
        Ok(DataDir::inspect(config)?)
    }

    pub(crate) async fn start_on(
        listeners: Listeners,
        config: &Config,
    ) -> Result<Self, ServerError> {
        let resources =
            Resources { tasks: config.platform.tasks(), workers: Workers::start(config)? };
        let (tasks, address) = (&resources.tasks, listeners.clients.address());
        let tls = config.client_acceptor()?;
        let layers = async {
            let store = Store::open(config, &resources.workers).await?;
            let config_in_effect = Config { client_address: address.to_string(), ..config.clone() };
            let service = Arc::new(Service::new(config_in_effect, store.replicated.clone()));
            let observer = Box::new(Dispatcher::new(service.clone()));
            Ok((
                Replica::start(config, store, observer, service.clone(), tasks.clone()).await?,
                service,
            ))
        };
        let (replica, service) = match layers.await {
            Ok(layers) => layers,
            Err(error) => {
                resources.release().await;
                return Err(error);
            }
        };

        let failure = Arc::new(SetOnce::new());
        tasks.spawn(service.clone().run_rounds(replica.clone()));
        let (address, http_address) =
            (local_address(&listeners.clients), listeners.http.as_ref().map(local_address));
        let plain = listeners.plain_clients.map(|listener| (listener, None));
        for (listener, tls) in [(listeners.clients, tls)].into_iter().chain(plain) {
            tasks.spawn(service.clone().serve(replica.clone(), listener, tls, tasks.clone()));
        }
        if let Some(listener) = listeners.http {
            tasks.spawn(admin::serve(service.clone(), replica.clone(), listener, tasks.clone()));
        }
        let (running, report, all) =
            (replica.clone().run(listeners.peers), failure.clone(), tasks.clone());
        tasks.spawn(async move {
            let error = ServerError::failed(running.await);
            tracing::error!("{error}");
            all.abort();
            report.set(error).ok();
        });
        Ok(Self { address, http_address, replica, service, failure, resources })
    }

    /// Waits until this member serves clients and, unless it is an observer, has its vote. The next
    /// member may then be stopped. Cancel safe.
    ///
    /// # Errors
    /// If the member fails first.
    pub async fn ready(&self) -> Result<(), ServerError> {
        let ready = async {
            self.service.rounds.serving().await;
            self.replica.until_ready().await;
        };
        tokio::select! {
            biased;
            error = self.failed() => Err(error),
            () = ready => Ok(()),
        }
    }

    /// Waits until the member stops by itself, as it does when its disk fails. By then it has closed
    /// its ports, so its clients move to the other members. Cancel safe.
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
        let status = self.replica.status();
        match self.failure.get() {
            Some(failure) => Status { role: None, unready: Some(failure.to_string()), ..status },
            None => status,
        }
    }

    /// Asks every member for its status. Cancel safe.
    pub async fn members(&self) -> ClusterStatus {
        self.replica.cluster_status(false).await
    }

    /// Changes the cluster's members or its leader. If it is dropped, the change may still be made.
    ///
    /// # Errors
    /// If there is no quorum, or there would be none afterwards.
    pub async fn manage(&self, order: Order) -> Result<(), Refusal> {
        self.replica.manage(order).await
    }

    /// A hash of all replicated state, and the zxid at which it was taken. Members at the same zxid
    /// have the same one. It takes time in proportion to the tree, on the calling thread.
    pub fn digest(&self) -> (Zxid, u64) {
        let image = self.service.replicated.state.read().image();
        (image.zxid(), image.digest())
    }

    /// Starts a snapshot now, instead of when the log has grown.
    pub async fn snapshot(&self) {
        self.replica.snapshot().await;
    }

    /// If this member leads, hands that to the most up-to-date other one. It waits at most a second
    /// for that one to take over, and returns whether it has.
    pub async fn hand_over(&self) -> bool {
        self.replica.hand_over().await
    }

    /// Hands leadership to another member if this one has it, and then stops. No task or thread is
    /// left when it returns, and the data directory is free.
    pub async fn shutdown(self) {
        self.hand_over().await;
        self.close().await;
    }

    /// Stops cleanly, but without a word to the other members.
    pub(crate) async fn close(self) {
        self.resources.tasks.stop().await;
        if !self.failure.initialized()
            && let Err(error) = self.replica.close().await
        {
            tracing::warn!("the next start will take this stop for a crash: {error}");
        }
        self.halt().await;
    }

    /// Stops as a crash would.
    pub(crate) async fn halt(self) {
        self.resources.release().await;
    }

    pub(crate) fn propose_expiry(&self, session: SessionId) {
        self.service.replicated.proposer.submit(&Command::ExpireSession(session));
    }

    pub(crate) fn has_session(&self, session: SessionId) -> bool {
        self.service.replicated.state.read().session(session).is_some()
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}
