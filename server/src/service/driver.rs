//! The loop that a connection's own task runs once it has a session.
//!
//! Each pass takes in the requests that have arrived, answers those that are ready, moves what the
//! lease allows from the outbox to the socket, and then waits for the socket or for another task.
//! All of that is counted on a [`Meter`], so a crowd of connections cannot fill the runtime's
//! queue.

use std::io::{self, Cursor};
use std::pin::pin;
use std::sync::Arc;
use std::{future, mem};

use bytes::Buf;
use futures_util::future::BoxFuture;
use paddock_platform::{Clock, Stream, rare_branch};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;

use super::admissions::{Admission, Admissions};
use super::answers::{Answerer, Unfinished};
use super::attachments::Attached;
use super::budget::Buffer;
use super::buffers::{Buffers, Purpose, Room};
use super::connection::{Connection, Phase};
use super::ending::Ending;
use super::hand_offs::HandOffs;
use super::intake::{Intake, Stopped};
use super::reads::LongReply;
use super::rounds::Rounds;
use super::socket::{MOST_READ_BYTES, Socket};
use super::traffic::Traffic;
use super::watches::Watches;
use super::{frames, outbox};
use crate::cluster::HintSender;
use crate::raft::Replicated;
use crate::throttle::{Meter, POLL_WORK, SLICE, Throttle};

/// The work of taking requests in, for each of their bytes.
const INTAKE_WORK_PER_BYTE: usize = 4;

/// The usual work of also answering them. It is asked for in advance, so that a pipeline of small
/// reads is answered in one run and sent with one system call.
const USUAL_WORK_PER_BYTE: usize = 32;

/// What the tasks of all connections share.
pub struct Driver {
    pub(super) intake: Intake,
    pub(super) hand_offs: Arc<HandOffs>,
    pub(super) hints: Arc<HintSender>,
    pub(super) replicated: Arc<Replicated>,
    pub(super) watches: Arc<Mutex<Watches>>,
    pub(super) rounds: Arc<Rounds>,
    pub(super) buffers: Arc<Buffers>,
    pub(super) admissions: Admissions,
    pub throttle: Arc<Throttle>,
    pub(super) traffic: Arc<Mutex<Traffic>>,
    pub(super) clock: Arc<dyn Clock>,
}

/// What only the connection's own task has.
struct Task<'a> {
    driver: &'a Driver,
    connection: &'a Arc<Connection>,
    socket: &'a mut Socket,
    /// These bytes have left the outbox, and the socket has taken them up to the cursor.
    output: Cursor<Vec<u8>>,
    meter: Meter<'a>,
    /// These two waits outlast a pass, so that they keep their places in their queues.
    admission: Option<BoxFuture<'a, Admission<'a>>>,
    input_room: Option<BoxFuture<'a, (Room<'a>, usize)>>,
}

impl Driver {
    /// Serves a connection until it ends.
    pub async fn run(&self, attached: &Attached, socket: &mut Socket) -> Result<(), Ending> {
        let connection = &attached.connection;
        let mut task = Task {
            driver: self,
            connection,
            socket,
            output: Cursor::default(),
            meter: Meter::new(&self.throttle),
            admission: None,
            input_room: None,
        };
        let mut served = task.serve().await;
        self.replicated.proposer.end_connection(connection.caller);
        if served.is_ok() {
            served = Box::pin(task.finish()).await;
        }
        let unreported = mem::take(&mut connection.lock().unreported);
        self.traffic.lock().merge(&unreported);
        served
    }
}

impl<'a> Task<'a> {
    /// Takes requests and answers them, for as long as the connection is open.
    async fn serve(&mut self) -> Result<(), Ending> {
        loop {
            if frames::peek(&self.socket.input.bytes).is_some() {
                let bytes = self.socket.input.bytes.len();
                self.meter.prepay((bytes * USUAL_WORK_PER_BYTE).min(SLICE / 8)).await;
                self.meter.spend((bytes * INTAKE_WORK_PER_BYTE).min(SLICE / 2)).await;
            }
            rare_branch!(CloseConnection => self.connection.close());
            let stopped = self.take_requests()?;
            let may_take_more = self.answer_at_once(stopped);
            let phase = loop {
                match self.release_output() {
                    Ok(phase) => break phase,
                    Err(Unpaid { work }) => self.meter.prepay(2 * work).await,
                }
            };
            let may_read = stopped == Stopped::NeedsBytes && self.prepare_input();
            self.record_buffers(0);
            if phase != Phase::Open {
                return Ok(());
            }
            let event = self.next_event(may_read, may_take_more).await?;
            self.connection.progress.await_client(false);
            match event {
                Event::Sent(bytes) => self.note_sent(bytes),
                Event::Read(bytes) => {
                    self.connection.progress.add(bytes);
                    self.meter.spend(bytes).await;
                }
                Event::Woken => {}
                Event::Admitted(admission) => Box::pin(self.answer_admitted(*admission)).await,
                Event::InputRoom(_room, bytes) => {
                    self.socket.input.resize(bytes);
                    self.record_buffers(0);
                }
            }
        }
    }

    async fn next_event(&mut self, may_read: bool, may_take_more: bool) -> io::Result<Event<'a>> {
        let Self { connection, socket, output, meter, admission, input_room, .. } = self;
        let Socket { stream: Stream { reader, writer, .. }, input, .. } = socket;
        let unsent = &output.chunk()[..output.remaining().min(SLICE)];
        let work = POLL_WORK + unsent.len();
        let awaits_client = !unsent.is_empty() || (may_read && !input.bytes.is_empty());
        let on_wait = |is_waiting| connection.progress.await_client(is_waiting && awaits_client);
        let transfer = pin!(async {
            tokio::select! {
                biased;
                sent = writer.write(unsent), if !unsent.is_empty() => sent.map(Event::Sent),
                read = input.read_from(reader), if may_read => read.map(Event::Read),
                () = future::ready(()), if may_take_more => Ok(Event::Woken),
                () = connection.woken() => Ok(Event::Woken),
            }
        });
        tokio::select! {
            biased;
            admission = finished(admission) => Ok(Event::Admitted(Box::new(admission))),
            (room, bytes) = finished(input_room) => Ok(Event::InputRoom(room, bytes)),
            event = meter.pace_with(work, transfer, on_wait) => event,
        }
    }

    fn note_sent(&mut self, bytes: usize) {
        self.connection.progress.add(bytes);
        self.output.advance(bytes);
        if !self.output.has_remaining() {
            outbox::recycle(&mut self.output, &self.driver.buffers.budget.replies);
        }
    }

    fn take_requests(&mut self) -> Result<Stopped, Ending> {
        let Driver { intake, hand_offs, hints, buffers, .. } = self.driver;
        let input = &mut self.socket.input;
        let linger = hand_offs.offer(self.connection, &input.bytes, hints);
        let stopped = intake.take_requests(self.connection, &mut input.bytes, linger)?;
        input.trim(buffers.budget.requests.can_spare(MOST_READ_BYTES));
        Ok(stopped)
    }

    /// Answers what needs no waiting. Returns whether that may have let more requests in.
    fn answer_at_once(&mut self, stopped: Stopped) -> bool {
        let locked = self.connection.lock();
        // Most passes only have bytes to send, and need not wait for the apply loop to release the
        // state.
        if !locked.can_answer() {
            self.admission = None;
            return false;
        }
        let is_any_waiting = stopped == Stopped::Blocked || locked.reads_ahead.held_requests() > 0;
        // The state's lock must be taken before the connection's.
        drop(locked);
        let (has_answered, long_reply) = self.answer(&Admission::default());
        assert!(long_reply.is_none(), "a long reply needs an admission");
        has_answered && is_any_waiting
    }

    async fn answer_admitted(&mut self, mut admission: Admission<'a>) {
        self.meter.forget_credit();
        let (_, long_reply) = self.answer(&admission);
        self.record_buffers(long_reply.as_ref().map_or(0, |long| long.reply.bytes.capacity()));
        admission.room = None;

        // The outbox is not released meanwhile, since all that is queued belongs behind this reply.
        let Some(mut long_reply) = long_reply else { return };
        while self.connection.lock().phase() != Phase::Closed {
            if long_reply.make_slice() {
                self.connection.lock().put_ahead(long_reply.reply);
                break;
            }
            self.record_buffers(long_reply.reply.bytes.capacity());
            tokio::task::yield_now().await;
        }
        self.record_buffers(0);
    }

    /// Answers requests until one must wait. Returns whether it has answered any, and the long
    /// reply that it has begun, if any.
    fn answer(&mut self, admission: &Admission<'_>) -> (bool, Option<Box<LongReply>>) {
        let Driver { replicated, watches, admissions, .. } = self.driver;
        let caller = self.connection.caller;
        let state = replicated.state.read();
        let mut locked = self.connection.lock();
        let unanswered = locked.unanswered();

        let mut answerer = Answerer { caller, connection: &mut locked, state: &state, watches };
        answerer.answer_confirmed_pings();
        let requests = answerer.connection.pipeline.len();
        let unfinished =
            answerer.answer_ready_requests(admissions.payer(admission, &mut self.meter));

        let outbox_bytes = locked.outbox.capacity();
        locked.share.record(Buffer::Outbox, outbox_bytes);

        let has_answered = locked.unanswered() < unanswered;
        let requests_left = locked.pipeline.len();
        if requests_left < requests {
            self.admission = None;
        }
        match unfinished {
            Some(Unfinished::Unpaid(cost)) => {
                self.admission
                    .get_or_insert_with(|| Box::pin(admissions.wait(cost, requests_left)));
            }
            Some(Unfinished::Long(long_reply)) => return (has_answered, Some(long_reply)),
            None => self.admission = None,
        }
        (has_answered, None)
    }

    /// Moves the outbox to `output`, unless the lease withholds it. Nothing reaches a session's
    /// client in any other way. Returns the phase as of that moment.
    fn release_output(&mut self) -> Result<Phase, Unpaid> {
        let Driver { clock, rounds, .. } = self.driver;
        let locked = &mut *self.connection.lock();
        let phase = locked.phase();
        // While the socket is busy, bytes stay in the outbox, where they count towards its limits.
        let must_wait_for_socket = self.output.has_remaining() && phase != Phase::Finishing;
        if locked.outbox.is_empty() || must_wait_for_socket {
            return Ok(phase);
        }

        // A client that awaits a reply takes any packet, even an event, as proof that its session
        // lives. A client that awaits none gets its events regardless, because asking the leader on
        // its behalf would keep a dead client's session alive. A connection's last bytes promise
        // nothing either.
        let awaits_reply = locked.outbox.holds_reply() || locked.unanswered() > 0;
        let needs_lease = awaits_reply && phase == Phase::Open;
        let now = clock.now();
        if needs_lease && !locked.lease.allows_replies(now) {
            rounds.join_next(self.connection, &mut locked.lease);
            rounds.begin_next_soon();
            return Ok(phase);
        }

        let work = locked.outbox.work_to_release();
        if !self.meter.try_spend(work) {
            return Err(Unpaid { work });
        }
        let released = locked.outbox.release(&mut self.output, phase != Phase::Open);
        // Deferred events that the client may not see leave nothing whose sending starts the next
        // pass.
        if !self.output.has_remaining() {
            self.connection.wake();
        }
        locked.usage.traffic.add(&released, now);
        locked.unreported.add(&released, now);
        Ok(phase)
    }

    /// Makes the input buffer fit for the next read. Returns false if that must wait for room.
    fn prepare_input(&mut self) -> bool {
        let buffers = &*self.driver.buffers;
        let input = &mut self.socket.input;
        if self.input_room.is_some() {
            return false;
        }
        let Some(bytes) = input.capacity_needed(frames::length(&input.bytes)) else { return true };
        if !buffers.has_room(Purpose::Request, bytes) {
            let waiting = async move { (buffers.until_room(Purpose::Request, bytes).await, bytes) };
            self.input_room = Some(Box::pin(waiting));
            return false;
        }
        input.resize(bytes);
        true
    }

    fn record_buffers(&self, long_reply_bytes: usize) {
        let locked = &mut *self.connection.lock();
        // The buffers that shrink come first, or bytes that have only moved would count twice.
        locked.record_queues(&self.driver.buffers.budget.requests);
        locked.share.record(Buffer::Input, self.socket.input.allocated_bytes());
        locked.share.record(Buffer::Output, self.output.get_ref().capacity() + long_reply_bytes);
    }

    /// Sends a connection's last bytes, unless it is closed first.
    async fn finish(&mut self) -> Result<(), Ending> {
        self.admission = None;
        self.input_room = None;
        let Self { connection, socket, output, meter, .. } = self;
        let work = POLL_WORK + output.remaining().min(SLICE);
        let on_wait = |is_waiting| connection.progress.await_client(is_waiting);
        let sending = async {
            tokio::select! {
                biased;
                () = connection.closed() => Ok(()),
                finished = socket.finish(output.chunk()) => finished,
            }
        };
        meter.pace_with(work, pin!(sending), on_wait).await?;
        match connection.lock().passed_limit() {
            Some(limit) => Err(limit.into()),
            None => Ok(()),
        }
    }
}

/// The throttle must first admit this much.
struct Unpaid {
    work: usize,
}

/// What ends a pass.
enum Event<'a> {
    Sent(usize),
    Read(usize),
    Woken,
    Admitted(Box<Admission<'a>>),
    /// There is room for an input buffer of so many bytes.
    InputRoom(Room<'a>, usize),
}

/// Waits for a future, if there is one, and then removes it. Cancel safe.
async fn finished<T>(slot: &mut Option<BoxFuture<'_, T>>) -> T {
    let Some(future) = slot else { return future::pending().await };
    let output = future.await;
    *slot = None;
    output
}
