//! Connections between members.
//!
//! The member that dials sends a [`Hello`] and gets an [`Introduction`] or a refusal. Then it sends
//! [`Request`]s, one at a time. Each use has a connection to itself, so a heartbeat never waits
//! behind entries or a snapshot, and idle connections are kept for the next use.

mod files;
mod incoming;
mod link;
mod message;
mod outgoing;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::{Acceptor, Network, Tls};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio_util::task::TaskTracker;

use super::snapshots::Snapshots;
use super::types::Seat;
use crate::state::ClusterVersion;
use crate::storage::MemberId;
use crate::{Config, ConfigError, ServerId};
pub use link::Link;
use link::within;
use message::{Hello, PROTOCOLS, Welcome};
pub use message::{Introduction, Request};

const CONNECT_WITHIN: Duration = Duration::from_secs(1);

/// More idle connections to one member than this are closed.
const IDLE_LINKS: usize = 4;

pub struct Peers {
    listed: BTreeMap<ServerId, String>,
    /// The addresses of members that joined after the cluster formed.
    seated: Mutex<BTreeMap<MemberId, String>>,
    last_reached: Mutex<BTreeMap<ServerId, String>>,
    /// The highest cluster version that each server said it can follow, when last in touch.
    versions: Mutex<BTreeMap<ServerId, ClusterVersion>>,
    network: Arc<dyn Network>,
    tls: Option<(Tls, Acceptor)>,
    snapshots: Arc<Snapshots>,
    idle: Mutex<BTreeMap<MemberId, Vec<Link>>>,
    /// Holds a token for each snapshot that is being sent.
    transfers: TaskTracker,
}

impl Peers {
    pub fn new(config: &Config, snapshots: Arc<Snapshots>) -> Result<Self, ConfigError> {
        Ok(Self {
            tls: config.peer_tls.clone().zip(config.peer_acceptor()?),
            listed: config.members.clone(),
            seated: Mutex::default(),
            last_reached: Mutex::default(),
            versions: Mutex::new([(config.id, config.max_cluster_version)].into()),
            network: config.platform.network.clone(),
            snapshots,
            idle: Mutex::default(),
            transfers: TaskTracker::new(),
        })
    }

    pub fn is_sending_snapshot(&self) -> bool {
        !self.transfers.is_empty()
    }

    /// The highest cluster version that all these servers can follow, if each has said.
    pub fn common_version(
        &self,
        servers: impl Iterator<Item = ServerId>,
    ) -> Option<ClusterVersion> {
        let versions = self.versions.lock();
        servers.map(|server| versions.get(&server).copied()).min().flatten()
    }

    fn note_version(&self, server: ServerId, version: ClusterVersion) {
        self.versions.lock().insert(server, version);
    }

    pub fn learn_addresses<'a>(&self, seats: impl IntoIterator<Item = (MemberId, &'a Seat)>) {
        *self.seated.lock() =
            seats.into_iter().filter_map(|(id, seat)| Some((id, seat.address.clone()?))).collect();
    }

    pub fn address_of(&self, server: ServerId) -> Option<String> {
        self.addresses_of(server).into_iter().next()
    }

    /// Either the configuration or the log may be out of date, so the one that last worked comes first.
    fn addresses_of(&self, server: ServerId) -> Vec<String> {
        let mut addresses = Vec::from_iter(self.listed.get(&server).cloned());
        addresses.extend(
            self.seated
                .lock()
                .iter()
                .filter(|(id, _)| id.server == server)
                .map(|(_, at)| at.clone()),
        );
        addresses.dedup();
        let last_reached = self.last_reached.lock();
        addresses.sort_by_key(|address| Some(address) != last_reached.get(&server));
        addresses
    }

    pub async fn introduce_at(&self, address: &str, server: ServerId) -> io::Result<Introduction> {
        Ok(self.dial_at(address, server, None).await?.1)
    }

    /// Asks a server who it is.
    pub async fn introduce(&self, server: ServerId) -> io::Result<Introduction> {
        Ok(self.dial(server, None).await?.1)
    }

    pub async fn connect(&self, member: MemberId) -> io::Result<Link> {
        Ok(self.dial(member.server, Some(member.disk)).await?.0)
    }

    /// Sends a request that is safe to repeat, and waits for its answer.
    pub async fn call<T: DeserializeOwned>(
        &self,
        member: MemberId,
        request: &Request,
        limit: Duration,
    ) -> io::Result<T> {
        loop {
            let idle = self.idle.lock().get_mut(&member).and_then(Vec::pop);
            let was_idle = idle.is_some();
            let mut link = match idle {
                Some(link) => link,
                None => self.connect(member).await?,
            };
            let answer = within(limit, link.exchange(request)).await;
            let mut idle = self.idle.lock();
            let links = idle.entry(member).or_default();
            match answer {
                Ok(_) if links.len() < IDLE_LINKS => links.push(link),
                Ok(_) => {}
                Err(ref error) => {
                    links.clear();
                    // The member may have restarted since the link was last used.
                    if was_idle && error.kind() != io::ErrorKind::TimedOut {
                        continue;
                    }
                }
            }
            return answer;
        }
    }

    async fn dial(&self, server: ServerId, disk: Option<u64>) -> io::Result<(Link, Introduction)> {
        let mut first_failure = None;
        for address in self.addresses_of(server) {
            match self.dial_at(&address, server, disk).await {
                Ok(dialled) => {
                    self.last_reached.lock().insert(server, address);
                    return Ok(dialled);
                }
                Err(error) => _ = first_failure.get_or_insert(error),
            }
        }
        Err(first_failure.unwrap_or(io::ErrorKind::NotFound.into()))
    }

    async fn dial_at(
        &self,
        address: &str,
        server: ServerId,
        disk: Option<u64>,
    ) -> io::Result<(Link, Introduction)> {
        let dir = &self.snapshots.dir;
        let hello = Hello {
            protocol: *PROTOCOLS.end(),
            cluster: dir.cluster(),
            from: dir.member(),
            server,
            disk,
            oldest_protocol: *PROTOCOLS.start(),
            max_cluster_version: self.snapshots.max_version,
        };
        let dialled = within(CONNECT_WITHIN, async {
            let stream = self.network.dial(address).await?;
            let mut link = Link::new(match &self.tls {
                Some((tls, _)) => tls.connect(stream, address).await?,
                None => stream,
            });
            let welcome: Welcome = link.exchange(&hello).await?;
            let introduction = welcome.map_err(io::Error::other)?;
            self.note_version(server, introduction.max_cluster_version);
            Ok((link.trusted(), introduction))
        });
        dialled.await.map_err(|error| io::Error::new(error.kind(), format!("{address}: {error}")))
    }
}
