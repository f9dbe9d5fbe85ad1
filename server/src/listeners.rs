//! The sockets that a member listens on.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use paddock_platform::Listener;

use crate::{Config, ConfigError, ServerError};

const PEERS: &str = "other members";

#[derive(Clone)]
pub struct Listeners {
    pub clients: Arc<dyn Listener>,
    /// Only beside a port with TLS.
    pub plain_clients: Option<Arc<dyn Listener>>,
    /// A single server has no peers.
    pub peers: Option<Arc<dyn Listener>>,
    pub http: Option<Arc<dyn Listener>>,
}

impl Listeners {
    pub async fn bind(config: &Config) -> Result<Self, ServerError> {
        let bind = async |whom, address: &str| {
            let listener = config
                .platform
                .network
                .bind(address)
                .await
                .map_err(cannot_listen(whom, address))?;
            if !listener.address().ip().is_loopback() {
                tracing::info!("listening for {whom} on {}", listener.address());
            }
            Ok::<_, ServerError>(listener)
        };
        let bind_if = async |whom, address: Option<String>| match address {
            Some(address) => bind(whom, &address).await.map(Some),
            None => Ok(None),
        };
        check_exposure(config).await?;
        Ok(Self {
            clients: bind("clients", &config.client_address).await?,
            plain_clients: bind_if("clients", config.plain_client_address.clone()).await?,
            peers: bind_if(PEERS, config.peer_address()).await?,
            http: bind_if("HTTP", config.http_address.clone()).await?,
        })
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<dyn Listener>> {
        [&self.plain_clients, &self.peers, &self.http].into_iter().flatten().chain([&self.clients])
    }
}

pub async fn check_exposure(config: &Config) -> Result<(), ServerError> {
    let Some(address) = config.peer_address().filter(|_| config.proves_by_key()) else {
        return Ok(());
    };
    let resolved =
        config.platform.network.resolve(&address).await.map_err(cannot_listen(PEERS, &address))?;
    if resolved.iter().all(|one| one.ip().to_canonical().is_loopback()) {
        return Ok(());
    }
    Err(ConfigError::ExposedPeers { address }.into())
}

/// The address at which a program on this machine reaches a listener.
pub fn local_address(listener: &Arc<dyn Listener>) -> SocketAddr {
    match listener.address() {
        SocketAddr::V4(all) if all.ip().is_unspecified() => {
            (Ipv4Addr::LOCALHOST, all.port()).into()
        }
        SocketAddr::V6(all) if all.ip().is_unspecified() => {
            (Ipv6Addr::LOCALHOST, all.port()).into()
        }
        address => address,
    }
}

fn cannot_listen(whom: &'static str, address: &str) -> impl FnOnce(io::Error) -> ServerError {
    move |cause| ServerError::Listen { whom, address: address.into(), cause: cause.into() }
}
