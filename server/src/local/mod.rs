//! A whole cluster inside one process, and the faults that a test can give it.

mod link;
mod member;

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use paddock_client::Client;
use paddock_platform::SystemDisk;
use paddock_proto::SessionId;
use tempfile::TempDir;

use crate::server::WorkerThreads;
use crate::storage::{Doing, on_own_thread};
use crate::{Config, ConfigError, Role, Server, ServerError, ServerId};
pub use link::ClientLink;
use member::LocalMember;

const POLL_EVERY: Duration = Duration::from_millis(5);

/// The shortest timeout is far below a real server's, so that a test need not wait long for an
/// expiry.
const SESSION_TIMEOUTS: RangeInclusive<Duration> =
    Duration::from_millis(200)..=Duration::from_secs(60);

/// A whole cluster inside this process, for tests and for development.
///
/// The members are real servers. [`LocalCluster::start`] gives them files and sockets on loopback,
/// and [`LocalCluster::in_memory`] neither. They are numbered from 1, and a test can stop, kill,
/// restart and isolate them. Dropping the cluster stops them all.
///
/// A method that takes a member's number fails with [`ServerError::NoSuchMember`] if there is no
/// such member, or if the method needs a running member and that one is stopped.
#[must_use = "dropping a cluster stops it"]
pub struct LocalCluster {
    members: Vec<LocalMember>,
    threads: WorkerThreads,
    data_dir: PathBuf,
    /// Removes `data_dir` when the cluster is dropped, if that directory is a temporary one.
    temporary: Option<TempDir>,
}

/// The options for a [`LocalCluster`]. [`LocalCluster::builder`] makes one.
#[must_use]
pub struct LocalClusterBuilder {
    size: usize,
    observers: usize,
    data_dir: Option<PathBuf>,
    first_port: Option<u16>,
    is_in_memory: bool,
    configure: Box<dyn Fn(ServerId, Config) -> Config + Send + Sync>,
}

impl LocalClusterBuilder {
    /// Keeps the members' data in `data_dir`, where a later cluster can find it. By default the
    /// data is in a temporary directory.
    pub fn data_dir(self, data_dir: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(data_dir.into()), ..self }
    }

    /// Gives the members client ports that count up from `port`. By default, and if `port` is 0,
    /// the members take any free ports.
    pub fn first_port(self, port: u16) -> Self {
        Self { first_port: Some(port).filter(|port| *port != 0), ..self }
    }

    /// Keeps the members' network and disks in memory, as [`LocalCluster::in_memory`] does. They then
    /// have no ports to number, and can have no directory.
    pub fn in_memory(self) -> Self {
        Self { is_in_memory: true, ..self }
    }

    /// Makes this many of the members observers, which never vote. They have the highest numbers.
    pub fn observers(self, observers: usize) -> Self {
        Self { observers, ..self }
    }

    /// Sets a function that is given each member's number and configuration, and returns the
    /// configuration to use. The members share the worker threads that the first one asks for.
    pub fn configure(
        self,
        configure: impl Fn(ServerId, Config) -> Config + Send + Sync + 'static,
    ) -> Self {
        Self { configure: Box::new(configure), ..self }
    }

    /// Starts the members, and waits until all are ready.
    ///
    /// # Errors
    /// Fails if the cluster has no members or too many for its ports, or if a member cannot start
    /// for one of the reasons that [`Server::start`] gives.
    pub async fn start(self) -> Result<LocalCluster, ServerError> {
        let ports_end = usize::from(self.first_port.unwrap_or(0)).saturating_add(self.size);
        if ports_end > 1 << u16::BITS {
            return Err(ConfigError::ClusterSize.into());
        }
        let (data_dir, temporary) = match &self.data_dir {
            Some(_) if self.is_in_memory => return Err(ConfigError::MemoryWithDirectory.into()),
            None if self.is_in_memory => (Config::in_memory().data_dir, None),
            Some(data_dir) => (data_dir.clone(), None),
            None => {
                let created = on_own_thread(&SystemDisk, || TempDir::with_prefix("paddock-")).await;
                let dir = created.flatten().doing("create", &std::env::temp_dir())?;
                (dir.path().into(), Some(dir))
            }
        };
        let configs =
            Vec::from_iter((0..self.size as u16).map(|index| self.config_of(index, &data_dir)));
        let first = configs.first().ok_or(ConfigError::ClusterSize)?;
        first.validate()?;
        let threads = WorkerThreads::start(first)?;
        let mut cluster = LocalCluster { members: Vec::new(), threads, data_dir, temporary };
        match cluster.start_all(configs).await {
            Ok(()) => Ok(cluster),
            Err(error) => {
                cluster.shutdown().await;
                Err(error)
            }
        }
    }

    /// The configuration of the member at `index`, which counts from 0.
    fn config_of(&self, index: u16, data_dir: &Path) -> Config {
        let id = ServerId::from(index) + 1;
        let port = self.first_port.map_or(0, |first| first + index);
        let config = if self.is_in_memory {
            Config::in_memory()
        } else {
            Config::new(data_dir.join(id.to_string())).client_address(format!("127.0.0.1:{port}"))
        };
        let config = config.id(id).session_timeouts(SESSION_TIMEOUTS);
        let observers = (1..=self.size as ServerId).rev().take(self.observers).collect();
        (self.configure)(id, Config { observers, ..config })
    }
}

impl LocalCluster {
    /// Starts `size` members on free ports, with their data in a temporary directory, and waits
    /// until all are ready. The members allow session timeouts as short as 200 ms.
    ///
    /// # Errors
    /// Fails if `size` is zero, if the directory or the sockets cannot be created, or if tokio's
    /// clock is paused.
    pub async fn start(size: usize) -> Result<Self, ServerError> {
        Self::builder(size).start().await
    }

    /// Starts `size` members that open no file and no socket, and waits until all are ready.
    ///
    /// They run on the caller's runtime and keep its time, as do their clients. So under
    /// `#[tokio::test(start_paused = true)]`, waiting for a lease, a TTL or an election takes almost
    /// no real time. The cluster's connect strings work anywhere in this process, and nowhere else.
    ///
    /// # Errors
    /// Fails if `size` is zero.
    pub async fn in_memory(size: usize) -> Result<Self, ServerError> {
        Self::builder(size).in_memory().start().await
    }

    /// Connects a client that may use any member, with the default settings. For other settings,
    /// give [`LocalCluster::connect_string`] to a [`Client::builder`].
    ///
    /// # Errors
    /// Fails if no member serves within 10 s.
    pub async fn client(&self) -> Result<Client, ServerError> {
        Ok(Client::connect(&self.connect_string()).await?)
    }

    /// Returns a builder for a cluster of `size` members, with which the defaults can be changed.
    pub fn builder(size: usize) -> LocalClusterBuilder {
        LocalClusterBuilder {
            size,
            observers: 0,
            data_dir: None,
            first_port: None,
            is_in_memory: false,
            configure: Box::new(|_, config| config),
        }
    }

    /// The connect string for a client. It lists every member, whether it is running or not.
    pub fn connect_string(&self) -> String {
        Vec::from_iter(self.addresses().map(|address| address.to_string())).join(",")
    }

    /// The directory that holds a folder for each member, unless the cluster is in memory.
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// The file that holds the administrator's credential, unless the members were given one with
    /// [`Config::admin_token`]. A cluster in memory has no such file, so give its members one.
    pub fn admin_token_path(&self) -> PathBuf {
        let first = self.members.first().expect("a cluster of no members is refused at the start");
        first.config().admin_token_path()
    }

    /// The numbers of all members, whether they are running or not.
    pub fn ids(&self) -> impl Iterator<Item = ServerId> + use<> {
        1..=self.members.len() as ServerId
    }

    /// The server of a member that is running.
    pub fn server(&self, id: ServerId) -> Result<&Server, ServerError> {
        self.member(id)?.server().ok_or(ServerError::NoSuchMember(id))
    }

    /// Waits until a member that is not isolated leads a quorum, and returns its number. Cancel
    /// safe.
    pub async fn leader(&self) -> ServerId {
        let leads =
            |server: &Server| matches!(server.status().role, Some(Role::Leader | Role::Standalone));
        until(|| {
            let mut reachable =
                self.ids().zip(&self.members).filter(|(_, member)| !member.is_isolated());
            reachable.find(|(_, member)| member.server().is_some_and(leads)).map(|(id, _)| id)
        })
        .await
    }

    /// Waits until any member stops by itself, and returns the reason, as [`Server::failed`] does.
    /// Cancel safe.
    pub async fn failed(&self) -> ServerError {
        let failures = self.running().map(|server| async { Err::<(), _>(server.failed().await) });
        match try_join_all(failures).await {
            Err(error) => error,
            // No member is running, so none can fail.
            Ok(_) => std::future::pending().await,
        }
    }

    /// Shuts a member down gracefully, as [`Server::shutdown`] does.
    pub async fn stop(&mut self, id: ServerId) -> Result<(), ServerError> {
        self.member_mut(id)?.stop(Server::shutdown).await
    }

    /// Stops a member as a crash would, without a warning to the other members.
    pub async fn kill(&mut self, id: ServerId) -> Result<(), ServerError> {
        self.member_mut(id)?.stop(Server::halt).await
    }

    /// Starts a member again with the same ports and data, after stopping it if it is running.
    ///
    /// This method does not wait for the member to find a quorum. Use [`Server::ready`] for that.
    pub async fn restart(&mut self, id: ServerId) -> Result<(), ServerError> {
        if self.server(id).is_ok() {
            self.stop(id).await?;
        }
        self.member_mut(id)?.start().await
    }

    /// Cuts a member off from the other members, as a network partition would. Traffic between them
    /// stalls without any error, and clients can still reach the member.
    pub fn isolate(&self, id: ServerId) -> Result<(), ServerError> {
        self.member(id)?.isolate();
        Ok(())
    }

    /// Ends every member's isolation.
    pub fn heal(&self) {
        for member in &self.members {
            member.heal();
        }
    }

    /// Opens a network path to the cluster that a test can cut. Give the link's connect string to
    /// the client that is to be cut off.
    pub async fn link(&self) -> Result<ClientLink, ServerError> {
        ClientLink::open(self.addresses()).await
    }

    /// Expires a session at once, without waiting for its timeout, and returns when the expiry is
    /// committed.
    ///
    /// Unlike a real expiry, this can pass the session's locks on while its client still believes
    /// that it holds them.
    pub async fn expire_session(&self, session: SessionId) -> Result<(), ServerError> {
        let leader = self.server(self.leader().await)?;
        leader.propose_expiry(session);
        until(|| (!leader.has_session(session)).then_some(())).await;
        Ok(())
    }

    /// Stops every member, and removes the data if it is temporary. No task or thread is left.
    pub async fn shutdown(mut self) {
        join_all(self.members.drain(..).map(LocalMember::close)).await;
        self.threads.stop().await;
        if let Some(dir) = self.temporary.take() {
            // If no thread can be started, the directory is removed on this one.
            on_own_thread(&SystemDisk, move || drop(dir)).await.ok();
        }
    }

    async fn start_all(&mut self, configs: Vec<Config>) -> Result<(), ServerError> {
        self.members = LocalMember::bind_all(configs, &self.threads).await?;
        // Members start one by one, so that if one refuses its data, the later ones create none.
        for member in &mut self.members {
            member.start().await?;
        }
        try_join_all(self.running().map(Server::ready)).await?;
        Ok(())
    }

    fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.members.iter().filter_map(LocalMember::address)
    }

    fn running(&self) -> impl Iterator<Item = &Server> {
        self.members.iter().filter_map(LocalMember::server)
    }

    fn member(&self, id: ServerId) -> Result<&LocalMember, ServerError> {
        self.members.get((id as usize).wrapping_sub(1)).ok_or(ServerError::NoSuchMember(id))
    }

    fn member_mut(&mut self, id: ServerId) -> Result<&mut LocalMember, ServerError> {
        self.members.get_mut((id as usize).wrapping_sub(1)).ok_or(ServerError::NoSuchMember(id))
    }
}

impl std::fmt::Debug for LocalClusterBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LocalClusterBuilder").field("size", &self.size).finish_non_exhaustive()
    }
}

impl std::fmt::Debug for LocalCluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "LocalCluster({})", self.connect_string())
    }
}

/// Polls `found` until it returns a value.
async fn until<T>(found: impl Fn() -> Option<T>) -> T {
    loop {
        match found() {
            Some(found) => return found,
            None => tokio::time::sleep(POLL_EVERY).await,
        }
    }
}
