//! Clients that live in a member's own process.
//!
//! Such a client is an ordinary one with a [`network`] of its own, so it has the same
//! sessions, leases and guarantees. It reaches its member [through memory](connection), and moves
//! to another member if its own cannot serve.
//!
//! A single server's client has nowhere to go, so it ends with the server. The next start relies on
//! that, and ends the [old sessions](old_sessions) without waiting for their timeouts.

mod connection;
mod network;
mod old_sessions;

use std::future::pending;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use paddock_client::{Client, ClientBuilder, Error};
use paddock_platform::{Platform, Stream, Tasks, stream_pair};
use tokio::runtime::Handle;
use tokio::sync::SetOnce;
use tokio::time::timeout;

use crate::client_port::{ClientPort, OPEN_WITHIN};
use crate::raft::Tunnels;
use crate::storage::DataDir;
use network::EmbeddedNetwork;
pub use old_sessions::OldSessions;

/// What clients keep of their member. They may outlive it, and must not keep its directory locked.
pub struct EmbeddedClients {
    member: Weak<Member>,
    tasks: Tasks,
    runtime: Handle,
    tunnels: Tunnels,
    platform: Platform,
}

/// The running member. Only its own tasks hold this.
struct Member {
    client_port: Arc<ClientPort>,
    /// Set once the old sessions are gone, so that every marked session is then a living client's.
    is_open: SetOnce<()>,
}

impl EmbeddedClients {
    /// Call it on the member's runtime.
    pub fn start(
        client_port: Arc<ClientPort>,
        old_sessions: OldSessions,
        tunnels: Tunnels,
        tasks: Tasks,
        platform: Platform,
    ) -> Self {
        let member = Arc::new(Member { client_port, is_open: SetOnce::new() });
        let weak = Arc::downgrade(&member);
        tasks.spawn(async move {
            old_sessions.end().await;
            member.is_open.set(()).expect("only this task opens it");
            pending::<()>().await;
        });
        Self { member: weak, tasks, runtime: Handle::current(), tunnels, platform }
    }

    pub async fn connect(self: &Arc<Self>, builder: ClientBuilder) -> Result<Client, Error> {
        let network = Arc::new(EmbeddedNetwork::new(self.clone()));
        let platform = Platform { network: network.clone(), ..self.platform.clone() };
        let client = builder.connect_embedded(platform, &network::connect_string()).await?;
        network.allow_other_members();
        Ok(client)
    }

    /// Ends a client when the member stops, and before another can start on `dir`.
    pub fn end_with_member(&self, client: &Client, dir: Arc<DataDir>) {
        let mut lifetime_then_dir = (Box::pin(client.lifetime()), dir);
        self.tasks.spawn(async move {
            // The task must own the whole tuple, whose fields are dropped in their order.
            let (lifetime, _) = &mut lifetime_then_dir;
            lifetime.await;
            drop(lifetime_then_dir);
        });
    }

    /// Opens a connection to the member, which closes at once if that has stopped.
    fn connect_through_memory(&self, address: SocketAddr) -> Stream {
        let (dialled, accepted) = stream_pair(address, address);
        let member = self.member.clone();
        let serving = Box::pin(async move {
            let Some(member) = member.upgrade() else { return };
            if timeout(OPEN_WITHIN, member.is_open.wait()).await.is_ok() {
                member.client_port.clone().serve_embedded(accepted).await;
            }
        });
        let writer = connection::start(serving, dialled.writer, &self.tasks, &self.runtime);
        Stream { writer, ..dialled }
    }
}
