//! The network of an embedded client, on which there are two hosts: its own member, and the others.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::BoxFuture;
use paddock_platform::{Listener, Network, Stream, host_of};

use super::EmbeddedClients;
use crate::ServerId;

const OWN_MEMBER: &str = "own-member";
const OTHER_MEMBERS: &str = "other-members";

/// Both ends of a connection through memory. For ACLs, the client is on loopback.
const IN_PROCESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

pub fn connect_string() -> String {
    format!("{OWN_MEMBER},{OTHER_MEMBERS}")
}

pub struct EmbeddedNetwork {
    clients: Arc<EmbeddedClients>,
    /// A new client waits for its own member, which may still be starting.
    may_use_others: AtomicBool,
}

impl EmbeddedNetwork {
    pub fn new(clients: Arc<EmbeddedClients>) -> Self {
        Self { clients, may_use_others: AtomicBool::new(false) }
    }

    pub fn allow_other_members(&self) {
        self.may_use_others.store(true, Ordering::Relaxed);
    }

    /// Each other server, as an IPv6 address that is its number.
    fn other_members(&self) -> io::Result<Vec<SocketAddr>> {
        if !self.may_use_others.load(Ordering::Relaxed) {
            return Err(io::Error::other("a new client does not try them"));
        }
        let address_of = |server| SocketAddr::from((Ipv6Addr::from_bits(u128::from(server)), 0));
        Ok(self.clients.tunnels.other_servers().map(address_of).collect())
    }
}

impl Network for EmbeddedNetwork {
    fn resolve<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        Box::pin(async move {
            if host_of(address) == OWN_MEMBER { Ok(vec![IN_PROCESS]) } else { self.other_members() }
        })
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Stream>> {
        Box::pin(async move {
            if let SocketAddr::V6(other) = address {
                return self.clients.tunnels.open(other.ip().to_bits() as ServerId).await;
            }
            Ok(self.clients.connect_through_memory(IN_PROCESS))
        })
    }

    fn listen(&self, _: SocketAddr) -> BoxFuture<'_, io::Result<Arc<dyn Listener>>> {
        Box::pin(async { Err(ErrorKind::Unsupported.into()) })
    }
}
