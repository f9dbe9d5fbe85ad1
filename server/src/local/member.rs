//! One member of a local cluster. Its ports and its isolation outlive any server that runs in it.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::BoxFuture;
use paddock_platform::{
    Gate, Listener, Network, Stream, Tasks, is_memory_address, new_memory_address,
};

use crate::accept::{PortLimits, accept_all};
use crate::listeners::Listeners;
use crate::server::WorkerThreads;
use crate::{Config, ConfigError, Server, ServerError};

/// A member of a local cluster, whether it is running or stopped.
pub struct LocalMember {
    config: Config,
    /// The threads that all the members share.
    threads: WorkerThreads,
    /// The member keeps its ports while it is stopped too, so that no other socket can take them.
    listeners: Listeners,
    /// Every connection between this member and another one passes through this gate.
    gate: Gate,
    is_isolated: AtomicBool,
    server: Option<Server>,
    /// While the member is stopped, these tasks close each new connection unanswered. Otherwise
    /// callers would hang in the listen queue, where a dead server would refuse them.
    rejecting_tasks: Tasks,
}

impl LocalMember {
    /// Binds every member's ports, and tells each member about the others. No server is started.
    pub async fn bind_all(
        configs: Vec<Config>,
        threads: &WorkerThreads,
    ) -> Result<Vec<Self>, ServerError> {
        // Peer ports are known only once they are bound, so each member first asks for any free
        // one.
        let any_port = |config: &Config| {
            if config.is_in_memory {
                new_memory_address().to_string()
            } else {
                "127.0.0.1:0".into()
            }
        };
        let any_ports: BTreeMap<_, _> =
            configs.iter().map(|config| (config.id, any_port(config))).collect();
        let mut members = Vec::new();
        for config in configs {
            let config = Config { members: any_ports.clone(), ..config };
            members.push(Self::bind(config, threads.share()).await?);
        }

        let mut addresses = BTreeMap::new();
        let mut gates = BTreeMap::new();
        for member in &members {
            // A single server has no peer port.
            if let Some(peers) = &member.listeners.peers {
                addresses.insert(member.config.id, peers.address().to_string());
                gates.insert(peers.address(), member.gate.clone());
            }
        }
        for Self { config, gate, .. } in &mut members {
            let inner = config.platform.network.clone();
            config.members = addresses.clone();
            config.platform.network = Arc::new(GatedNetwork {
                inner,
                own: gate.clone(),
                others: gates.clone(),
                is_in_memory: config.is_in_memory,
            });
        }
        Ok(members)
    }

    async fn bind(config: Config, threads: WorkerThreads) -> Result<Self, ServerError> {
        config.validate()?;
        Ok(Self {
            listeners: threads.run(Box::pin(Listeners::bind(config.clone()))).await?,
            config,
            threads,
            gate: Gate::default(),
            is_isolated: AtomicBool::new(false),
            server: None,
            rejecting_tasks: Tasks::default(),
        })
    }

    /// The address of the member's client port, if it has one.
    pub fn address(&self) -> Option<SocketAddr> {
        self.listeners.clients.as_ref().map(|listener| listener.address())
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The member's server, unless the member is stopped.
    pub fn server(&self) -> Option<&Server> {
        self.server.as_ref()
    }

    pub async fn start(&mut self) -> Result<(), ServerError> {
        // A stopped group of tasks cannot spawn again, so a new group takes its place.
        std::mem::take(&mut self.rejecting_tasks).stop().await;
        match Server::start_on(&self.threads, self.listeners.clone(), &self.config).await {
            Ok(server) => {
                self.server = Some(server);
                Ok(())
            }
            Err(error) => {
                self.reject_connections();
                Err(error)
            }
        }
    }

    /// Stops the member's server with `how`, such as [`Server::shutdown`], and keeps its ports.
    pub async fn stop<F: Future<Output = ()>>(
        &mut self,
        how: fn(Server) -> F,
    ) -> Result<(), ServerError> {
        let server = self.server.take().ok_or(ServerError::NoSuchMember(self.config.id))?;
        how(server).await;
        self.reject_connections();
        Ok(())
    }

    /// Stops the member if it is running, waits for all its tasks to end, and frees its ports.
    pub async fn close(mut self) {
        self.stop(Server::close).await.ok();
        self.rejecting_tasks.stop().await;
    }

    pub fn is_isolated(&self) -> bool {
        self.is_isolated.load(Ordering::Relaxed)
    }

    pub fn isolate(&self) {
        self.is_isolated.store(true, Ordering::Relaxed);
        self.gate.shut();
    }

    pub fn heal(&self) {
        self.is_isolated.store(false, Ordering::Relaxed);
        self.gate.open();
    }

    fn reject_connections(&self) {
        for listener in self.listeners.all().cloned() {
            let tasks = self.rejecting_tasks.clone();
            self.rejecting_tasks.spawn(async move {
                accept_all(&*listener, PortLimits::ALL, &tasks, |_, _| std::future::ready(()))
                    .await;
            });
        }
    }
}

impl Drop for LocalMember {
    fn drop(&mut self) {
        self.rejecting_tasks.abort();
    }
}

/// A network that puts each connection that a member dials behind the gates of both its ends. So
/// shutting one member's gate silences its connections, whichever end dialled them.
struct GatedNetwork {
    inner: Arc<dyn Network>,
    own: Gate,
    /// The gate of each member, by the address of its peer port.
    others: BTreeMap<SocketAddr, Gate>,
    is_in_memory: bool,
}

impl Network for GatedNetwork {
    fn resolve<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        self.inner.resolve(address)
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async move {
            // An operator may add a member at any address.
            if self.is_in_memory && !is_memory_address(&address.to_string()) {
                return Err(io::Error::other(ConfigError::MemoryWithPeers));
            }
            let mut stream = self.inner.connect(address).await?;
            if let Some(other) = self.others.get(&address) {
                stream = other.guard(stream);
            }
            Ok(self.own.guard(stream))
        })
    }

    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Arc<dyn Listener>>> {
        self.inner.listen(address)
    }
}
