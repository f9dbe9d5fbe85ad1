//! [`Config`], its defaults, and the methods that change it from code.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use paddock_platform::{ClientAuth, HostPort, Platform, Tls, new_memory_address};

use crate::state::ClusterVersion;

/// A server's number: the `N` of its `server.N` line, and what its `myid` file holds.
pub type ServerId = u64;

/// The data directory of a member in memory, which has a disk to itself.
pub(super) const MEMORY_DATA_DIR: &str = "/in-memory";

/// Text that must not reach a log. Its debug form hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// The settings of one member.
///
/// Start from [`Config::new`], [`Config::in_memory`] or [`Config::from_file`], and change settings
/// with the builder methods. Those accept any value, and the start refuses a bad one.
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
    /// The directory for the WAL, if that is not `data_dir`.
    pub(crate) log_dir: Option<PathBuf>,
    /// The main client port, which has TLS if `client_tls` is set.
    pub(crate) client_address: Option<String>,
    /// The peer address of every listed server, observers included. A single server may list none.
    pub(crate) members: BTreeMap<ServerId, String>,
    /// The listed servers that never get a vote.
    pub(crate) observers: BTreeSet<ServerId>,
    /// Whether the peer port is on every interface, instead of at this member's listed address.
    pub(crate) listens_on_all_ips: bool,
    /// ZooKeeper's `tickTime`. No timer uses it, and it is kept only to be printed.
    pub(crate) tick_time: Duration,
    /// The four-letter words that are answered. A `*` stands for all of them.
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
    pub(crate) worker_threads: usize,
    pub(crate) is_on_callers_runtime: bool,
    pub(crate) logs_openraft: bool,
    pub(crate) is_in_memory: bool,
    pub(crate) http_address: Option<String>,
    /// Further host names under which the dashboard answers.
    pub(crate) http_hosts: BTreeSet<String>,
    pub(crate) client_tls: Option<(Tls, ClientAuth)>,
    /// A second client port without TLS, for a member whose main one has TLS.
    pub(crate) plain_client_address: Option<String>,
    /// Whether a client without a certificate is refused on every port.
    pub(crate) requires_certificate: bool,
    pub(crate) peer_tls: Option<Tls>,
    pub(crate) allows_unauthenticated_peers: bool,
    /// The administrator's credential, if this member does not use the one that its cluster
    /// generated.
    pub(crate) admin_token: Option<Secret>,
    /// The digest user that bypasses all ACLs.
    pub(crate) super_digest: Option<Secret>,
    /// The certificate subject that bypasses all ACLs.
    pub(crate) super_subject: Option<String>,
    pub(crate) platform: Platform,
}

impl Config {
    /// The most worker threads that a configuration may ask for.
    pub const MAX_WORKER_THREADS: usize = 1024;

    /// Makes the configuration of a single server that keeps its data in `data_dir`. The server has
    /// the number 1, and listens for clients on `127.0.0.1:2181`.
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        // The I/O threads and the kernel's network work need the other half of the cores.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self::defaults(data_dir.into())
            .worker_threads((cores / 2).clamp(1, Self::MAX_WORKER_THREADS))
    }

    /// This does not count the cores, which opens files.
    fn defaults(data_dir: PathBuf) -> Self {
        Self {
            id: 1,
            data_dir,
            log_dir: None,
            client_address: Some("127.0.0.1:2181".into()),
            members: BTreeMap::new(),
            observers: BTreeSet::new(),
            listens_on_all_ips: false,
            tick_time: Duration::from_millis(500),
            words: ["ruok", "srvr"].map(String::from).into(),
            max_connections: 65_536,
            connections_per_address: None,
            session_timeouts: Duration::from_secs(1)..=Duration::from_secs(60),
            snapshot_after_bytes: 64 << 20,
            max_cluster_version: ClusterVersion::LATEST,
            max_tree_bytes: 4 << 30,
            max_watches: 4_000_000,
            max_watches_per_connection: 2_000_000,
            max_buffered_bytes: 1 << 30,
            worker_threads: 1,
            is_on_callers_runtime: false,
            logs_openraft: false,
            is_in_memory: false,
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

    /// Makes the configuration of a single server that opens no file and no socket.
    ///
    /// The server runs on the runtime that starts it, and keeps that runtime's time, so a test can
    /// pause the clock. Its connect string works anywhere in this process, and nowhere else. Its
    /// data lasts as long as the server, this configuration or a clone of that does.
    pub fn in_memory() -> Self {
        let defaults = Self::defaults(MEMORY_DATA_DIR.into());
        Self { is_in_memory: true, platform: Platform::in_memory(), ..defaults }
            .client_address(new_memory_address().to_string())
    }

    /// Sets which of the cluster's servers this one is.
    pub fn id(self, id: ServerId) -> Self {
        Self { id, ..self }
    }

    /// Sets the directory in which the member keeps its files.
    pub fn data_dir(self, data_dir: impl Into<PathBuf>) -> Self {
        Self { data_dir: data_dir.into(), ..self }
    }

    /// Sets a separate directory for the write-ahead log (WAL), such as one on a disk of its own.
    /// By default the WAL is in the data directory.
    pub fn data_log_dir(self, log_dir: impl Into<PathBuf>) -> Self {
        Self { log_dir: Some(log_dir.into()), ..self }
    }

    /// Sets the `host:port` on which the member listens for clients. Port 0 picks a free port.
    ///
    /// This becomes the member's only client port, even if a `zoo.cfg` gave it two.
    pub fn client_address(self, address: impl Into<String>) -> Self {
        Self { client_address: Some(address.into()), plain_client_address: None, ..self }
    }

    /// Gives the member no client port, so that only [`Server::client`](crate::Server::client)
    /// reaches it.
    pub fn without_client_port(self) -> Self {
        Self { client_address: None, plain_client_address: None, ..self }
    }

    /// Lists a server of the cluster, with the `host:port` on which it listens for other members.
    ///
    /// Give every member the same list, which must include that member itself.
    pub fn member(mut self, id: ServerId, address: impl Into<String>) -> Self {
        self.members.insert(id, address.into());
        self
    }

    /// Lists a server as an observer, which is a member that never votes.
    ///
    /// An observer serves clients like any other member, and no write waits for it.
    pub fn observer(mut self, id: ServerId, address: impl Into<String>) -> Self {
        self.observers.insert(id);
        self.member(id, address)
    }

    /// Sets which four-letter words the member answers besides `srvr`. The default is `ruok`, and
    /// `*` stands for all words.
    ///
    /// The words need no credential, and `dump`, `wchc` and `wchp` show paths whatever their ACLs.
    pub fn four_letter_words(self, words: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { words: words.into_iter().map(Into::into).chain(["srvr".into()]).collect(), ..self }
    }

    /// Sets how many connections a client port accepts at once. The default is 65,536.
    pub fn max_connections(self, limit: NonZeroU32) -> Self {
        Self { max_connections: limit.get() as usize, ..self }
    }

    /// Sets how many connections one IP address may have. The member closes any further ones. By
    /// default there is no such limit.
    pub fn connections_per_address(self, limit: usize) -> Self {
        Self { connections_per_address: Some(limit), ..self }
    }

    /// Sets the shortest and the longest session timeout. A client that asks for a timeout outside
    /// this range gets the nearest one inside it. The default is 1 to 60 seconds.
    pub fn session_timeouts(self, session_timeouts: RangeInclusive<Duration>) -> Self {
        Self { session_timeouts, ..self }
    }

    /// Sets how much the log may grow before the member takes a snapshot and compacts the log. If
    /// the tree is larger than this, the log may grow by the tree's size. The default is 64 MiB.
    pub fn snapshot_after_bytes(self, snapshot_after_bytes: u64) -> Self {
        Self { snapshot_after_bytes, ..self }
    }

    /// Sets the size at which the tree refuses writes that would grow it. The default is 4 GiB.
    ///
    /// A znode's size is that of its name and its data, plus 128 bytes. The leader's setting
    /// applies to the whole cluster.
    pub fn max_tree_bytes(self, max_tree_bytes: usize) -> Self {
        Self { max_tree_bytes, ..self }
    }

    /// Sets how many watches one connection may have, and how many this member may have in all. The
    /// defaults are 2,000,000 and 4,000,000.
    ///
    /// A watch counts as one, plus one for each 256 bytes of its path.
    pub fn max_watches(self, max_watches_per_connection: usize, max_watches: usize) -> Self {
        Self { max_watches_per_connection, max_watches, ..self }
    }

    /// Sets how much memory the buffers of all connections may take together. Past this limit, the
    /// member closes the connections with the largest buffers. The default is 1 GiB.
    pub fn max_buffered_bytes(self, max_buffered_bytes: usize) -> Self {
        Self { max_buffered_bytes, ..self }
    }

    /// Sets how many worker threads the member starts, from 1 to [`Config::MAX_WORKER_THREADS`].
    /// The default is half the cores.
    pub fn worker_threads(self, threads: usize) -> Self {
        Self { worker_threads: threads, ..self }
    }

    /// Runs the member on the tokio runtime that starts it, instead of on worker threads of its own.
    ///
    /// Whatever blocks that runtime for half a second then stalls the member, and can cost the
    /// cluster its leader.
    pub fn on_callers_runtime(self) -> Self {
        Self { is_on_callers_runtime: true, ..self }
    }

    /// Lets the events of openraft, the Raft library, reach your `tracing` subscriber. By default
    /// they are dropped, because it warns many times a second while any member is down.
    pub fn log_openraft(self) -> Self {
        Self { logs_openraft: true, ..self }
    }

    /// Sets the `host:port` on which the member serves probes, metrics and the dashboard over HTTP.
    /// By default the member has no HTTP port.
    #[cfg(feature = "http")]
    pub fn http_address(self, address: impl Into<String>) -> Self {
        Self { http_address: Some(address.into()), ..self }
    }

    /// Adds a host name under which the dashboard answers.
    ///
    /// The dashboard always answers under an IP address, under `localhost`, and under the host
    /// names in this member's own addresses.
    #[cfg(feature = "http")]
    pub fn http_host(mut self, name: impl Into<String>) -> Self {
        self.http_hosts.insert(name.into());
        self
    }

    /// Sets the highest cluster version that this member supports, so that it acts as an older
    /// release would. The default is the highest version that this release has.
    ///
    /// The cluster version never rises above what any one member supports.
    pub fn max_cluster_version(self, version: u32) -> Self {
        let known = ClusterVersion(version).clamp(ClusterVersion::V1, ClusterVersion::LATEST);
        Self { max_cluster_version: known, ..self }
    }

    /// Replaces the operating system's network, disk, clocks or randomness, as a test might. A
    /// member in memory keeps its disk.
    pub fn platform(self, mut platform: Platform) -> Self {
        if self.is_in_memory {
            platform.disk = self.platform.disk.clone();
        }
        Self { platform, ..self }
    }

    /// How many worker threads the member starts, or `None` if it runs on its caller's runtime.
    pub(crate) fn own_worker_threads(&self) -> Option<usize> {
        let has_own = !self.is_on_callers_runtime && !self.platform.clock.follows_tokio();
        has_own.then_some(self.worker_threads)
    }

    /// The directory under which the WAL is kept.
    pub(crate) fn log_dir(&self) -> &Path {
        self.log_dir.as_ref().unwrap_or(&self.data_dir)
    }

    /// The listed servers, this one included.
    pub(crate) fn servers(&self) -> BTreeSet<ServerId> {
        self.members.keys().copied().chain([self.id]).collect()
    }

    /// Whether this is a single server, which can have no other member until it is started again.
    pub(crate) fn is_single(&self) -> bool {
        self.peer_address().is_none()
    }

    /// The address on which this member listens for other members. A single server has none.
    pub(crate) fn peer_address(&self) -> Option<String> {
        let listed = self.members.get(&self.id).filter(|_| self.members.len() > 1)?;
        Some(match HostPort::split(listed).port {
            Some(port) if self.listens_on_all_ips => format!("0.0.0.0:{port}"),
            _ => listed.clone(),
        })
    }
}
