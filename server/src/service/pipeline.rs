//! The order of one connection's requests, and nothing else.
//!
//! # The promise
//!
//! ZooKeeper's FIFO order: requests take effect, and are answered, in the order in which the client
//! sent them. So a read sees all of its connection's earlier writes, and none of its later ones.
//! Pings stand outside this order, and belong to the [`lease`](super::lease).
//!
//! # How it is kept
//!
//! A *write* goes through the Raft log. It is proposed as soon as it is taken in, without waiting
//! for earlier requests, so a client can have thousands on their way. Only costly
//! [reads ahead](super::reads_ahead) of it delay its being taken in. A *local* request, such as a
//! read, is answered by this member alone. Both kinds wait in one queue, and leave it only at its
//! head:
//!
//! | the head is | it leaves |
//! |---|---|
//! | a write | when this member applies it |
//! | a sync | when a ReadIndex round that began after its arrival has confirmed the session, or just before a later write of this connection is applied |
//! | another local request | when its connection can afford it, or at the latest just before a later write of this connection is applied |
//!
//! # Who calls it
//!
//! The pipeline has no lock, clock or I/O of its own. Every caller holds the connection's lock.
//!
//! | task | also holds | calls |
//! |---|---|---|
//! | the connection's, in `intake` | nothing, or the state's read lock | the `push_*` methods, having just proposed any write |
//! | the connection's, in `answers` | the state's read lock | [`Pipeline::ready`], then [`Pipeline::pop_answered`] |
//! | the apply loop, in `answers` | the state's write lock | [`Pipeline::ahead_of_write`] and [`Pipeline::pop_answered`], then it applies the write, then [`Pipeline::pop_applied_write`] |
//! | any that ends the connection | | [`Pipeline::abandon`] |
//!
//! # Why it is safe
//!
//! 1. *The write that is being applied is the first write in the queue.* A write is proposed and
//!    pushed under one hold of the connection's lock, and the proposer has a member's commands
//!    applied once each, in the order of proposal, even across elections. The proposer drops
//!    commands only when a snapshot is installed, and every pipeline is abandoned just before that.
//! 2. *A read sees every earlier write,* because it cannot reach the head before those have left,
//!    and they leave only when they have been applied.
//! 3. *A read sees no later write.* The apply loop answers all that is ahead of a write before it
//!    applies that write, and holds the state's write lock throughout.
//! 4. *A sync may be answered ahead of a later write without its round.* That write was proposed
//!    after the sync arrived, so it lies in the log behind all that had been committed by then. A
//!    member that is about to apply it has therefore applied all that the ReadIndex would have
//!    waited for.
//!
//! An abandoned pipeline answers nothing more, although writes that it had proposed may still be
//! applied. Its client sees a lost connection, which means that their outcome is unknown.

use std::collections::VecDeque;

use paddock_platform::planted_bug;

use super::lease::RoundNumber;

/// The unanswered requests of one connection, oldest first.
///
/// `W` and `L` are what the caller needs to answer a write and a local request. The pipeline never
/// looks inside them.
pub struct Pipeline<W, L> {
    stage: Stage,
    queue: VecDeque<Entry<W, L>>,
    /// The sum of the entries' `bytes`.
    bytes: usize,
}

/// A pipeline moves down this list, and never up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// New requests are accepted.
    Open,
    /// The connection's last request is in the queue. Nothing that was sent after it may take
    /// effect.
    Draining,
    /// The connection has ended, and the queue is empty for good.
    Abandoned,
}

struct Entry<W, L> {
    request: Request<W, L>,
    /// The memory that the request keeps in use while it waits.
    bytes: usize,
}

enum Request<W, L> {
    Write(W),
    /// A local request that waits only for the requests ahead of it.
    Local(L),
    /// A local request that also waits for a ReadIndex round.
    Sync(L, RoundNumber),
}

impl<W, L> Default for Pipeline<W, L> {
    fn default() -> Self {
        Self { stage: Stage::Open, queue: VecDeque::new(), bytes: 0 }
    }
}

impl<W, L> Pipeline<W, L> {
    /// Whether a request may be pushed.
    pub fn is_open(&self) -> bool {
        self.stage == Stage::Open
    }

    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// The memory that the waiting requests keep in use.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Every waiting request, oldest first: a write as `Some`, and a local request as `None`.
    pub fn writes_in_order(&self) -> impl ExactSizeIterator<Item = Option<&W>> {
        self.queue.iter().map(|entry| match &entry.request {
            Request::Write(write) => Some(write),
            Request::Local(_) | Request::Sync(..) => None,
        })
    }

    /// The local requests that would be just ahead of a new write, newest first.
    pub fn locals_at_tail(&self) -> impl Iterator<Item = &L> {
        self.queue.iter().rev().map_while(|entry| match &entry.request {
            Request::Local(local) | Request::Sync(local, _) => Some(local),
            Request::Write(_) => None,
        })
    }

    /// The memory of the queue itself.
    pub fn capacity_bytes(&self) -> usize {
        self.queue.capacity() * size_of::<Entry<W, L>>()
    }

    pub fn shrink(&mut self) {
        self.queue.shrink_to_fit();
    }

    pub fn waiting_syncs(&self) -> usize {
        self.queue.iter().filter(|entry| matches!(entry.request, Request::Sync(..))).count()
    }

    /// Queues a write, which the caller has proposed under the same hold of the connection's lock.
    pub fn push_write(&mut self, write: W, bytes: usize) {
        self.push(Request::Write(write), bytes);
    }

    pub fn push_local(&mut self, local: L, bytes: usize) {
        self.push(Request::Local(local), bytes);
    }

    /// Queues a sync. `round` must not have begun before the sync arrived.
    pub fn push_sync(&mut self, sync: L, round: RoundNumber, bytes: usize) {
        self.push(Request::Sync(sync, round), bytes);
    }

    fn push(&mut self, request: Request<W, L>, bytes: usize) {
        assert!(self.is_open(), "no request is taken after a connection's last one");
        self.bytes += bytes;
        self.queue.push_back(Entry { request, bytes });
    }

    /// Counts more bytes against the newest request, if any waits, until that one is answered.
    pub fn charge_newest(&mut self, bytes: usize) {
        if let Some(newest) = self.queue.back_mut() {
            newest.bytes += bytes;
            self.bytes += bytes;
        }
    }

    /// Makes the request that was just pushed the connection's last.
    pub fn stop_accepting(&mut self) {
        assert!(self.is_open(), "a connection has only one last request");
        self.stage = Stage::Draining;
    }

    /// Forgets every request, because the connection has ended.
    pub fn abandon(&mut self) {
        self.stage = Stage::Abandoned;
        self.queue = VecDeque::new();
        self.bytes = 0;
    }

    /// Whether the head can be answered, given the last round that has ended for this connection.
    pub fn is_head_ready(&self, ended_round: RoundNumber) -> bool {
        match self.head() {
            None | Some(Request::Write(_)) => false,
            Some(Request::Local(_)) => true,
            Some(Request::Sync(_, round)) => {
                planted_bug!(ReadWithoutBarrier => return true);
                *round <= ended_round
            }
        }
    }

    /// The head, if it is a local request that waits for nothing more.
    pub fn ready(&mut self, ended_round: RoundNumber) -> Option<&mut L> {
        if self.is_head_ready(ended_round) { self.ahead_of_write() } else { None }
    }

    /// The next of the local requests ahead of the write that is about to be applied. Answer them
    /// until it gives `None`. Syncs are among them even if their rounds have not ended.
    pub fn ahead_of_write(&mut self) -> Option<&mut L> {
        match &mut self.queue.front_mut()?.request {
            Request::Local(local) | Request::Sync(local, _) => Some(local),
            Request::Write(_) => None,
        }
    }

    /// Takes the local request at the head, which has been answered.
    pub fn pop_answered(&mut self) -> L {
        match self.pop() {
            Some(Request::Local(local) | Request::Sync(local, _)) => local,
            _ => panic!("only the local request at the head is answered"),
        }
    }

    /// Takes the write that has just been applied. It gives `None` only if the pipeline has been
    /// abandoned, which another task may do at any moment.
    pub fn pop_applied_write(&mut self) -> Option<W> {
        if self.stage == Stage::Abandoned {
            return None;
        }
        match self.pop() {
            Some(Request::Write(write)) => Some(write),
            _ => panic!("an applied write is at the head, since all ahead of it has been answered"),
        }
    }

    fn head(&self) -> Option<&Request<W, L>> {
        self.queue.front().map(|entry| &entry.request)
    }

    fn pop(&mut self) -> Option<Request<W, L>> {
        let entry = self.queue.pop_front()?;
        self.bytes -= entry.bytes;
        Some(entry.request)
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    type Named = Pipeline<&'static str, &'static str>;

    const NO_ROUND: RoundNumber = RoundNumber(0);

    fn ready(pipeline: &mut Named, ended_round: RoundNumber) -> Vec<&'static str> {
        iter::from_fn(|| pipeline.ready(ended_round).is_some().then(|| pipeline.pop_answered()))
            .collect()
    }

    fn ahead_of_write(pipeline: &mut Named) -> Vec<&'static str> {
        iter::from_fn(|| pipeline.ahead_of_write().is_some().then(|| pipeline.pop_answered()))
            .collect()
    }

    #[test]
    fn a_read_waits_for_the_write_ahead_of_it_and_not_for_the_one_behind() {
        let mut pipeline = Named::default();
        pipeline.push_write("first write", 1);
        pipeline.push_local("read", 1);
        pipeline.push_write("second write", 1);
        assert!(ready(&mut pipeline, NO_ROUND).is_empty());

        assert_eq!(pipeline.pop_applied_write(), Some("first write"));
        assert_eq!(ready(&mut pipeline, NO_ROUND), ["read"]);
        assert_eq!(pipeline.pop_applied_write(), Some("second write"));
    }

    #[test]
    fn a_sync_and_the_reads_behind_it_wait_for_its_round() {
        let mut pipeline = Named::default();
        pipeline.push_local("read before", 1);
        pipeline.push_sync("sync", RoundNumber(2), 1);
        pipeline.push_local("read after", 1);

        assert_eq!(ready(&mut pipeline, RoundNumber(1)), ["read before"]);
        assert_eq!(ready(&mut pipeline, RoundNumber(2)), ["sync", "read after"]);
    }

    #[test]
    fn a_write_that_is_about_to_be_applied_releases_all_ahead_of_it_and_nothing_behind() {
        let mut pipeline = Named::default();
        pipeline.push_sync("sync", RoundNumber(1), 1);
        pipeline.push_local("read before", 1);
        pipeline.push_write("write", 1);
        pipeline.push_sync("later sync", RoundNumber(1), 1);

        assert_eq!(ahead_of_write(&mut pipeline), ["sync", "read before"]);
        assert_eq!(pipeline.pop_applied_write(), Some("write"));
        assert!(ready(&mut pipeline, NO_ROUND).is_empty());
    }

    #[test]
    fn the_last_request_is_still_answered() {
        let mut pipeline = Named::default();
        pipeline.push_write("close", 1);
        pipeline.stop_accepting();

        assert!(!pipeline.is_open());
        assert_eq!(pipeline.pop_applied_write(), Some("close"));
    }

    #[test]
    fn an_abandoned_pipeline_answers_nothing_even_if_its_write_is_applied() {
        let mut pipeline = Named::default();
        pipeline.push_local("read", 1);
        pipeline.push_write("write", 1);
        pipeline.abandon();

        assert!(!pipeline.is_open());
        assert!(ahead_of_write(&mut pipeline).is_empty());
        assert_eq!(pipeline.pop_applied_write(), None);
        assert_eq!(pipeline.bytes(), 0);
    }

    #[test]
    #[should_panic(expected = "an applied write is at the head")]
    fn a_write_must_not_be_applied_while_a_read_is_ahead_of_it() {
        let mut pipeline = Named::default();
        pipeline.push_local("read", 1);
        pipeline.push_write("write", 1);
        pipeline.pop_applied_write();
    }

    #[test]
    fn bytes_count_until_the_request_that_holds_them_is_answered() {
        let mut pipeline = Named::default();
        pipeline.charge_newest(1000);
        pipeline.push_write("write", 100);
        pipeline.push_local("read", 10);
        pipeline.charge_newest(1);
        assert_eq!(pipeline.bytes(), 111);

        pipeline.pop_applied_write();
        assert_eq!(pipeline.bytes(), 11);
        pipeline.pop_answered();
        assert_eq!(pipeline.bytes(), 0);
    }
}
