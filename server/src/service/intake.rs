//! Takes in a connection's requests: each gets its place in the pipeline, and a write is proposed
//! at once. This is also where backpressure stops a client, by leaving its bytes unread.
//!
//! Only the connection's own task runs this. It needs the state's lock only to judge the
//! [reads ahead](super::reads_ahead) of a write, so other requests keep coming in while the apply
//! loop works.

use std::cell::LazyCell;
use std::sync::Arc;

use bytes::{Buf, BytesMut};
use paddock_platform::{Clock, Moment};
use paddock_proto::request::{Credential, Read, RequestHeader, Write};
use paddock_proto::{Decode, ErrorCode, MAX_UNANSWERED, MAX_UNANSWERED_BYTES, OpCode, Xid};
use parking_lot::Mutex;

use super::budget::Budget;
use super::connection::{Connection, ConnectionState, LocalKind, Pending, WriteKind};
use super::ending::BadFrame;
use super::frames;
use super::locks::LockWrite;
use super::reads::{Growth, Reader, Restore};
use super::reads_ahead::Request;
use super::rounds::Rounds;
use super::watches::Watches;
use crate::Config;
use crate::cluster::{Close, Closes};
use crate::config::Secret;
use crate::raft::{Linger, Replicated};
use crate::state::{Caller, Command, acl, work};
use crate::throttle::SLICE;

/// How many unanswered requests a connection may have while the member has no room for more.
const MAX_UNANSWERED_WITHOUT_ROOM: usize = 64;

/// A connection reads this far past a write that is held, so that its pings get through.
const MAX_HELD_BYTES: usize = 64 << 10;

/// The most work that one connection's reads may be promised, less the bytes in its outbox.
const MAX_PROMISED_WORK: usize = 4 * SLICE;

pub struct Intake {
    replicated: Arc<Replicated>,
    rounds: Arc<Rounds>,
    watches: Arc<Mutex<Watches>>,
    budget: Arc<Budget>,
    closes: Arc<Closes>,
    clock: Arc<dyn Clock>,
    /// The digest user that bypasses all ACLs.
    super_digest: Option<Secret>,
    has_client_tls: bool,
}

/// Whether a request may enter the pipeline.
enum Clearance {
    /// Yes, and this much work is set aside for the reads ahead of it.
    Go {
        promised_work: usize,
    },
    Hold,
    /// That depends on the state, whose lock the caller does not have.
    NeedsState,
}

/// Why [`Intake::take_requests`] stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stopped {
    /// No whole frame is left.
    NeedsBytes,
    /// The connection may take no request now, so its socket should not be read.
    Blocked,
}

impl Intake {
    pub fn new(
        config: &Config,
        replicated: Arc<Replicated>,
        rounds: Arc<Rounds>,
        watches: Arc<Mutex<Watches>>,
        budget: Arc<Budget>,
        closes: Arc<Closes>,
    ) -> Self {
        Self {
            replicated,
            rounds,
            watches,
            budget,
            closes,
            clock: config.platform.clock.clone(),
            super_digest: config.super_digest.clone(),
            has_client_tls: config.client_tls.is_some(),
        }
    }

    /// Takes whole frames from `input` for as long as the connection may. Writes that only join a
    /// lock's queue or hand a lock off are proposed with `queueing_linger`, and all others at once.
    pub fn take_requests(
        &self,
        connection: &Arc<Connection>,
        input: &mut BytesMut,
        queueing_linger: Linger,
    ) -> Result<Stopped, BadFrame> {
        if let Some(stopped) = self.take_with(None, connection, input, queueing_linger)? {
            return Ok(stopped);
        }
        let state = self.replicated.state.read();
        // The session may have ended while no lock was held, and that has ended the connection.
        if !connection.lock().pipeline.is_open() {
            return Ok(Stopped::Blocked);
        }
        let reader = Reader::new(connection.caller, &state, &self.watches);
        let stopped = self.take_with(Some(&reader), connection, input, queueing_linger)?;
        Ok(stopped.expect("a reader was given"))
    }

    /// Gives `None` if it cannot go on without a reader of the state.
    fn take_with(
        &self,
        reader: Option<&Reader<'_>>,
        connection: &Arc<Connection>,
        input: &mut BytesMut,
        queueing_linger: Linger,
    ) -> Result<Option<Stopped>, BadFrame> {
        let caller = connection.caller;
        let locked = &mut *connection.lock();
        // Asking the proposer takes a lock that all connections share, and only a write needs to.
        let is_busy = LazyCell::new(|| !self.replicated.proposer.is_below_limit());
        let clear = |locked: &mut _, opcode| {
            if opcode == OpCode::AUTH || is_write(opcode) {
                self.clear_write(locked, reader, || *is_busy)
            } else {
                Clearance::Go { promised_work: 0 }
            }
        };

        while locked.pipeline.is_open()
            && let Some(opcode) = locked.reads_ahead.oldest_held().map(|held| held.header.opcode)
        {
            match clear(locked, opcode) {
                Clearance::Go { promised_work } => {
                    let request = locked.reads_ahead.release_oldest();
                    self.take_request(caller, locked, request, promised_work, queueing_linger);
                }
                Clearance::Hold => break,
                Clearance::NeedsState => return Ok(None),
            }
        }

        let may_be_restoring = may_be_restoring_watches(caller, locked);
        let has_room = self.budget.requests.used() <= self.budget.requests.limit;
        let max_unanswered = if has_room { MAX_UNANSWERED } else { MAX_UNANSWERED_WITHOUT_ROOM };
        let mut heard_at = None;
        while allows_request(locked, max_unanswered) {
            let Some(frame) = frames::take(input, may_be_restoring)? else {
                return Ok(Some(Stopped::NeedsBytes));
            };
            let header = RequestHeader::from_bytes(&frame).map_err(|_| BadFrame::TooShort)?;
            let opcode = header.opcode;
            // All of `input` arrived before this call, so one round and one time serve every frame.
            let arrived = *heard_at.get_or_insert_with(|| self.report_alive(connection, locked));
            let request = Request { header, frame, arrived };

            let must_queue = opcode != OpCode::PING && locked.reads_ahead.held_requests() > 0;
            match if must_queue { Clearance::Hold } else { clear(locked, opcode) } {
                Clearance::Go { promised_work } => {
                    self.take_request(caller, locked, request, promised_work, queueing_linger);
                }
                Clearance::Hold => locked.reads_ahead.hold(request),
                Clearance::NeedsState => {
                    locked.reads_ahead.hold(request);
                    return Ok(None);
                }
            }
        }
        Ok(Some(Stopped::Blocked))
    }

    /// Judges a write that is next to enter the pipeline.
    fn clear_write(
        &self,
        connection: &mut ConnectionState,
        reader: Option<&Reader<'_>>,
        is_proposer_busy: impl FnOnce() -> bool,
    ) -> Clearance {
        if connection.pipeline.is_empty() {
            return Clearance::Go { promised_work: 0 };
        }
        // While the member has too many writes waiting, each connection submits one at a time. So
        // heavy writers slow down, and a quiet client's release still gets through.
        if is_proposer_busy() {
            return Clearance::Hold;
        }
        if connection.pipeline.locals_at_tail().next().is_none() {
            return Clearance::Go { promised_work: 0 };
        }
        if connection.reads_ahead.is_refused {
            return Clearance::Hold;
        }
        let Some(reader) = reader else { return Clearance::NeedsState };

        let unsent_bytes = connection.outbox.len() + connection.reads_ahead.promised_work();
        let max_work = MAX_PROMISED_WORK.saturating_sub(unsent_bytes);
        if let Some(work) = work_at_tail(connection, reader, max_work)
            && self.budget.replies.fits(unsent_bytes + work, 0)
            && connection.share.try_promise(work)
        {
            return Clearance::Go { promised_work: work };
        }
        connection.reads_ahead.is_refused = true;
        Clearance::Hold
    }

    /// Has the next round tell the leader that the session's client was heard. Returns the time.
    fn report_alive(&self, connection: &Arc<Connection>, locked: &mut ConnectionState) -> Moment {
        let now = self.clock.now();
        self.rounds.join_next(connection, &mut locked.lease);
        if locked.lease.is_renewal_due(now) {
            self.rounds.begin_next_soon();
        }
        now
    }

    #[inline(always)]
    fn take_request(
        &self,
        caller: Caller,
        connection: &mut ConnectionState,
        Request { header, mut frame, arrived }: Request,
        promised_work: usize,
        queueing_linger: Linger,
    ) {
        let ConnectionState { pipeline, reads_ahead, lease, usage, work: session_work, .. } =
            connection;
        let bytes = frame.len();
        let RequestHeader { xid, opcode } = header;
        usage.last_opcode = opcode;
        let local = |kind| Pending { xid, arrived, kind };
        let write = |kind| Pending { xid, arrived, kind };

        match opcode {
            OpCode::PING => {
                self.rounds.begin_next_soon();
                lease.push_ping(arrived);
                // A waiting read keeps alive the whole buffer that it came in, pings included.
                pipeline.charge_newest(bytes);
            }
            OpCode::SYNC => {
                self.rounds.begin_next_soon();
                frame.advance(size_of::<RequestHeader>());
                pipeline.push_sync(local(LocalKind::Sync(frame)), lease.joined_round(), bytes);
            }
            OpCode::AUTH => match self.authenticate(caller, &frame[size_of::<RequestHeader>()..]) {
                Authentication::Proposed { work } => {
                    session_work.each_write += work;
                    pipeline.push_write(write(WriteKind::Credential), bytes);
                    reads_ahead.note_proposed(0, promised_work);
                }
                Authentication::Answered(result) => {
                    pipeline.push_local(local(LocalKind::Credential(result)), bytes);
                }
                Authentication::Failed => {
                    pipeline.push_local(local(LocalKind::Fatal(ErrorCode::AuthFailed)), bytes);
                    pipeline.stop_accepting();
                }
            },
            OpCode::SET_WATCHES | OpCode::SET_WATCHES2 => {
                frame.advance(size_of::<RequestHeader>());
                let restore = Box::new(Restore::new(opcode, frame));
                pipeline.push_local(local(LocalKind::Restore(restore)), bytes);
            }
            _ if Read::includes(opcode) => {
                frame.advance(size_of::<Xid>());
                pipeline.push_local(local(LocalKind::Read(frame)), bytes);
            }
            _ if is_write(opcode) => {
                let request = &frame[size_of::<Xid>()..];
                let lock_write = LockWrite::of(request);
                let linger = if lock_write.is_queueing() { queueing_linger } else { Linger::Never };
                let is_close = opcode == OpCode::CLOSE_SESSION;
                if is_close {
                    let work = work::of_close_behind(pipeline.bytes(), *session_work);
                    self.closes.submit(Close { caller, work });
                } else {
                    let command = Command::Write { caller, request };
                    let work = work::of_write(request, *session_work);
                    self.replicated.proposer.submit_with(linger, &command, work);
                }
                pipeline.push_write(write(WriteKind::Write(lock_write)), bytes);
                reads_ahead.note_proposed(bytes, promised_work);
                if is_close {
                    pipeline.stop_accepting();
                }
            }
            _ => {
                pipeline.push_local(local(LocalKind::Fatal(ErrorCode::Unimplemented)), bytes);
                pipeline.stop_accepting();
            }
        }
    }

    /// Turns a credential into an identity here, so that no password reaches the log.
    fn authenticate(&self, caller: Caller, body: &[u8]) -> Authentication {
        let Credential { scheme, secret, .. } = match Credential::from_bytes(body) {
            Ok(credential) => credential,
            Err(malformed) => return Authentication::Answered(Err(malformed.into())),
        };
        let identity = match &*scheme {
            // The handshake gave the connection its address and any certificate as identities.
            "ip" => return Authentication::Answered(Ok(())),
            "x509" if self.has_client_tls => return Authentication::Answered(Ok(())),
            "digest" => secret.and_then(acl::digest_identity),
            _ => None,
        };
        let Some(identity) = identity else { return Authentication::Failed };
        let is_super = self.super_digest.as_ref().is_some_and(|digest| digest.0 == identity.id);
        let work = work::of_identity(&identity);
        self.replicated.proposer.submit(&Command::Authenticate { caller, identity, is_super });
        Authentication::Proposed { work }
    }
}

/// What became of a credential.
enum Authentication {
    /// Its identity is on its way through the log, and adds this work to each later write.
    Proposed { work: usize },
    /// It adds no identity, and has this answer.
    Answered(Result<(), ErrorCode>),
    /// It cannot be used. As in ZooKeeper, that ends the connection.
    Failed,
}

/// Whether a connection may take another request from its input.
fn allows_request(connection: &ConnectionState, max_unanswered: usize) -> bool {
    let held_bytes = connection.reads_ahead.held_bytes();
    connection.pipeline.is_open()
        && connection.unanswered() < max_unanswered
        && connection.pipeline.bytes() + held_bytes < MAX_UNANSWERED_BYTES
        && held_bytes < MAX_HELD_BYTES
}

/// The work of the local requests that would be just ahead of a new write, unless that is more than
/// `max_work`.
fn work_at_tail(
    connection: &ConnectionState,
    reader: &Reader<'_>,
    max_work: usize,
) -> Option<usize> {
    let data_bytes = connection.reads_ahead.largest_write_bytes();
    let list_bytes = if data_bytes > 0 { connection.pipeline.bytes() } else { 0 };
    let growth = Growth { data_bytes, list_bytes };
    connection.pipeline.locals_at_tail().try_fold(0, |sum, local| {
        let work = match &local.kind {
            LocalKind::Read(request) => reader.foresee(request, growth, max_work),
            LocalKind::Restore(restore) => restore.work_left(),
            LocalKind::Sync(body) => body.len(),
            LocalKind::Credential(_) | LocalKind::Fatal(_) => 0,
        };
        Some(sum + work).filter(|sum| *sum <= max_work)
    })
}

/// Whether a request with this opcode goes through the log.
fn is_write(opcode: OpCode) -> bool {
    let is_only_for_multi = matches!(opcode, OpCode::CHECK | OpCode::CHECK_CZXID | OpCode::FENCE);
    opcode == OpCode::NUMBERED || (Write::includes(opcode) && !is_only_for_multi)
}

/// Whether a connection has resumed a session, and has sent nothing since but credentials.
fn may_be_restoring_watches(caller: Caller, connection: &ConnectionState) -> bool {
    // A session's id is the zxid at which its first connection opened it.
    let has_resumed = caller.connection.0 != caller.session.0;
    let last_opcode = connection.usage.last_opcode;
    has_resumed && (last_opcode == OpCode::default() || last_opcode == OpCode::AUTH)
}
