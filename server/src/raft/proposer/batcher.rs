//! Packs the commands of all this member's connections into batches. It keeps their order, and
//! nothing else about it bears on safety.
//!
//! Commands gather while earlier batches are in flight, so batches grow with the load. A lone
//! command leaves at once, unless it is one that may [`Linger`].

use std::collections::VecDeque;

use bytes::Bytes;
use paddock_platform::rare_branch;

use super::fair_queue::Run;
use crate::encoding;
use crate::state::Command;

/// A batch takes no more commands once it is this long.
const FULL_BATCH_BYTES: usize = 256 << 10;

/// Whether a command may wait a moment, to share a commit with later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linger {
    /// Somebody waits for the command to commit.
    Never,
    /// Nobody's progress depends on the commit.
    Briefly,
}

#[derive(Default)]
pub struct Batcher {
    /// Encoded commands and their work, oldest batch first. Only the last batch still grows.
    batches: VecDeque<(Vec<u8>, usize)>,
    bytes: usize,
    /// Whether the first batch should leave as soon as it can.
    is_due: bool,
}

impl Batcher {
    /// Adds a command. Returns whether the sender has something new to do: send, or begin to
    /// linger.
    #[must_use]
    pub fn push(&mut self, linger: Linger, command: &Command<'_>, work: usize) -> bool {
        self.push_with(linger, work, |batch| encoding::encode_into(batch, command))
    }

    /// Adds commands that have been held back, and so have lingered long enough.
    pub fn push_run(&mut self, Run { commands, work }: Run) {
        self.push_with(Linger::Never, work, |batch| batch.extend(commands));
    }

    fn push_with(&mut self, linger: Linger, work: usize, put: impl FnOnce(&mut Vec<u8>)) -> bool {
        let becomes_due = linger == Linger::Never && !self.is_due;
        self.is_due |= becomes_due;

        let needs_new_batch =
            self.batches.back().is_none_or(|(last, _)| last.len() >= FULL_BATCH_BYTES);
        rare_branch!(TinyBatch => let needs_new_batch = true);
        if needs_new_batch {
            self.batches.push_back((Vec::new(), 0));
        }
        let (batch, batch_work) = self.batches.back_mut().expect("there is a batch with room");
        *batch_work += work;
        let bytes_before = batch.len();
        put(batch);
        self.bytes += batch.len() - bytes_before;

        becomes_due || needs_new_batch
    }

    /// Takes the first batch and its work, unless all that is here may still linger.
    pub fn pop_due(&mut self) -> Option<(Bytes, usize)> {
        if !self.is_due {
            return None;
        }
        let (mut commands, work) = self.batches.pop_front().expect("only a batch can be due");
        self.bytes -= commands.len();
        // The command that could not linger may be in any of the later batches.
        self.is_due = !self.batches.is_empty();
        // The log's cache counts a batch's length, and would not see spare capacity.
        commands.shrink_to_fit();
        Some((commands.into(), work))
    }

    pub fn is_due(&self) -> bool {
        self.is_due
    }

    /// Whether there are commands, and all of them may linger.
    pub fn is_lingering(&self) -> bool {
        !self.is_due && !self.batches.is_empty()
    }

    pub fn stop_lingering(&mut self) {
        self.is_due = !self.batches.is_empty();
    }

    pub fn next_batch_bytes(&self) -> Option<usize> {
        self.batches.front().map(|(commands, _)| commands.len())
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use paddock_proto::SessionId;

    use super::*;

    fn command(number: u64) -> Command<'static> {
        Command::ExpireSession(SessionId(number))
    }

    fn encoded(numbers: impl IntoIterator<Item = u64>) -> Bytes {
        numbers.into_iter().flat_map(|number| encoding::encode(&command(number))).collect()
    }

    #[test]
    fn commands_that_wait_together_share_a_batch_and_wake_the_sender_once() {
        let mut batcher = Batcher::default();
        assert!(batcher.push(Linger::Never, &command(1), 1));
        assert!(!batcher.push(Linger::Never, &command(2), 1));
        assert_eq!(batcher.pop_due(), Some((encoded([1, 2]), 2)));
        assert_eq!(batcher.pop_due(), None);
    }

    #[test]
    fn a_lingering_command_leaves_with_the_next_urgent_one() {
        let mut batcher = Batcher::default();
        assert!(batcher.push(Linger::Briefly, &command(1), 1), "the sender must start its timer");
        assert!(batcher.is_lingering());
        assert_eq!(batcher.pop_due(), None);

        assert!(batcher.push(Linger::Never, &command(2), 1), "the sender must stop waiting");
        assert_eq!(batcher.pop_due(), Some((encoded([1, 2]), 2)));
    }

    #[test]
    fn a_lingering_command_leaves_alone_when_its_time_is_up() {
        let mut batcher = Batcher::default();
        _ = batcher.push(Linger::Briefly, &command(1), 1);
        batcher.stop_lingering();
        assert_eq!(batcher.pop_due(), Some((encoded([1]), 1)));

        // The timer may also run out after the commands have been dropped.
        batcher.stop_lingering();
        assert_eq!(batcher.pop_due(), None);
    }

    #[test]
    fn a_backlog_is_cut_into_bounded_batches_in_order() {
        let mut batcher = Batcher::default();
        let numbers = 0..FULL_BATCH_BYTES as u64;
        for number in numbers.clone() {
            _ = batcher.push(Linger::Never, &command(number), 1);
        }
        let batches = Vec::from_iter(std::iter::from_fn(|| Some(batcher.pop_due()?.0)));

        let longest_command = encoded([u64::MAX]).len();
        assert!(batches.iter().all(|batch| batch.len() < FULL_BATCH_BYTES + longest_command));
        assert!(batches.concat() == encoded(numbers));
        assert_eq!(batcher.bytes(), 0);
    }
}
