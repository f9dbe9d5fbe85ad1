//! How far this member's WAL is durable, and how far it has seen the other members' be.
//!
//! Every message between members carries its sender's [`Watermark`]. So whoever counts an
//! acknowledgement or a vote can later prove that it was given, to a member whose disk has been
//! rolled back. The WAL's checkpoints store the proofs, so a crash loses only the latest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use paddock_platform::planted_bug;
use parking_lot::Mutex;

use crate::storage::{DataDir, MemberId, Position, Watermark};

/// The highest watermark that one member has seen from each of the others.
pub type SeenWatermarks = BTreeMap<MemberId, Watermark>;

pub struct Watermarks {
    dir: Arc<DataDir>,
    /// The end of Raft's last durable record. Periodic checkpoints do not count: each would move
    /// this watermark, which would make the others write a checkpoint too, and so on for ever.
    log_offset: AtomicU64,
    seen: Mutex<SeenWatermarks>,
}

impl Watermarks {
    pub(super) fn new(dir: Arc<DataDir>, seen: SeenWatermarks) -> Self {
        Self { dir, log_offset: AtomicU64::new(0), seen: Mutex::new(seen) }
    }

    /// Call it once a record is durable, and before any other member is told so.
    pub(super) fn advance(&self, durable: Position) {
        self.log_offset.fetch_max(durable.log_offset(), Ordering::SeqCst);
    }

    pub(super) fn log_offset(&self) -> u64 {
        self.log_offset.load(Ordering::SeqCst)
    }

    pub(super) fn own(&self) -> Watermark {
        self.dir.watermark(self.log_offset())
    }

    /// Whether this member has forgotten anything that another member has seen it acknowledge.
    pub(super) fn is_rolled_back(&self, seen_by_other: &SeenWatermarks) -> bool {
        planted_bug!(RevertedMemberVotes => return false);
        planted_bug!(WipedMemberVotes => return false);
        let seen = seen_by_other.get(&self.dir.member());
        seen.is_some_and(|seen| !self.dir.has_reached(*seen, self.log_offset()))
    }

    pub fn seen(&self) -> SeenWatermarks {
        self.seen.lock().clone()
    }

    /// Call it only once `member` has checked itself against [`Watermarks::seen`]. Otherwise a
    /// member that was rolled back could replace the proof against it.
    pub(super) fn observe(&self, member: MemberId, watermark: Watermark) {
        let mut seen = self.seen.lock();
        let highest = seen.entry(member).or_default();
        *highest = watermark.max(*highest);
    }

    /// Forgets those that have left the cluster.
    pub fn retain(&self, is_member: impl Fn(MemberId) -> bool) {
        self.seen.lock().retain(|member, _| is_member(*member));
    }
}
