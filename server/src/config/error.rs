//! The reasons for which a configuration is refused.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use paddock_platform::TlsError;

use super::builder::{Config, ServerId};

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
    #[error("workerThreads must be from 1 to {most}, not {0}", most = Config::MAX_WORKER_THREADS)]
    WorkerThreads(usize),
    #[error(
        "this asks for an HTTP port, but the program was built without Paddock's feature `http`"
    )]
    NoHttp,
    #[error(
        "a member in memory stores nothing, so it can have no data directory; use `Config::new`"
    )]
    MemoryWithDirectory,
    #[error(
        "a member in memory forgets its votes and writes with its process, so it can have no peers \
         outside that; use `LocalCluster::in_memory`, or give it a directory with `Config::new`"
    )]
    MemoryWithPeers,
}
