//! The calls that await answers, and what makes writes exactly-once.
//!
//! A write gets its number when it is first sent. From then on it is sent again after each
//! reconnect until it is answered, whatever its caller does, and the server answers a repeat with
//! the reply that it recorded. Each write also says how far the client has its replies.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;

use paddock_proto::request::{Multi, Numbered, Read, Write};
use paddock_proto::{Encode, MAX_REQUEST_BYTES, Malformed, OpCode, REPLY_WINDOW_BYTES, Xid, wire};
use tokio::sync::{Notify, OwnedSemaphorePermit, oneshot};

use super::{Answer, ClaimId, WatchKey};
use crate::{Error, Outcome};

/// One write to the socket takes about this much, so that a ping never waits behind much more.
const SEND_BYTES: usize = 256 << 10;

const ENVELOPE_BYTES: usize = size_of::<Xid>() + size_of::<OpCode>() + size_of::<Numbered>();

pub struct Request {
    /// The opcode and the body.
    bytes: Vec<u8>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Write {
        reply_bound: usize,
        needs_paddock: bool,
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
        let needs_paddock = steps.iter().any(|step| step.opcode().is_extension());
        let bytes = write.to_bytes();
        Self {
            kind: Kind::Write { reply_bound: write.reply_bound(bytes.len()), needs_paddock },
            bytes,
        }
    }

    pub fn read(read: &Read<'_>, local: bool) -> Self {
        Self {
            bytes: read.to_bytes(),
            kind: if local { Kind::Plain } else { Kind::LinearizableRead },
        }
    }

    pub fn sync() -> Self {
        Self { bytes: (OpCode::SYNC, Cow::from("/")).to_bytes(), kind: Kind::Plain }
    }

    pub fn close() -> Self {
        Self { bytes: Write::CloseSession(()).to_bytes(), kind: Kind::Plain }
    }

    pub fn transient(read: &Read<'_>) -> Self {
        Self { bytes: read.to_bytes(), kind: Kind::Transient }
    }

    /// The length of its frame, if a server would take it.
    pub fn checked_len(&self) -> Result<usize, Error> {
        let len = self.bytes.len() + ENVELOPE_BYTES;
        if len <= MAX_REQUEST_BYTES { Ok(len) } else { Err(Error::TooLarge(len)) }
    }

    fn reply_bound(&self) -> usize {
        if let Kind::Write { reply_bound, .. } = self.kind { reply_bound } else { 0 }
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
    /// Only a caller's own calls take up room in the queue, and only those can be withdrawn. The
    /// session's calls are bounded by its watches and claims.
    room: Option<OwnedSemaphorePermit>,
}

impl Call {
    pub fn finish(self, result: Result<Answer, Error>) {
        self.caller.map(|caller| caller.send(result));
    }

    fn is_withdrawn(&self) -> bool {
        self.number.is_none()
            && self.room.is_some()
            && self.caller.as_ref().is_some_and(|c| c.is_closed())
    }

    fn outcome(&self) -> Outcome {
        if self.number.is_some() { Outcome::Unknown } else { Outcome::NoEffect }
    }
}

/// A caller's end of a call. Dropping it withdraws the call, unless it is a write that has been sent.
pub struct Pending {
    id: u64,
    is_write: bool,
    answer: oneshot::Receiver<Result<Answer, Error>>,
}

impl Pending {
    pub async fn answer(&mut self) -> Result<Answer, Error> {
        (&mut self.answer).await.unwrap_or(Err(Error::SessionEnded(Outcome::Unknown)))
    }
}

#[derive(Default)]
pub struct Calls {
    queued: VecDeque<Call>,
    /// On the present connection, which answers them in this order.
    sent: VecDeque<(Xid, Call)>,
    last_id: u64,
    /// The id of the last write that has ever been sent.
    last_sent_write: u64,
    last_xid: i32,
    last_number: u64,
    acknowledged: u64,
    /// The room that the replies to `sent` may take in the server's window.
    window_bytes: usize,
    /// Tells the driver that there is something to send.
    pub wake: Arc<Notify>,
}

impl Calls {
    /// Queues a caller's call.
    pub fn ask(&mut self, request: Request, effect: Effect, room: OwnedSemaphorePermit) -> Pending {
        let pending = self.insist(request, effect);
        self.queued.back_mut().map(|call| call.room.insert(room));
        pending
    }

    /// Queues a call that is made even if nobody waits for its answer.
    pub fn insist(&mut self, request: Request, effect: Effect) -> Pending {
        if self.queued.is_empty() {
            self.wake.notify_one();
        }
        self.last_id += 1;
        let (caller, answer) = oneshot::channel();
        let (id, is_write) = (self.last_id, matches!(request.kind, Kind::Write { .. }));
        self.queued.push_back(Call {
            id,
            request,
            number: None,
            effect,
            caller: Some(caller),
            room: None,
        });
        Pending { id, is_write, answer }
    }

    /// Queues a call ahead of all others, for a new connection.
    pub fn put_first(&mut self, request: Request, effect: Effect) {
        self.queued.push_front(Call::internal(request, effect));
    }

    /// Ends the wait for a call whose deadline has passed.
    pub fn give_up(&mut self, mut pending: Pending) -> Result<Answer, Error> {
        pending.answer.close();
        let was_sent = pending.is_write && pending.id <= self.last_sent_write;
        let outcome = if was_sent { Outcome::Unknown } else { Outcome::NoEffect };
        pending.answer.try_recv().unwrap_or(Err(Error::Deadline(outcome)))
    }

    pub fn has_unanswered(&self) -> bool {
        !self.sent.is_empty()
    }

    /// Appends the frames that can be sent now.
    pub fn send(&mut self, out: &mut Vec<u8>, is_paddock: bool) {
        let mut is_synced = false;
        while out.len() < SEND_BYTES
            && let Some(call) = self.queued.pop_front_if(|next| {
                self.window_bytes + next.request.reply_bound() <= REPLY_WINDOW_BYTES
            })
        {
            match call.request.kind {
                _ if call.is_withdrawn() => continue,
                Kind::Write { needs_paddock: true, .. } if !is_paddock => {
                    call.finish(Err(Error::NeedsPaddock));
                    continue;
                }
                // Every queued read was asked for before now, so one sync serves them all.
                Kind::LinearizableRead if !is_synced => {
                    is_synced = true;
                    let sync = Request { kind: Kind::Transient, ..Request::sync() };
                    self.put_frame(Call::internal(sync, Effect::None), out, is_paddock);
                }
                _ => {}
            }
            self.put_frame(call, out, is_paddock);
        }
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
        self.window_bytes += call.request.reply_bound();
        self.sent.push_back((Xid(self.last_xid), call));
    }

    /// The call that a reply answers.
    pub fn answered(&mut self, xid: Xid) -> Result<Call, Malformed> {
        let (_, call) = self.sent.pop_front_if(|(sent, _)| *sent == xid).ok_or(Malformed)?;
        self.window_bytes -= call.request.reply_bound();
        self.acknowledged = call.number.unwrap_or(self.acknowledged);
        Ok(call)
    }

    /// Queues again, in their order, the calls that the lost connection left unanswered.
    pub fn disconnected(&mut self, is_paddock: bool) {
        self.window_bytes = 0;
        for (_, call) in self.sent.drain(..).rev() {
            if call.number.is_some() && !is_paddock {
                call.finish(Err(Error::Interrupted));
            } else {
                self.queued.push_front(call);
            }
        }
        self.queued.retain(|call| call.request.kind != Kind::Transient);
    }

    /// Fails every call, and starts the numbering over for the next session.
    pub fn session_ended(&mut self) {
        for call in self.sent.drain(..).map(|(_, call)| call).chain(self.queued.drain(..)) {
            let outcome = call.outcome();
            call.finish(Err(Error::SessionEnded(outcome)));
        }
        (self.last_number, self.acknowledged, self.window_bytes) = (0, 0, 0);
    }
}

impl Call {
    fn internal(request: Request, effect: Effect) -> Self {
        Self { id: 0, request, number: None, effect, caller: None, room: None }
    }
}
