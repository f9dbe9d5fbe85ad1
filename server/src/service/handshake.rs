//! ZooKeeper's handshake, which opens a session or resumes one.
//!
//! Both wait for a ReadIndex round. So a client never sees an older state than it has seen
//! elsewhere, and is never told that its session has expired merely because this member is behind.
//! Both also go through the log, so that all members agree which connection has the session, and
//! writes from any older connection are void.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::{rare_branch, rare_state};
use paddock_proto::{
    ConnectRequest, ConnectResponse, Decode, Encode, ErrorCode, Extensions, Identity, Password,
    SessionId, wire,
};
use tokio::sync::oneshot;

use super::attachments::{Attached, Attachments};
use super::ending::{Ending, Rejection};
use super::rounds::Rounds;
use super::socket::Socket;
use super::traffic::Usage;
use crate::Config;
use crate::cluster::Initialisation;
use crate::raft::Replicated;
use crate::state::acl::{EMBEDDED, SUPER};
use crate::state::{Arrival, Caller, Command, Session, State};
use crate::storage::DataDir;

const MAX_HANDSHAKE_BYTES: usize = 1024;

/// A session outlives its connection, so the limit on connections does not bound sessions.
const MAX_SESSIONS: usize = 500_000;

/// A handshake waits for a closed cluster that will open within this time. Otherwise it is rejected
/// at once.
const MAX_WAIT_WHILE_CLOSED: Duration = Duration::from_millis(200);

/// The session id with which a client asks for a new session.
const NEW_SESSION: SessionId = SessionId(0);

pub struct Handshakes {
    pub(super) config: Arc<Config>,
    pub(super) replicated: Arc<Replicated>,
    pub(super) initialisation: Arc<Initialisation>,
    pub(super) dir: Arc<DataDir>,
    pub(super) rounds: Arc<Rounds>,
    pub(super) attachments: Arc<Attachments>,
}

/// The session that a handshake is entitled to.
struct Entitlement {
    password: Password,
    /// The connection that has the session now, or `None` for a new session.
    previous: Option<Caller>,
}

/// The command for a handshake, on its way through the log.
struct Proposed {
    password: Password,
    /// It fails if the command is void or may be lost.
    applied: oneshot::Receiver<Attached>,
}

impl Handshakes {
    /// Reads a client's handshake, and gives the client its session. The response is then in the
    /// connection's outbox. It gives `None` if it has told the client that its session has expired.
    pub async fn perform(&self, socket: &mut Socket) -> Result<Option<Attached>, Ending> {
        let frame = socket.frame(MAX_HANDSHAKE_BYTES).await?.ok_or(Ending::NotAHandshake)?;
        let request = ConnectRequest::from_bytes(&frame).map_err(|_| Ending::NotAHandshake)?;
        let peer = socket.stream.peer;
        let arrival = self.arrival(socket);
        let attached = tokio::select! {
            biased;
            // A client that has left may have resumed its session elsewhere, and must not lose it
            // again.
            Err(error) = socket.watch_for_departure() => return Err(error.into()),
            attached = self.attach(&request, peer, arrival) => attached,
        };
        let rejection = match attached {
            Ok(attached) => return Ok(Some(attached)),
            Err(rejection) => rejection,
        };

        if let Some(response) = self.explain(&rejection, &request) {
            let mut frame = Vec::new();
            wire::put_frame(&mut frame, |out| response.encode(out));
            socket.finish(&frame).await?;
        }
        match rejection {
            Rejection::Expired => Ok(None),
            rejection => Err(rejection.into()),
        }
    }

    async fn attach(
        &self,
        request: &ConnectRequest,
        peer: SocketAddr,
        arrival: Result<Arrival, Rejection>,
    ) -> Result<Attached, Rejection> {
        let arrival = arrival?;
        if let Some(wait) = self.initialisation.lease_wait()
            && wait.time_left > MAX_WAIT_WHILE_CLOSED
        {
            return Err(Rejection::ClusterClosed(wait.time_left));
        }
        tokio::select! {
            biased;
            rejection = self.rounds.until_sent_on(self.negotiate_timeout(request)) => Err(rejection),
            attached = self.attach_through_log(request, peer, arrival) => attached,
        }
    }

    async fn attach_through_log(
        &self,
        request: &ConnectRequest,
        peer: SocketAddr,
        arrival: Arrival,
    ) -> Result<Attached, Rejection> {
        let propose = || self.propose(request, arrival.clone());
        // The leader's state will be at least as new as this, so it will know this timeout.
        let known_timeout =
            resumed_by(request, &self.replicated.state.read()).map(|session| session.timeout());
        let resuming = known_timeout.map(|_| request.session);
        // A resume is void unless the session is as this member last saw it, so it is safe before
        // the round. After an outage it then shares the commit that the round waits for.
        let resumes_early = resuming.is_some() && !self.rounds.is_untroubled();
        rare_branch!(ResumeEarly => let resumes_early = resuming.is_some());
        rare_state!(EarlyResume if resumes_early);
        let early = if resumes_early { propose().ok() } else { None };
        let renewed_at = self.rounds.catch_up(resuming).await?;
        rare_branch!(DelayHandshake.await);
        rare_branch!(
            DelayLongerResume.await,
            known_timeout.filter(|old| *old < self.negotiate_timeout(request))
        );
        check_is_own_client(request, &self.replicated.state.read())?;

        let clock = &self.config.platform.clock;
        let asked_at = clock.now();
        let Proposed { password, applied } = early.map_or_else(propose, Ok)?;
        let Ok(attached) = applied.await else {
            rare_state!(HandshakeOvertaken);
            return Err(Rejection::Overtaken);
        };

        // This reads the state, whose lock must be taken before the connection's.
        let response = self.response_without_session(request);
        let mut connection = attached.connection.lock();
        let timeout_ms = connection.lease.timeout().as_millis() as i32;
        let session = attached.connection.caller.session;
        connection.outbox.put_handshake(&ConnectResponse {
            timeout_ms,
            session,
            password,
            ..response
        });
        connection.usage = Usage::new(peer, clock.unix_millis());
        rare_state!(UnconfirmedResume if resuming.is_some() && renewed_at.is_none());
        rare_state!(TimeoutGrown if known_timeout.is_some_and(|known| known < connection.lease.timeout()));
        if request.session == NEW_SESSION {
            // No leader can have started this session's timeout any earlier.
            connection.lease.start_at(asked_at);
        } else {
            connection.lease.resume(renewed_at, known_timeout);
        }
        drop(connection);
        Ok(attached)
    }

    /// Proposes the command that gives a request its session, if the request is entitled to one.
    fn propose(&self, request: &ConnectRequest, arrival: Arrival) -> Result<Proposed, Rejection> {
        // Installing a snapshot drops all tickets and all commands, under the state's write lock.
        // Holding the state keeps it from dropping this command and leaving its ticket to wait.
        let state = self.replicated.state.read();
        let Entitlement { password, previous } = self.entitlement(request, &state)?;
        let timeout_ms = self.negotiate_timeout(request).as_millis() as u32;
        let (handshake, applied) = oneshot::channel();
        let ticket = self.attachments.register(handshake);
        self.replicated.proposer.submit(&match previous {
            Some(previous) => Command::ResumeSession { ticket, timeout_ms, arrival, previous },
            None => Command::OpenSession { ticket, timeout_ms, arrival, password },
        });
        Ok(Proposed { password, applied })
    }

    /// Judges a request by this member's state. A rejection counts only if that has caught up.
    fn entitlement(
        &self,
        request: &ConnectRequest,
        state: &State,
    ) -> Result<Entitlement, Rejection> {
        if request.session == NEW_SESSION {
            if state.sessions().len() >= MAX_SESSIONS {
                return Err(Rejection::TooManySessions(MAX_SESSIONS));
            }
            let password = Password(self.config.platform.random.u128().to_be_bytes());
            return Ok(Entitlement { password, previous: None });
        }
        let session = resumed_by(request, state).ok_or(Rejection::Expired)?;
        let previous = Caller { session: request.session, connection: session.connection() };
        Ok(Entitlement { password: request.password, previous: Some(previous) })
    }

    fn negotiate_timeout(&self, request: &ConnectRequest) -> Duration {
        let allowed = &self.config.session_timeouts;
        let wanted = Duration::from_millis(request.timeout_ms.max(0) as u64);
        wanted.clamp(*allowed.start(), *allowed.end())
    }

    /// Where the connection is, and the identities that its address and its certificate give it.
    fn arrival(&self, socket: &Socket) -> Result<Arrival, Rejection> {
        if self.config.requires_certificate && socket.subject.is_none() && !socket.is_embedded {
            return Err(Rejection::NoCertificate);
        }
        let address = socket.stream.peer.ip().to_canonical();
        let mut identities = vec![Identity::new("ip", address.to_string())];
        if socket.is_embedded && self.config.is_single() {
            identities.push(Identity::new(EMBEDDED, ""));
        }
        if let Some(subject) = socket.subject.clone() {
            let is_super = self.config.super_subject.as_ref() == Some(&subject);
            identities.push(Identity::new("x509", subject));
            if is_super {
                identities.push(Identity::new(SUPER, ""));
            }
        }
        Ok(Arrival { server: self.config.id, identities })
    }

    /// The response that tells a client why it was rejected, if the client's protocol has one.
    /// ZooKeeper's own can only say "expired", so for any other reason the connection just closes.
    fn explain(&self, rejection: &Rejection, request: &ConnectRequest) -> Option<ConnectResponse> {
        match rejection {
            Rejection::Expired => Some(self.response_without_session(request)),
            Rejection::NoCertificate if request.extensions >= Extensions::V1 => {
                let timeout_ms = ErrorCode::AuthRequired as i32;
                Some(ConnectResponse { timeout_ms, ..self.response_without_session(request) })
            }
            Rejection::ClusterClosed(time_left) if request.extensions >= Extensions::V2 => {
                let closed_for_ms = time_left.as_millis().try_into().unwrap_or(u32::MAX);
                Some(ConnectResponse { closed_for_ms, ..self.response_without_session(request) })
            }
            _ => None,
        }
    }

    /// What every response says about the cluster. Sent as it is, it means that the session has
    /// expired.
    fn response_without_session(&self, request: &ConnectRequest) -> ConnectResponse {
        let extensions = request.extensions.min(Extensions::LATEST);
        ConnectResponse {
            read_only: request.read_only.map(|_| false),
            cluster: self.dir.cluster().filter(|_| extensions >= Extensions::V1),
            extensions,
            predecessors: self.replicated.state.read().predecessors().clusters.clone(),
            ..ConnectResponse::default()
        }
    }
}

/// The session that a request names, if the request has its password.
fn resumed_by<'a>(request: &ConnectRequest, state: &'a State) -> Option<&'a Session> {
    state.session(request.session).filter(|session| session.password() == request.password)
}

/// A client that has seen more than a member that has caught up comes from another cluster.
/// Paddock's own client tells clusters apart by their ids, so it gets a response instead.
fn check_is_own_client(request: &ConnectRequest, state: &State) -> Result<(), Rejection> {
    if request.last_zxid_seen > state.zxid() && request.extensions == Extensions::NONE {
        return Err(Rejection::FromTheFuture(request.last_zxid_seen));
    }
    Ok(())
}
