//! The resend window: it numbers this member's batches, and keeps each one until it has been
//! applied.
//!
//! # Why resending is safe
//!
//! A batch that was sent may be lost with a link, dropped by a member that no longer leads, or cut
//! from a deposed leader's log. It may also be committed, unknown to its sender. The sender does
//! not try to tell these apart. It sends all its unapplied batches again, and apply sorts them out
//! ([`Progress::accept_batch`](crate::raft::progress::Progress::accept_batch)):
//!
//! - A batch is applied only if its number follows that of its member's last applied batch. So a
//!   repeat is skipped, and so is a batch whose predecessor was lost. The skipped batch is still in
//!   the window, and is sent again behind that predecessor.
//! - A member that forgets its window begins a higher epoch. Once the first batch of that epoch has
//!   been applied, any delayed batch of an older epoch is skipped.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::raft::batch::{Batch, BatchId, Origin};
use crate::storage::MemberId;

/// While this many batches are unapplied, new commands gather in the batcher.
const MAX_BATCHES: usize = 4;

pub struct ResendWindow {
    member: MemberId,
    /// The id of the first batch in `unapplied`, or of the next batch if there is none.
    first_id: BatchId,
    /// Oldest first, with consecutive numbers.
    unapplied: VecDeque<Batch>,
    /// How many of those have been sent since the last rewind.
    sent: usize,
    bytes: usize,
}

impl ResendWindow {
    /// The durable count of the member's `starts` is the high half of the epoch. That leaves the
    /// low half for [`ResendWindow::begin_next_epoch`], which therefore needs no disk.
    pub fn new(member: MemberId, starts: u32) -> Self {
        Self::in_epoch(member, u64::from(starts) << 32)
    }

    fn in_epoch(member: MemberId, epoch: u64) -> Self {
        let first_id = BatchId { epoch, number: 0 };
        Self { member, first_id, unapplied: VecDeque::new(), sent: 0, bytes: 0 }
    }

    /// Whether everything here has been sent, and there is room for another batch.
    pub fn wants_batch(&self) -> bool {
        self.sent == self.unapplied.len() && self.unapplied.len() < MAX_BATCHES
    }

    /// Gives the commands the next number.
    pub fn push(&mut self, commands: Bytes) {
        assert!(self.wants_batch());
        let number = self.first_id.number + self.unapplied.len() as u64;
        let origin = Origin::Member(self.member, BatchId { number, ..self.first_id });
        self.bytes += commands.len();
        self.unapplied.push_back(Batch { origin, commands });
    }

    /// The next batch to send, which counts as sent from here on.
    pub fn next_unsent(&mut self) -> Option<Batch> {
        let batch = self.unapplied.get(self.sent)?.clone();
        self.sent += 1;
        Some(batch)
    }

    /// Counts every unapplied batch as unsent. It is safe at any time.
    pub fn rewind(&mut self) {
        self.sent = 0;
    }

    /// The oldest batch that has not been applied.
    pub fn oldest(&self) -> Option<BatchId> {
        (!self.unapplied.is_empty()).then_some(self.first_id)
    }

    /// Forgets a batch that is being applied. Returns whether it was in this window, which it is
    /// not if it is another member's, or this member's from an earlier epoch.
    pub fn remove_applied(&mut self, origin: Origin) -> bool {
        let Origin::Member(member, id) = origin else { return false };
        if member != self.member || Some(id) != self.oldest() {
            return false;
        }
        let batch = self.unapplied.pop_front().expect("there is an oldest batch");
        self.first_id = id.next();
        self.bytes -= batch.commands.len();
        // After a rewind, the batch may count as unsent although an earlier copy got through.
        self.sent = self.sent.saturating_sub(1);
        true
    }

    /// Forgets every batch. A member that installs a snapshot must do this, since it will never see
    /// the batches that the snapshot covers being applied.
    pub fn begin_next_epoch(&mut self) {
        *self = Self::in_epoch(self.member, self.first_id.epoch + 1);
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::raft::batch::Leadership;
    use crate::raft::progress::Progress;
    use crate::raft::types::LogId;

    const MEMBER: MemberId = MemberId { server: 1, disk: 1 };

    /// A window, and the apply side of the log. Each batch is one byte that names it.
    struct Story {
        window: ResendWindow,
        progress: Progress,
        applied: Vec<u8>,
    }

    impl Story {
        fn new() -> Self {
            let window = ResendWindow::new(MEMBER, 1);
            Self { window, progress: Progress::default(), applied: Vec::new() }
        }

        fn send_new(&mut self, name: u8) -> Batch {
            self.window.push(vec![name].into());
            self.window.next_unsent().unwrap()
        }

        fn resend_all(&mut self) -> Vec<Batch> {
            self.window.rewind();
            std::iter::from_fn(|| self.window.next_unsent()).collect()
        }

        /// Returns whether the batch was applied as one of the window's own.
        fn commit(&mut self, batch: &Batch) -> bool {
            let entry = LogId::new(Leadership { term: 1, node_id: MEMBER }, 0);
            if !self.progress.accept_batch(batch.origin, entry) {
                return false;
            }
            self.applied.extend(&batch.commands);
            self.window.remove_applied(batch.origin)
        }
    }

    #[test]
    fn a_batch_that_is_committed_twice_is_applied_once() {
        let mut story = Story::new();
        let first_copy = story.send_new(b'a');
        let second_copy = story.resend_all().remove(0);
        assert!(story.commit(&first_copy));
        assert!(!story.commit(&second_copy));
        assert_eq!(story.applied, b"a");
    }

    #[test]
    fn a_batch_does_not_overtake_one_that_was_lost() {
        let mut story = Story::new();
        // The first batch to be lost is the first of its epoch, and the second is not.
        for [lost, next] in [*b"ab", *b"cd"] {
            story.send_new(lost);
            let next = story.send_new(next);
            story.commit(&next);
            for batch in story.resend_all() {
                assert!(story.commit(&batch));
            }
        }
        assert_eq!(story.applied, b"abcd");
    }

    #[test]
    fn a_batch_of_an_old_epoch_is_nobodys_own_and_cannot_follow_the_new_epoch() {
        let mut story = Story::new();
        let in_time = story.send_new(b'a');
        let late = story.send_new(b'b');
        story.window.begin_next_epoch();
        let new = story.send_new(b'c');

        assert!(!story.commit(&in_time), "its connection has been closed");
        assert!(story.commit(&new));
        assert!(!story.commit(&late));
        assert_eq!(story.applied, b"ac");
    }

    #[test]
    fn a_full_window_takes_no_batch_until_one_is_applied() {
        let mut story = Story::new();
        let sent = Vec::from_iter((0..MAX_BATCHES as u8).map(|name| story.send_new(name)));
        assert!(!story.window.wants_batch());
        story.commit(&sent[0]);
        assert!(story.window.wants_batch());
    }

    #[test]
    fn every_batch_is_applied_once_and_in_order_however_copies_are_lost_and_delayed() {
        for seed in 0..200 {
            let mut random = SmallRng::seed_from_u64(seed);
            let mut story = Story::new();
            let mut in_transit = Vec::new();
            let mut proposed = 0;
            while story.applied.len() < 50 {
                match random.random_range(0..4) {
                    0 if story.window.wants_batch() => {
                        in_transit.push(story.send_new(proposed));
                        proposed += 1;
                    }
                    1 => in_transit.extend(story.resend_all()),
                    _ if in_transit.is_empty() => {}
                    _ => {
                        let batch =
                            in_transit.swap_remove(random.random_range(0..in_transit.len()));
                        let is_lost = random.random_bool(0.3);
                        if !is_lost {
                            story.commit(&batch);
                        }
                    }
                }
                assert_eq!(story.window.bytes(), usize::from(proposed) - story.applied.len());
            }
            assert_eq!(story.applied, Vec::from_iter(0..50), "seed {seed}");
        }
    }
}
