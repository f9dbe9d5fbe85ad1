//! A note of the servers that vote, as a line of text.
//!
//! The log has the true membership, but only the member that holds the directory's lock can read
//! it. This copy lets a check of the configuration warn beside a running member. No start needs it.

use std::collections::BTreeSet;

use super::blocking_dir::BlockingDir;
use super::data_dir::DataDir;
use super::error::StorageError;
use super::file::BlockingFile;
use super::layout::{FOLDER, VOTERS};
use crate::config::{Config, ServerId};

const MAX_BYTES: u64 = 64 << 10;

impl BlockingDir<'_> {
    pub fn note_voters(&self, voters: &BTreeSet<ServerId>) -> Result<(), StorageError> {
        let line = Vec::from_iter(voters.iter().map(ServerId::to_string)).join(" ") + "\n";
        self.files.write_transient(VOTERS, line.as_bytes())
    }
}

impl DataDir {
    /// Reads the note without locking. It blocks, and gives nothing if the note is missing or torn.
    pub fn noted_voters(config: &Config) -> Option<BTreeSet<ServerId>> {
        let path = config.data_dir.join(FOLDER).join(VOTERS);
        let file = BlockingFile::open(&*config.platform.disk, path).ok()?;
        let bytes = file.read(0, file.size().ok()?.min(MAX_BYTES) as usize).ok()?;
        let line = str::from_utf8(&bytes).ok()?.strip_suffix('\n')?;
        line.split(' ').map(|server| server.parse().ok()).collect()
    }
}
