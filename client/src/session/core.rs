//! The session's whole state, and what each reply, reconnect and reading of the clock does to it.
//!
//! The core has no I/O. Frames go in through [`Core::receive`] and come out through [`Core::send`].
//! When a session expires, the same core goes on with the next one.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Buf, Bytes};
use paddock_platform::{Moment, planted_bug};
use paddock_proto::reply::{MultiReply, ReplyHeader, Standing, Written};
use paddock_proto::request::{Credential, Read, SelectWatches};
use paddock_proto::{
    Decode, Encode, ErrorCode, EventKind, Malformed, Notification, OpCode, Stat, Xid, Zxid, wire,
};
use tokio::sync::broadcast;

use super::call::{Answer, Origin, Pending};
use super::calls::Calls;
use super::claim::{ClaimId, LossReason, Release, Znode};
use super::claims::Claims;
use super::effect::Effect;
use super::events::{Change, ConnectionState, SessionEvent, SessionEvents};
use super::request::{Consistency, Request};
use super::settings::Negotiated;
use super::watches::{WatchKey, WatchState, Watches};
use crate::error::{Error, Outcome};

/// How many session events a subscriber may leave unread before it misses some.
const EVENT_BACKLOG: usize = 64;

/// The index of the delete in a release, whose first step is the fence.
const DELETE_STEP: usize = 1;

/// A close gets at least this long for its answer, even if the lease has lapsed.
const MIN_CLOSE_WAIT: Duration = Duration::from_secs(1);

/// Counts a client's sessions. It rises as soon as a session expires, before the next one has an
/// id.
pub type Generation = u64;

pub struct Core {
    pub generation: Generation,
    /// The outcome of the latest successful handshake.
    pub negotiated: Negotiated,
    pub state: ConnectionState,
    pub calls: Calls,
    pub watches: Watches,
    pub claims: Claims,
    /// The newest state that a reply has shown. Every watch event up to it has been delivered.
    pub last_zxid: Zxid,
    /// When the client stops waiting for its close to be answered. It is `None` until the close
    /// begins.
    pub close_deadline: Option<Moment>,
    /// The last reading of the clock.
    now: Moment,
    /// The sender of session events. It is dropped at the close, which ends the subscribers'
    /// streams.
    events: Option<broadcast::Sender<SessionEvent>>,
}

/// What a frame from the server was.
#[derive(PartialEq, Eq)]
pub enum Received {
    Reply,
    Event,
    /// The answer to a ping.
    Pong,
    /// The answer to the close.
    Closed,
}

/// What callers do.
impl Core {
    pub fn subscribe(&self) -> SessionEvents {
        SessionEvents::new(self.events.as_ref().map(broadcast::Sender::subscribe))
    }

    /// Fails if the client is closing, or if the session that the caller is `pinned_to` has
    /// expired.
    pub fn check_open(&self, pinned_to: Option<Generation>) -> Result<(), Error> {
        let is_open = self.close_deadline.is_none() && self.state != ConnectionState::Closed;
        let is_current = pinned_to.is_none_or(|generation| generation == self.generation);
        if is_open && is_current { Ok(()) } else { Err(Error::SessionEnded(Outcome::NoEffect)) }
    }

    /// As [`Claims::release`].
    pub fn release(&mut self, claim: ClaimId, how: Release) -> Option<Pending> {
        self.claims.release(claim, how, &mut self.calls)
    }

    /// Removes a watch, and the server's watch too if no other needs it.
    pub fn unwatch(&mut self, key: &WatchKey) {
        let was_last = self.watches.remove(key);
        if was_last && matches!(self.state, ConnectionState::Connected(_)) {
            let watches = SelectWatches { path: Cow::from(&*key.path), watch_type: key.watch_type };
            let request = Request::read(&Read::RemoveWatches(watches), Consistency::Local);
            self.calls.push(request.for_this_connection(), Effect::None, Origin::Session);
        }
    }

    /// Queues the close. The holders are told first, because the close lets their locks pass on.
    pub fn begin_close(&mut self) {
        if self.check_open(None).is_ok() {
            // Once the lease is over, the session's expiry is about to do the same as the close.
            let wait = self.claims.lease_left().max(MIN_CLOSE_WAIT).min(self.negotiated.timeout);
            self.claims.session_ended(LossReason::Closed);
            self.calls.push(Request::close(), Effect::Close, Origin::Session);
            self.close_deadline = Some(self.now + wait);
        }
    }
}

/// What the clock and the connections do.
impl Core {
    /// Starts from the first handshake, which was sent to `server` at `sent_at`.
    pub fn new(negotiated: Negotiated, server: SocketAddr, sent_at: Moment, now: Moment) -> Self {
        let mut core = Self {
            generation: 0,
            negotiated,
            state: ConnectionState::Connected(server),
            calls: Calls::default(),
            watches: Watches::default(),
            claims: Claims::default(),
            last_zxid: Zxid(0),
            close_deadline: None,
            now,
            events: Some(broadcast::Sender::new(EVENT_BACKLOG)),
        };
        core.advance_to(now);
        core.extend_lease(sent_at);
        core
    }

    pub fn now(&self) -> Moment {
        self.now
    }

    /// Takes in a reading of the clock.
    pub fn advance_to(&mut self, now: Moment) {
        self.now = now;
        self.claims.advance_to(now, &mut self.calls);
    }

    /// Notes that the cluster has answered a ping or a handshake that was sent at `sent_at`.
    pub fn extend_lease(&mut self, sent_at: Moment) {
        self.claims.extend_lease(sent_at, self.negotiated.timeout);
    }

    pub fn report(&self, event: SessionEvent) {
        if let Some(events) = &self.events {
            // Sending fails only if nobody has subscribed.
            _ = events.send(event);
        }
    }

    pub fn disconnected(&mut self) {
        self.state = ConnectionState::Reconnecting;
        self.calls.disconnected(self.negotiated.extensions);
        self.claims.disconnected();
        self.report(SessionEvent::Disconnected);
    }

    /// Takes in a later handshake, which was sent to `server` at `sent_at`.
    pub fn reconnected(&mut self, negotiated: Negotiated, server: SocketAddr, sent_at: Moment) {
        if negotiated.session == self.negotiated.session {
            self.report(SessionEvent::Reconnected(server));
        } else {
            self.report(SessionEvent::NewSession(negotiated.session));
        }
        // The zxids of different clusters do not compare.
        if negotiated.cluster != self.negotiated.cluster {
            self.last_zxid = Zxid(0);
        }
        self.negotiated = negotiated;
        self.state = ConnectionState::Connected(server);
        self.extend_lease(sent_at);
    }

    /// Appends what a new connection needs before any call: the credentials, and then the watches.
    pub fn open_connection(&mut self, credentials: &[String], out: &mut Vec<u8>) {
        planted_bug!(CredentialsNotRestored => let credentials =
            if self.last_zxid == Zxid(0) { credentials } else { &[] });
        for secret in credentials {
            let credential =
                Credential { kind: 0, scheme: "digest".into(), secret: Some(secret.as_bytes()) };
            wire::put_frame(out, |out| ((Xid::AUTH, OpCode::AUTH), credential).encode(out));
        }
        let requests = self.watches.restore(self.last_zxid);
        planted_bug!(WatchesNotRestored => let requests = Vec::new());
        for request in requests {
            wire::put_frame(out, |out| (Xid::SET_WATCHES, request).encode(out));
        }
        self.claims.restore_watches(&mut self.calls);
    }

    /// Appends the frames that can be sent at present.
    pub fn send(&mut self, out: &mut Vec<u8>) {
        self.calls.send(out, self.negotiated.extensions, |claim| self.claims.is_held(claim));
    }

    /// Ends the session. Calls that are made from here on wait for the next one.
    pub fn expired(&mut self) {
        self.generation += 1;
        self.end_session(LossReason::SessionExpired);
        self.report(SessionEvent::Expired(self.negotiated.session));
    }

    /// Ends the session and the client.
    pub fn closed(&mut self) {
        self.end_session(LossReason::Closed);
        self.state = ConnectionState::Closed;
        self.events = None;
    }

    fn end_session(&mut self, reason: LossReason) {
        self.claims.session_ended(reason);
        self.watches.clear();
        self.calls.session_ended();
    }
}

/// What the server's frames do.
impl Core {
    /// Takes in one frame. After an error, the connection cannot be trusted any further.
    pub fn receive(&mut self, mut frame: Bytes) -> Result<Received, ErrorCode> {
        let mut body = &frame[..];
        let header = ReplyHeader::decode(&mut body)?;
        let status = ErrorCode::check(header.code);
        match (header.xid, status) {
            (Xid::NOTIFICATION, _) => {
                self.deliver_event(&Notification::decode(&mut body)?);
                return Ok(Received::Event);
            }
            (Xid::PING, _) => return status.map(|()| Received::Pong),
            (Xid::AUTH | Xid::SET_WATCHES, _) => return status.map(|()| Received::Reply),
            // Only ZooKeeper sends these. The next handshake tells what has become of the session.
            (_, Err(code @ (ErrorCode::SessionExpired | ErrorCode::SessionMoved))) => {
                return Err(code);
            }
            _ => {}
        }

        let call = self.calls.take_answered(header.xid)?;
        // On the wire a zxid is signed, and a reply that has none carries zero or -1.
        if header.zxid.0.cast_signed() > 0 {
            self.last_zxid = self.last_zxid.max(header.zxid);
        }
        frame.advance(frame.len() - body.len());
        let answer = status.map(|()| frame);
        let received = match call.effect {
            Effect::Close => Received::Closed,
            _ => Received::Reply,
        };
        match self.apply_effect(&call.effect, &answer) {
            Ok(()) => call.finish(Ok(answer)),
            Err(malformed) => call.finish(Err(malformed.into())),
        }
        Ok(received)
    }

    fn apply_effect(&mut self, effect: &Effect, answer: &Answer) -> Result<(), Malformed> {
        match (effect, answer) {
            (Effect::ArmWatch { key, .. }, Ok(_)) => self.watches.arm(key, WatchState::Armed),
            (Effect::ArmWatch { key, watches_absence: true }, Err(ErrorCode::NoNode)) => {
                self.watches.arm(key, WatchState::ArmedOnAbsence);
            }
            (Effect::CreateClaim(claim), Ok(body)) => {
                let ((path, stat), standing) = <((String, Stat), Standing)>::from_bytes(body)?;
                self.claims.created(*claim, Znode::new(path, &stat), &mut self.calls);
                self.claims.set_standing(*claim, standing);
            }
            (Effect::WatchTurn(node), Ok(body)) => {
                if let Some(claim) = self.claims.find_znode(node) {
                    self.claims.set_standing(claim, Standing::from_bytes(body)?);
                }
            }
            (Effect::Swap(claim), Ok(body)) => {
                self.claims.end_swap(*claim, node_created_by(body)?, &mut self.calls);
            }
            (Effect::Swap(claim), Err(_)) => self.claims.end_swap(*claim, None, &mut self.calls),
            (Effect::Release, Ok(body)) => {
                // Nobody may be waiting for this answer, so the log is the only place to report it.
                let reply = MultiReply::from_bytes(body)?;
                if let MultiReply::Aborted { failed: DELETE_STEP, code, .. } = reply {
                    tracing::warn!(
                        "a lock stays taken until its session ends, as its node cannot be deleted: \
                         {code}"
                    );
                }
            }
            // Any other failed call has changed nothing, and its caller deals with the error.
            (_, Err(_)) | (Effect::None | Effect::Guarded(_) | Effect::Close, Ok(_)) => {}
        }
        Ok(())
    }

    fn deliver_event(&mut self, Notification { kind, path, .. }: &Notification<'_>) {
        match kind {
            EventKind::Turn => self.deliver_standing(path, Standing::HasTurn),
            EventKind::Evicted => self.deliver_standing(path, Standing::Gone),
            EventKind::Created => self.watches.fire(Change::Created, path),
            EventKind::Deleted => self.watches.fire(Change::Deleted, path),
            EventKind::DataChanged => self.watches.fire(Change::DataChanged, path),
            EventKind::ChildrenChanged => self.watches.fire(Change::ChildrenChanged, path),
        }
    }

    fn deliver_standing(&mut self, path: &str, standing: Standing) {
        if let Some(claim) = self.claims.find(path) {
            self.claims.set_standing(claim, standing);
        }
    }
}

/// The znode that a multi created, or `None` if the multi was aborted.
fn node_created_by(reply: &[u8]) -> Result<Option<Znode>, Malformed> {
    if let MultiReply::Committed(results) = MultiReply::from_bytes(reply)? {
        for result in results {
            if let Written::CreatedWithStat(path, stat) = result {
                return Ok(Some(Znode::new(path.into_owned(), &stat)));
            }
        }
    }
    Ok(None)
}
