//! One seat in a local cluster: its ports and its switch outlive any server that runs in it.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::BoxFuture;
use paddock_platform::{Gate, Listener, Network, Stream, Tasks};

use crate::accept::{Room, accept_all};
use crate::listeners::Listeners;
use crate::{Config, Server, ServerError};

pub struct Member {
    config: Config,
    /// Held while the member is stopped too, so that no other socket can take its ports.
    listeners: Listeners,
    gate: Gate,
    is_isolated: AtomicBool,
    server: Option<Server>,
    /// While the member is stopped, these close each connection unanswered.
    doormen: Tasks,
}

impl Member {
    /// Binds every member's ports, and tells each about the others.
    pub async fn connect(configs: Vec<Config>) -> Result<Vec<Self>, ServerError> {
        let any_ports: BTreeMap<_, _> =
            configs.iter().map(|c| (c.id, "127.0.0.1:0".into())).collect();
        let mut members = Vec::new();
        for config in configs {
            let config = Config { members: any_ports.clone(), ..config };
            config.validate()?;
            let listeners = Listeners::bind(&config).await?;
            let (gate, is_isolated, doormen) = Default::default();
            members.push(Self { config, listeners, gate, is_isolated, server: None, doormen });
        }
        let peers = members.iter().filter_map(|m| Some((m.listeners.peers.as_ref()?.address(), m)));
        let addresses: BTreeMap<_, _> =
            peers.clone().map(|(at, m)| (m.config.id, at.to_string())).collect();
        let gates: BTreeMap<_, _> = peers.map(|(at, member)| (at, member.gate.clone())).collect();
        for Self { config, gate, .. } in &mut members {
            let inner = config.platform.network.clone();
            config.members = addresses.clone();
            config.platform.network =
                Arc::new(Partitioned { inner, own: gate.clone(), others: gates.clone() });
        }
        Ok(members)
    }

    pub fn address(&self) -> SocketAddr {
        self.listeners.clients.address()
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn server(&self) -> Option<&Server> {
        self.server.as_ref()
    }

    pub async fn start(&mut self) -> Result<(), ServerError> {
        std::mem::take(&mut self.doormen).stop().await;
        let started = Server::start_on(self.listeners.clone(), &self.config).await;
        self.server = Some(started.inspect_err(|_| self.turn_callers_away())?);
        Ok(())
    }

    pub async fn stop<F: Future<Output = ()>>(
        &mut self,
        how: fn(Server) -> F,
    ) -> Result<(), ServerError> {
        how(self.server.take().ok_or(ServerError::NoSuchMember(self.config.id))?).await;
        self.turn_callers_away();
        Ok(())
    }

    pub async fn dismantle(mut self) {
        self.stop(Server::close).await.ok();
        self.doormen.stop().await;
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

    fn turn_callers_away(&self) {
        for listener in self.listeners.all().cloned() {
            let tasks = self.doormen.clone();
            self.doormen.spawn(async move {
                accept_all(&*listener, Room::ALL, &tasks, |_, _| std::future::ready(())).await;
            });
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.doormen.abort();
    }
}

/// Puts each connection that a member dials behind its own gate and that of the other member.
struct Partitioned {
    inner: Arc<dyn Network>,
    own: Gate,
    others: BTreeMap<SocketAddr, Gate>,
}

impl Network for Partitioned {
    fn resolve<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        self.inner.resolve(address)
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async move {
            let gates = self.others.get(&address).into_iter().chain([&self.own]);
            Ok(gates.fold(self.inner.connect(address).await?, |stream, gate| gate.guard(stream)))
        })
    }

    fn listen(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Arc<dyn Listener>>> {
        self.inner.listen(address)
    }
}
