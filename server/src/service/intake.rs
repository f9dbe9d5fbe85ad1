//! Takes in a connection's requests: each gets its place in the pipeline, and a write is proposed
//! at once. This is also where backpressure stops a client, by leaving its bytes unread.
//!
//! Only the connection's own task runs this. It needs the connection's lock and not the state's, so
//! requests keep coming in while the apply loop works.

use std::sync::Arc;

use bytes::{Buf, BytesMut};
use paddock_platform::{Clock, Moment};
use paddock_proto::request::{Credential, Read, RequestHeader, Write};
use paddock_proto::{Decode, ErrorCode, MAX_UNANSWERED, MAX_UNANSWERED_BYTES, OpCode, Xid};

use super::connection::{Connection, ConnectionState, LocalKind, Pending, WriteKind};
use super::ending::BadFrame;
use super::frames;
use super::locks::LockWrite;
use super::rounds::Rounds;
use crate::Config;
use crate::config::Secret;
use crate::raft::{Linger, Replicated};
use crate::state::{Caller, Command, acl, work};

pub struct Intake {
    replicated: Arc<Replicated>,
    rounds: Arc<Rounds>,
    clock: Arc<dyn Clock>,
    /// The digest user that bypasses all ACLs.
    super_digest: Option<Secret>,
    has_client_tls: bool,
}

/// How many unanswered requests a connection may have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Backpressure {
    /// As many as the protocol allows.
    PerConnection,
    /// One, because the member has too many writes waiting. So heavy writers slow down, and a quiet
    /// client's ping or release still gets through.
    MemberWide,
}

impl Backpressure {
    /// Whether a connection may take another request.
    pub fn allows_request(self, connection: &ConnectionState) -> bool {
        connection.pipeline.is_open()
            && (self == Self::PerConnection || connection.pipeline.is_empty())
            && connection.unanswered() < MAX_UNANSWERED
            && connection.pipeline.bytes() < MAX_UNANSWERED_BYTES
    }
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
    pub fn new(config: &Config, replicated: Arc<Replicated>, rounds: Arc<Rounds>) -> Self {
        Self {
            replicated,
            rounds,
            clock: config.platform.clock.clone(),
            super_digest: config.super_digest.clone(),
            has_client_tls: config.client_tls.is_some(),
        }
    }

    pub fn backpressure(&self) -> Backpressure {
        if self.replicated.proposer.is_below_limit() {
            Backpressure::PerConnection
        } else {
            Backpressure::MemberWide
        }
    }

    /// Takes whole frames from `input` for as long as the connection may. Writes that only join a
    /// lock's queue or hand a lock off are proposed with `queueing_linger`, and all others at once.
    pub fn take_requests(
        &self,
        connection: &Arc<Connection>,
        input: &mut BytesMut,
        backpressure: Backpressure,
        queueing_linger: Linger,
    ) -> Result<Stopped, BadFrame> {
        let caller = connection.caller;
        let locked = &mut *connection.lock();
        let may_be_restoring = may_be_restoring_watches(caller, locked);
        let mut heard_at = None;
        while backpressure.allows_request(locked) {
            let Some(frame) = frames::take(input, may_be_restoring)? else {
                return Ok(Stopped::NeedsBytes);
            };
            // All of `input` arrived before this call, so one round and one time serve every frame.
            let arrived = *heard_at.get_or_insert_with(|| self.report_alive(connection, locked));
            self.take_request(caller, locked, frame, arrived, queueing_linger)?;
        }
        Ok(Stopped::Blocked)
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

    fn take_request(
        &self,
        caller: Caller,
        connection: &mut ConnectionState,
        mut frame: BytesMut,
        arrived: Moment,
        queueing_linger: Linger,
    ) -> Result<(), BadFrame> {
        let ConnectionState { pipeline, lease, usage, work: session_work, .. } = connection;
        let bytes = frame.len();
        let RequestHeader { xid, opcode } =
            RequestHeader::from_bytes(&frame).map_err(|_| BadFrame::TooShort)?;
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
                    pipeline.push_write(write(WriteKind::Credential), bytes)
                }
                Authentication::Answered(result) => {
                    pipeline.push_local(local(LocalKind::Credential(result)), bytes);
                }
                Authentication::Failed => {
                    pipeline.push_local(local(LocalKind::Fatal(ErrorCode::AuthFailed)), bytes);
                    pipeline.stop_accepting();
                }
            },
            _ if Read::includes(opcode) => {
                frame.advance(size_of::<Xid>());
                pipeline.push_local(local(LocalKind::Read(frame)), bytes);
            }
            _ if is_write(opcode) => {
                let request = &frame[size_of::<Xid>()..];
                let lock_write = LockWrite::of(request);
                let linger = if lock_write.is_queueing() { queueing_linger } else { Linger::Never };
                let work = work::of_write(request, *session_work);
                let command = Command::Write { caller, request };
                self.replicated.proposer.submit_with(linger, &command, work);
                pipeline.push_write(write(WriteKind::Write(lock_write)), bytes);
                if opcode == OpCode::CLOSE_SESSION {
                    pipeline.stop_accepting();
                }
            }
            _ => {
                pipeline.push_local(local(LocalKind::Fatal(ErrorCode::Unimplemented)), bytes);
                pipeline.stop_accepting();
            }
        }
        Ok(())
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
