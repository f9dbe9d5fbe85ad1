//! Opening and resuming sessions.
//!
//! Both begin with a barrier. So a client never sees an older state than it has seen elsewhere, and
//! is never told that its session has expired merely because this member is behind.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use paddock_proto::{
    ConnectRequest, ConnectResponse, Extensions, Identity, Password, SessionId, Zxid,
};
use tokio::sync::oneshot;

use super::traffic::Usage;
use super::{Attached, Service};
use crate::replication::Replica;
use crate::state::acl::SUPER;
use crate::state::{Arrival, Caller, Command};

/// A session outlives its connection, so the limit on connections does not bound them.
const MAX_SESSIONS: usize = 500_000;

/// A handshake waits this long for a closed cluster to open. If that takes longer, it is refused at once.
const WAIT_FOR_OPENING: Duration = Duration::from_millis(200);

/// The handshakes whose commands are in the log, by ticket.
#[derive(Default)]
pub struct Arrivals {
    next_ticket: u64,
    waiting: HashMap<u64, oneshot::Sender<Attached>>,
}

impl Arrivals {
    pub fn take(&mut self, ticket: u64) -> Option<oneshot::Sender<Attached>> {
        self.waiting.remove(&ticket)
    }

    pub fn abandon_all(&mut self) {
        self.waiting.clear();
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("its session has expired, or its password is wrong")]
    Expired,
    #[error("it showed no certificate with a subject, and `enforce.auth.enabled` asks for one")]
    NoCertificate,
    #[error("the cluster has {MAX_SESSIONS} sessions already")]
    TooManySessions,
    #[error("this member is not in touch with a leader")]
    NotServing,
    #[error("the cluster is closed for {0:?} more")]
    Closed(Duration),
    #[error("it has seen zxid {0}, which is later than any in this cluster")]
    FromTheFuture(Zxid),
    #[error("its session ended or moved during the handshake")]
    Overtaken,
}

impl Service {
    /// Gives the client its session, and queues the response.
    pub(super) async fn attach(
        self: &Arc<Self>,
        request: &ConnectRequest,
        (peer, subject): (SocketAddr, Option<String>),
        replica: &Replica,
    ) -> Result<Attached, Refusal> {
        if self.config.requires_certificate && subject.is_none() {
            return Err(Refusal::NoCertificate);
        }
        if let Some(closed) = replica.closed().filter(|closed| closed.time_left > WAIT_FOR_OPENING)
        {
            return Err(Refusal::Closed(closed.time_left));
        }
        let arrived = self.platform.clock.now();
        self.rounds.barrier().await.ok_or(Refusal::NotServing)?;
        let (previous, password) = self.identify(request)?;

        let allowed = &self.config.session_timeouts;
        let wanted = Duration::from_millis(request.timeout_ms.max(0) as u64);
        let timeout = wanted.clamp(*allowed.start(), *allowed.end());
        let (timeout_ms, arrival) = (timeout.as_millis() as u32, self.arrival(peer, subject));
        let (attach, attached) = oneshot::channel();
        let ticket = {
            let mut arrivals = self.arrivals.lock();
            arrivals.next_ticket += 1;
            let ticket = arrivals.next_ticket;
            arrivals.waiting.insert(ticket, attach);
            ticket
        };
        self.replicated.proposer.submit(&match previous {
            Some(previous) => Command::ResumeSession { ticket, timeout_ms, arrival, previous },
            None => Command::OpenSession { ticket, timeout_ms, arrival, password },
        });
        let attached = attached.await.map_err(|_| Refusal::Overtaken)?;

        let connection = &attached.connection;
        let response = ConnectResponse {
            timeout_ms: connection.timeout.as_millis() as i32,
            session: connection.caller.session,
            password,
            ..self.expired_response(request, replica)
        };
        // A new session's timeout began after the client asked. An old one may be about to expire,
        // so its response is withheld, like any reply, until the leader confirms it.
        let usage = Usage::new(peer, self.platform.clock.unix_millis());
        connection.pipeline.lock().greet(&response, previous.is_none().then_some(arrived), usage);
        Ok(attached)
    }

    fn arrival(&self, peer: SocketAddr, subject: Option<String>) -> Arrival {
        let is_super = subject.is_some() && subject == self.config.super_subject;
        let address = Identity::new("ip", peer.ip().to_canonical().to_string());
        let certified = subject.map(|subject| Identity::new("x509", subject));
        let identities = [address]
            .into_iter()
            .chain(certified)
            .chain(is_super.then(|| Identity::new(SUPER, "")));
        Arrival { server: self.config.id, identities: identities.collect() }
    }

    /// The connection that has the session now, if it is to be resumed, and the session's password.
    fn identify(&self, request: &ConnectRequest) -> Result<(Option<Caller>, Password), Refusal> {
        let state = self.replicated.state.read();
        // Paddock's own client tells clusters apart by their ids, so it gets an answer instead.
        if request.last_zxid_seen > state.zxid() && request.extensions == Extensions::NONE {
            return Err(Refusal::FromTheFuture(request.last_zxid_seen));
        }
        if request.session == SessionId(0) && state.sessions().len() >= MAX_SESSIONS {
            return Err(Refusal::TooManySessions);
        }
        if request.session == SessionId(0) {
            return Ok((None, Password(self.platform.random.u128().to_be_bytes())));
        }
        let session = state.session(request.session).filter(|s| s.password() == request.password);
        let connection = session.ok_or(Refusal::Expired)?.connection();
        Ok((Some(Caller { session: request.session, connection }), request.password))
    }

    pub(super) fn expired_response(
        &self,
        request: &ConnectRequest,
        replica: &Replica,
    ) -> ConnectResponse {
        let extensions = request.extensions.min(Extensions::LATEST);
        ConnectResponse {
            read_only: request.read_only.map(|_| false),
            cluster: replica.cluster().filter(|_| extensions >= Extensions::V1),
            extensions,
            predecessors: self.replicated.state.read().predecessors().clusters.clone(),
            ..ConnectResponse::default()
        }
    }
}
