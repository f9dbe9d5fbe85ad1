//! The identity file: which member a data directory belongs to, and what it knows of its past runs.
//!
//! The file is [immutable](super::immutable), so every change replaces it atomically. The order of
//! fields and variants in these types is part of its format.

use std::fmt;

use paddock_proto::ClusterId;
use serde::{Deserialize, Serialize};

use super::error::StorageError;
use super::file::BlockingFile;
use super::folder::Folder;
use super::immutable::{ImmutableReader, ImmutableWriter};
use super::incarnation::Incarnations;
use super::layout::IDENTITY;
use super::start_marker::StartMarker;
use crate::config::ServerId;
use crate::encoding;

/// A member's Raft id: a server together with one data directory.
///
/// A server that comes back with an empty disk has forgotten its votes and its log. It gets a new
/// id, so it can never cast a second vote, or deny a write, in the name of the old member.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct MemberId {
    pub server: ServerId,
    /// A random number, chosen when the directory is first used.
    pub disk: u64,
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{:04x}", self.server, self.disk & 0xffff)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Identity {
    pub member: MemberId,
    /// The member's cluster, once it has bootstrapped or joined one.
    pub cluster: Option<ClusterId>,
    /// How many times the member has started.
    pub starts: u32,
    /// This field is stored in a second block of the file, which format 1 lacks.
    #[serde(skip)]
    pub past_runs: PastRuns,
}

/// What a member's earlier runs have recorded, so that it can tell whether it has lost anything.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PastRuns {
    pub incarnations: Incarnations,
    /// The end of the WAL soon after the last start, or at a clean stop. Everything before this
    /// offset was fsynced, so a bad record there is corruption and not a torn write.
    pub wal_durable_to: u64,
    /// The verdict is stored because the member that gave the evidence may be down at the next
    /// start.
    pub disqualification: Option<Disqualification>,
}

/// Why a member must never run on its directory again.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Disqualification {
    /// The directory is an old copy: `witness` saw this member acknowledge more than it now holds.
    Reverted { witness: ServerId },
    /// The log of `leader` lacks entries that this member has committed.
    Diverged { leader: ServerId },
}

impl Identity {
    pub fn read(file: &BlockingFile) -> Result<Self, StorageError> {
        let mut reader = ImmutableReader::new(file)?;
        let mut identity: Self = reader.next_value()?;
        if let Some(block) = reader.next_block()? {
            identity.past_runs = encoding::decode(&block).map_err(|error| reader.damaged(error))?;
        }
        Ok(identity)
    }

    /// Counts a start, unless it is not the next one.
    pub fn count(&mut self, start: StartMarker) {
        if start.starts.checked_sub(1) == Some(self.starts) {
            self.starts = start.starts;
            self.past_runs.incarnations.begin(start.starts, start.nonce, start.log_offset);
        }
    }

    /// Durably replaces the identity file in `folder`.
    pub fn write(&self, folder: &Folder) -> Result<(), StorageError> {
        let mut writer = ImmutableWriter::new(folder.create_temporary(IDENTITY)?)?;
        writer.push(self)?;
        writer.end_block()?;
        writer.push(&self.past_runs)?;
        folder.fsync_and_rename(writer.finish()?, IDENTITY)?;
        Ok(())
    }
}
