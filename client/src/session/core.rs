//! The session's state, and what each reply, reconnect and tick of the clock does to it.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Buf, Bytes};
use paddock_platform::{Bug, Moment};
use paddock_proto::reply::{MultiReply, ReplyHeader, Standing, Written};
use paddock_proto::request::{Credential, Owned, Read, SelectWatches};
use paddock_proto::{
    Decode, Encode, ErrorCode, EventKind, Malformed, Notification, OpCode, Stat, Xid, Zxid, wire,
};
use tokio::sync::broadcast;

use super::calls::{Calls, Effect, Pending, Request};
use super::claims::{ClaimId, Claims, Phase};
use super::dialer::{Grant, Link};
use super::watches::{Arming, Watches};
use super::{Answer, ConnectionState, LossReason, SessionEvent, SessionEvents, WatchKey, events};
use crate::{Change, Error, Outcome};

/// The session lasts a whole timeout from when a confirmed ping was sent. Locks count as lost this
/// much earlier, which leaves the holder time to stop and covers clocks that drift.
fn margin(timeout: Duration) -> Duration {
    timeout / 5
}

/// Counts a client's sessions. It rises as soon as one expires, before the next has an id.
pub type Generation = u64;

pub struct Core {
    pub generation: Generation,
    pub grant: Grant,
    pub state: ConnectionState,
    pub calls: Calls,
    pub watches: Watches,
    pub claims: Claims,
    /// The newest state that a reply has shown. Every event up to it has been delivered.
    pub last_zxid: Zxid,
    /// Once the client is closing, when it stops trying.
    pub give_up_at: Option<Moment>,
    events: Option<broadcast::Sender<SessionEvent>>,
}

/// What a frame from the server was.
#[derive(PartialEq, Eq)]
pub enum Received {
    Reply,
    Event,
    Pong,
    Closed,
}

impl Core {
    pub fn new(link: &Link, now: Moment) -> Self {
        let mut core = Self {
            generation: 0,
            grant: link.grant,
            state: ConnectionState::Connected(link.stream.peer),
            calls: Calls::default(),
            watches: Watches::default(),
            claims: Claims::default(),
            last_zxid: Zxid(0),
            give_up_at: None,
            events: Some(broadcast::Sender::new(events::BACKLOG)),
        };
        core.see_time(now);
        core.confirm_alive(link.asked_at);
        core
    }

    pub fn subscribe(&self) -> SessionEvents {
        SessionEvents(self.events.as_ref().map(broadcast::Sender::subscribe))
    }

    pub fn report(&self, event: SessionEvent) {
        self.events.as_ref().map(|events| events.send(event));
    }

    pub fn is_paddock(&self) -> bool {
        self.grant.cluster.is_some()
    }

    pub fn check_open(&self, pinned_to: Option<Generation>) -> Result<(), Error> {
        let is_open = self.give_up_at.is_none() && self.state != ConnectionState::Closed;
        let is_current = pinned_to.is_none_or(|generation| generation == self.generation);
        if is_open && is_current { Ok(()) } else { Err(Error::SessionEnded(Outcome::NoEffect)) }
    }

    pub fn see_time(&mut self, now: Moment) {
        self.claims.see_time(now, margin(self.grant.timeout), &mut self.calls);
    }

    /// The cluster has confirmed a sign of life that was sent at `sent_at`.
    pub fn confirm_alive(&mut self, sent_at: Moment) {
        self.claims.extend_lease(sent_at + (self.grant.timeout - margin(self.grant.timeout)));
    }

    /// Ends the lease now. A later confirmation begins a new one.
    pub fn give_up_lease(&mut self, now: Moment) {
        self.claims.shorten_lease(now);
        self.see_time(now);
    }

    pub fn release(&mut self, claim: ClaimId) -> Option<Pending> {
        self.claims.release(claim, &mut self.calls)
    }

    pub fn unwatch(&mut self, key: &WatchKey) {
        if self.watches.remove(key) && matches!(self.state, ConnectionState::Connected(_)) {
            let watches = SelectWatches { path: Cow::from(&*key.path), watch_type: key.watch_type };
            self.calls.insist(Request::transient(&Read::RemoveWatches(watches)), Effect::None);
        }
    }

    pub fn begin_close(&mut self, now: Moment) {
        if self.check_open(None).is_ok() {
            self.claims.lose_all(LossReason::Closed);
            self.calls.insist(Request::close(), Effect::Close);
            self.give_up_at = Some(now + self.grant.timeout);
        }
    }

    pub fn reconnected(&mut self, grant: Grant, server: SocketAddr) {
        self.report(if grant.session == self.grant.session {
            SessionEvent::Reconnected(server)
        } else {
            SessionEvent::NewSession(grant.session)
        });
        if grant.cluster != self.grant.cluster {
            self.last_zxid = Zxid(0);
        }
        (self.grant, self.state) = (grant, ConnectionState::Connected(server));
    }

    /// Appends what a new connection needs before any call: credentials and watches.
    pub fn open_connection(&mut self, credentials: &[String], out: &mut Vec<u8>) {
        for secret in credentials {
            let credential =
                Credential { kind: 0, scheme: "digest".into(), secret: Some(secret.as_bytes()) };
            wire::put_frame(out, |out| ((Xid::AUTH, OpCode::AUTH), credential).encode(out));
        }
        for watches in self
            .watches
            .restore(self.last_zxid)
            .into_iter()
            .filter(|_| !Bug::WatchesNotRestored.is_planted())
        {
            wire::put_frame(out, |out| (Xid::SET_WATCHES, watches).encode(out));
        }
        self.claims.restore(&mut self.calls);
    }

    /// Appends the frames that can be sent now.
    pub fn send(&mut self, out: &mut Vec<u8>) {
        let extensions = self.grant.extensions;
        self.calls.send(out, extensions, |claim| self.claims.phase(claim) == Some(Phase::Held));
    }

    pub fn disconnected(&mut self) {
        self.state = ConnectionState::Reconnecting;
        self.calls.disconnected(self.is_paddock());
        self.claims.forget_ungranted_turns();
        self.report(SessionEvent::Disconnected);
    }

    pub fn expired(&mut self) {
        self.generation += 1;
        self.end(LossReason::SessionExpired);
        self.report(SessionEvent::Expired(self.grant.session));
    }

    pub fn closed(&mut self) {
        self.end(LossReason::Closed);
        (self.state, self.events) = (ConnectionState::Closed, None);
    }

    fn end(&mut self, reason: LossReason) {
        self.claims.lose_all(reason);
        self.watches.clear();
        self.calls.session_ended();
    }

    /// An error means that the connection cannot be trusted any further.
    pub fn receive(&mut self, mut frame: Bytes) -> Result<Received, ErrorCode> {
        let mut body = &frame[..];
        let header = ReplyHeader::decode(&mut body)?;
        let result = ErrorCode::check(header.code);
        match (header.xid, result) {
            (Xid::NOTIFICATION, _) => return Ok(self.notify(Notification::decode(&mut body)?)),
            (Xid::PING, _) => return result.map(|()| Received::Pong),
            (Xid::AUTH | Xid::SET_WATCHES, _) => return result.map(|()| Received::Reply),
            // Only ZooKeeper sends these. The next handshake tells what has become of the session.
            (_, Err(code @ (ErrorCode::SessionExpired | ErrorCode::SessionMoved))) => {
                return Err(code);
            }
            _ => {}
        }
        let call = self.calls.answered(header.xid)?;
        if header.zxid.0.cast_signed() > 0 {
            self.last_zxid = self.last_zxid.max(header.zxid);
        }
        frame.advance(frame.len() - body.len());
        let answer = result.map(|()| frame);
        let received =
            if let Effect::Close = call.effect { Received::Closed } else { Received::Reply };
        let applied = self.take_effect(&call.effect, &answer);
        call.finish(applied.map(|()| answer).map_err(Error::from));
        Ok(received)
    }

    fn take_effect(&mut self, effect: &Effect, answer: &Answer) -> Result<(), Malformed> {
        match (effect, answer) {
            (Effect::ArmWatch { key, .. }, Ok(_)) => self.watches.arm(key, Arming::Armed),
            (Effect::ArmWatch { key, watches_absence: true }, Err(ErrorCode::NoNode)) => {
                self.watches.arm(key, Arming::ArmedOnAbsence);
            }
            (Effect::Contend(claim), Ok(body)) => {
                let ((path, stat), standing): ((String, Stat), _) = Decode::from_bytes(body)?;
                self.claims.created(
                    *claim,
                    Owned { path: path.into(), czxid: stat.czxid },
                    &mut self.calls,
                );
                self.claims.set_standing(*claim, standing);
            }
            (Effect::WatchTurn(claim), Ok(body)) => {
                self.claims.set_standing(*claim, Standing::from_bytes(body)?)
            }
            (Effect::Swap(claim), answer) => {
                let new = match answer.as_deref().ok().map(MultiReply::from_bytes).transpose()? {
                    Some(MultiReply::Committed(results)) => {
                        results.into_iter().find_map(created_node)
                    }
                    _ => None,
                };
                self.claims.end_swap(*claim, new, &mut self.calls);
            }
            (Effect::Release, Ok(body)) => {
                if let MultiReply::Aborted { failed: 1, code, .. } = MultiReply::from_bytes(body)? {
                    tracing::warn!(
                        "a lock stays taken until its session ends, as its node cannot be deleted: {code}"
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn notify(&mut self, Notification { kind, path, .. }: Notification<'_>) -> Received {
        let mut stand =
            |standing| self.claims.at(&path).map(|claim| self.claims.set_standing(claim, standing));
        match kind {
            EventKind::Turn => _ = stand(Standing::HasTurn),
            EventKind::Evicted => _ = stand(Standing::Gone),
            EventKind::Created => self.watches.fire(Change::Created, &path),
            EventKind::Deleted => self.watches.fire(Change::Deleted, &path),
            EventKind::DataChanged => self.watches.fire(Change::DataChanged, &path),
            EventKind::ChildrenChanged => self.watches.fire(Change::ChildrenChanged, &path),
        }
        Received::Event
    }
}

fn created_node(written: Written<'_>) -> Option<Owned<'static>> {
    let Written::CreatedWithStat(path, stat) = written else { return None };
    Some(Owned { path: path.into_owned().into(), czxid: stat.czxid })
}
