//! The disk itself, which outlives the servers that use it: its files, its health and its crashes.

use std::collections::{BTreeMap, VecDeque};
use std::future::ready;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::{Gate, Job, MemoryDirectory};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::inode::Inode;
use crate::sim::machine::Machine;

/// This text is part of every error that the disk makes up.
pub const INJECTED_ERROR: &str = "simulated disk fault";

/// In a crash, fewer steps than this still reach the disk.
const CRASH_STEP_LIMIT: u64 = 5;

pub type SharedInode = Arc<Mutex<Inode>>;

/// The jobs that one I/O thread has yet to run.
pub type JobQueue = Arc<Mutex<VecDeque<Job>>>;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Good,
    /// No file can grow.
    Full,
    /// No job runs.
    Stalled,
    FailingFsyncs,
}

#[derive(Clone, Copy, Debug)]
pub enum Crash {
    /// Only the process dies, and the page cache survives.
    Process,
    PowerCut,
}

/// One system call, by what can make it fail.
#[derive(Clone, Copy)]
pub enum Step {
    Grow,
    Fsync,
    Other,
}

pub enum StepError {
    /// The process that asked has crashed, so nothing happened.
    ProcessGone,
    /// The disk's health made the step fail.
    Unhealthy,
}

impl From<StepError> for io::Error {
    fn from(error: StepError) -> Self {
        match error {
            StepError::ProcessGone => Self::other(INJECTED_ERROR),
            StepError::Unhealthy => Self::new(io::ErrorKind::StorageFull, INJECTED_ERROR),
        }
    }
}

/// All the files by their paths. The disk treats its folders as one directory.
#[derive(Default)]
pub struct Directory {
    pub entries: MemoryDirectory<Mutex<Inode>>,
    /// The entries as of the last fsync.
    durable_entries: BTreeMap<PathBuf, SharedInode>,
}

impl Directory {
    pub fn fsync(&mut self) {
        self.durable_entries = self.entries.0.clone();
    }
}

#[derive(Default)]
struct State {
    directory: Directory,
    /// The files as of the last [`FakeDisk::take_copy`].
    copy: BTreeMap<PathBuf, Inode>,
    /// The number of crashes so far. A handle works only in the generation in which it was made.
    generation: u64,
    health: Health,
    /// Whether the present health has made a step fail.
    has_failed_a_step: bool,
    /// The time that each fsync takes on top of its job's.
    fsync_delay: Duration,
    /// The number of fsyncs so far.
    fsyncs: u32,
    /// While the process is dying, the number of steps that still reach the disk.
    steps_left: Option<u64>,
    job_queues: Vec<JobQueue>,
}

/// Clones are the same disk.
#[derive(Clone)]
pub struct FakeDisk {
    state: Arc<Mutex<State>>,
    pub(super) machine: Machine,
    stall: Gate,
    job_time_limit_ms: u64,
}

impl FakeDisk {
    pub fn new(machine: Machine, job_time_limit: Duration) -> Self {
        let job_time_limit_ms = job_time_limit.as_millis() as u64;
        Self { state: Arc::default(), machine, stall: Gate::default(), job_time_limit_ms }
    }

    pub fn set_health(&self, health: Health) {
        if health == Health::Stalled {
            self.stall.shut();
        } else {
            self.stall.open();
        }
        let mut state = self.state.lock();
        state.health = health;
        state.has_failed_a_step = false;
    }

    pub fn set_fsync_delay(&self, delay: Duration) {
        self.state.lock().fsync_delay = delay;
    }

    pub fn fsync_delay(&self) -> Duration {
        self.state.lock().fsync_delay
    }

    pub(super) fn fsyncs(&self) -> u32 {
        self.state.lock().fsyncs
    }

    /// Whether the present health has made anything fail or wait.
    pub fn has_disturbed_its_user(&self) -> bool {
        self.state.lock().has_failed_a_step || self.stall.holds_back()
    }

    pub fn erase(&self) {
        self.state.lock().directory = Directory::default();
    }

    /// Keeps a copy of every file, for [`FakeDisk::revert_to_copy`].
    pub fn take_copy(&self) {
        let mut state = self.state.lock();
        let files = state.directory.entries.0.iter();
        state.copy =
            files.map(|(path, inode)| (path.clone(), inode.lock().durable_copy())).collect();
    }

    pub fn revert_to_copy(&self) {
        let mut state = self.state.lock();
        let files = std::mem::take(&mut state.copy).into_iter();
        state.directory.entries.0 =
            files.map(|(path, inode)| (path, Arc::new(Mutex::new(inode)))).collect();
        state.directory.fsync();
    }

    /// Flips one bit of a random file that has data.
    pub fn flip_bit(&self) {
        let state = self.state.lock();
        let files = state.directory.entries.0.values();
        let candidates: Vec<_> = files.filter(|inode| inode.lock().has_data()).collect();
        let victim = candidates[self.machine.random_index(candidates.len())];
        victim.lock().flip_bit(&self.machine);
    }

    /// Lets this many more steps through and fails all later ones, as if the process had died
    /// there.
    #[cfg(test)]
    pub fn die_after(&self, steps: u64) {
        self.state.lock().steps_left = Some(steps);
    }

    #[cfg(test)]
    pub fn has_died(&self) -> bool {
        self.state.lock().steps_left == Some(0)
    }

    /// Ends the process that uses the disk, half of the time with a power cut.
    pub fn crash(&self) {
        self.crash_with(if self.machine.toss_coin() { Crash::PowerCut } else { Crash::Process });
    }

    pub fn crash_with(&self, crash: Crash) {
        self.run_queued_jobs_part_way();
        let mut state = self.state.lock();
        state.generation += 1;
        state.steps_left = None;
        if let Crash::PowerCut = crash {
            state.directory.entries.0 = state.directory.durable_entries.clone();
            for inode in state.directory.entries.0.values() {
                inode.lock().lose_power(&self.machine);
            }
        }
    }

    /// A job runs in one piece, so this is what makes a process die in the middle of one.
    fn run_queued_jobs_part_way(&self) {
        let last_steps = self.machine.random_below(CRASH_STEP_LIMIT);
        let mut state = self.state.lock();
        state.steps_left.get_or_insert(last_steps);
        let queues = std::mem::take(&mut state.job_queues);
        // The jobs take this lock for each of their steps.
        drop(state);
        for queue in queues {
            let jobs = std::mem::take(&mut *queue.lock());
            for job in jobs {
                job();
            }
        }
    }

    pub(super) fn generation(&self) -> u64 {
        self.state.lock().generation
    }

    /// Counts one step of a process of this generation, and decides whether it succeeds.
    pub(super) fn take_step(&self, generation: u64, step: Step) -> Result<(), StepError> {
        let mut state = self.state.lock();
        if generation != state.generation || state.steps_left == Some(0) {
            return Err(StepError::ProcessGone);
        }
        if let Some(steps_left) = &mut state.steps_left {
            *steps_left -= 1;
        }
        state.fsyncs += u32::from(matches!(step, Step::Fsync));
        if let (Step::Grow, Health::Full) | (Step::Fsync, Health::FailingFsyncs) =
            (step, state.health)
        {
            state.has_failed_a_step = true;
            return Err(StepError::Unhealthy);
        }
        Ok(())
    }

    pub(super) fn directory(&self) -> MappedMutexGuard<'_, Directory> {
        MutexGuard::map(self.state.lock(), |state| &mut state.directory)
    }

    /// Makes a queue whose jobs a crash will run part of the way.
    pub(super) fn add_job_queue(&self) -> JobQueue {
        let queue = JobQueue::default();
        self.state.lock().job_queues.push(queue.clone());
        queue
    }

    /// Waits for as long as one job takes.
    pub(super) async fn wait_for_job(&self) {
        let millis = self.machine.random_below(self.job_time_limit_ms);
        tokio::time::sleep(Duration::from_millis(millis)).await;
        self.stall.hold(ready(())).await;
    }
}
