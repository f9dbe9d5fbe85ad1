//! Tells a member's own directory from an old copy of it.
//!
//! Raft is safe only if no member forgets a vote or an entry that it has acknowledged. A reverted volume
//! forgets both, and looks sound. Only the other members can know, so each remembers how far it has
//! seen each other one come, and says so when they connect.
//!
//! A position in the log alone would not do, because a reverted log grows again. So each start is an
//! incarnation with a random number, and a directory records where the log stood when each one ended.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// A member that remembers only an older incarnation than these cannot prove anything.
const REMEMBERED: usize = 256;

/// How far a member's directory has come. Later ones compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Watermark {
    /// The count of the member's starts.
    pub incarnation: u32,
    /// The log was durable up to this [offset](super::Position::log_offset).
    pub log_offset: u64,
    /// Drawn at that start.
    pub nonce: u64,
}

/// A directory's latest incarnations, oldest first, each with the offset at which it ended.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Incarnations(VecDeque<Watermark>);

impl Incarnations {
    /// Ends the last incarnation where the log now ends, and begins the next.
    pub fn begin(&mut self, incarnation: u32, nonce: u64, log_offset: u64) {
        if let Some(last) = self.0.back_mut() {
            last.log_offset = log_offset;
        }
        if self.0.len() == REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back(Watermark { incarnation, log_offset: 0, nonce });
    }

    /// The present incarnation, given how far its log has come.
    pub fn current(&self, log_offset: u64) -> Watermark {
        Watermark { log_offset, ..self.0.back().copied().unwrap_or_default() }
    }

    /// Whether this directory has all that it had when another member saw it at `seen`.
    pub fn include(&self, seen: Watermark, log_offset: u64) -> bool {
        let ended = self.0.iter().rev().skip(1).copied();
        let mut newest_first = [self.current(log_offset)].into_iter().chain(ended);
        match newest_first.find(|own| own.incarnation <= seen.incarnation) {
            Some(own) => own.nonce == seen.nonce && own.log_offset >= seen.log_offset,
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
        assert!(!copy.include(in_same_start, 100) && !copy.include(in_later_start, 100));
        for start in 2..5 {
            copy.begin(start, start.into(), if start == 2 { 100 } else { 900 });
            assert!(!copy.include(in_same_start, 900) && !copy.include(in_later_start, 900));
        }
        assert!(copy.include(Watermark { log_offset: 100, ..in_same_start }, 900));

        for start in 3..2 * REMEMBERED as u32 {
            assert!(original.include(in_same_start, 0) && original.include(in_later_start, 0));
            original.begin(start, start.into(), 300);
        }
    }
}
