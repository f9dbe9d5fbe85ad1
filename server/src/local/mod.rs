//! A whole cluster inside one process, and the faults that a test can give it.

mod link;
mod member;

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use paddock_proto::SessionId;
use tempfile::TempDir;

use crate::storage::Doing;
use crate::{Config, ConfigError, Role, Server, ServerError, ServerId};
pub use link::ClientLink;
use member::Member;

const POLL_EVERY: Duration = Duration::from_millis(5);

/// Real members, with real sockets and files, on loopback. They are numbered from 1.
///
/// Dropping it stops them all. Methods that take a member's number give
/// [`ServerError::NoSuchMember`] for one that does not exist, or that must be running and is not.
#[must_use = "dropping a cluster stops it"]
pub struct LocalCluster {
    members: Vec<Member>,
    data_dir: PathBuf,
    _temporary: Option<TempDir>,
}

/// Sets up a [`LocalCluster`] that differs from the default.
#[must_use]
pub struct LocalClusterBuilder {
    size: usize,
    observers: usize,
    data_dir: Option<PathBuf>,
    first_port: Option<u16>,
    configure: Box<dyn Fn(ServerId, Config) -> Config + Send + Sync>,
}

impl LocalClusterBuilder {
    /// Keeps the data in `data_dir`, where a later cluster finds it, instead of a temporary one.
    pub fn data_dir(self, data_dir: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(data_dir.into()), ..self }
    }

    /// Gives the members client ports that count up from `port`, instead of any free ones.
    pub fn first_port(self, port: u16) -> Self {
        Self { first_port: Some(port).filter(|port| *port != 0), ..self }
    }

    /// Makes the last `observers` of the members ones without a vote.
    pub fn observers(self, observers: usize) -> Self {
        Self { observers, ..self }
    }

    /// Adjusts each member's configuration.
    pub fn configure(
        self,
        configure: impl Fn(ServerId, Config) -> Config + Send + Sync + 'static,
    ) -> Self {
        Self { configure: Box::new(configure), ..self }
    }

    /// Starts the members, and waits until all are ready.
    ///
    /// # Errors
    /// As for [`Server::start`].
    pub async fn start(self) -> Result<LocalCluster, ServerError> {
        let last_port = usize::from(self.first_port.unwrap_or(0)).saturating_add(self.size);
        if self.size == 0 || last_port > 1 << 16 {
            return Err(ConfigError::ClusterSize.into());
        }
        let (data_dir, _temporary) = match self.data_dir {
            Some(data_dir) => (data_dir, None),
            None => {
                let dir =
                    TempDir::with_prefix("paddock-").doing("create", &std::env::temp_dir())?;
                (dir.path().into(), Some(dir))
            }
        };
        let configs = (0..self.size as u16).map(|index| {
            let (id, port) =
                (ServerId::from(index) + 1, self.first_port.map_or(0, |first| first + index));
            let config = Config::new(data_dir.join(id.to_string()))
                .id(id)
                .client_address(format!("127.0.0.1:{port}"))
                .session_timeouts(Duration::from_millis(200)..=Duration::from_secs(60));
            let observers = (1..=self.size as ServerId).rev().take(self.observers).collect();
            (self.configure)(id, Config { observers, ..config })
        });
        let members = Member::connect(configs.collect()).await?;
        let mut cluster = LocalCluster { members, data_dir, _temporary };
        match cluster.start_all().await {
            Ok(()) => Ok(cluster),
            Err(error) => {
                cluster.shutdown().await;
                Err(error)
            }
        }
    }
}

impl LocalCluster {
    /// Starts `size` members on free ports, with their data in a temporary directory, and waits
    /// until all are ready. Sessions may be as short as 200 ms.
    ///
    /// # Errors
    /// If `size` is zero, or the directory or the sockets cannot be made.
    pub async fn start(size: usize) -> Result<Self, ServerError> {
        Self::builder(size).start().await
    }

    /// Sets up `size` members in other ways than [`LocalCluster::start`] does.
    pub fn builder(size: usize) -> LocalClusterBuilder {
        LocalClusterBuilder {
            size,
            observers: 0,
            data_dir: None,
            first_port: None,
            configure: Box::new(|_, config| config),
        }
    }

    /// The addresses of all members, running or not.
    pub fn connect_string(&self) -> String {
        let addresses: Vec<_> =
            self.members.iter().map(|member| member.address().to_string()).collect();
        addresses.join(",")
    }

    /// The directory that holds a folder for each member.
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// The file that holds the administrator's credential, unless the members were given their own.
    pub fn admin_token_path(&self) -> PathBuf {
        self.members.first().map(|member| member.config().admin_token_path()).unwrap_or_default()
    }

    /// The numbers of all members, running or not.
    pub fn ids(&self) -> impl Iterator<Item = ServerId> + use<> {
        1..=self.members.len() as ServerId
    }

    /// One running member.
    pub fn server(&self, id: ServerId) -> Result<&Server, ServerError> {
        self.member(id)?.server().ok_or(ServerError::NoSuchMember(id))
    }

    /// Waits until a member that is not isolated leads a quorum, and names it. Cancel safe.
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

    /// Waits until a member stops by itself, as in [`Server::failed`]. Cancel safe.
    pub async fn failed(&self) -> ServerError {
        let failures = self.running().map(|server| async { Err::<(), _>(server.failed().await) });
        match try_join_all(failures).await {
            Err(error) => error,
            Ok(_) => std::future::pending().await,
        }
    }

    /// Shuts a member down in good order, as in [`Server::shutdown`].
    pub async fn stop(&mut self, id: ServerId) -> Result<(), ServerError> {
        self.member_mut(id)?.stop(Server::shutdown).await
    }

    /// Stops a member as a crash would: the others find out for themselves.
    pub async fn kill(&mut self, id: ServerId) -> Result<(), ServerError> {
        self.member_mut(id)?.stop(Server::halt).await
    }

    /// Starts a member again on its ports and data, stopping it first if it is running. It does not
    /// wait for a quorum, as [`Server::ready`] does.
    pub async fn restart(&mut self, id: ServerId) -> Result<(), ServerError> {
        if self.server(id).is_ok() {
            self.stop(id).await?;
        }
        self.member_mut(id)?.start().await
    }

    /// Silently cuts a member off from the other members. Its clients can still reach it.
    pub fn isolate(&self, id: ServerId) -> Result<(), ServerError> {
        self.member(id).map(Member::isolate)
    }

    /// Ends every member's isolation.
    pub fn heal(&self) {
        self.members.iter().for_each(Member::heal);
    }

    /// Makes a path to the cluster that can be cut. Give its connect string to one client.
    pub async fn link(&self) -> Result<ClientLink, ServerError> {
        ClientLink::open(self.members.iter().map(Member::address)).await
    }

    /// Expires a session now, without waiting for its timeout, and returns once that is committed.
    /// Its locks may pass on before its client hears of it.
    pub async fn expire_session(&self, session: SessionId) -> Result<(), ServerError> {
        let leader = self.server(self.leader().await)?;
        leader.propose_expiry(session);
        until(|| (!leader.has_session(session)).then_some(())).await;
        Ok(())
    }

    /// Stops every member, and removes the data if it is temporary. No task or thread is left.
    pub async fn shutdown(mut self) {
        join_all(self.members.drain(..).map(Member::dismantle)).await;
    }

    async fn start_all(&mut self) -> Result<(), ServerError> {
        // One by one, so that a member that refuses its data does so before any new one is made.
        for member in &mut self.members {
            member.start().await?;
        }
        try_join_all(self.running().map(Server::ready)).await.map(drop)
    }

    fn running(&self) -> impl Iterator<Item = &Server> {
        self.members.iter().filter_map(Member::server)
    }

    fn member(&self, id: ServerId) -> Result<&Member, ServerError> {
        self.members.get((id as usize).wrapping_sub(1)).ok_or(ServerError::NoSuchMember(id))
    }

    fn member_mut(&mut self, id: ServerId) -> Result<&mut Member, ServerError> {
        self.members.get_mut((id as usize).wrapping_sub(1)).ok_or(ServerError::NoSuchMember(id))
    }
}

impl std::fmt::Debug for LocalCluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "LocalCluster({})", self.connect_string())
    }
}

async fn until<T>(found: impl Fn() -> Option<T>) -> T {
    loop {
        match found() {
            Some(found) => return found,
            None => tokio::time::sleep(POLL_EVERY).await,
        }
    }
}
