//! The sockets that a member listens on.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use paddock_platform::{Listener, is_memory_address};

use crate::{Config, ConfigError, ServerError};

/// Whom a port is for, in messages.
const CLIENTS: &str = "clients";
const HTTP: &str = "HTTP";
const PEERS: &str = "other members";

#[derive(Clone)]
pub struct Listeners {
    pub clients: Option<Arc<dyn Listener>>,
    /// A second client port without TLS, which only a member with TLS on the first can have.
    pub plain_clients: Option<Arc<dyn Listener>>,
    /// The port for other members. A single server has none.
    pub peers: Option<Arc<dyn Listener>>,
    pub http: Option<Arc<dyn Listener>>,
}

impl Listeners {
    pub async fn bind(config: Config) -> Result<Self, ServerError> {
        let config = &config;
        let bind_if_set = |whom, address| bind(config, whom, address);
        check_exposure(config).await?;
        Ok(Self {
            clients: bind_if_set(CLIENTS, config.client_address.clone()).await?,
            plain_clients: bind_if_set(CLIENTS, config.plain_client_address.clone()).await?,
            peers: bind_if_set(PEERS, config.peer_address()).await?,
            http: bind_if_set(HTTP, config.http_address.clone()).await?,
        })
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<dyn Listener>> {
        [&self.clients, &self.plain_clients, &self.peers, &self.http].into_iter().flatten()
    }
}

async fn bind(
    config: &Config,
    whom: &'static str,
    address: Option<String>,
) -> Result<Option<Arc<dyn Listener>>, ServerError> {
    let Some(address) = address.as_deref() else { return Ok(None) };
    let network = &config.platform.network;
    let listener = network.bind(address).await.map_err(cannot_listen(whom, address))?;
    if !listener.address().ip().is_loopback() && !is_memory_address(address) {
        tracing::info!("listening for {whom} on {}", listener.address());
    }
    Ok(Some(listener))
}

/// Refuses a port for other members that other hosts can reach, if members would prove who they are
/// by reading each other's key files. That proof works only among members on one host.
pub async fn check_exposure(config: &Config) -> Result<(), ServerError> {
    let Some(address) = config.peer_address().filter(|_| config.authenticates_by_key_file()) else {
        return Ok(());
    };
    let resolved =
        config.platform.network.resolve(&address).await.map_err(cannot_listen(PEERS, &address))?;
    if resolved.iter().all(|address| address.ip().to_canonical().is_loopback()) {
        return Ok(());
    }
    Err(ConfigError::ExposedPeers { address }.into())
}

/// The address at which a program on this machine reaches a listener.
pub fn local_address(listener: &Arc<dyn Listener>) -> SocketAddr {
    let mut address = listener.address();
    if address.ip().is_unspecified() {
        match address {
            SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        }
    }
    address
}

fn cannot_listen(whom: &'static str, address: &str) -> impl FnOnce(io::Error) -> ServerError {
    move |cause| ServerError::Listen { whom, address: address.into(), cause: cause.into() }
}
