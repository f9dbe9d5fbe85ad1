//! A member's settings, whether from a file or from code.

mod properties;
mod security;
mod server_line;
mod settings;
mod zoo_cfg;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use paddock_platform::{ClientAuth, Platform, Tls, TlsError};

use crate::state::ClusterVersion;
pub(crate) use security::Secret;
#[cfg(any(test, fuzzing))]
pub(crate) use server_line::ServerLine;
pub(crate) use server_line::server_line;

/// A server's number: the `N` of its `server.N` line, and what its `myid` file holds.
pub type ServerId = u64;

/// Past this, the tree could run out of node ids.
const HIGHEST_TREE_LIMIT: usize = 1 << 34;

/// Why a configuration cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ConfigError {
    #[error("cannot read {path:?}: {cause}")]
    Unreadable { path: PathBuf, cause: String },
    #[error("{path:?} needs these lines, with values of your choice: {}", lines.join(", "))]
    Missing { path: PathBuf, lines: Vec<String> },
    #[error("{path:?} gives {key} as {value:?}, but it must be {expected}")]
    BadValue { path: PathBuf, key: String, value: String, expected: &'static str },
    #[error(
        "{path:?} sets {key:?}, which this server does not support; \
         it will not run less safely than the file asks"
    )]
    Unsupported { path: PathBuf, key: String },
    #[error(
        "this is server {id}, but the cluster's servers are {listed:?}; correct `myid` or the list"
    )]
    NotListed { id: ServerId, listed: Vec<ServerId> },
    #[error(transparent)]
    Pem(#[from] TlsError),
    #[error("TLS for {whom} cannot be used: {problem}")]
    Tls { whom: &'static str, problem: &'static str },
    #[error(
        "the port for other members, {address}, is not on loopback, and whoever reaches it could \
         change anything; set up TLS with `paddock certs`, or accept that with \
         `allowUnauthenticatedPeers=true`"
    )]
    ExposedPeers { address: String },
    #[error("the administrator's credential must have 16 to 1,024 characters")]
    WeakToken,
    #[error("everyone may read the credential in {path:?}; run `chmod o-r` on it")]
    ExposedToken { path: PathBuf },
    #[error("the limit on the tree's size must be from 1 MiB to 16 GiB, not {0} bytes")]
    TreeLimit(usize),
    #[error("every listed server is an observer; at least one must vote")]
    NoVoters,
    #[error("session timeouts of {0:?} are no range between 1 ms and 24 days")]
    SessionTimeouts(RangeInclusive<Duration>),
    #[error("a local cluster needs at least one member, and a free port number for each")]
    ClusterSize,
}

/// How one member runs. Start from [`Config::new`] or [`Config::from_file`].
///
/// ```
/// let config = paddock_server::Config::new("/var/lib/paddock")
///     .id(2)
///     .client_address("10.0.0.2:2181")
///     .member(1, "10.0.0.1:2888")
///     .member(2, "10.0.0.2:2888")
///     .member(3, "10.0.0.3:2888")
///     .allow_unauthenticated_peers();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) id: ServerId,
    pub(crate) data_dir: PathBuf,
    pub(crate) log_dir: Option<PathBuf>,
    pub(crate) client_address: String,
    /// Observers included.
    pub(crate) members: BTreeMap<ServerId, String>,
    pub(crate) observers: BTreeSet<ServerId>,
    /// Whether the peer port is on every interface, instead of at this member's listed address.
    pub(crate) hears_peers_everywhere: bool,
    /// It is only reported, to tools that ask.
    pub(crate) tick: Duration,
    pub(crate) words: BTreeSet<String>,
    pub(crate) max_connections: usize,
    pub(crate) connections_per_address: Option<usize>,
    pub(crate) session_timeouts: RangeInclusive<Duration>,
    pub(crate) snapshot_after_bytes: u64,
    pub(crate) max_cluster_version: ClusterVersion,
    pub(crate) max_tree_bytes: usize,
    pub(crate) max_watches: usize,
    pub(crate) max_watches_per_connection: usize,
    pub(crate) max_buffered_bytes: usize,
    pub(crate) http_address: Option<String>,
    pub(crate) http_hosts: BTreeSet<String>,
    pub(crate) client_tls: Option<(Tls, ClientAuth)>,
    /// A port without TLS, beside one that has it.
    pub(crate) plain_client_address: Option<String>,
    pub(crate) requires_certificate: bool,
    pub(crate) peer_tls: Option<Tls>,
    pub(crate) allows_unauthenticated_peers: bool,
    pub(crate) admin_token: Option<Secret>,
    pub(crate) super_digest: Option<Secret>,
    pub(crate) super_subject: Option<String>,
    pub(crate) platform: Platform,
}

impl Config {
    /// A single server, number 1, on `127.0.0.1:2181`, with its data in `data_dir`.
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            id: 1,
            data_dir: data_dir.into(),
            log_dir: None,
            client_address: "127.0.0.1:2181".into(),
            members: BTreeMap::new(),
            observers: BTreeSet::new(),
            hears_peers_everywhere: false,
            tick: Duration::from_millis(500),
            words: ["ruok", "srvr"].map(String::from).into(),
            max_connections: 65_536,
            connections_per_address: None,
            session_timeouts: Duration::from_secs(1)..=Duration::from_secs(60),
            snapshot_after_bytes: 64 << 20,
            max_cluster_version: ClusterVersion::LATEST,
            max_tree_bytes: 4 << 30,
            max_watches: 8_000_000,
            max_watches_per_connection: 2_000_000,
            max_buffered_bytes: 1 << 30,
            http_address: None,
            http_hosts: BTreeSet::new(),
            client_tls: None,
            plain_client_address: None,
            requires_certificate: false,
            peer_tls: None,
            allows_unauthenticated_peers: false,
            admin_token: None,
            super_digest: None,
            super_subject: None,
            platform: Platform::default(),
        }
    }

    /// Reads ZooKeeper's `zoo.cfg`, and the `myid` file in the data directory that it names.
    ///
    /// # Errors
    /// If either cannot be read, a value is malformed, or the file asks for protection that Paddock
    /// does not give. Other keys that mean nothing here are named in the log.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        zoo_cfg::read(path.as_ref())
    }

    /// Says which of the cluster's servers this is.
    pub fn id(self, id: ServerId) -> Self {
        Self { id, ..self }
    }

    /// Moves the data directory.
    pub fn data_dir(self, data_dir: impl Into<PathBuf>) -> Self {
        Self { data_dir: data_dir.into(), ..self }
    }

    /// Keeps the log apart from the rest, as on a disk of its own.
    pub fn data_log_dir(self, log_dir: impl Into<PathBuf>) -> Self {
        Self { log_dir: Some(log_dir.into()), ..self }
    }

    /// Sets the `host:port` on which to listen for clients, in place of all others. Port 0 picks a
    /// free one.
    pub fn client_address(self, address: impl Into<String>) -> Self {
        Self { client_address: address.into(), plain_client_address: None, ..self }
    }

    /// Adds a server to the cluster, with the `host:port` on which it listens for the others. Give
    /// every member the same list, itself included.
    pub fn member(mut self, id: ServerId, address: impl Into<String>) -> Self {
        self.members.insert(id, address.into());
        self
    }

    /// Adds a server that has no vote. It serves clients like any other, and never slows a write.
    pub fn observer(mut self, id: ServerId, address: impl Into<String>) -> Self {
        self.observers.insert(id);
        self.member(id, address)
    }

    /// Sets the four-letter words that are answered besides `srvr`, or all of them with `*`. The
    /// default is `ruok`. They need no credential, and `dump`, `wchc` and `wchp` show paths.
    pub fn four_letter_words(self, words: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { words: words.into_iter().map(Into::into).chain(["srvr".into()]).collect(), ..self }
    }

    /// Sets how many connections a client port takes. The default is 65,536.
    pub fn max_connections(self, limit: NonZeroU32) -> Self {
        Self { max_connections: limit.get() as usize, ..self }
    }

    /// Closes new connections from an address that has this many. By default there is no such limit.
    pub fn connections_per_address(self, limit: usize) -> Self {
        Self { connections_per_address: Some(limit), ..self }
    }

    /// Sets the range into which a client's session timeout is brought. The default is 1 to 60 s.
    pub fn session_timeouts(self, session_timeouts: RangeInclusive<Duration>) -> Self {
        Self { session_timeouts, ..self }
    }

    /// Takes a snapshot once this much has been logged since the last one, or the tree's own size
    /// if that is more. The default is 64 MiB.
    pub fn snapshot_after_bytes(self, snapshot_after_bytes: u64) -> Self {
        Self { snapshot_after_bytes, ..self }
    }

    /// Sets the size at which the tree takes only writes that do not grow it. Each node counts for its
    /// name, its data and 128 bytes. The leader's setting holds for all, and the default is 4 GiB.
    pub fn max_tree_bytes(self, max_tree_bytes: usize) -> Self {
        Self { max_tree_bytes, ..self }
    }

    /// Sets how many watches one connection may have, and all of this member's together. A watch counts
    /// once more for each 256 bytes of its path. The defaults are 2,000,000 and 8,000,000.
    pub fn max_watches(self, max_watches_per_connection: usize, max_watches: usize) -> Self {
        Self { max_watches_per_connection, max_watches, ..self }
    }

    /// Sets how much memory the buffers of all connections may take before the largest are closed.
    /// The default is 1 GiB.
    pub fn max_buffered_bytes(self, max_buffered_bytes: usize) -> Self {
        Self { max_buffered_bytes, ..self }
    }

    /// Serves probes, metrics and the dashboard over HTTP at this `host:port`. By default nothing does.
    pub fn http_address(self, address: impl Into<String>) -> Self {
        Self { http_address: Some(address.into()), ..self }
    }

    /// Lets the dashboard answer under this host name too. It always does under an IP address,
    /// `localhost`, and the names of its own address and this member's.
    pub fn http_host(mut self, name: impl Into<String>) -> Self {
        self.http_hosts.insert(name.into());
        self
    }

    /// Follows no cluster version above this one, as an older release would. While any member does,
    /// the cluster stays at that version. The default is the highest that this release has.
    pub fn max_cluster_version(self, version: u32) -> Self {
        let known = ClusterVersion(version).clamp(ClusterVersion::V1, ClusterVersion::LATEST);
        Self { max_cluster_version: known, ..self }
    }

    /// Replaces the operating system's network, disk, clocks or randomness, as a test might.
    pub fn platform(self, platform: Platform) -> Self {
        Self { platform, ..self }
    }

    pub(crate) fn log_dir(&self) -> &Path {
        self.log_dir.as_ref().unwrap_or(&self.data_dir)
    }

    /// The listed servers, this one included.
    pub(crate) fn servers(&self) -> BTreeSet<ServerId> {
        self.members.keys().copied().chain([self.id]).collect()
    }

    /// Where this member listens for the others. A single server has none.
    pub(crate) fn peer_address(&self) -> Option<String> {
        let listed = self.members.get(&self.id).filter(|_| self.members.len() > 1)?;
        Some(match listed.rsplit_once(':') {
            Some((_, port)) if self.hears_peers_everywhere => format!("0.0.0.0:{port}"),
            _ => listed.clone(),
        })
    }

    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        if !self.members.is_empty() && !self.members.contains_key(&self.id) {
            return Err(ConfigError::NotListed {
                id: self.id,
                listed: self.members.keys().copied().collect(),
            });
        }
        if self.observers == self.servers() {
            return Err(ConfigError::NoVoters);
        }
        if !(1 << 20..=HIGHEST_TREE_LIMIT).contains(&self.max_tree_bytes) {
            return Err(ConfigError::TreeLimit(self.max_tree_bytes));
        }
        self.validate_security()?;
        let (shortest, longest) = self.session_timeouts.clone().into_inner();
        // The handshake carries a timeout as 31 bits of milliseconds, and zero means "expired".
        if shortest.as_millis() == 0 || shortest > longest || longest.as_millis() > i32::MAX as u128
        {
            return Err(ConfigError::SessionTimeouts(shortest..=longest));
        }
        Ok(())
    }
}
