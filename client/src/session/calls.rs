//! The calls that await answers, and what makes writes exactly-once.
//!
//! A write gets its number when it is first sent. From then on it is sent again after each
//! reconnect until it is answered, whatever its caller does, and the server answers a repeat with
//! the reply that it recorded. Each write also says how far the client has its replies.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use paddock_proto::request::{Multi, Numbered, Read, Write};
use paddock_proto::{
    Encode, ErrorCode, Extensions, MAX_REQUEST_BYTES, MAX_UNANSWERED, MAX_UNANSWERED_BYTES,
    Malformed, OpCode, Xid, wire,
};
use tokio::sync::{Notify, oneshot};

use super::{Answer, ClaimId, WatchKey};
use crate::{Error, Outcome};

/// One write to the socket takes about this much, so that a ping never waits behind much more.
const SEND_BYTES: usize = 256 << 10;

/// When the calls that await answers weigh this much, further ones are refused.
const MAX_WEIGHT: usize = 256 << 20;

const ENVELOPE_BYTES: usize = size_of::<Xid>() + size_of::<OpCode>() + size_of::<Numbered>();

pub struct Request {
    /// The opcode and the body.
    bytes: Vec<u8>,
    kind: Kind,
    /// What the server must have for this to be sent.
    needs: Extensions,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Write {
        reply_bound: usize,
    },
    /// It must follow a sync that was sent after it was asked for.
    LinearizableRead,
    /// It is safe to repeat.
    Plain,
    /// It concerns this connection alone, so it is not repeated on the next.
    Transient,
}

impl Request {
    pub fn write(write: &Write<'_>) -> Self {
        let steps = if let Write::Multi(Multi(steps)) = write {
            steps
        } else {
            std::slice::from_ref(write)
        };
        let needs = steps.iter().map(|step| step.opcode().needs()).max().unwrap_or_default();
        let bytes = write.to_bytes();
        Self { kind: Kind::Write { reply_bound: write.reply_bound(bytes.len()) }, bytes, needs }
    }

    pub fn read(read: &Read<'_>, local: bool) -> Self {
        let kind = if local { Kind::Plain } else { Kind::LinearizableRead };
        Self { bytes: read.to_bytes(), kind, needs: read.opcode().needs() }
    }

    pub fn sync() -> Self {
        Self::plain((OpCode::SYNC, Cow::from("/")).to_bytes())
    }

    pub fn close() -> Self {
        Self::plain(Write::CloseSession(()).to_bytes())
    }

    pub fn transient(read: &Read<'_>) -> Self {
        Self { kind: Kind::Transient, ..Self::read(read, true) }
    }

    fn plain(bytes: Vec<u8>) -> Self {
        Self { bytes, kind: Kind::Plain, needs: Extensions::NONE }
    }

    pub fn check_length(&self) -> Result<(), Error> {
        let len = self.bytes.len() + ENVELOPE_BYTES;
        if len <= MAX_REQUEST_BYTES { Ok(()) } else { Err(Error::TooLarge(len)) }
    }

    /// At least its own length, and for a write at least that of its recorded reply.
    fn weight(&self) -> usize {
        match self.kind {
            Kind::Write { reply_bound } => reply_bound,
            _ => self.bytes.len() + size_of::<Call>(),
        }
    }
}

/// What the session itself does with an answer, whether or not a caller still waits for it.
pub enum Effect {
    None,
    ArmWatch {
        key: WatchKey,
        watches_absence: bool,
    },
    /// The answer is the claim's new node.
    Contend(ClaimId),
    /// The answer is the claim's standing.
    WatchTurn(ClaimId),
    /// The answer is a multi that replaces the claim's node.
    Swap(ClaimId),
    /// It is sent only while these claims are held.
    Guarded(Vec<ClaimId>),
    Release,
    Close,
}

pub struct Call {
    id: u64,
    request: Request,
    /// A write has one from when it is first sent.
    number: Option<u64>,
    pub effect: Effect,
    caller: Option<oneshot::Sender<Result<Answer, Error>>>,
    /// The session's own calls are made even if nobody waits for them. Its watches and claims bound
    /// how many there are.
    is_insisted: bool,
}

impl Call {
    fn internal(request: Request, effect: Effect) -> Self {
        Self { id: 0, request, number: None, effect, caller: None, is_insisted: true }
    }

    pub fn finish(self, result: Result<Answer, Error>) {
        self.caller.map(|caller| caller.send(result));
    }

    fn is_withdrawn(&self) -> bool {
        let is_abandoned = self.caller.as_ref().is_some_and(oneshot::Sender::is_closed);
        is_abandoned && self.number.is_none() && !self.is_insisted
    }

    fn outcome(&self) -> Outcome {
        if self.number.is_some() { Outcome::Unknown } else { Outcome::NoEffect }
    }
}

/// A caller's end of a call.
pub struct Pending {
    id: u64,
    is_write: bool,
    is_insisted: bool,
    answer: oneshot::Receiver<Result<Answer, Error>>,
}

impl Pending {
    pub async fn answer(&mut self) -> Result<Answer, Error> {
        (&mut self.answer).await.unwrap_or(Err(Error::SessionEnded(Outcome::Unknown)))
    }
}

#[derive(Default)]
pub struct Calls {
    /// In the order of their ids.
    queued: VecDeque<Call>,
    /// What `queued` and `sent` weigh together.
    weight: usize,
    /// On the present connection, which answers them in this order.
    sent: VecDeque<(Xid, Call)>,
    last_id: u64,
    /// The id of the last write that has ever been sent.
    last_sent_write: u64,
    last_xid: i32,
    last_number: u64,
    acknowledged: u64,
    /// What `sent` weighs.
    sent_weight: usize,
    /// Tells the driver that there is something to send.
    pub wake: Arc<Notify>,
}

impl Calls {
    pub fn check_room(&self) -> Result<(), Error> {
        if self.weight < MAX_WEIGHT { Ok(()) } else { Err(Error::QueueFull) }
    }

    /// Queues a call that its caller may still withdraw.
    pub fn ask(&mut self, request: Request, effect: Effect) -> Pending {
        self.push(request, effect, false)
    }

    /// Queues a call that is made even if nobody waits for its answer.
    pub fn insist(&mut self, request: Request, effect: Effect) -> Pending {
        self.push(request, effect, true)
    }

    /// Queues a call ahead of all others, for a new connection.
    pub fn put_first(&mut self, request: Request, effect: Effect) {
        self.weight += request.weight();
        self.queued.push_front(Call::internal(request, effect));
    }

    /// The caller waits no longer. The call is dropped, unless it is insisted or a write that has
    /// been sent. Returns the answer if it has just come, or else the error for a deadline.
    pub fn withdraw(&mut self, pending: &mut Pending) -> Result<Answer, Error> {
        pending.answer.close();
        if let Ok(index) = self.queued.binary_search_by_key(&pending.id, |call| call.id)
            && self.queued[index].is_withdrawn()
        {
            self.weight -= self.queued.remove(index).map_or(0, |call| call.request.weight());
        }
        let may_apply =
            pending.is_write && (pending.is_insisted || pending.id <= self.last_sent_write);
        let outcome = if may_apply { Outcome::Unknown } else { Outcome::NoEffect };
        pending.answer.try_recv().unwrap_or(Err(Error::Deadline(outcome)))
    }

    fn push(&mut self, request: Request, effect: Effect, is_insisted: bool) -> Pending {
        if self.queued.is_empty() {
            self.wake.notify_one();
        }
        self.last_id += 1;
        self.weight += request.weight();
        let (caller, answer) = oneshot::channel();
        let (id, is_write) = (self.last_id, matches!(request.kind, Kind::Write { .. }));
        self.queued.push_back(Call {
            id,
            request,
            number: None,
            effect,
            caller: Some(caller),
            is_insisted,
        });
        Pending { id, is_write, is_insisted, answer }
    }

    pub fn has_unanswered(&self) -> bool {
        !self.sent.is_empty()
    }

    /// Appends the frames that can be sent now, to a server that has `extensions`. A call is judged
    /// here and not when it is made, because a reconnect can lead to an older server.
    pub fn send(
        &mut self,
        out: &mut Vec<u8>,
        extensions: Extensions,
        is_held: impl Fn(ClaimId) -> bool,
    ) {
        let is_paddock = extensions >= Extensions::V1;
        let mut is_synced = false;
        while out.len() < SEND_BYTES
            && self.has_room_to_send()
            && let Some(call) = self.queued.pop_front()
        {
            let refusal = match &call.effect {
                _ if call.request.needs > extensions => Some(Err(Error::NeedsPaddock)),
                // A lost lock's node stays for a while, so the server's own check would pass.
                Effect::Guarded(claims)
                    if call.number.is_none() && !claims.iter().all(|id| is_held(*id)) =>
                {
                    Some(Ok(Err(ErrorCode::Fenced)))
                }
                _ => call.is_withdrawn().then_some(Err(Error::Deadline(Outcome::NoEffect))),
            };
            if let Some(refusal) = refusal {
                self.weight -= call.request.weight();
                call.finish(refusal);
                continue;
            }
            // Every queued read was asked for before now, so one sync serves them all.
            if call.request.kind == Kind::LinearizableRead && !mem::replace(&mut is_synced, true) {
                let sync = Request { kind: Kind::Transient, ..Request::sync() };
                self.weight += sync.weight();
                self.put_frame(Call::internal(sync, Effect::None), out, is_paddock);
            }
            self.put_frame(call, out, is_paddock);
        }
    }

    /// Inside the server's limits it goes on reading, so a ping is never stuck behind calls. That
    /// also keeps the unacknowledged replies inside the session's window.
    fn has_room_to_send(&self) -> bool {
        let weight = self.sent_weight + self.queued.front().map_or(0, |next| next.request.weight());
        // A call may bring a sync along, and a ping and the credentials need room too.
        self.sent.is_empty()
            || (weight < MAX_UNANSWERED_BYTES && self.sent.len() + 128 < MAX_UNANSWERED)
    }

    fn put_frame(&mut self, mut call: Call, out: &mut Vec<u8>, is_paddock: bool) {
        self.last_xid = self.last_xid % i32::MAX + 1;
        if matches!(call.request.kind, Kind::Write { .. }) && call.number.is_none() {
            self.last_number += 1;
            (call.number, self.last_sent_write) = (Some(self.last_number), call.id);
        }
        wire::put_frame(out, |out| {
            self.last_xid.encode(out);
            if let Some(number) = call.number.filter(|_| is_paddock) {
                (OpCode::NUMBERED, Numbered { number, acknowledged: self.acknowledged })
                    .encode(out);
            }
            out.extend_from_slice(&call.request.bytes);
        });
        self.sent_weight += call.request.weight();
        self.sent.push_back((Xid(self.last_xid), call));
    }

    /// The call that a reply answers.
    pub fn answered(&mut self, xid: Xid) -> Result<Call, Malformed> {
        let (_, call) = self.sent.pop_front_if(|(sent, _)| *sent == xid).ok_or(Malformed)?;
        self.sent_weight -= call.request.weight();
        self.weight -= call.request.weight();
        self.acknowledged = call.number.unwrap_or(self.acknowledged);
        Ok(call)
    }

    /// Queues again, in their order, the calls that the lost connection left unanswered.
    pub fn disconnected(&mut self, is_paddock: bool) {
        self.sent_weight = 0;
        for (_, call) in self.sent.drain(..).rev() {
            if call.number.is_some() && !is_paddock {
                call.finish(Err(Error::Interrupted));
            } else {
                self.queued.push_front(call);
            }
        }
        self.queued.retain(|call| call.request.kind != Kind::Transient);
        self.weight = self.queued.iter().map(|call| call.request.weight()).sum();
    }

    /// Fails every call, and starts the numbering over for the next session.
    pub fn session_ended(&mut self) {
        for call in self.sent.drain(..).map(|(_, call)| call).chain(self.queued.drain(..)) {
            let outcome = call.outcome();
            call.finish(Err(Error::SessionEnded(outcome)));
        }
        (self.last_number, self.acknowledged, self.weight, self.sent_weight) = (0, 0, 0, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Negative xids are reserved, and zero is avoided as stock clients do.
    #[test]
    fn request_ids_wrap_around_to_one_and_still_pair_with_their_replies() {
        let mut calls = Calls { last_xid: i32::MAX - 1, ..Calls::default() };
        let _waiting = [(); 3].map(|()| calls.ask(Request::sync(), Effect::None));
        calls.send(&mut Vec::new(), Extensions::LATEST, |_| true);
        for xid in [i32::MAX, 1, 2] {
            assert!(calls.answered(Xid(xid)).is_ok());
        }
    }

    #[test]
    fn a_read_is_not_sent_again_to_a_server_that_lacks_it() {
        for older in [Extensions::NONE, Extensions::V1] {
            let mut calls = Calls::default();
            let request = Request::read(&Read::GetKind("/".into()), true);
            let mut pending = calls.ask(request, Effect::None);
            let mut out = Vec::new();
            calls.send(&mut out, Extensions::V2, |_| true);
            assert!(!out.is_empty());

            out.clear();
            calls.disconnected(true);
            calls.send(&mut out, older, |_| true);
            assert!(out.is_empty());
            assert_eq!(pending.answer.try_recv(), Ok(Err(Error::NeedsPaddock)));
        }
    }
}
