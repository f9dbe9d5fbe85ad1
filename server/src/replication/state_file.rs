//! A whole state in one sealed file: a member's snapshot, the seed of a new cluster, or a backup.
//!
//! The first block holds a [`Label`], and the rest the state's records.

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;
use std::{panic, thread};

use paddock_platform::Platform;
use paddock_proto::{ClusterId, Zxid};
use serde::{Deserialize, Serialize};

use super::machine::Progress;
use crate::encoding;
use crate::state::{Image, Loader, Record, State};
use crate::storage::{
    DataDir, Doing, Folder, OpenFile, SEED, SealedReader, SealedWriter, StorageError,
};

/// With this many decoded blocks waiting, the reader waits too.
const BLOCKS_AHEAD: usize = 8;

#[derive(Serialize, Deserialize)]
pub enum Label {
    /// The state of this cluster, this far into its log.
    Snapshot(Option<ClusterId>, Box<Progress>),
    /// What a new cluster starts from. It belongs to no cluster or member.
    Seed(Seed),
    /// It has no sessions, but their ephemeral nodes are there.
    Backup { taken_at_ms: i64, longest_session: Duration },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Seed {
    pub zxid: Zxid,
    /// Of the nodes alone, since the servers of one cluster rarely stop at the same zxid.
    pub digest: u64,
}

pub fn write(empty: OpenFile, label: &Label, mut image: Image) -> Result<OpenFile, StorageError> {
    let mut writer = SealedWriter::new(empty)?;
    writer.push(label)?;
    writer.end_block()?;
    image.records().try_for_each(|record| writer.push(&record))?;
    writer.seal()
}

pub fn write_seed(data_dir: &Path, state: &State) -> Result<(), StorageError> {
    let (folder, image) =
        (DataDir::open_unused(&Platform::default().disk, data_dir)?, state.image());
    let seed = Seed { zxid: image.zxid(), digest: image.digest_of_nodes() };
    folder.publish(write(folder.draft(SEED)?, &Label::Seed(seed), image)?, SEED).map(drop)
}

/// The caller's thread reads and decodes, while another builds the state.
pub fn read(file: &OpenFile) -> Result<(Label, State), StorageError> {
    let mut reader = SealedReader::new(file)?;
    let label = reader.next_value()?;
    thread::scope(|scope| {
        let (decoded, blocks) = mpsc::sync_channel::<Vec<Record>>(BLOCKS_AHEAD);
        let build = || {
            let mut loader = Loader::default();
            blocks.into_iter().flatten().try_for_each(|record| loader.add(record))?;
            loader.finish()
        };
        let builder = thread::Builder::new().spawn_scoped(scope, build);
        let builder = builder.doing("start a thread for", &file.path)?;
        // If the builder has given up, its result says why.
        while let Some(records) = next_records(&mut reader)?
            && decoded.send(records).is_ok()
        {}
        drop(decoded);
        let built = builder.join().unwrap_or_else(|panic| panic::resume_unwind(panic));
        Ok((label, built.map_err(|error| reader.damaged(error))?))
    })
}

fn next_records(reader: &mut SealedReader) -> Result<Option<Vec<Record<'static>>>, StorageError> {
    let Some(block) = reader.next_block()? else { return Ok(None) };
    let (mut rest, mut records) = (&block[..], Vec::new());
    while !rest.is_empty() {
        records.push(encoding::decode_next(&mut rest).map_err(|error| reader.damaged(error))?);
    }
    Ok(Some(records))
}

/// The folder's seed, if it has one. All of it is checked, so that damage is named where it lies.
pub fn find_seed(folder: &Folder) -> Result<Option<(Seed, OpenFile)>, StorageError> {
    let Some(file) = folder.open_if_present(SEED)? else { return Ok(None) };
    let mut reader = SealedReader::new(&file)?;
    let Label::Seed(seed) = reader.next_value()? else {
        return Err(reader.damaged("it is no seed"));
    };
    while reader.next_block()?.is_some() {}
    Ok(Some((seed, file)))
}
