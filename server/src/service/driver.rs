//! The loop that a connection's own task runs once it has a session.
//!
//! Each pass takes in the requests that have arrived, answers those that are ready, moves what the
//! lease allows from the outbox to the socket, and then waits for the socket or for another task.

use std::io::Cursor;
use std::sync::Arc;

use bytes::Buf;
use paddock_platform::{Clock, Stream, send_some};
use parking_lot::Mutex;

use super::answers::Answerer;
use super::attachments::Attached;
use super::buffers::BufferBudget;
use super::connection::{Connection, Phase};
use super::ending::Ending;
use super::hand_offs::HandOffs;
use super::intake::{Backpressure, Intake, Stopped};
use super::outbox;
use super::rounds::Rounds;
use super::socket::Socket;
use super::traffic::Traffic;
use super::watches::Watches;
use crate::cluster::HintSender;
use crate::raft::Replicated;
use crate::throttle::Throttle;

/// What the tasks of all connections share.
pub struct Driver {
    pub(super) intake: Intake,
    pub(super) hand_offs: Arc<HandOffs>,
    pub(super) hints: Arc<HintSender>,
    pub(super) replicated: Arc<Replicated>,
    pub(super) watches: Arc<Mutex<Watches>>,
    pub(super) rounds: Arc<Rounds>,
    pub(super) buffers: Arc<BufferBudget>,
    pub(super) throttle: Arc<Throttle>,
    pub(super) traffic: Arc<Mutex<Traffic>>,
    pub(super) clock: Arc<dyn Clock>,
}

impl Driver {
    /// Serves a connection until it ends.
    pub async fn run(&self, attached: &Attached, socket: &mut Socket) -> Result<(), Ending> {
        let connection = &attached.connection;
        // These bytes have left the outbox, and the socket has taken them up to the cursor.
        let mut output = Cursor::new(Vec::new());
        loop {
            let input = &mut socket.input.bytes;
            let linger = self.hand_offs.offer(connection, input, &self.hints);
            let backpressure = self.intake.backpressure();
            let stopped = self.intake.take_requests(connection, input, backpressure, linger)?;
            let may_take_more = self.answer_what_is_ready(connection, backpressure);
            let work = connection.lock().outbox.work_to_release();
            if let Some(work) = work
                && !output.has_remaining()
            {
                self.throttle.admit(work).await;
            }
            let phase = self.release_output(connection, &mut output);
            self.record_buffers(connection, input.capacity() + output.get_ref().capacity());
            if phase != Phase::Open {
                return finish(connection, socket, output.chunk()).await;
            }

            let Stream { reader, writer, .. } = &mut socket.stream;
            tokio::select! {
                biased;
                sent = send_some(writer, &mut output), if output.has_remaining() => {
                    sent?;
                    if !output.has_remaining() {
                        outbox::recycle(&mut output);
                    }
                }
                read = socket.input.read_from(reader), if stopped == Stopped::NeedsBytes => read?,
                // Answering has lifted the backpressure, and whole frames may be waiting in the
                // input.
                () = tokio::task::yield_now(), if stopped == Stopped::Blocked && may_take_more => {}
                () = connection.woken() => {}
            }
        }
    }

    /// Returns whether the connection may take another request afterwards.
    fn answer_what_is_ready(&self, connection: &Connection, backpressure: Backpressure) -> bool {
        let locked = connection.lock();
        // Most passes only have bytes to send, and need not wait for the apply loop to release the
        // state.
        if !locked.can_answer() {
            return backpressure.allows_request(&locked);
        }
        // The state's lock must be taken before the connection's.
        drop(locked);
        let state = self.replicated.state.read();
        let mut locked = connection.lock();

        let mut answerer = Answerer {
            caller: connection.caller,
            connection: &mut locked,
            state: &state,
            watches: &self.watches,
        };
        answerer.answer_confirmed_pings();
        answerer.answer_ready_requests();
        backpressure.allows_request(&locked)
    }

    /// Moves the outbox to `output`, unless the lease withholds it. Nothing reaches a session's
    /// client in any other way. Returns the phase as of that moment.
    fn release_output(&self, connection: &Arc<Connection>, output: &mut Cursor<Vec<u8>>) -> Phase {
        let locked = &mut *connection.lock();
        let phase = locked.phase();
        // While the socket is busy, bytes stay in the outbox, where they count towards its limits.
        let must_wait_for_socket = output.has_remaining() && phase != Phase::Finishing;
        if locked.outbox.is_empty() || must_wait_for_socket {
            return phase;
        }

        // A client that awaits a reply takes any packet, even an event, as proof that its session
        // lives. A client that awaits none gets its events regardless, because asking the leader on
        // its behalf would keep a dead client's session alive. A connection's last bytes promise
        // nothing either.
        let awaits_reply = locked.outbox.holds_reply() || locked.unanswered() > 0;
        let needs_lease = awaits_reply && phase == Phase::Open;
        let now = self.clock.now();
        if needs_lease && !locked.lease.allows_replies(now) {
            self.rounds.join_next(connection, &mut locked.lease);
            self.rounds.begin_next_soon();
            return phase;
        }

        let released = locked.outbox.release(output, phase != Phase::Open);
        // Deferred events that the client may not see leave nothing whose sending starts the next
        // pass.
        if !output.has_remaining() {
            connection.wake();
        }
        locked.usage.traffic.add(&released, now);
        self.traffic.lock().add(&released, now);
        phase
    }

    fn record_buffers(&self, connection: &Connection, socket_bytes: usize) {
        let locked = connection.lock();
        let queued_bytes = locked.pipeline.bytes() + locked.outbox.capacity();
        drop(locked);
        self.buffers.record(connection, queued_bytes + socket_bytes);
    }
}

/// Sends a connection's last bytes, unless it is closed first.
async fn finish(connection: &Connection, socket: &mut Socket, last: &[u8]) -> Result<(), Ending> {
    tokio::select! {
        biased;
        () = connection.closed() => {}
        finished = socket.finish(last) => finished?,
    }
    match connection.lock().passed_limit() {
        Some(limit) => Err(limit.into()),
        None => Ok(()),
    }
}
