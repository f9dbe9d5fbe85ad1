//! The member that has one contender's connection, around the real rules of `service/locks`.
//!
//! The methods stand in for `service/hand_offs.rs`, `watches` and the pipeline.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use paddock_proto::{Encode, EventKind, Xid};

use crate::models::log::{Contender, Log, Payload};
use crate::raft::HandOffHint;
use crate::service::locks::{self, HandOff, LockWrite, Release, Releaser, Unanswered, Waiters};

#[derive(Clone)]
pub struct Member {
    contender: Contender,
    pub applied: Log,
    /// The connection's unanswered writes, each as its number if it is a queueing write.
    pipeline: VecDeque<Option<u64>>,
    waiters: Arc<Waiters>,
    /// Whether the tree has given the contender its turn, or a hint has.
    pub has_turn: bool,
    pub was_handed_lock: bool,
}

impl Member {
    /// A member that has just attached the contender's connection, and has set its turn watch.
    pub fn new(contender: Contender, applied: Log) -> Self {
        let has_turn = contender.has_turn(&applied.state);
        let mut waiters = Waiters::default();
        if !has_turn {
            waiters.add(contender.caller, contender.path.into(), 1);
        }
        let waiters = Arc::new(waiters);
        let pipeline = VecDeque::new();
        Self { contender, applied, pipeline, waiters, has_turn, was_handed_lock: false }
    }

    /// Takes a write into the pipeline. If that is a release, it may hand the lock off.
    pub fn take_write(&mut self, request: &[u8]) -> Option<HandOff> {
        let hand_off = self.offer(&[&Xid(1).to_bytes(), request].concat());
        self.pipeline.push_back(LockWrite::of(request).queueing_number());
        hand_off
    }

    fn offer(&self, frame: &[u8]) -> Option<HandOff> {
        let release = Release::in_frame(frame)?;
        let caller = self.contender.caller;
        let unanswered = Unanswered::of(self.pipeline.iter().copied());
        let was_handed_lock = self.waiters.was_handed_lock(caller, &(*release.node.path).into());
        let releaser = Releaser { caller, unanswered, was_handed_lock };
        locks::hand_off(&self.applied.state, &releaser, &release).ok()
    }

    /// It gives nothing if the hint is early, or has no effect.
    pub fn take_hint(&mut self, hint: &HandOffHint) -> Option<()> {
        let state = &self.applied.state;
        let caller = self.contender.caller;
        let is_for_contender =
            locks::is_due(hint, state) && locks::recipient(hint, state) == Some(caller.session);
        let is_granted = is_for_contender
            && Arc::make_mut(&mut self.waiters).hand_lock_to(caller, &hint.path.as_str().into());
        is_granted.then(|| {
            self.has_turn = true;
            self.was_handed_lock = true;
        })
    }

    pub fn apply_next(&mut self, committed: Log) {
        let log = committed.through(self.applied.last.index + 1);
        self.applied = log;
        if matches!(log.payload, Payload::Write { caller, .. } if caller == self.contender.caller) {
            self.pipeline.pop_front();
        }
        log.outcome.for_each_change(&mut String::new(), |change| {
            if change.kind == EventKind::Deleted {
                let give_turn = |_, _| self.has_turn = true;
                Arc::make_mut(&mut self.waiters).advance(
                    &log.state,
                    change.path,
                    |_| false,
                    give_turn,
                );
            }
        });
    }
}

impl Hash for Member {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        // The client's state has the contender, and the waiters follow from the last two fields.
        let Self { contender: _, applied, pipeline, waiters: _, has_turn, was_handed_lock } = self;
        (applied, pipeline, has_turn, was_handed_lock).hash(hasher);
    }
}
