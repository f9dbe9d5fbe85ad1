//! The conditions that hold throughout a run, whatever faults strike.
//!
//! A race needs its timeouts, latencies and sizes in some proportion, and fixed values would rule
//! most proportions out. So each seed of a simulation draws its own. Each value comes from a short
//! list that has the extremes, within which a cluster without faults must still serve.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use paddock_platform::{RareBranch, RareState, SmallLimit};
use paddock_server::Config;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use strum::VariantArray;

use crate::timing::USUAL_SESSION_TIMEOUT;

/// The shortest is the least that a member grants by default.
const SESSION_TIMEOUTS_MS: [u64; 5] = [1000, 1400, 2000, 3000, 5000];
const LATENCIES_MS: [u64; 5] = [1, 2, 2, 5, 12];

/// A slow disk widens the gap between a write and its fsync.
const DISK_JOB_TIMES_MS: [u64; 5] = [2, 2, 8, 40, 80];

/// Even a short run compacts its log with these, and sends snapshots to followers.
const SNAPSHOT_INTERVALS: [u64; 4] = [2 << 10, 16 << 10, 16 << 10, 256 << 10];

const PREEMPTION_ODDS: [u32; 3] = [50, 200, 2000];
const PREEMPTION_TIMES_MS: [u64; 3] = [3, 20, 60];

/// The largest request fits in these buffers, and only a heavy neighbour has this many watches.
const SMALL_BUFFER_BYTES: usize = 6 << 20;
const FEW_WATCHES: usize = 600;

const AIM_COUNTS: [usize; 4] = [0, 4, 10, 20];
const BRANCH_COUNTS: [usize; 4] = [0, 3, 7, 14];
const BRANCH_RESTS_MS: [u64; 3] = [500, 2000, 6000];

/// This keeps the world's draws apart from others that begin with the same seed.
const SALT: u64 = 0x776f_726c_6400_0000;

/// The default is the world of real processes, for which only the session timeouts count.
#[derive(Clone, Debug, PartialEq)]
pub struct World {
    /// The timeouts that clients ask for. They are short, so that faults outlast them.
    pub session_timeouts: Vec<Duration>,
    /// Whether a stock client asks for any of those timeouts each time that it resumes its session.
    pub resumes_change_timeout: bool,
    /// Most messages take up to this long, and a quarter of them up to five times as long.
    pub latency: Duration,
    /// For each member, the longest that its disk takes for a job. The list repeats if it is short.
    pub disk_job_times: Vec<Duration>,
    pub snapshot_after_bytes: u64,
    /// A member's own default holds where one of these limits is `None`.
    pub max_buffered_bytes: Option<usize>,
    pub max_watches: Option<usize>,
    pub small_limits: BTreeMap<SmallLimit, u32>,
    pub preemption: Option<Preemption>,
    /// The states at which the nemesis aims its faults.
    pub aims: BTreeSet<RareState>,
    pub branches: BTreeSet<RareBranch>,
    /// A branch that has been taken is not taken again for up to this long.
    pub branch_rest: Duration,
}

/// How often the scheduler holds back a task that is ready, and for how long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Preemption {
    pub one_in: u32,
    pub max_time: Duration,
}

impl Default for World {
    fn default() -> Self {
        Self {
            session_timeouts: vec![USUAL_SESSION_TIMEOUT],
            resumes_change_timeout: false,
            latency: Duration::from_millis(2),
            disk_job_times: vec![Duration::from_millis(8)],
            snapshot_after_bytes: 16 << 10,
            max_buffered_bytes: None,
            max_watches: None,
            small_limits: BTreeMap::new(),
            preemption: None,
            aims: BTreeSet::new(),
            branches: BTreeSet::new(),
            branch_rest: Duration::ZERO,
        }
    }
}

impl World {
    pub fn draw(seed: u64, members: usize) -> Self {
        let rng = &mut SmallRng::seed_from_u64(seed ^ SALT);
        let timeout_count = rng.random_range(1..=3);
        let timeouts = SESSION_TIMEOUTS_MS.sample(rng, timeout_count);
        let mut world = Self {
            session_timeouts: timeouts.copied().map(Duration::from_millis).collect(),
            resumes_change_timeout: timeout_count > 1 && rng.random_ratio(2, 3),
            latency: pick_time(rng, &LATENCIES_MS),
            snapshot_after_bytes: pick(rng, &SNAPSHOT_INTERVALS),
            max_buffered_bytes: rng.random_ratio(1, 3).then_some(SMALL_BUFFER_BYTES),
            max_watches: rng.random_ratio(1, 4).then_some(FEW_WATCHES),
            preemption: Some(Preemption {
                one_in: pick(rng, &PREEMPTION_ODDS),
                max_time: pick_time(rng, &PREEMPTION_TIMES_MS),
            }),
            small_limits: SmallLimit::VARIANTS
                .iter()
                .filter_map(|limit| draw_limit(rng, *limit))
                .collect(),
            aims: pick_some(rng, &AIM_COUNTS),
            branches: pick_some(rng, &BRANCH_COUNTS),
            branch_rest: pick_time(rng, &BRANCH_RESTS_MS),
            // The disks come last, so that the number of members changes nothing else.
            disk_job_times: (0..members).map(|_| pick_time(rng, &DISK_JOB_TIMES_MS)).collect(),
        };
        // The server and the client have no code for these in such a build.
        if !cfg!(debug_assertions) {
            world.small_limits.clear();
            world.branches.clear();
        }
        world
    }

    /// The timeouts go to the processes in turn.
    pub fn session_timeout_of(&self, process: u64) -> Duration {
        self.session_timeouts[process as usize % self.session_timeouts.len()]
    }

    pub fn longest_session_timeout(&self) -> Duration {
        self.session_timeouts.iter().copied().fold(USUAL_SESSION_TIMEOUT, Duration::max)
    }

    pub fn disk_job_time_of(&self, member: usize) -> Duration {
        self.disk_job_times[member % self.disk_job_times.len()]
    }

    /// Gives a member this world's sizes and limits.
    pub fn configure(&self, mut config: Config) -> Config {
        if let Some(bytes) = self.max_buffered_bytes {
            config = config.max_buffered_bytes(bytes);
        }
        if let Some(watches) = self.max_watches {
            config = config.max_watches(watches, watches);
        }
        config.snapshot_after_bytes(self.snapshot_after_bytes)
    }
}

/// Each limit keeps its real size in most worlds.
fn draw_limit(rng: &mut SmallRng, limit: SmallLimit) -> Option<(SmallLimit, u32)> {
    let choices = match limit {
        SmallLimit::SegmentBytes => [8 << 10, 32 << 10],
        SmallLimit::LogHeadroomBytes => [8 << 10, 64 << 10],
        SmallLimit::LogCacheBytes => [0, 4 << 10],
        SmallLimit::LogReadBytes => [1 << 10, 16 << 10],
        SmallLimit::LongQueue => [1, 2],
    };
    rng.random_ratio(2, 5).then(|| (limit, pick(rng, &choices)))
}

/// As many of an enum's variants as one of `counts` says.
fn pick_some<T: VariantArray + Copy + Ord>(rng: &mut SmallRng, counts: &[usize]) -> BTreeSet<T> {
    let count = pick(rng, counts);
    T::VARIANTS.sample(rng, count).copied().collect()
}

fn pick<T: Copy>(rng: &mut SmallRng, choices: &[T]) -> T {
    *choices.choose(rng).expect("there are choices")
}

fn pick_time(rng: &mut SmallRng, millis: &[u64]) -> Duration {
    Duration::from_millis(pick(rng, millis))
}

/// One indented line for each condition, without those that are left as they are in production.
impl fmt::Display for World {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |name: &str, value: String| writeln!(out, "  {name:<18}{value}");
        let resumes = if self.resumes_change_timeout { ", also for resumes" } else { "" };
        line("session timeouts", format!("{:?}{resumes}", self.session_timeouts))?;
        line("latency", format!("mostly up to {:?}", self.latency))?;
        line("disk jobs", format!("up to {:?}", self.disk_job_times))?;
        line("snapshots", format!("after {} bytes", self.snapshot_after_bytes))?;
        if let Some(bytes) = self.max_buffered_bytes {
            line("buffers", format!("{bytes} bytes"))?;
        }
        if let Some(watches) = self.max_watches {
            line("watches", format!("{watches} on each member"))?;
        }
        if !self.small_limits.is_empty() {
            let limits = self.small_limits.iter().map(|(limit, value)| format!("{limit} {value}"));
            line("small limits", list(limits))?;
        }
        if let Some(Preemption { one_in, max_time }) = self.preemption {
            line("preemption", format!("one wake in {one_in}, for up to {max_time:?}"))?;
        }
        if !self.aims.is_empty() {
            line("faults aimed at", list(&self.aims))?;
        }
        if !self.branches.is_empty() {
            let rest = self.branch_rest;
            line("rare branches", format!("{}; up to {rest:?} apart", list(&self.branches)))?;
        }
        Ok(())
    }
}

fn list(items: impl IntoIterator<Item: ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}
