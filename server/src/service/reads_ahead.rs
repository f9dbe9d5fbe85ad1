//! Holds a write back while the reads ahead of it would cost the apply loop too much.
//!
//! # The promise
//!
//! A write is normally proposed as soon as it arrives. Any reads that are still ahead of it when it
//! is applied must then be answered by the apply loop, which has the state to itself and can wait
//! neither for the throttle nor for the client. **So a write is proposed only if the work of those
//! reads has been set aside,** out of a small amount that all connections share.
//!
//! Otherwise the write is *held*, until the connection's own task has answered the reads. Every
//! later request but a ping is held behind it. Held requests enter the
//! [`pipeline`](super::pipeline) in the order in which they came, so its promises hold just as if
//! they had been slow to arrive.
//!
//! # What it cannot foresee
//!
//! The work is estimated from the tree, and from the connection's own unapplied writes. Another
//! client may make a znode far larger before the read is answered. A reserve covers that, and if
//! the reserve runs out the connection is closed.

use std::collections::VecDeque;

use bytes::BytesMut;
use paddock_platform::Moment;
use paddock_proto::request::RequestHeader;

/// A request that has been cut from the input, and is not yet in the pipeline.
pub struct Request {
    pub header: RequestHeader,
    pub frame: BytesMut,
    pub arrived: Moment,
}

#[derive(Default)]
pub struct ReadsAhead {
    /// For each proposed write, oldest first, the work that is promised for the reads between it
    /// and the write before it.
    promises: VecDeque<usize>,
    /// The sum of `promises`.
    promised_work: usize,
    /// The size of the largest write since there was last no unapplied one.
    largest_write_bytes: usize,
    /// A write that must wait, and the requests that came after it.
    held: VecDeque<Request>,
    held_bytes: usize,
    /// Whether the oldest held request has been refused, and so waits for all the reads ahead of
    /// it. Estimating them again after each reply would take quadratic time.
    pub is_refused: bool,
}

impl ReadsAhead {
    pub fn promised_work(&self) -> usize {
        self.promised_work
    }

    /// The work that is promised for the reads ahead of the next write to be applied.
    pub fn next_promise(&self) -> usize {
        self.promises.front().copied().unwrap_or(0)
    }

    /// None of the connection's unapplied writes stores more than this in a znode.
    pub fn largest_write_bytes(&self) -> usize {
        self.largest_write_bytes
    }

    pub fn note_proposed(&mut self, bytes: usize, promised_work: usize) {
        self.promises.push_back(promised_work);
        self.promised_work += promised_work;
        self.largest_write_bytes = self.largest_write_bytes.max(bytes);
    }

    pub fn note_applied(&mut self) {
        self.promised_work -= self.promises.pop_front().expect("an applied write was proposed");
        if self.promises.is_empty() {
            self.largest_write_bytes = 0;
        }
    }

    pub fn held_requests(&self) -> usize {
        self.held.len()
    }

    /// The memory that the held requests keep in use.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn oldest_held(&self) -> Option<&Request> {
        self.held.front()
    }

    pub fn hold(&mut self, request: Request) {
        self.held_bytes += size_of::<Request>() + request.frame.len();
        self.held.push_back(request);
    }

    pub fn release_oldest(&mut self) -> Request {
        let request = self.held.pop_front().expect("a request is held");
        self.held_bytes -= size_of::<Request>() + request.frame.len();
        self.is_refused = false;
        request
    }

    /// The memory of the queues themselves.
    pub fn capacity_bytes(&self) -> usize {
        self.promises.capacity() * size_of::<usize>() + self.held.capacity() * size_of::<Request>()
    }

    pub fn shrink(&mut self) {
        self.promises.shrink_to_fit();
        self.held.shrink_to_fit();
    }
}
