//! A disk that keeps only what it has promised to keep.
//!
//! A crash stops the jobs that were queued at a random step. Half of all crashes are power cuts, in
//! which each unsynced sector survives or not on its own, and unsynced renames and removals are lost.
//! A failed sync leaves its sectors readable but never stores them, as on Linux.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use paddock_platform::{Disk, DiskLock, File, Gate, Job, Worker};
use parking_lot::Mutex;

use super::machine::Machine;

/// Part of the text of every error that the disk makes up.
pub const INJECTED: &str = "simulated disk fault";

const SECTOR: usize = 512;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Good,
    /// No file can grow.
    Full,
    Stalled,
    FailingSyncs,
}

#[derive(Clone, Default)]
struct Contents {
    bytes: Vec<u8>,
    /// What the disk itself holds, for each sector that differs, and whether a sync would store it.
    stored: BTreeMap<usize, (Vec<u8>, bool)>,
    /// The last write that was not all zeros.
    last_write: Range<usize>,
}

type Inode = Arc<Mutex<Contents>>;

#[derive(Default)]
struct State {
    names: BTreeMap<PathBuf, Inode>,
    synced_names: BTreeMap<PathBuf, Inode>,
    copy: BTreeMap<PathBuf, Contents>,
    /// Counts crashes. Handles from before one no longer work.
    boot: u64,
    health: Health,
    has_suffered: bool,
    /// During a crash, how many more steps reach the disk.
    steps_left: Option<u64>,
    queues: Vec<Arc<Mutex<VecDeque<Job>>>>,
}

#[derive(Clone)]
pub struct FakeDisk {
    state: Arc<Mutex<State>>,
    boot: u64,
    machine: Machine,
    scheduler: Gate,
    stall: Gate,
    /// Some machines have slow disks, which widens the gap between a write and its sync.
    slowest_job_ms: u64,
}

impl FakeDisk {
    pub fn new(machine: Machine, scheduler: Gate) -> Self {
        let slowest_job_ms = [2, 8, 40][machine.below(3) as usize];
        Self {
            state: Arc::default(),
            boot: 0,
            machine,
            scheduler,
            stall: Gate::default(),
            slowest_job_ms,
        }
    }

    /// The disk as a newly started process sees it.
    pub fn boot(&self) -> Arc<dyn Disk> {
        Arc::new(Self { boot: self.state.lock().boot, ..self.clone() })
    }

    /// Returns whether the previous health made anything fail or wait.
    pub fn set_health(&self, health: Health) -> bool {
        let (mut state, has_waited) = (self.state.lock(), self.stall.holds_back());
        if health == Health::Stalled {
            self.stall.shut()
        } else {
            self.stall.open()
        }
        state.health = health;
        std::mem::take(&mut state.has_suffered) || has_waited
    }

    pub fn erase(&self) {
        let state = &mut *self.state.lock();
        (state.names, state.synced_names) = Default::default();
    }

    /// Keeps a copy of every file, as `cp` would make it.
    pub fn take_copy(&self) {
        let State { names, copy, .. } = &mut *self.state.lock();
        let copied = |inode: &Inode| Contents { stored: BTreeMap::new(), ..inode.lock().clone() };
        *copy = names.iter().map(|(path, inode)| (path.clone(), copied(inode))).collect();
    }

    pub fn revert_to_copy(&self) {
        let state = &mut *self.state.lock();
        let copy = std::mem::take(&mut state.copy).into_iter();
        state.names = copy.map(|(path, contents)| (path, Arc::new(contents.into()))).collect();
        state.synced_names = state.names.clone();
    }

    /// Flips one bit of any file, as often as not in its last write.
    pub fn flip_bit(&self) {
        let state = self.state.lock();
        let written = state.names.values().filter(|inode| !inode.lock().last_write.is_empty());
        let written = Vec::from_iter(written);
        let pick =
            |range: Range<usize>| range.start + self.machine.below(range.len() as u64) as usize;
        let Contents { bytes, last_write, .. } = &mut *written[pick(0..written.len())].lock();
        let first = if self.machine.below(2) == 0 { last_write.start } else { 0 };
        bytes[pick(first..last_write.end)] ^= 1 << self.machine.below(8);
    }

    /// Makes every step after so many more fail, as if the process had died there.
    #[cfg(test)]
    pub fn die_after(&self, steps: u64) {
        self.state.lock().steps_left = Some(steps);
    }

    #[cfg(test)]
    pub fn is_dead(&self) -> bool {
        self.state.lock().steps_left == Some(0)
    }

    pub fn crash(&self) {
        self.crash_as(self.machine.below(2) == 0);
    }

    pub fn crash_as(&self, is_power_cut: bool) {
        let queues = {
            let mut state = self.state.lock();
            state.steps_left.get_or_insert(self.machine.below(5));
            std::mem::take(&mut state.queues)
        };
        for queue in queues {
            let jobs = std::mem::take(&mut *queue.lock());
            jobs.into_iter().for_each(|job| job());
        }
        let state = &mut *self.state.lock();
        (state.boot, state.steps_left) = (state.boot + 1, None);
        if is_power_cut {
            state.names = state.synced_names.clone();
            state.names.values().for_each(|inode| self.lose_power(&mut inode.lock()));
        }
    }

    fn lose_power(&self, Contents { bytes, stored, .. }: &mut Contents) {
        for (sector, (old, is_dirty)) in std::mem::take(stored) {
            if !is_dirty || self.machine.below(2) == 0 {
                bytes
                    .iter_mut()
                    .skip(sector * SECTOR)
                    .take(SECTOR)
                    .zip(old.into_iter().chain(std::iter::repeat(0)))
                    .for_each(|(byte, old)| *byte = old);
            }
        }
    }

    /// Does one step, unless the process is gone or the disk is `unfit` for it.
    fn step<T>(
        &self,
        unfit: Option<Health>,
        step: impl FnOnce(&mut State) -> io::Result<T>,
    ) -> io::Result<T> {
        let state = &mut *self.state.lock();
        if state.boot != self.boot || state.steps_left == Some(0) {
            return Err(io::Error::other(INJECTED));
        }
        state.steps_left = state.steps_left.map(|steps| steps - 1);
        if unfit == Some(state.health) {
            state.has_suffered = true;
            return Err(io::Error::new(io::ErrorKind::StorageFull, INJECTED));
        }
        step(state)
    }

    fn file(&self, inode: Option<Inode>) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(FakeFile { disk: self.clone(), inode: inode.ok_or(io::ErrorKind::NotFound)? }))
    }
}

impl Disk for FakeDisk {
    fn create_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn lock(&self, _: &Path) -> io::Result<DiskLock> {
        Ok(Box::new(()))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let name = |path: &PathBuf| {
            Some(path.file_name().filter(|_| path.parent() == Some(dir))?.to_string_lossy().into())
        };
        self.step(None, |state| Ok(state.names.keys().filter_map(name).collect()))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let inode = Inode::default();
        self.step(None, |state| Ok(state.names.insert(path.into(), inode.clone())))?;
        self.file(Some(inode))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.file(self.step(None, |state| Ok(state.names.get(path).cloned()))?)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.step(None, |state| {
            let inode = state.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
            state.names.insert(to.into(), inode);
            Ok(())
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.step(None, |state| {
            Ok(state.names.remove(path).map(drop).ok_or(io::ErrorKind::NotFound)?)
        })
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        self.step(Some(Health::FailingSyncs), |state| {
            state.synced_names = state.names.clone();
            Ok(())
        })
    }

    fn worker(&self, _: &str) -> io::Result<Arc<dyn Worker>> {
        let worker = FakeWorker { disk: self.clone(), queue: Arc::default(), turn: Arc::default() };
        self.state.lock().queues.push(worker.queue.clone());
        Ok(Arc::new(worker))
    }
}

struct FakeFile {
    disk: FakeDisk,
    inode: Inode,
}

impl File for FakeFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.inode.lock().bytes.len() as u64)
    }

    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let bytes =
            self.inode.lock().bytes.get(offset as usize..offset as usize + len).map(<[u8]>::to_vec);
        Ok(bytes.ok_or(io::ErrorKind::UnexpectedEof)?)
    }

    fn write(&self, offset: u64, new: &[u8]) -> io::Result<()> {
        let (Contents { bytes, stored, last_write }, start) =
            (&mut *self.inode.lock(), offset as usize);
        let end = start + new.len();
        self.disk.step((end > bytes.len()).then_some(Health::Full), |_| Ok(()))?;
        for sector in start / SECTOR..end.div_ceil(SECTOR) {
            let old = || {
                bytes[bytes.len().min(sector * SECTOR)..bytes.len().min((sector + 1) * SECTOR)]
                    .to_vec()
            };
            stored.entry(sector).or_insert_with(|| (old(), true)).1 = true;
        }
        bytes.resize(bytes.len().max(end), 0);
        bytes[start..end].copy_from_slice(new);
        if new.iter().any(|byte| *byte != 0) {
            *last_write = start..end;
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let (result, stored) =
            (self.disk.step(Some(Health::FailingSyncs), |_| Ok(())), &mut self.inode.lock().stored);
        match &result {
            Ok(()) => stored.retain(|_, (_, is_dirty)| !*is_dirty),
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                stored.values_mut().for_each(|(_, is_dirty)| *is_dirty = false)
            }
            Err(_) => {}
        }
        result
    }
}

/// Runs each job in one piece, after a delay.
struct FakeWorker {
    disk: FakeDisk,
    queue: Arc<Mutex<VecDeque<Job>>>,
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Worker for FakeWorker {
    fn submit(&self, job: Job) {
        self.queue.lock().push_back(job);
        let (disk, queue, turn) = (self.disk.clone(), self.queue.clone(), self.turn.clone());
        tokio::spawn(self.disk.scheduler.hold(Box::pin(async move {
            let _turn = turn.lock().await;
            tokio::time::sleep(Duration::from_millis(disk.machine.below(disk.slowest_job_ms)))
                .await;
            disk.stall.hold(std::future::ready(())).await;
            let job = queue.lock().pop_front();
            job.into_iter().for_each(|job| job());
        })));
    }

    fn stop(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { drop(self.turn.lock().await) })
    }
}
