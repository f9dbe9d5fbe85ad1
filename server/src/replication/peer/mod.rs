//! Connections between members.
//!
//! After the [handshake], the member that dialled sends
//! [`Request`]s, one at a time. Each use has a connection to itself, so a heartbeat never waits
//! behind entries or a snapshot, and idle connections are kept for the next use.

mod files;
mod handshake;
mod incoming;
mod key;
mod link;
mod message;
mod outgoing;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use paddock_platform::{Acceptor, Platform, Tls};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::SetOnce;
use tokio_util::task::TaskTracker;

use super::snapshots::Snapshots;
use super::types::Seat;
use super::watermarks::Watermarks;
use crate::state::ClusterVersion;
use crate::storage::{Disqualification, MemberId};
use crate::{Config, ConfigError, ServerId};
pub use key::PeerKey;
pub use link::Link;
use link::within;
pub use message::{Introduction, Request};

/// More idle connections to one member than this are closed.
const IDLE_LINKS: usize = 4;

pub struct Peers {
    listed: BTreeMap<ServerId, String>,
    /// The addresses of members that joined after the cluster formed.
    seated: Mutex<BTreeMap<MemberId, String>>,
    last_reached: Mutex<BTreeMap<ServerId, String>>,
    /// The highest cluster version that each server said it can follow, when last in touch.
    versions: Mutex<BTreeMap<ServerId, ClusterVersion>>,
    watermarks: Arc<Watermarks>,
    /// Set when another member shows that this one must stop.
    pub disqualification: SetOnce<Disqualification>,
    /// Set once every member within reach has had the chance to show that.
    pub is_cleared: SetOnce<()>,
    longest_lease: Mutex<Option<Duration>>,
    has_met_old_release: OnceLock<()>,
    platform: Platform,
    tls: Option<(Tls, Acceptor)>,
    key: Option<PeerKey>,
    snapshots: Arc<Snapshots>,
    idle: Mutex<BTreeMap<MemberId, Vec<Link>>>,
    /// Holds a token for each snapshot that is being sent.
    transfers: TaskTracker,
}

impl Peers {
    pub fn new(
        config: &Config,
        snapshots: Arc<Snapshots>,
        watermarks: Arc<Watermarks>,
        key: Option<PeerKey>,
    ) -> Result<Self, ConfigError> {
        Ok(Self {
            tls: config.peer_tls.clone().zip(config.peer_acceptor()?),
            listed: config.members.clone(),
            seated: Mutex::default(),
            last_reached: Mutex::default(),
            versions: Mutex::new([(config.id, config.max_cluster_version)].into()),
            watermarks,
            disqualification: SetOnce::new(),
            is_cleared: SetOnce::new(),
            longest_lease: Mutex::default(),
            has_met_old_release: OnceLock::new(),
            platform: config.platform.clone(),
            key,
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

    /// The longest lease that these servers may have granted, if any is known to have served.
    pub fn longest_lease(&self) -> Option<Duration> {
        *self.longest_lease.lock()
    }

    pub fn note_lease(&self, lease: Duration) {
        let mut longest = self.longest_lease.lock();
        *longest = longest.max(Some(lease));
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
        self.is_cleared.wait().await;
        Ok(self.dial(member.server, Some(member.disk)).await?.0)
    }

    /// Connects to a member ahead of a [`Peers::call`], unless there is an idle connection already.
    pub async fn keep_idle_link(&self, member: MemberId) -> io::Result<()> {
        if self.idle.lock().get(&member).is_none_or(Vec::is_empty) {
            let link = self.connect(member).await?;
            let mut idle = self.idle.lock();
            let links = idle.entry(member).or_default();
            links.push(link);
            links.truncate(IDLE_LINKS);
        }
        Ok(())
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
}
