//! How far this member's directory has come, and how far it has seen the others' come.
//!
//! Every message between members carries its sender's [`Watermark`], so whoever counts an
//! acknowledgement or a vote also has the proof that it was given. The log keeps these across restarts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use paddock_platform::Bug;
use parking_lot::Mutex;

use crate::storage::{DataDir, MemberId, Position, Watermark};

pub type Seen = BTreeMap<MemberId, Watermark>;

pub struct Watermarks {
    dir: Arc<DataDir>,
    /// The end of Raft's last durable record. Checkpoints do not count, or each would make the other
    /// members write one too, for ever.
    log_offset: AtomicU64,
    seen: Mutex<Seen>,
}

impl Watermarks {
    pub fn new(dir: Arc<DataDir>, seen: Seen) -> Self {
        Self { dir, log_offset: AtomicU64::new(0), seen: seen.into() }
    }

    /// Call it once a record is durable, and before anyone is told so.
    pub fn advance(&self, durable: Position) {
        self.log_offset.fetch_max(durable.log_offset(), Ordering::SeqCst);
    }

    pub fn log_offset(&self) -> u64 {
        self.log_offset.load(Ordering::SeqCst)
    }

    pub fn own(&self) -> Watermark {
        self.dir.watermark(self.log_offset())
    }

    /// Whether this member has forgotten anything that another one has seen it acknowledge.
    pub fn is_behind(&self, seen_by_other: &Seen) -> bool {
        if Bug::RevertedMemberVotes.is_planted() || Bug::WipedMemberVotes.is_planted() {
            return false;
        }
        let seen = seen_by_other.get(&self.dir.member());
        seen.is_some_and(|seen| !self.dir.has_reached(*seen, self.log_offset()))
    }

    pub fn seen(&self) -> Seen {
        self.seen.lock().clone()
    }

    /// Call it only once that member has checked itself against [`Watermarks::seen`]. Otherwise an old
    /// copy could replace the proof against it.
    pub fn observe(&self, member: MemberId, watermark: Watermark) {
        let mut seen = self.seen.lock();
        let highest = seen.entry(member).or_default();
        *highest = watermark.max(*highest);
    }

    pub fn retain(&self, is_member: impl Fn(MemberId) -> bool) {
        self.seen.lock().retain(|member, _| is_member(*member));
    }
}
