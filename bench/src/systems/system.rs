//! Which systems can be measured, and in which environments.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use crate::loads::java;

// These are the paths of Debian's packages.
pub const ETCD: &str = "/usr/bin/etcd";
pub const REDIS: &str = "/usr/bin/redis-server";
pub const STRACE: &str = "/usr/bin/strace";

#[derive(Clone, PartialEq, Eq, strum::Display)]
pub enum System {
    #[strum(to_string = "Paddock")]
    Paddock(Paddock),
    ZooKeeper,
    #[strum(to_string = "etcd")]
    Etcd,
    Redis,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Paddock {
    pub binary: PathBuf,
    /// The worker threads of each member, if Paddock is not to choose.
    pub threads: Option<NonZeroUsize>,
}

impl System {
    /// Warns if the answer is no. A missing Paddock is instead an error when it is started.
    pub fn is_installed(&self) -> bool {
        match self {
            Self::Paddock(_) => true,
            Self::ZooKeeper => java::class_path().iter().all(|jar| exists_or_warn(jar)),
            Self::Etcd => exists_or_warn(ETCD),
            Self::Redis => exists_or_warn(REDIS),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Environment {
    /// Three members, on this machine's disk and loopback as they are.
    Standard,
    FiveMembers,
    /// Each fsync takes 2 ms longer.
    SlowDisk,
    /// A round trip between members takes 1 ms longer, until the cluster is given another delay.
    SlowLinks,
}

impl Environment {
    /// Warns if the answer is no.
    pub fn is_available(self) -> bool {
        self != Self::SlowDisk || exists_or_warn(STRACE)
    }
}

fn exists_or_warn(file: &str) -> bool {
    let exists = Path::new(file).exists();
    if !exists {
        eprintln!("{file} is missing, so its figures are too; run bench/install-peers");
    }
    exists
}
