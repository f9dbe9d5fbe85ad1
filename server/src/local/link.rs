//! Proxies between one client and a local cluster, with which a test can cut that client off.

use std::net::SocketAddr;
use std::sync::Arc;

use paddock_platform::{Gate, Network, Stream, SystemNetwork, Tasks};
use tokio::io::copy;
use tokio::sync::Notify;

use crate::ServerError;
use crate::accept::{PortLimits, accept_all};

/// A network path to every member of a [`LocalCluster`](crate::LocalCluster), which a test can cut.
///
/// The link has one proxy for each member, so it works for any client that could reach the member.
/// Dropping the link closes its connections.
#[derive(Debug)]
pub struct ClientLink {
    addresses: Vec<String>,
    switches: Arc<Switches>,
    tasks: Tasks,
}

/// The controls that all of a link's connections share.
#[derive(Debug, Default)]
struct Switches {
    requests: Gate,
    replies: Gate,
    reset: Notify,
}

impl ClientLink {
    pub(super) async fn open(
        members: impl Iterator<Item = SocketAddr>,
    ) -> Result<Self, ServerError> {
        let mut link =
            Self { addresses: Vec::new(), switches: Arc::default(), tasks: Tasks::default() };
        for member in members {
            let any_port = SocketAddr::new(member.ip(), 0);
            let listener =
                SystemNetwork.listen(any_port).await.map_err(|cause| ServerError::Listen {
                    whom: "clients",
                    address: any_port.to_string(),
                    cause: cause.into(),
                })?;
            link.addresses.push(listener.address().to_string());
            let switches = link.switches.clone();
            let tasks = link.tasks.clone();
            link.tasks.spawn(async move {
                let relay = |client, _| relay(client, member, switches.clone());
                accept_all(&*listener, PortLimits::ALL, &tasks, relay).await;
            });
        }
        Ok(link)
    }

    /// The connect string to give the client in place of the cluster's own.
    pub fn connect_string(&self) -> String {
        self.addresses.join(",")
    }

    /// Silently holds back all traffic, as a partition does. A new connection still opens, but
    /// carries no data until [`ClientLink::restore`].
    pub fn cut(&self) {
        self.switches.requests.shut();
        self.switches.replies.shut();
    }

    /// Holds back only what the cluster sends, so that requests take effect but get no answers.
    pub fn cut_replies(&self) {
        self.switches.replies.shut();
    }

    /// Closes the open connections. Whatever was held back on them is lost.
    pub fn reset(&self) {
        self.switches.reset.notify_waiters();
    }

    /// Lets traffic through again, beginning with what was held back.
    pub fn restore(&self) {
        self.switches.requests.open();
        self.switches.replies.open();
    }
}

impl Drop for ClientLink {
    fn drop(&mut self) {
        self.tasks.abort();
    }
}

/// Copies bytes both ways between a client and a member, until either closes or the link is reset.
async fn relay(mut client: Stream, member: SocketAddr, switches: Arc<Switches>) {
    // The future is made first, so that a reset during the connect is not missed.
    let reset = switches.reset.notified();
    let Ok(mut member) = SystemNetwork.connect(member).await else { return };
    let mut requests = switches.requests.guard_reader(client.reader);
    let mut replies = switches.replies.guard_reader(member.reader);
    tokio::select! {
        biased;
        () = reset => {}
        _ = copy(&mut requests, &mut member.writer) => {}
        _ = copy(&mut replies, &mut client.writer) => {}
    }
}
