//! The member that has the holder's connection, around the real [`Lease`].
//!
//! It applies the log as late as it may. The methods stand in for `service/rounds.rs`,
//! `handshake.rs`, `dispatch.rs` and `driver.rs`.

use std::time::Duration;

use paddock_platform::Moment;
use paddock_proto::SessionId;

use crate::cluster::session_tracker::Unconfirmed;
use crate::models::log::{Log, Payload, Position};
use crate::service::lease::{Lease, RoundNumber};
use crate::state::{Caller, Verdict};

#[derive(Clone, Hash)]
pub struct Member {
    session: SessionId,
    pub applied: Log,
    pub round: Option<Round>,
    rounds_begun: u64,
    pub handshake: Option<Handshake>,
    /// The lease of the open connection, if there is one.
    pub lease: Option<Lease>,
    /// When the client sent the handshake whose response waits for the lease.
    pub withheld_response: Option<Moment>,
}

/// A ReadIndex round for which the leader has shown a quorum.
#[derive(Clone, Hash)]
pub struct Round {
    began: Moment,
    pub read_index: Position,
    pub answer: Option<Unconfirmed>,
}

#[derive(Clone, Hash)]
pub struct Handshake {
    sent_at: Moment,
    timeout_ms: u32,
    ticket: u64,
    known_timeout: Duration,
    pub is_proposed: bool,
    has_caught_up: bool,
    /// When the handshake's round began, if it has confirmed the session.
    renewed_at: Option<Moment>,
}

impl Member {
    /// A member at which the session has just been opened.
    pub fn connected(session: SessionId, applied: Log, now: Moment) -> Self {
        let mut member = Self::new(session, applied);
        let mut lease = Lease::new(member.timeout().expect("the session is open"));
        lease.start_at(now);
        member.lease = Some(lease);
        member
    }

    /// A member that has just read a handshake. It gives nothing if it knows that the session has
    /// ended.
    pub fn resuming(
        session: SessionId,
        applied: Log,
        timeout_ms: u32,
        ticket: u64,
        now: Moment,
    ) -> Option<Self> {
        let mut member = Self::new(session, applied);
        member.handshake = Some(Handshake {
            sent_at: now,
            timeout_ms,
            ticket,
            known_timeout: member.timeout()?,
            is_proposed: false,
            has_caught_up: false,
            renewed_at: None,
        });
        Some(member)
    }

    fn new(session: SessionId, applied: Log) -> Self {
        Self {
            session,
            applied,
            round: None,
            rounds_begun: 0,
            handshake: None,
            lease: None,
            withheld_response: None,
        }
    }

    /// Whether the client has had the response to its handshake, and the connection is still open.
    pub fn is_connected(&self) -> bool {
        self.lease.is_some() && self.handshake.is_none() && self.withheld_response.is_none()
    }

    pub fn take_ping(&mut self, now: Moment) {
        self.join_next_round();
        self.lease.as_mut().expect("a ping comes on a connection").push_ping(now);
    }

    /// The command for the handshake, unless there is none to propose.
    pub fn propose_resume(&mut self) -> Option<Payload> {
        let handshake = self.handshake.as_mut().filter(|handshake| !handshake.is_proposed)?;
        handshake.is_proposed = true;
        let connection = self.applied.state.session(self.session)?.connection();
        let previous = Caller { session: self.session, connection };
        let Handshake { timeout_ms, ticket, .. } = *handshake;
        Some(Payload::Resume { server: 0, timeout_ms, previous, ticket })
    }

    pub fn wants_round(&self) -> bool {
        self.round.is_none()
            && match (&self.handshake, &self.lease) {
                (Some(handshake), _) => !handshake.has_caught_up,
                (None, Some(lease)) => lease.joined_round().0 > self.rounds_begun,
                (None, None) => false,
            }
    }

    pub fn begin_round(&mut self, read_index: Position, now: Moment) {
        self.rounds_begun += 1;
        self.round = Some(Round { began: now, read_index, answer: None });
    }

    pub fn abandon_round(&mut self) {
        self.round = None;
        if self.handshake.is_none() {
            self.join_next_round();
        }
    }

    /// Applies the log up to the read index, and acts on the leader's answer.
    pub fn end_round(&mut self, committed: Log, now: Moment) -> Option<()> {
        let Round { began, read_index, answer } = self.round.take()?;
        while self.applied.last < read_index {
            self.apply_next(committed);
        }
        let Unconfirmed { expiring, ended } = answer.as_ref()?;
        if let Some(handshake) = &mut self.handshake {
            handshake.has_caught_up = true;
            handshake.renewed_at = (!answer?.contains(self.session)).then_some(began);
        } else if expiring.contains(&self.session) || ended.contains(&self.session) {
            self.lease = None;
        } else if let Some(lease) = &mut self.lease {
            lease.confirm(RoundNumber(self.rounds_begun), began, now);
        }
        Some(())
    }

    pub fn apply_next(&mut self, committed: Log) {
        self.applied = committed.through(self.applied.last.index + 1);
        let is_own = match (&self.applied.payload, &self.handshake) {
            (Payload::Resume { ticket, .. }, Some(handshake)) => *ticket == handshake.ticket,
            _ => false,
        };
        if let Verdict::Attached(Caller { session, .. }) | Verdict::Ended(session) =
            self.applied.outcome.verdict
            && session == self.session
        {
            self.lease = self.timeout().filter(|_| is_own).map(Lease::new);
        }
    }

    /// Sends the answers that may be sent. Each is given to `answer` as the time of its request,
    /// and the connection's timeout.
    pub fn send(&mut self, now: Moment, mut answer: impl FnMut(Moment, Duration)) {
        let Some(lease) = &mut self.lease else { return };
        if let Some(handshake) = self.handshake.take_if(|handshake| handshake.has_caught_up) {
            lease.resume(handshake.renewed_at, Some(handshake.known_timeout));
            self.withheld_response = Some(handshake.sent_at);
        }
        if let Some(sent_at) = self.withheld_response.take_if(|_| lease.allows_replies(now)) {
            answer(sent_at, lease.timeout());
        }
        // The real member withholds these too while the lease is stale, but only for the sake of
        // stock clients.
        while let Some(sent_at) = lease.pop_confirmed_ping() {
            answer(sent_at, lease.timeout());
        }
        if self.withheld_response.is_some() && self.round.is_none() {
            self.join_next_round();
        }
    }

    fn join_next_round(&mut self) {
        if let Some(lease) = &mut self.lease {
            lease.join_round(RoundNumber(self.rounds_begun + 1));
        }
    }

    fn timeout(&self) -> Option<Duration> {
        Some(self.applied.state.session(self.session)?.timeout())
    }
}
