//! The checks that a configuration must pass before a server starts.

use std::ops::RangeInclusive;
use std::path::Path;

use paddock_platform::is_memory_address;

use super::builder::{Config, MEMORY_DATA_DIR};
use super::error::ConfigError;

/// The allowed values of `max_tree_bytes`. A larger tree could run out of znode ids.
const TREE_LIMITS: RangeInclusive<usize> = 1 << 20..=1 << 34;

/// The allowed lengths of the administrator's credential, in bytes.
const TOKEN_LENGTHS: RangeInclusive<usize> = 16..=1024;

/// The handshake carries a session timeout as a positive `i32`, since zero means "expired".
const SESSION_TIMEOUTS_MS: RangeInclusive<u128> = 1..=i32::MAX as u128;

impl Config {
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        if !self.members.is_empty() && !self.members.contains_key(&self.id) {
            let listed = self.members.keys().copied().collect();
            return Err(ConfigError::NotListed { id: self.id, listed });
        }
        if self.observers == self.servers() {
            return Err(ConfigError::NoVoters);
        }
        if !TREE_LIMITS.contains(&self.max_tree_bytes) {
            return Err(ConfigError::TreeLimit(self.max_tree_bytes));
        }
        if !(1..=Self::MAX_WORKER_THREADS).contains(&self.worker_threads) {
            return Err(ConfigError::WorkerThreads(self.worker_threads));
        }
        if self.admin_token.as_ref().is_some_and(|token| !TOKEN_LENGTHS.contains(&token.0.len())) {
            return Err(ConfigError::WeakToken);
        }
        if self.http_address.is_some() && !cfg!(feature = "http") {
            return Err(ConfigError::NoHttp);
        }
        if self.is_in_memory {
            self.check_in_memory()?;
        }
        self.client_acceptor()?;
        self.peer_acceptor()?;

        let (shortest, longest) = self.session_timeouts.clone().into_inner();
        if shortest > longest
            || !SESSION_TIMEOUTS_MS.contains(&shortest.as_millis())
            || !SESSION_TIMEOUTS_MS.contains(&longest.as_millis())
        {
            return Err(ConfigError::SessionTimeouts(shortest..=longest));
        }
        Ok(())
    }

    fn check_in_memory(&self) -> Result<(), ConfigError> {
        if self.data_dir != Path::new(MEMORY_DATA_DIR) || self.log_dir.is_some() {
            return Err(ConfigError::MemoryWithDirectory);
        }
        if !self.members.values().all(|address| is_memory_address(address)) {
            return Err(ConfigError::MemoryWithPeers);
        }
        Ok(())
    }
}
