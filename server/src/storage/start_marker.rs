//! Counts a start of the member with one fsync.
//!
//! A start must be durable before the member says anything to another one. Replacing the identity
//! file takes two fsyncs, and can only follow that of the WAL. On a slow disk those would be a
//! third of the outage after a restart. So a start first creates an empty file whose name says it
//! all, which one fsync of the folder makes durable. The identity file takes its place soon after.

use super::error::StorageError;
use super::folder::Folder;
use super::layout::START_MARKER_PREFIX;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct StartMarker {
    /// The member's count of starts, with this one.
    pub starts: u32,
    pub nonce: u64,
    /// Where the WAL ended.
    pub log_offset: u64,
}

impl StartMarker {
    /// The marker is durable after the folder's next fsync.
    pub fn create(&self, folder: &Folder) -> Result<(), StorageError> {
        folder.create_empty(&self.name())
    }

    /// The markers in a folder, oldest first.
    pub fn list(folder: &Folder) -> Result<Vec<Self>, StorageError> {
        let mut markers =
            Vec::from_iter(folder.list()?.iter().filter_map(|name| Self::parse(name)));
        markers.sort_unstable();
        Ok(markers)
    }

    /// Call it once the identity file counts every start. A crash may bring a marker back, and the
    /// count then shows that it is old.
    pub fn remove_all(folder: &Folder) -> Result<(), StorageError> {
        Self::list(folder)?.iter().try_for_each(|marker| marker.remove(folder))
    }

    /// The removal is durable after the folder's next fsync.
    pub fn remove(&self, folder: &Folder) -> Result<(), StorageError> {
        folder.remove_lazily(&self.name())
    }

    fn name(&self) -> String {
        let Self { starts, nonce, log_offset } = self;
        format!("{START_MARKER_PREFIX}{starts}-{nonce}-{log_offset}")
    }

    fn parse(name: &str) -> Option<Self> {
        let mut numbers = name.strip_prefix(START_MARKER_PREFIX)?.splitn(3, '-');
        let marker = Self {
            starts: numbers.next()?.parse().ok()?,
            nonce: numbers.next()?.parse().ok()?,
            log_offset: numbers.next()?.parse().ok()?,
        };
        (marker.name() == name).then_some(marker)
    }
}
