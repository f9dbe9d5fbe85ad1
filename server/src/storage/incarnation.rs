//! Tells a member's own directory from an old copy of it.
//!
//! Raft is safe only if no member forgets a vote or an entry that it has acknowledged. A volume
//! that is reverted to an old copy forgets both, and yet passes every checksum. Only the other
//! members can notice. So each member remembers the highest [`Watermark`] that it has seen from
//! each other member, and shows it to that member when they connect.
//!
//! An offset in the WAL would not be enough for a watermark, because a reverted WAL grows again,
//! with other records. So each start begins an incarnation, which has a number and a random nonce,
//! and the directory records where the WAL ended in each incarnation. An old copy then gives itself
//! away in one of two ways: it lacks the nonce that was seen, or its WAL ended earlier in that
//! incarnation.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// How many incarnations a directory remembers. An older watermark cannot be checked, and is
/// accepted.
const REMEMBERED: usize = 256;

/// How far a member's directory has come. Later watermarks compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Watermark {
    /// How many times the member had started.
    pub incarnation: u32,
    /// The WAL was durable up to this [offset](super::Position::log_offset).
    pub log_offset: u64,
    /// The random number that was chosen at that start.
    pub nonce: u64,
}

/// A directory's latest incarnations, oldest first. Each has the offset at which the WAL ended in
/// it, except the current one, whose WAL is still growing.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Incarnations(VecDeque<Watermark>);

impl Incarnations {
    /// Ends the last incarnation at `log_offset`, where the WAL ends, and begins the next.
    pub fn begin(&mut self, incarnation: u32, nonce: u64, log_offset: u64) {
        if let Some(last) = self.0.back_mut() {
            last.log_offset = log_offset;
        }
        if self.0.len() == REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back(Watermark { incarnation, log_offset: 0, nonce });
    }

    /// The watermark of the current incarnation, whose WAL is durable up to `log_offset`.
    pub fn current(&self, log_offset: u64) -> Watermark {
        Watermark { log_offset, ..self.0.back().copied().unwrap_or_default() }
    }

    /// Whether this directory, whose WAL is durable up to `log_offset`, still holds all that it
    /// held when another member saw the watermark `seen`.
    pub fn has_reached(&self, seen: Watermark, log_offset: u64) -> bool {
        let ended = self.0.iter().rev().skip(1).copied();
        let mut newest_first = [self.current(log_offset)].into_iter().chain(ended);
        match newest_first.find(|own| own.incarnation <= seen.incarnation) {
            // If this directory never reached that incarnation, `own` is an earlier one, and the
            // nonces differ.
            Some(own) => own.nonce == seen.nonce && own.log_offset >= seen.log_offset,
            // The watermark is older than every incarnation that is remembered.
            None => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_told_from_the_original_however_far_it_has_run_since() {
        let mut original = Incarnations::default();
        original.begin(1, 11, 0);
        let mut copy = original.clone();
        let in_same_start = original.current(200);
        original.begin(2, 22, 200);
        let in_later_start = original.current(0);

        // The copy was taken at offset 100.
        assert!(!copy.has_reached(in_same_start, 100) && !copy.has_reached(in_later_start, 100));
        for start in 2..5 {
            copy.begin(start, start.into(), if start == 2 { 100 } else { 900 });
            assert!(
                !copy.has_reached(in_same_start, 900) && !copy.has_reached(in_later_start, 900)
            );
        }
        // A watermark from before the copy was taken is no evidence against it.
        assert!(copy.has_reached(Watermark { log_offset: 100, ..in_same_start }, 900));

        // The original is accepted both while it remembers those starts and after it has forgotten.
        for start in 3..2 * REMEMBERED as u32 {
            assert!(
                original.has_reached(in_same_start, 0) && original.has_reached(in_later_start, 0)
            );
            original.begin(start, start.into(), 300);
        }
    }
}
