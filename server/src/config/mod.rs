//! A member's settings, whether from a file or from code.

mod zoo_cfg;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use paddock_platform::Platform;

/// A server's number: the `N` of its `server.N` line, and what its `myid` file holds.
pub type ServerId = u64;

/// Why a configuration cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ConfigError {
    #[error("cannot read {path:?}: {cause}")]
    Unreadable { path: PathBuf, cause: String },
    #[error("{path:?} has no `{key}`; add it")]
    Missing { path: PathBuf, key: &'static str },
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
///     .member(3, "10.0.0.3:2888");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) id: ServerId,
    pub(crate) data_dir: PathBuf,
    pub(crate) client_address: String,
    pub(crate) members: BTreeMap<ServerId, String>,
    pub(crate) session_timeouts: RangeInclusive<Duration>,
    pub(crate) snapshot_after_bytes: u64,
    pub(crate) super_digest: Option<Secret>,
    pub(crate) platform: Platform,
}

/// Text that must not reach a log.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

impl Config {
    /// A single server, number 1, on `127.0.0.1:2181`, with its data in `data_dir`.
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            id: 1,
            data_dir: data_dir.into(),
            client_address: "127.0.0.1:2181".into(),
            members: BTreeMap::new(),
            session_timeouts: Duration::from_secs(1)..=Duration::from_secs(60),
            snapshot_after_bytes: 64 << 20,
            super_digest: None,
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

    /// Sets the `host:port` on which to listen for clients. Port 0 picks a free one.
    pub fn client_address(self, address: impl Into<String>) -> Self {
        Self { client_address: address.into(), ..self }
    }

    /// Adds a server to the cluster, with the `host:port` on which it listens for the others. Give
    /// every member the same list, itself included.
    pub fn member(mut self, id: ServerId, address: impl Into<String>) -> Self {
        self.members.insert(id, address.into());
        self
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

    /// Names the `digest` identity that passes every ACL, as `user:base64(sha1(user:password))`.
    pub fn super_digest(self, id: impl Into<String>) -> Self {
        Self { super_digest: Some(Secret(id.into())), ..self }
    }

    /// Replaces the operating system's network, disk, clocks or randomness, as a test might.
    pub fn platform(self, platform: Platform) -> Self {
        Self { platform, ..self }
    }

    /// The members as `/zookeeper/config` lists them, which is empty for a single node. It names no
    /// client addresses, because Curator would replace its connect string with them.
    pub(crate) fn member_list(&self) -> String {
        let line = |(id, address): (&ServerId, &String)| {
            // One port serves for elections too.
            let port = address.rsplit(':').next().unwrap_or_default();
            format!("server.{id}={address}:{port}:participant\n")
        };
        match self.members.len() {
            ..=1 => String::new(),
            _ => self.members.iter().map(line).collect::<String>() + "version=100000000",
        }
    }

    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        if !self.members.is_empty() && !self.members.contains_key(&self.id) {
            return Err(ConfigError::NotListed {
                id: self.id,
                listed: self.members.keys().copied().collect(),
            });
        }
        let (shortest, longest) = self.session_timeouts.clone().into_inner();
        // The handshake carries a timeout as 31 bits of milliseconds, and zero means "expired".
        if shortest.as_millis() == 0 || shortest > longest || longest.as_millis() > i32::MAX as u128
        {
            return Err(ConfigError::SessionTimeouts(shortest..=longest));
        }
        Ok(())
    }
}
