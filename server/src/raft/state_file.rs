//! A whole state in one immutable file: a member's snapshot, a bootstrap snapshot, or a backup.
//!
//! The first block holds a [`Label`], and the rest hold the state's records.

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;
use std::{panic, thread};

use paddock_platform::Platform;
use paddock_proto::{ClusterId, Zxid};
use serde::{Deserialize, Serialize};

use super::progress::Progress;
use crate::encoding;
use crate::state::{Loader, Record, State, StateSnapshot};
use crate::storage::{
    BOOTSTRAP_SNAPSHOT, BlockingDir, BlockingFile, DataDir, Doing, ImmutableReader,
    ImmutableWriter, OpenFile, StorageError,
};

/// With this many decoded blocks waiting to be loaded, the reader waits too.
const BLOCKS_AHEAD: usize = 8;

/// Says which of the three kinds of file this is.
#[derive(Serialize, Deserialize)]
pub enum Label {
    /// The state of this cluster, this far into its log.
    Snapshot(Option<ClusterId>, Box<Progress>),
    /// The state that a new cluster starts from. It belongs to no cluster or member.
    Bootstrap(BootstrapSummary),
    /// A backup has no sessions, but their ephemeral nodes are there.
    Backup { taken_at_ms: i64, longest_lease: Duration },
}

/// What members compare, to see that their bootstrap snapshots hold the same tree.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BootstrapSummary {
    pub zxid: Zxid,
    /// A hash of the znodes alone, since the servers of one ensemble rarely stop at the same zxid.
    pub tree_hash: u64,
}

/// The file `paddock/seed`, which an import, a restore or a recovery leaves for a new cluster.
#[derive(Clone)]
pub struct BootstrapSnapshot {
    pub summary: BootstrapSummary,
    pub file: OpenFile,
}

impl BootstrapSnapshot {
    /// Writes `state` into a data directory that no member has used. It blocks.
    pub fn write(data_dir: &Path, state: &State) -> Result<(), StorageError> {
        let folder = DataDir::open_unused(&Platform::default().disk, data_dir)?;
        let snapshot = state.snapshot();
        let summary =
            BootstrapSummary { zxid: snapshot.zxid(), tree_hash: snapshot.hash_of_nodes() };
        let temporary = write(
            folder.create_temporary(BOOTSTRAP_SNAPSHOT)?,
            &Label::Bootstrap(summary),
            snapshot,
            |_| {},
        )?;
        folder.fsync_and_rename(temporary, BOOTSTRAP_SNAPSHOT)?;
        Ok(())
    }

    /// Opens the member's bootstrap snapshot, if it has one. Every checksum is checked here, so
    /// that corruption is reported by the member that has the file, and not by one that is sent it.
    pub(super) fn find(dir: &BlockingDir) -> Result<Option<Self>, StorageError> {
        let Some(file) = dir.files.open_if_present(BOOTSTRAP_SNAPSHOT)? else { return Ok(None) };
        let mut reader = ImmutableReader::new(&file)?;
        let Label::Bootstrap(summary) = reader.next_value()? else {
            return Err(reader.damaged("it is no bootstrap snapshot"));
        };
        while reader.next_block()?.is_some() {}
        Ok(Some(Self { summary, file: dir.keep_open(file) }))
    }
}

/// Fills an empty file, and tells `on_progress` how many bytes it has written. It blocks.
pub fn write(
    empty: BlockingFile,
    label: &Label,
    mut state: StateSnapshot,
    on_progress: impl Fn(u64),
) -> Result<BlockingFile, StorageError> {
    let mut writer = ImmutableWriter::new(empty)?;
    writer.push(label)?;
    writer.end_block()?;
    for record in state.records() {
        writer.push(&record)?;
        on_progress(writer.written_bytes());
    }
    writer.finish()
}

/// Loads a file. It blocks: the caller's thread reads and decodes, while another builds the state.
pub fn read(file: &BlockingFile) -> Result<(Label, State), StorageError> {
    let mut reader = ImmutableReader::new(file)?;
    let label = reader.next_value()?;
    thread::scope(|scope| {
        let (decoded, blocks) = mpsc::sync_channel::<Vec<Record>>(BLOCKS_AHEAD);
        let build = || {
            let mut loader = Loader::default();
            for record in blocks.into_iter().flatten() {
                loader.add(record)?;
            }
            loader.finish()
        };
        let builder = thread::Builder::new().spawn_scoped(scope, build);
        let builder = builder.doing("start a thread for", &file.path)?;
        while let Some(records) = next_records(&mut reader)? {
            if decoded.send(records).is_err() {
                // The builder has given up, and its result says why.
                break;
            }
        }
        drop(decoded);
        let built = builder.join().unwrap_or_else(|panic| panic::resume_unwind(panic));
        Ok((label, built.map_err(|error| reader.damaged(error))?))
    })
}

fn next_records(
    reader: &mut ImmutableReader,
) -> Result<Option<Vec<Record<'static>>>, StorageError> {
    let Some(block) = reader.next_block()? else { return Ok(None) };
    let mut rest = &block[..];
    let mut records = Vec::new();
    while !rest.is_empty() {
        records.push(encoding::decode_next(&mut rest).map_err(|error| reader.damaged(error))?);
    }
    Ok(Some(records))
}
