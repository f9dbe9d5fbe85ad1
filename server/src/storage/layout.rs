//! The names of a member's files and folders.
//!
//! Nearly everything lives in a `paddock` folder inside the configured data directory, so Paddock
//! can share that directory with `myid` and with ZooKeeper's files. The WAL has a folder of its
//! own, which may be on another disk.

use std::path::PathBuf;

use crate::config::Config;

// These names are relative to the configured directories.
pub const FOLDER: &str = "paddock";
pub const WAL_FOLDER: &str = "paddock/log";
pub const ZOOKEEPER_FOLDER: &str = "version-2";
/// Marks a directory from which a member has served clients. The marker lies outside [`FOLDER`], so
/// that it is still there when an operator has moved that folder away.
pub const SERVED_MARKER: &str = "paddock.served";

// These files are in `FOLDER`.
pub const IDENTITY: &str = "identity";
pub const SNAPSHOT: &str = "snapshot";
/// The bootstrap snapshot: the imported or restored state from which a new cluster starts.
pub const BOOTSTRAP_SNAPSHOT: &str = "seed";
/// The random key with which members on loopback authenticate each other.
pub const PEER_KEY: &str = "peer-key";
pub const ADMIN_TOKEN: &str = "admin-token";
pub const START_MARKER_PREFIX: &str = "start-";
pub const VOTERS: &str = "voters";

impl Config {
    /// The file in which this member keeps the administrator's credential that its cluster
    /// generated.
    pub fn admin_token_path(&self) -> PathBuf {
        self.data_dir.join(FOLDER).join(ADMIN_TOKEN)
    }
}
