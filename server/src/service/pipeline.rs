//! The order of one connection's requests.
//!
//! Writes go to the log at once, without waiting for each other. Everything is answered in the
//! order of arrival: a read behind a write right after that write is applied, and a read ahead of a
//! write at the latest just before. Only pings are answered out of turn, as their rounds end.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::Cursor;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use paddock_platform::{Bug, Moment};
use paddock_proto::request::{Contend, Credential, Numbered, Read, RequestHeader, Write};
use paddock_proto::{
    ConnectResponse, Decode, Encode, ErrorCode, EventKind, MAX_REQUEST_BYTES, MAX_UNANSWERED,
    MAX_UNANSWERED_BYTES, OpCode, Stat, Xid, Zxid,
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Service;
use super::buffers::{GRAIN_BYTES, HOLDS_MOST};
use super::outbox::{NO_ZXID, Outbox};
use super::reads::Reader;
use super::traffic::Usage;
use crate::replication::Haste;
use crate::state::{Caller, Command, State, acl};

const UNREAD: &str = "it has asked for 64 MiB of replies and events, and not read them";
const TOO_MANY_WATCHES: &str = "its watches would pass `maxWatches` or `maxWatchesPerConnection`";
const OUTSIDE_WINDOW: &str =
    "its numbered writes are out of order, or have overrun the replies that are kept for it";

/// Each hand-off looks through this many unanswered requests at most.
const MOST_QUEUEING: usize = 256;

pub struct Connection {
    pub caller: Caller,
    pub timeout: Duration,
    pub pipeline: Mutex<Pipeline>,
    /// Tells the socket's task to look at the pipeline.
    pub wake: Notify,
    pub buffered_bytes: AtomicUsize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Open,
    /// Nothing more is answered, but what has been is still sent.
    Finishing,
    Closed,
}

#[derive(Debug, thiserror::Error)]
pub enum BadFrame {
    #[error("it sent a request that is longer than the limit of {MAX_REQUEST_BYTES} bytes")]
    TooLong,
    #[error("it sent a request that is too short to hold a header")]
    TooShort,
}

#[derive(Default)]
pub struct Pipeline {
    pub usage: Usage,
    pub notified_in_batch: u64,
    /// The limit for which the connection was ended.
    pub passed_limit: Option<&'static str>,
    phase: Phase,
    pending: VecDeque<Pending>,
    pending_bytes: usize,
    /// Each with the round that answers it.
    pings: VecDeque<(u64, Moment)>,
    /// Nothing after a request that ends the connection may take effect.
    heard_last_request: bool,
    /// While the member has too many writes waiting, each connection gets one request at a time. So
    /// heavy writers slow down, and a quiet client's ping or release still gets through.
    is_member_full: bool,
    outbox: Outbox,
    /// The last round that reports this session alive.
    enrolled_round: u64,
    confirmed_round: u64,
    /// The session lasts until at least its timeout after this.
    confirmed_alive_at: Option<Moment>,
}

struct Pending {
    xid: Xid,
    arrived: Moment,
    bytes: usize,
    /// Of a numbered write that only joins a lock's queue or hands a lock off.
    queueing_number: Option<u64>,
    step: Step,
}

enum Step {
    /// It is in the log.
    Write(Logged),
    /// The opcode and the body.
    Read(BytesMut),
    Sync {
        path: BytesMut,
        round: u64,
    },
    /// One that needs no entry in the log.
    Credential(Result<(), ErrorCode>),
    /// A refusal that ends the connection, though not the session.
    Fatal(ErrorCode),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Logged {
    Plain,
    /// It makes a contender, whose turn watch has these permits.
    Contend(u32),
    Credential,
}

/// What the socket's task does.
impl Connection {
    pub fn new(caller: Caller, timeout: Duration) -> Self {
        Self {
            caller,
            timeout,
            pipeline: Mutex::default(),
            wake: Notify::new(),
            buffered_bytes: AtomicUsize::default(),
        }
    }

    /// Whether it has resumed a session, and has sent nothing since but credentials.
    pub fn may_be_restoring(&self) -> bool {
        self.caller.connection.0 != self.caller.session.0
            && [OpCode::default(), OpCode::AUTH].contains(&self.pipeline.lock().usage.last_opcode)
    }

    /// Queues requests for as long as there are whole frames. Returns whether there is room for more.
    pub fn take_requests(
        self: &Arc<Self>,
        service: &Service,
        haste: Haste,
        mut next_frame: impl FnMut() -> Result<Option<BytesMut>, BadFrame>,
    ) -> Result<bool, BadFrame> {
        let pipeline = &mut *self.pipeline.lock();
        pipeline.is_member_full = !service.replicated.proposer.has_room();
        let mut arrived = None;
        while pipeline.has_room() {
            let Some(frame) = next_frame()? else {
                return Ok(true);
            };
            let now = *arrived.get_or_insert_with(|| {
                let now = service.platform.clock.now();
                service.rounds.enrol(self, &mut pipeline.enrolled_round);
                if !pipeline.is_confirmed_within(self.timeout / 6, now) {
                    service.rounds.hurry();
                }
                now
            });
            pipeline.take(self.caller, service, frame, now, haste)?;
        }
        Ok(false)
    }

    /// Returns whether there is room for requests afterwards.
    pub fn answer_what_is_ready(&self, service: &Service) -> bool {
        let pipeline = self.pipeline.lock();
        // Most wake-ups only have bytes to send, and need not wait for the apply loop's lock.
        if !pipeline.is_next_ready() && !pipeline.is_ping_ready() {
            return pipeline.has_room();
        }
        drop(pipeline);
        let state = service.replicated.state.read();
        let mut pipeline = self.pipeline.lock();
        pipeline.answer_pings(state.zxid());
        pipeline.answer_while(self.caller, service, &state, Pipeline::is_next_ready);
        pipeline.has_room()
    }

    /// Once `output` has been sent, or if these are the last bytes, gives it what may be sent next.
    pub fn release_output(
        self: &Arc<Self>,
        service: &Service,
        output: &mut Cursor<Vec<u8>>,
    ) -> Phase {
        let pipeline = &mut *self.pipeline.lock();
        if pipeline.outbox.is_empty()
            || (output.has_remaining() && pipeline.phase != Phase::Finishing)
        {
            return pipeline.phase;
        }
        let now = service.platform.clock.now();
        // A stock client that has asked something gives up after two thirds of the timeout without
        // a packet. So it may get one only while the session is sure to last that long.
        let is_awaited = pipeline.outbox.holds_reply() || pipeline.unanswered() > 0;
        let is_sure = pipeline.is_confirmed_within(self.timeout / 3, now)
            || Bug::PingWithoutLeader.is_planted();
        if is_awaited && !is_sure && pipeline.phase == Phase::Open {
            service.rounds.enrol(self, &mut pipeline.enrolled_round);
            service.rounds.hurry();
        } else {
            let sent = pipeline.outbox.release(output);
            pipeline.usage.traffic.add(&sent, now);
            service.traffic.lock().add(&sent, now);
        }
        pipeline.phase
    }

    pub fn close_for(&self, limit: &'static str) {
        self.pipeline.lock().passed_limit = Some(limit);
        self.close();
    }

    /// Ends the connection at once, and drops whatever it has not sent.
    pub fn close(&self) {
        self.pipeline.lock().end(Phase::Closed);
        self.wake.notify_one();
    }
}

impl Pipeline {
    pub fn unanswered(&self) -> usize {
        self.pending.len() + self.pings.len()
    }

    /// The number of the next write, if all that is unanswered only joins or leaves locks' queues, and
    /// is numbered from `first` on. Those are of other tasks that share the session.
    pub fn number_after_queueing(&self, first: u64) -> Option<u64> {
        let mut pending = self.pending.iter().zip(first..).take(MOST_QUEUEING);
        let is_queueing = |(one, number): (&Pending, u64)| one.queueing_number == Some(number);
        let is_so = self.phase == Phase::Open
            && self.pending.len() <= MOST_QUEUEING
            && pending.all(is_queueing);
        is_so.then_some(first + self.pending.len() as u64)
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn has_done_much(&self) -> bool {
        self.outbox.wants_pause()
    }

    pub fn buffered_bytes(&self) -> usize {
        self.pending_bytes + self.outbox.capacity()
    }

    pub fn unanswered_syncs(&self) -> usize {
        self.pending.iter().filter(|pending| matches!(pending.step, Step::Sync { .. })).count()
    }

    pub fn greet(&mut self, response: &ConnectResponse, alive_at: Option<Moment>, usage: Usage) {
        (self.confirmed_alive_at, self.usage) = (alive_at, usage);
        self.outbox.put_handshake(response);
    }

    /// A round that reported this session has ended. Returns whether anything waited for it.
    pub fn confirm(&mut self, round: u64, began: Moment) -> bool {
        (self.confirmed_round, self.confirmed_alive_at) = (round, Some(began));
        self.is_next_ready() || self.is_ping_ready() || !self.outbox.is_empty()
    }

    /// While the member's buffers are full, only a connection that holds little can take an event.
    pub fn notify(&mut self, kind: EventKind, path: &str, zxid: Zxid, are_buffers_full: bool) {
        if self.outbox.overflows() || are_buffers_full && self.outbox.capacity() > GRAIN_BYTES {
            self.passed_limit = Some(if are_buffers_full { HOLDS_MOST } else { UNREAD });
            self.end(Phase::Closed);
        } else if self.phase == Phase::Open {
            self.outbox.put_event(kind, path, zxid);
        }
    }

    /// Answers everything ahead of the write that is about to be applied. That includes syncs: the
    /// write was proposed after they arrived, so its place in the log is a barrier for them.
    pub fn before_write(&mut self, caller: Caller, service: &Service, state: &State) {
        self.answer_while(caller, service, state, |pipeline| {
            pipeline.pending.front().is_some_and(|next| !matches!(next.step, Step::Write(_)))
        });
    }

    /// Answers the write that has been applied, and then what waited behind it.
    pub fn after_write(&mut self, caller: Caller, service: &Service, state: &State, answer: &[u8]) {
        let Some(Pending { xid, arrived, step: Step::Write(logged), .. }) = self.pop() else {
            return;
        };
        // Credentials come before a client's watches are restored, so their replies must not move
        // the zxid from which it restores them.
        let zxid = if logged == Logged::Credential { Zxid(0) } else { state.zxid() };
        let mut standing = None;
        if let Logged::Contend(permits) = logged
            && let Ok((0, (path, stat))) = <(i32, (Cow<str>, Stat))>::from_bytes(answer)
        {
            // A repeated request may find its node gone.
            let watched =
                service.watches.lock().watch_turn(state.tree(), caller, &path, stat.czxid, permits);
            // The node has been made, so the reply cannot be a refusal.
            let Ok(watched) = watched else {
                self.passed_limit = Some(TOO_MANY_WATCHES);
                return self.end(Phase::Finishing);
            };
            standing = Some(watched);
        }
        self.outbox.put_reply(xid, zxid, arrived, |out| {
            out.extend_from_slice(answer);
            if let Some(standing) = standing {
                standing.encode(out);
            }
        });
        self.answer_while(caller, service, state, Self::is_next_ready);
    }

    /// Answers the write that closed the session.
    pub fn after_last_write(&mut self, state: &State, answer: &[u8]) {
        if let Some(Pending { xid, arrived, .. }) = self.pop() {
            self.outbox.put_reply(xid, state.zxid(), arrived, |out| out.extend_from_slice(answer));
        }
        self.end(Phase::Finishing);
    }

    /// Ends the connection, but only after its replies are sent. The client makes room in its window
    /// by acknowledging them, so without them every later connection would end in the same way.
    pub fn after_write_outside_window(&mut self) {
        self.passed_limit.get_or_insert(OUTSIDE_WINDOW);
        self.end(Phase::Finishing);
    }

    pub fn end(&mut self, phase: Phase) {
        if self.phase != Phase::Closed {
            self.phase = phase;
        }
        if self.phase == Phase::Closed {
            self.outbox = Outbox::default();
        }
        self.pending.clear();
        self.pings.clear();
    }

    fn has_room(&self) -> bool {
        let is_listening = self.phase == Phase::Open
            && !self.heard_last_request
            && (!self.is_member_full || self.pending.is_empty());
        is_listening
            && self.unanswered() < MAX_UNANSWERED
            && self.pending_bytes < MAX_UNANSWERED_BYTES
    }

    pub fn is_confirmed_within(&self, age: Duration, now: Moment) -> bool {
        self.confirmed_alive_at.is_some_and(|alive_at| now.since(alive_at) <= age)
    }

    fn take(
        &mut self,
        caller: Caller,
        service: &Service,
        mut frame: BytesMut,
        arrived: Moment,
        haste: Haste,
    ) -> Result<(), BadFrame> {
        let (bytes, mut body) = (frame.len(), &frame[..]);
        let RequestHeader { xid, opcode } =
            Decode::decode(&mut body).map_err(|_| BadFrame::TooShort)?;
        self.usage.last_opcode = opcode;
        let mut queueing_number = None;
        let step = match opcode {
            OpCode::PING => {
                service.rounds.hurry();
                self.pings.push_back((self.enrolled_round, arrived));
                // A read that waits keeps the whole buffer in which it came.
                if let Some(last) = self.pending.back_mut() {
                    last.bytes += bytes;
                    self.pending_bytes += bytes;
                }
                return Ok(());
            }
            OpCode::SYNC => {
                service.rounds.hurry();
                frame.advance(size_of::<RequestHeader>());
                Step::Sync { path: frame, round: self.enrolled_round }
            }
            OpCode::AUTH => authenticate(caller, service, body),
            _ if Read::includes(opcode) => {
                frame.advance(size_of::<Xid>());
                Step::Read(frame)
            }
            OpCode::CHECK | OpCode::CHECK_CZXID | OpCode::FENCE => {
                Step::Fatal(ErrorCode::Unimplemented)
            }
            _ if Write::includes(opcode) || opcode == OpCode::NUMBERED => {
                let request = &frame[size_of::<Xid>()..];
                let (number, opcode, body) = unnumbered(opcode, body);
                queueing_number =
                    number.filter(|_| matches!(opcode, OpCode::HAND_OFF | OpCode::CONTEND));
                // What a holder sends along with its hand-off is urgent, unless it only joins the queue again.
                let haste = queueing_number.map_or(Haste::Now, |_| haste);
                service.replicated.proposer.submit_with(haste, &Command::Write { caller, request });
                let contender =
                    (opcode == OpCode::CONTEND).then(|| Contend::from_bytes(body).ok()).flatten();
                Step::Write(
                    contender.map_or(Logged::Plain, |contender| Logged::Contend(contender.permits)),
                )
            }
            _ => Step::Fatal(ErrorCode::Unimplemented),
        };
        self.heard_last_request = matches!(step, Step::Fatal(_)) || opcode == OpCode::CLOSE_SESSION;
        self.pending_bytes += bytes;
        self.pending.push_back(Pending { xid, arrived, bytes, queueing_number, step });
        Ok(())
    }

    fn pop(&mut self) -> Option<Pending> {
        self.pending.pop_front().inspect(|pending| self.pending_bytes -= pending.bytes)
    }

    fn is_ping_ready(&self) -> bool {
        let is_confirmed = |(round, _): &(u64, Moment)| {
            *round <= self.confirmed_round || Bug::PingWithoutLeader.is_planted()
        };
        self.pings.front().is_some_and(is_confirmed) && !self.outbox.wants_pause()
    }

    fn answer_pings(&mut self, zxid: Zxid) {
        while self.is_ping_ready()
            && let Some((_, arrived)) = self.pings.pop_front()
        {
            self.outbox.put_reply(Xid::PING, zxid, arrived, |out| 0.encode(out));
        }
    }

    fn is_next_ready(&self) -> bool {
        match self.pending.front().map(|next| &next.step) {
            None | Some(Step::Write(_)) => false,
            Some(Step::Sync { round, .. }) if *round > self.confirmed_round => {
                Bug::ReadWithoutBarrier.is_planted()
            }
            Some(_) => !self.outbox.wants_pause(),
        }
    }

    fn answer_while(
        &mut self,
        caller: Caller,
        service: &Service,
        state: &State,
        is_due: fn(&Self) -> bool,
    ) {
        let mut reader = None;
        while is_due(self)
            && let Some(Pending { xid, arrived, step, .. }) = self.pop()
        {
            if self.outbox.overflows() {
                self.passed_limit = Some(UNREAD);
                return self.end(Phase::Finishing);
            }
            let (outbox, zxid) = (&mut self.outbox, state.zxid());
            match step {
                Step::Read(request) => {
                    let reader =
                        reader.get_or_insert_with(|| Reader::new(caller, state, &service.watches));
                    // Clients ignore a refusal to restore watches, and would wait on them for ever.
                    if reader.answer(xid, arrived, &request, outbox).is_err() {
                        self.passed_limit = Some(TOO_MANY_WATCHES);
                        self.end(Phase::Closed);
                    }
                }
                Step::Sync { path, .. } => outbox.put_reply(xid, zxid, arrived, |out| {
                    ErrorCode::answer(Cow::<str>::from_bytes(&path).map_err(Into::into), out);
                }),
                Step::Credential(result) => {
                    outbox.put_reply(xid, Zxid(0), arrived, |out| ErrorCode::answer(result, out))
                }
                Step::Fatal(code) => {
                    outbox.put_reply(xid, NO_ZXID, arrived, |out| code.encode(out));
                    self.end(Phase::Finishing);
                }
                Step::Write(_) => unreachable!("a write is due only when it has been applied"),
            }
        }
    }
}

fn authenticate(caller: Caller, service: &Service, body: &[u8]) -> Step {
    let identity = match Credential::from_bytes(body) {
        Err(malformed) => return Step::Credential(Err(malformed.into())),
        // The connection has its address and any certificate as identities already.
        Ok(Credential { scheme, .. })
            if scheme == "ip" || scheme == "x509" && service.config.client_tls.is_some() =>
        {
            return Step::Credential(Ok(()));
        }
        Ok(Credential { scheme, secret, .. }) => {
            secret.filter(|_| scheme == "digest").and_then(acl::digest_identity)
        }
    };
    let Some(identity) = identity else { return Step::Fatal(ErrorCode::AuthFailed) };
    let is_super =
        service.config.super_digest.as_ref().is_some_and(|digest| digest.0 == identity.id);
    service.replicated.proposer.submit(&Command::Authenticate { caller, identity, is_super });
    Step::Write(Logged::Credential)
}

/// A write's number, if it has one, and the write inside it.
fn unnumbered(opcode: OpCode, mut body: &[u8]) -> (Option<u64>, OpCode, &[u8]) {
    match (opcode == OpCode::NUMBERED).then(|| Decode::decode(&mut body)) {
        Some(Ok((Numbered { number, .. }, inner))) => (Some(number), inner, body),
        _ => (None, opcode, body),
    }
}
