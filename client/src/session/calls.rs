//! The calls that await answers: their order, their resending, and the limits on them.
//!
//! **However often the connection breaks, a write takes effect at most once and in the order in
//! which it was queued, and a linearizable read sees every write that finished before it was
//! queued.** A call without an answer is told whether it may have taken effect ([`Outcome`]).
//!
//! # States
//!
//! A call's state is the list that it is in.
//!
//! ```text
//!   push              send              answer
//!  ------>  queued  -------->  sent  ----------->  finished
//!            |   ^              |
//!            |   '--------------'
//!            |     disconnected
//!            v
//!   dropped unsent: withdrawn, fenced, or too new for the server
//! ```
//!
//! The end of the session fails the calls in both lists.
//!
//! # Why it is safe
//!
//! - **Numbered writes.** A write gets the session's next number when it is first sent, and keeps
//!   it. The replicated session applies only the next number, records the reply, and answers a
//!   repeat with that reply. So it does not matter whether the request or the reply was lost, or
//!   which member the client reconnects to.
//! - **No gaps.** The server voids a write that skips a number. So a write that has a number is
//!   sent again on every connection until it is answered, even if its caller has gone. A write that
//!   is dropped before it is sent has no number, and leaves no gap. A write that has one
//!   is sent even to an older Paddock that lacks it, which refuses it and counts its number.
//! - **The reply window.** The session keeps only a window of recorded replies. Replies come in
//!   order, so each write acknowledges the last one that was answered, and the server forgets all
//!   up to that. The rest belong to writes in `sent`, whose weight is kept inside the window.
//! - **A sync before reads.** A member answers a connection's requests in order, and answers a sync
//!   only when it has every write that finished before the sync arrived. Each [`Calls::send`] puts
//!   one sync in front of its first linearizable read. All the reads that follow were queued before
//!   that sync was sent, so it serves them all. A read that is sent again gets a new sync, from its
//!   new member.
//!
//! ZooKeeper has no numbered writes, and would apply a repeat twice. So a write that it left
//! unanswered fails with [`Error::Interrupted`] instead of being sent again.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use paddock_proto::request::Numbered;
use paddock_proto::{
    Encode, ErrorCode, Extensions, MAX_UNANSWERED, MAX_UNANSWERED_BYTES, Malformed, OpCode,
    REPLY_WINDOW_BYTES, Xid, wire,
};
use tokio::sync::Notify;

use super::call::{Answer, Call, Origin, Pending};
use super::claim::ClaimId;
use super::effect::Effect;
use super::request::{Request, RequestKind};
use crate::error::{Error, Outcome};

/// One write to the socket stops growing at this size, so that a ping never waits behind much more.
const SEND_BYTES: usize = 256 << 10;

/// Callers get [`Error::QueueFull`] while the unanswered calls weigh this much. The session's own
/// calls are exempt, since the number of its watches and claims bounds them.
const MAX_WEIGHT: usize = 256 << 20;

/// This many of the server's [`MAX_UNANSWERED`] requests are kept free for a sync, a ping, and the
/// credentials and watches that open a connection.
const RESERVED_REQUESTS: usize = 128;

/// The limit on the weight of sent calls must also keep their recorded replies inside the window.
const _: () = assert!(MAX_UNANSWERED_BYTES <= REPLY_WINDOW_BYTES);

#[derive(Default)]
pub struct Calls {
    /// The calls that have not been sent on the present connection, in the order of their ids.
    queued: VecDeque<Call>,
    /// The calls that have been sent on the present connection, which answers them in this order.
    sent: VecDeque<(Xid, Call)>,
    /// The weight of `queued` and `sent` together.
    total_weight: usize,
    /// The weight of `sent`.
    sent_weight: usize,
    last_id: u64,
    last_xid: i32,
    /// The id of the newest write that has been sent, on any connection.
    last_sent_write_id: u64,
    /// The number of that write.
    last_number: u64,
    /// The number of the newest write that has been answered.
    acknowledged: u64,
    /// The guarded writes that have been sent and not answered, by claim and by number.
    guarded: BTreeSet<(ClaimId, u64)>,
    /// Wakes the connection when there is something to send.
    pub has_queued: Arc<Notify>,
}

impl Calls {
    pub fn check_capacity(&self) -> Result<(), Error> {
        if self.total_weight < MAX_WEIGHT { Ok(()) } else { Err(Error::QueueFull) }
    }

    pub fn has_unanswered(&self) -> bool {
        !self.sent.is_empty()
    }

    /// Whether a write that this claim guards has been sent, and may still be applied.
    pub fn has_unanswered_write_under(&self, claim: ClaimId) -> bool {
        self.guarded.range((claim, 0)..=(claim, u64::MAX)).next().is_some()
    }

    /// Queues a call behind all others.
    pub fn push(&mut self, request: Request, effect: Effect, origin: Origin) -> Pending {
        // Otherwise the connection has been woken already, or will look again after the next reply.
        if self.queued.is_empty() {
            self.has_queued.notify_one();
        }
        self.last_id += 1;
        let (call, pending) = Call::new(self.last_id, request, effect, origin);
        self.total_weight += call.weight();
        self.queued.push_back(call);
        pending
    }

    /// Queues a call that prepares a new connection, ahead of all others.
    pub fn push_front(&mut self, request: Request, effect: Effect) {
        assert!(request.kind == RequestKind::ThisConnectionOnly, "lasting calls keep their order");
        let call = Call::unqueued(request, effect);
        self.total_weight += call.weight();
        self.queued.push_front(call);
    }

    /// Notes that the caller has stopped waiting, and drops its call if that is still possible.
    /// Returns the result if it has just come, or else [`Error::Deadline`] with the call's outcome.
    pub fn withdraw(&mut self, pending: &mut Pending) -> Result<Answer, Error> {
        pending.result.close();
        if let Ok(index) = self.queued.binary_search_by_key(&pending.id, |call| call.id)
            && self.queued[index].is_withdrawn()
        {
            self.total_weight -= self.queued[index].weight();
            self.queued.remove(index);
        }

        // Writes are first sent in the order of their ids.
        let was_sent = pending.id <= self.last_sent_write_id;
        let may_apply = pending.is_write && (was_sent || pending.origin == Origin::Session);
        let outcome = if may_apply { Outcome::Unknown } else { Outcome::NoEffect };
        pending.result.try_recv().unwrap_or(Err(Error::Deadline(outcome)))
    }

    /// Appends the frames that can be sent at present to a server that has `extensions`.
    pub fn send(
        &mut self,
        out: &mut Vec<u8>,
        extensions: Extensions,
        is_held: impl Fn(ClaimId) -> bool,
    ) {
        let mut has_sent_sync = false;
        while out.len() < SEND_BYTES
            && self.can_send_next()
            && let Some(call) = self.queued.pop_front()
        {
            if let Some(result) = result_without_sending(&call, extensions, &is_held) {
                self.total_weight -= call.weight();
                call.finish(result);
                continue;
            }
            if call.request.kind == RequestKind::LinearizableRead && !has_sent_sync {
                let sync = Call::unqueued(Request::sync().for_this_connection(), Effect::None);
                self.total_weight += sync.weight();
                self.put_frame(sync, out, extensions);
                has_sent_sync = true;
            }
            self.put_frame(call, out, extensions);
        }
    }

    /// Whether the next call fits inside the server's limits. Past them the server stops reading
    /// the connection, and a ping that was stuck behind calls could cost the lease.
    fn can_send_next(&self) -> bool {
        let weight = self.sent_weight + self.queued.front().map_or(0, Call::weight);
        self.sent.is_empty()
            || (weight < MAX_UNANSWERED_BYTES
                && self.sent.len() + RESERVED_REQUESTS < MAX_UNANSWERED)
    }

    fn put_frame(&mut self, mut call: Call, out: &mut Vec<u8>, extensions: Extensions) {
        // Negative xids are reserved, and stock clients avoid zero.
        self.last_xid = self.last_xid % i32::MAX + 1;
        let xid = Xid(self.last_xid);

        if call.request.is_write() && call.number.is_none() {
            debug_assert!(call.id > self.last_sent_write_id, "writes are numbered in order");
            self.last_sent_write_id = call.id;
            self.last_number += 1;
            call.number = Some(self.last_number);
            self.guarded
                .extend(call.effect.guards().iter().map(|claim| (*claim, self.last_number)));
        }

        wire::put_frame(out, |out| {
            xid.encode(out);
            if let Some(number) = call.number
                && has_numbered_writes(extensions)
            {
                OpCode::NUMBERED.encode(out);
                Numbered { number, acknowledged: self.acknowledged }.encode(out);
            }
            out.extend_from_slice(&call.request.bytes);
        });
        self.sent_weight += call.weight();
        self.sent.push_back((xid, call));
    }

    /// Takes out the call that a reply answers. It fails unless that is the oldest sent call.
    pub fn take_answered(&mut self, xid: Xid) -> Result<Call, Malformed> {
        let (_, call) = self.sent.pop_front_if(|(oldest, _)| *oldest == xid).ok_or(Malformed)?;
        self.sent_weight -= call.weight();
        self.total_weight -= call.weight();
        if let Some(number) = call.number {
            debug_assert!(number > self.acknowledged, "writes are answered in order");
            self.acknowledged = number;
            for claim in call.effect.guards() {
                self.guarded.remove(&(*claim, number));
            }
        }
        Ok(call)
    }

    /// Queues again, in their order, the calls that were left unanswered by a lost connection to a
    /// server with `extensions`.
    pub fn disconnected(&mut self, extensions: Extensions) {
        for (_, call) in self.sent.drain(..).rev() {
            if call.is_sent_write() && !has_numbered_writes(extensions) {
                call.finish(Err(Error::Interrupted));
            } else {
                self.queued.push_front(call);
            }
        }
        self.queued.retain(|call| call.request.kind != RequestKind::ThisConnectionOnly);
        debug_assert!(self.queued.iter().is_sorted_by_key(|call| call.id));
        self.sent_weight = 0;
        self.total_weight = self.queued.iter().map(Call::weight).sum();
    }

    /// Fails every call, and starts the numbering over for the next session.
    pub fn session_ended(&mut self) {
        let sent = self.sent.drain(..).map(|(_, call)| call);
        for call in sent.chain(self.queued.drain(..)) {
            let outcome = if call.is_sent_write() { Outcome::Unknown } else { Outcome::NoEffect };
            call.finish(Err(Error::SessionEnded(outcome)));
        }
        self.total_weight = 0;
        self.sent_weight = 0;
        self.last_number = 0;
        self.acknowledged = 0;
        self.guarded.clear();
    }
}

fn has_numbered_writes(extensions: Extensions) -> bool {
    extensions >= Extensions::V1
}

/// The result of a call that must not be sent. This is decided as late as possible, because the
/// server and the caller's locks can change while a call is queued.
fn result_without_sending(
    call: &Call,
    extensions: Extensions,
    is_held: impl Fn(ClaimId) -> bool,
) -> Option<Result<Answer, Error>> {
    // Dropping a write that has a number would leave a gap.
    if call.is_sent_write() && has_numbered_writes(extensions) {
        return None;
    }
    if call.request.needs > extensions {
        return Some(Err(Error::NeedsPaddock));
    }
    // A lost lock's znode stays for a while, so the server's own check of the fence would pass.
    if !call.is_sent_write() && !call.effect.guards().iter().all(|claim| is_held(*claim)) {
        return Some(Ok(Err(ErrorCode::Fenced)));
    }
    if call.is_withdrawn() {
        return Some(Err(Error::Deadline(Outcome::NoEffect)));
    }
    None
}

#[cfg(test)]
mod tests {
    use paddock_proto::request::{ANY_VERSION, Lookup, Read, SetData, Write};

    use super::*;
    use crate::session::Consistency;

    fn send_all_that_fit(calls: &mut Calls) {
        loop {
            let mut out = Vec::new();
            calls.send(&mut out, Extensions::LATEST, |_| true);
            if out.is_empty() {
                return;
            }
        }
    }

    fn push_many(calls: &mut Calls, count: usize, request: impl Fn() -> Request) -> Vec<Pending> {
        (0..count).map(|_| calls.push(request(), Effect::None, Origin::Caller)).collect()
    }

    fn write_of_a_megabyte() -> Request {
        let data = vec![0; 1_000_000];
        let set = SetData { path: "/a".into(), data: Some(&data), version: ANY_VERSION };
        Request::write(&Write::SetData(set))
    }

    #[test]
    fn xids_wrap_around_to_one_and_still_pair_with_their_replies() {
        let mut calls = Calls { last_xid: i32::MAX - 1, ..Calls::default() };
        let _waiting = push_many(&mut calls, 3, Request::sync);
        send_all_that_fit(&mut calls);
        for xid in [i32::MAX, 1, 2] {
            assert!(calls.take_answered(Xid(xid)).is_ok());
        }
    }

    #[test]
    fn a_reply_out_of_order_is_malformed() {
        let mut calls = Calls::default();
        let _waiting = push_many(&mut calls, 2, Request::sync);
        send_all_that_fit(&mut calls);
        assert!(calls.take_answered(Xid(2)).is_err());
    }

    #[test]
    fn writes_wait_while_the_unanswered_ones_fill_the_servers_limit_on_bytes() {
        let mut calls = Calls::default();
        let _waiting = push_many(&mut calls, 10, write_of_a_megabyte);
        send_all_that_fit(&mut calls);
        assert_eq!(calls.last_number, 8);

        calls.take_answered(Xid(1)).unwrap();
        send_all_that_fit(&mut calls);
        assert_eq!(calls.last_number, 9);
    }

    #[test]
    fn callers_are_refused_while_the_queue_is_full() {
        let has_room =
            |total_weight| Calls { total_weight, ..Calls::default() }.check_capacity().is_ok();
        assert!(has_room(MAX_WEIGHT - 1) && !has_room(MAX_WEIGHT));
    }

    #[test]
    fn a_call_gives_back_its_weight_however_it_ends() {
        let mut calls = Calls::default();
        let read = Read::GetData(Lookup { path: "/a".into(), watch: false });
        let mut waiting =
            push_many(&mut calls, 3, || Request::read(&read, Consistency::Linearizable));
        // One caller withdraws its call, and another just leaves.
        assert!(calls.withdraw(&mut waiting[0]).is_err());
        drop(waiting.remove(1));
        send_all_that_fit(&mut calls);
        for sync_and_read in [1, 2] {
            assert!(calls.has_unanswered());
            assert_eq!(calls.total_weight, calls.sent_weight);
            calls.take_answered(Xid(sync_and_read)).unwrap();
        }
        assert!(!calls.has_unanswered());
        assert_eq!((calls.total_weight, calls.sent_weight), (0, 0));
    }

    #[test]
    fn calls_leave_room_for_a_ping_in_the_servers_limit_on_requests() {
        let mut calls = Calls::default();
        let _waiting = push_many(&mut calls, MAX_UNANSWERED, Request::sync);
        send_all_that_fit(&mut calls);
        assert_eq!(calls.sent.len(), MAX_UNANSWERED - RESERVED_REQUESTS);
    }
}
