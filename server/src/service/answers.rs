//! Turns the requests that the [`pipeline`](super::pipeline) lets go into replies in the outbox.
//!
//! The pipeline decides when a request is answered, and this module decides with what. The caller
//! holds the state's lock and the connection's, so each reply shows the state as of its own zxid.

use std::borrow::Cow;

use paddock_proto::reply::Standing;
use paddock_proto::{Decode, Encode, ErrorCode, Xid, Zxid};
use parking_lot::Mutex;

use super::budget::Share;
use super::connection::{ConnectionState, LocalKind, Pending, WriteKind};
use super::ending::Limit;
use super::outbox::NO_ZXID;
use super::reads::{Cost, LongReply, NoReply, Reader};
use super::watches::{TooManyWatches, Watches};
use crate::state::{Caller, Outcome, State, Verdict};

/// A client restores its watches from the highest zxid that it has seen. A real zxid in a reply
/// that comes before they are restored, as a credential's does, would make it miss events.
const UNRESTORED_ZXID: Zxid = Zxid(0);

/// The reads ahead of a write may take twice their promised work, and this much more, before they
/// draw on the member's reserve.
const SPARE_WORK: usize = 1 << 10;

/// What is left for the connection's task to do about the request at which answering has stopped.
pub enum Unfinished {
    /// The request is still at the pipeline's head.
    Unpaid(Cost),
    /// The request has left the pipeline.
    Long(Box<LongReply>),
}

pub struct Answerer<'a> {
    pub caller: Caller,
    pub connection: &'a mut ConnectionState,
    pub state: &'a State,
    pub watches: &'a Mutex<Watches>,
}

impl Answerer<'_> {
    /// Answers the pings that the lease allows.
    pub fn answer_confirmed_pings(&mut self) {
        let ConnectionState { lease, outbox, pipeline, .. } = self.connection;
        let head = pipeline.ahead_of_write().map(|head| &head.kind);
        let is_restoring = matches!(head, Some(LocalKind::Restore(_)));
        let zxid = if is_restoring { UNRESTORED_ZXID } else { self.state.zxid() };
        while !outbox.is_full()
            && let Some(arrived) = lease.pop_confirmed_ping()
        {
            outbox.put_result(Xid::PING, zxid, arrived, Ok(()));
        }
    }

    /// Answers the local requests at the pipeline's head that wait for nothing, for as long as
    /// `pay` allows. It stops at a full outbox, so that a client that reads slowly holds up only
    /// itself.
    pub fn answer_ready_requests(
        &mut self,
        mut pay: impl FnMut(Cost) -> bool,
    ) -> Option<Unfinished> {
        self.answer_local_requests(Due::WhenReady, |cost, _| pay(cost))
    }

    /// Answers all that is ahead of the write that is about to be applied. It cannot wait for
    /// anything, because the state that those requests must see is about to go.
    pub fn before_write(&mut self) {
        if self.connection.pipeline.ahead_of_write().is_none() {
            return;
        }
        let mut work_left = 2 * self.connection.reads_ahead.next_promise() + SPARE_WORK;
        let unfinished = self.answer_local_requests(Due::Now, |cost, share| {
            let overrun = cost.work.saturating_sub(work_left);
            work_left = work_left.saturating_sub(cost.work);
            !cost.is_long && (overrun == 0 || share.try_overrun(overrun))
        });
        if unfinished.is_some() {
            self.connection.finish_for(Limit::ReadsAhead);
        }
    }

    /// Answers the write that has just been applied.
    pub fn after_write(&mut self, outcome: &Outcome) {
        match outcome.verdict {
            Verdict::Answered => self.answer_write(outcome.answer_bytes()),
            // The write closed the session.
            Verdict::Ended(_) => {
                self.answer_write(outcome.answer_bytes());
                self.connection.finish();
            }
            // The earlier replies must still go out. A client frees its window by acknowledging
            // them, so without them every later connection would end in the same way.
            Verdict::OutsideWindow => self.connection.finish_for(Limit::ReplyWindow),
            // The write was void, as it is when the session has ended or moved. ZooKeeper has no
            // error code for that. It closes the connection, and its clients rely on that.
            _ => self.connection.close(),
        }
        self.connection.record_outbox();
    }

    fn answer_write(&mut self, answer: &[u8]) {
        let Some(write) = self.connection.pipeline.pop_applied_write() else { return };
        self.connection.reads_ahead.note_applied();
        let zxid = match write.kind {
            WriteKind::Write(_) => self.state.zxid(),
            WriteKind::Credential => UNRESTORED_ZXID,
        };
        let Ok(standing) = self.watch_new_contender(&write.kind, answer) else {
            // The contender's znode has been made, so the reply cannot be an error.
            return self.connection.finish_for(Limit::Watches);
        };
        self.connection.outbox.put_reply(write.xid, zxid, write.arrived, |out| {
            out.extend_from_slice(answer);
            if let Some(standing) = standing {
                standing.encode(out);
            }
        });
        // Apply refuses a credential only at the limit, which the error code cannot say. As in
        // ZooKeeper, a refused credential ends the connection.
        if matches!(write.kind, WriteKind::Credential) && i32::from_bytes(answer) != Ok(0) {
            self.connection.finish_for(Limit::Identities);
        }
    }

    /// If a write has joined a lock's queue, sets its turn watch, and returns how it stands.
    fn watch_new_contender(
        &self,
        write: &WriteKind,
        answer: &[u8],
    ) -> Result<Option<Standing>, TooManyWatches> {
        let WriteKind::Write(write) = write else { return Ok(None) };
        let Some(watch) = write.turn_watch(answer) else { return Ok(None) };
        self.watches.lock().watch_turn(self.state.tree(), self.caller, &watch).map(Some)
    }

    fn answer_local_requests(
        &mut self,
        due: Due,
        mut pay: impl FnMut(Cost, &mut Share) -> bool,
    ) -> Option<Unfinished> {
        let Self { caller, state, watches, .. } = *self;
        // A run of reads shares one reader. A connection whose session has ended cannot have one.
        let mut reader = None;
        loop {
            let ConnectionState { pipeline, lease, outbox, share, .. } = &mut *self.connection;
            let &mut Pending { xid, arrived, ref mut kind } = match due {
                Due::Now => pipeline.ahead_of_write()?,
                Due::WhenReady if outbox.is_full() => return None,
                Due::WhenReady => pipeline.ready(lease.confirmed_round())?,
            };
            let reader = reader.get_or_insert_with(|| Reader::new(caller, state, watches));
            let mut pay = |cost| pay(cost, share);
            let answered = match kind {
                LocalKind::Read(request) => reader.answer(xid, arrived, request, outbox, pay),
                LocalKind::Restore(restore) => {
                    match reader.restore_slice(xid, arrived, restore, outbox, pay) {
                        Ok(false) => continue,
                        answered => answered.map(drop),
                    }
                }
                LocalKind::Sync(body) => {
                    let bytes = outbox.capacity_needed(body.len());
                    let cost = Cost { bytes, ..Cost::of_work(body.len()) };
                    if !pay(cost) {
                        return Some(Unfinished::Unpaid(cost));
                    }
                    let path = Cow::<str>::from_bytes(body).map_err(ErrorCode::from);
                    outbox.put_result(xid, state.zxid(), arrived, path);
                    Ok(())
                }
                LocalKind::Credential(result) => {
                    outbox.put_result(xid, UNRESTORED_ZXID, arrived, *result);
                    Ok(())
                }
                LocalKind::Fatal(code) => {
                    outbox.put_result(xid, NO_ZXID, arrived, Err::<(), _>(*code));
                    self.connection.finish();
                    return None;
                }
            };
            match answered {
                Ok(()) => drop(pipeline.pop_answered()),
                Err(NoReply::Unpaid(cost)) => return Some(Unfinished::Unpaid(cost)),
                Err(NoReply::Long(reply)) => {
                    pipeline.pop_answered();
                    return Some(Unfinished::Long(reply));
                }
                Err(NoReply::TooManyWatches) => self.connection.close_for(Limit::Watches),
            }
        }
    }
}

/// When local requests must be answered.
#[derive(Clone, Copy)]
enum Due {
    /// A write behind them is about to be applied.
    Now,
    WhenReady,
}
