//! What this member has measured of disks and links, and the timeouts that follow from that.
//!
//! Every timeout that waits for another member or for a disk is a constant for a fast cluster, plus
//! the round trips and fsyncs that the awaited work needs. On a fast cluster the second part is
//! close to nothing. Safety never depends on these times.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::planted_bug;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::recent::RecentTimes;
use crate::storage::{FsyncTimer, MemberId};

/// A disk is hung while one fsync has been running for longer than this.
const HUNG_AFTER: Duration = Duration::from_secs(3);

/// On a fast cluster, a link is given up if an answer that needs no fsync takes longer than this.
const ANSWER_WITHIN: Duration = Duration::from_secs(1);

/// Timeouts allow for fsyncs of up to this long, so that they stay bounded.
const LONGEST_FSYNC: Duration = Duration::from_secs(10);

/// The fsyncs between a leader's failure and the next write: the one that is under way, the vote's,
/// and that of the new leader's first entries.
const FSYNCS_PER_ELECTION: u32 = 3;

/// An entry waits for the fsync that is under way, and then for its own.
const FSYNCS_PER_COMMIT: u32 = 2;

/// An election needs a pre-vote and a vote. A commit needs the way to the leader and back, and one
/// AppendEntries.
const ROUND_TRIPS: u32 = 2;

pub struct Timing {
    own_id: MemberId,
    fsyncs: Arc<FsyncTimer>,
    /// The other members that have answered their latest probe.
    others: Mutex<BTreeMap<MemberId, Measured>>,
    voters: Mutex<BTreeSet<MemberId>>,
}

#[derive(Clone, Copy, Default)]
struct Measured {
    round_trips: RecentTimes,
    disk: DiskReport,
}

/// What a member says of its own disk.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct DiskReport {
    fsync_time: Duration,
    is_hung: bool,
}

/// The measurements.
impl Timing {
    pub(super) fn new(own_id: MemberId, fsyncs: Arc<FsyncTimer>) -> Self {
        Self { own_id, fsyncs, others: Mutex::default(), voters: Mutex::default() }
    }

    /// How long this member's recent fsyncs have taken, or the present one if that is longer.
    pub fn fsync_time(&self) -> Duration {
        self.typical_fsync_time().max(self.fsyncs.running_for())
    }

    /// The recent fsyncs alone. A hang says nothing of how long later work will take.
    pub fn typical_fsync_time(&self) -> Duration {
        self.fsyncs.recent().typical()
    }

    pub fn is_disk_hung(&self) -> bool {
        self.fsyncs.running_for() > HUNG_AFTER
    }

    pub(super) fn disk_report(&self) -> DiskReport {
        DiskReport { fsync_time: self.typical_fsync_time(), is_hung: self.is_disk_hung() }
    }

    /// Whether another member has said that its disk hangs.
    pub(super) fn has_hung_disk(&self, member: MemberId) -> bool {
        self.disk_of(member).is_some_and(|disk| disk.is_hung)
    }

    fn disk_of(&self, member: MemberId) -> Option<DiskReport> {
        if member == self.own_id {
            return Some(self.disk_report());
        }
        self.others.lock().get(&member).map(|measured| measured.disk)
    }

    /// The recent round trip to another member, unless it does not answer.
    pub fn round_trip(&self, member: MemberId) -> Option<Duration> {
        self.others.lock().get(&member).map(|measured| measured.round_trips.typical())
    }

    /// How long another member's fsync may hold it up.
    pub(super) fn fsync_wait_of(&self, member: MemberId) -> Duration {
        FSYNCS_PER_COMMIT * self.disk_of(member).unwrap_or_default().fsync_time.min(LONGEST_FSYNC)
    }

    /// Whether another member's fsync takes longer than a round trip to it.
    pub(super) fn is_disk_slower_than_link(&self, member: MemberId) -> bool {
        let others = self.others.lock();
        others.get(&member).is_some_and(|other| other.disk.fsync_time > other.round_trips.typical())
    }

    /// The limit on a request that waits for no disk, and for one further exchange at most.
    pub fn answer_limit(&self) -> Duration {
        // The further exchange may queue behind one that is in flight.
        ANSWER_WITHIN + 3 * self.exchange_time()
    }

    pub(super) fn record_fsync(&self, time: Duration) {
        self.fsyncs.record(time);
    }

    pub(super) fn record_probe(&self, member: MemberId, round_trip: Duration, disk: DiskReport) {
        let mut others = self.others.lock();
        let measured = others.entry(member).or_default();
        measured.round_trips.record(round_trip);
        measured.disk = disk;
    }

    pub(super) fn forget(&self, member: MemberId) {
        self.others.lock().remove(&member);
    }

    pub(super) fn set_voters(&self, voters: BTreeSet<MemberId>) {
        *self.voters.lock() = voters;
    }
}

/// What work takes, beyond its time on a fast cluster.
impl Timing {
    /// A request to another member and its answer, if neither waits for a disk.
    pub fn exchange_time(&self) -> Duration {
        planted_bug!(ConstantTimeouts => return Duration::ZERO);
        let voters = self.voters.lock();
        voters.iter().filter_map(|voter| self.round_trip(*voter)).max().unwrap_or_default()
    }

    /// An election, if all disks were like this member's. Each voter judges by its own disk, and an
    /// election needs a majority's consent, so one slow voter holds back only an election that
    /// needs it.
    ///
    /// One quick fsync among the last few shows that the disk can be quick. A member without a
    /// leader has nothing to fsync, so it would not notice that its slow spell has ended.
    pub fn election_time(&self) -> Duration {
        let fsync_time = self.fsyncs.recent().quickest().max(self.fsyncs.running_for());
        self.time_for(FSYNCS_PER_ELECTION, fsync_time)
    }

    /// An election that needs the slowest voter.
    pub fn slowest_election_time(&self) -> Duration {
        self.time_for(FSYNCS_PER_ELECTION, self.voters_fsync_times().pop().unwrap_or_default())
    }

    /// A write, which needs only the quickest majority.
    pub fn commit_time(&self) -> Duration {
        let majority = self.voters.lock().len() / 2 + 1;
        let slowest_needed = self.voters_fsync_times().into_iter().take(majority).next_back();
        self.time_for(FSYNCS_PER_COMMIT, slowest_needed.unwrap_or_default())
    }

    fn time_for(&self, fsyncs: u32, fsync_time: Duration) -> Duration {
        planted_bug!(ConstantTimeouts => return Duration::ZERO);
        ROUND_TRIPS * self.exchange_time() + fsyncs * fsync_time.min(LONGEST_FSYNC)
    }

    /// The fsync times of the voters that answer, from the quickest up.
    fn voters_fsync_times(&self) -> Vec<Duration> {
        let fsync_time_of = |voter: &MemberId| Some(self.disk_of(*voter)?.fsync_time);
        let mut times = Vec::from_iter(self.voters.lock().iter().filter_map(fsync_time_of));
        times.sort_unstable();
        times
    }
}
