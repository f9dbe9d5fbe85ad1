//! The member's one snapshot file: writing, loading and replacing it.
//!
//! Its first block holds the cluster's id and the [`Progress`], and the rest the state's records.
//! All the work runs on one worker, in order, so a slow build cannot overwrite a newer install.

use std::io;
use std::sync::Arc;

use openraft::type_config::alias::SnapshotOf;
use openraft::{RaftSnapshotBuilder, Snapshot};
use paddock_platform::Worker;
use paddock_proto::ClusterId;
use parking_lot::Mutex;

use super::machine::Progress;
use super::types::Types;
use crate::encoding;
use crate::state::{Image, Loader, State};
use crate::storage::{DataDir, OpenFile, SealedReader, SealedWriter, StorageError};

pub const FILE_NAME: &str = "snapshot";

pub struct Snapshots {
    pub dir: Arc<DataDir>,
    pub worker: Arc<dyn Worker>,
    current: Mutex<Option<(Progress, OpenFile)>>,
}

impl Snapshots {
    /// Loads the snapshot, if there is one. It blocks.
    pub fn open(dir: Arc<DataDir>, worker: Arc<dyn Worker>) -> Result<(Self, State), StorageError> {
        let snapshots = Self { dir, worker, current: Mutex::default() };
        if !snapshots.dir.list()?.iter().any(|name| name == FILE_NAME) {
            return Ok((snapshots, State::default()));
        }
        let file = snapshots.dir.open_file(FILE_NAME)?;
        let (progress, state) = snapshots.load(&file)?;
        *snapshots.current.lock() = Some((progress, file));
        Ok((snapshots, state))
    }

    pub fn progress(&self) -> Progress {
        self.current.lock().as_ref().map(|(progress, _)| progress.clone()).unwrap_or_default()
    }

    pub fn current(&self) -> Option<SnapshotOf<Types, OpenFile>> {
        let (progress, file) = self.current.lock().clone()?;
        Some(Snapshot { meta: progress.meta(), snapshot: file })
    }

    pub fn builder(self: &Arc<Self>, progress: Progress, image: Image) -> Builder {
        Builder { snapshots: self.clone(), view: Some((progress, image)) }
    }

    /// Loads a snapshot from another member, and makes it this member's own, durably.
    pub async fn install(self: &Arc<Self>, file: OpenFile) -> io::Result<(Progress, State)> {
        let snapshots = self.clone();
        let installed = self.worker.run(move || {
            let (progress, state) = snapshots.load(&file)?;
            snapshots.save(progress.clone(), state.image())?;
            Ok::<_, StorageError>((progress, state))
        });
        Ok(installed.await??)
    }

    /// Frees a state on the worker, since a large one takes a while.
    pub fn discard(&self, state: State) {
        self.worker.submit(Box::new(move || drop(state)));
    }

    fn save(&self, progress: Progress, mut image: Image) -> Result<(), StorageError> {
        if self.progress().last_entry > progress.last_entry {
            return Ok(());
        }
        let mut writer = SealedWriter::create(&self.dir, FILE_NAME)?;
        writer.push(&(self.dir.cluster(), &progress))?;
        writer.end_block()?;
        image.records().try_for_each(|record| writer.push(&record))?;
        let file = writer.publish()?;
        *self.current.lock() = Some((progress, file));
        Ok(())
    }

    fn load(&self, file: &OpenFile) -> Result<(Progress, State), StorageError> {
        let mut reader = SealedReader::new(file)?;
        let (cluster, progress): (Option<ClusterId>, Progress) =
            encoding::decode(&reader.next_block()?.unwrap_or_default())
                .map_err(|error| reader.damaged(error))?;
        if cluster != self.dir.cluster() {
            return Err(reader.damaged("it belongs to another cluster"));
        }
        let mut loader = Loader::default();
        while let Some(block) = reader.next_block()? {
            let mut records = &block[..];
            while !records.is_empty() {
                let record = encoding::decode_next(&mut records).map_err(|e| reader.damaged(e))?;
                loader.add(record).map_err(|error| reader.damaged(error))?;
            }
        }
        Ok((progress, loader.finish().map_err(|error| reader.damaged(error))?))
    }
}

pub struct Builder {
    snapshots: Arc<Snapshots>,
    view: Option<(Progress, Image)>,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = OpenFile;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, OpenFile>> {
        if let Some((progress, image)) = self.view.take() {
            let snapshots = self.snapshots.clone();
            self.snapshots.worker.run(move || snapshots.save(progress, image)).await??;
        }
        self.snapshots.current().ok_or_else(|| io::Error::other("no snapshot was saved"))
    }
}
