//! The session's one task: it keeps a connection, pings over it, and watches the clock.

use std::io::{self, Cursor};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use paddock_platform::{Moment, send_some};
use paddock_proto::{ClusterId, Encode, OpCode, SessionId, Xid, wire};
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::codec::Decoder;

use super::core::Received;
use super::dialer::{Dialer, Grant, Link};
use super::{Session, SessionEvent};
use crate::{Error, Outcome};

/// Pings go out this often in each session timeout, busy or not, since only they extend the lease.
const PINGS_PER_TIMEOUT: u32 = 8;

/// A server that has said nothing for this many ping intervals after a ping is given up. That leaves
/// more than two fifths of the timeout to reach another before the lease lapses.
const SILENT_INTERVALS: u32 = 2;

/// Timers stop while the machine is suspended, so a wait for an alarm looks at the clock this often.
const LOOK_AT_CLOCK_EVERY: Duration = Duration::from_millis(250);

const READ_BYTES: usize = 32 << 10;
const MAX_REPLY_BYTES: usize = 512 << 20;

/// Dropping it ends the session for its handles, even if the runtime is what drops it.
pub struct Driver {
    session: Arc<Session>,
    result: Result<(), Error>,
}

impl Driver {
    pub fn new(session: Arc<Session>) -> Self {
        Self { session, result: Err(Error::Deadline(Outcome::Unknown)) }
    }

    pub async fn run(mut self, dialer: Dialer, link: Link) {
        let closed = tokio::select! {
            biased;
            () = self.watch_clock() => false,
            () = self.stay_connected(dialer, link) => true,
        };
        if closed {
            self.result = Ok(());
        }
    }

    /// Lets claims lapse on time. Returns when a close has taken too long.
    async fn watch_clock(&self) {
        let alarm_moved = self.session.lock().claims.alarm_moved.clone();
        loop {
            let wait = {
                let (core, now) = self.session.lock_now();
                if core.give_up_at.is_some_and(|at| at <= now) {
                    return;
                }
                let next = core.claims.next_alarm().into_iter().chain(core.give_up_at).min();
                next.map_or(LOOK_AT_CLOCK_EVERY, |at| at.since(now).min(LOOK_AT_CLOCK_EVERY))
            };
            timeout(wait, alarm_moved.notified()).await.ok();
        }
    }

    /// Returns once the session has been closed.
    async fn stay_connected(&self, mut dialer: Dialer, mut link: Link) {
        loop {
            let server = link.stream.peer;
            let Err(error) = self.converse(link, &mut dialer).await else { return };
            tracing::info!("lost the connection to {server}: {error}");
            self.session.lock().disconnected();
            let Some(next) = self.reconnect(&mut dialer, server).await else { return };
            link = next;
            let (mut core, _) = self.session.lock_now();
            core.reconnected(link.grant, link.stream.peer);
            core.confirm_alive(link.asked_at);
        }
    }

    /// Resumes the session, or replaces it if it has expired. Gives nothing if it was being closed.
    async fn reconnect(&self, dialer: &mut Dialer, last_server: SocketAddr) -> Option<Link> {
        let (mut wanted, last_zxid) = {
            let core = self.session.lock();
            (core.grant, core.last_zxid)
        };
        let (since, mut reported) = (self.now(), None);
        loop {
            let link = dialer.handshake(wanted, last_zxid).await;
            let (Grant { session, cluster, .. }, server) = (link.grant, link.stream.peer);
            let mut core = self.session.lock();
            if cluster != wanted.cluster {
                if reported.replace(cluster) != Some(cluster) {
                    tracing::warn!(
                        "{server} belongs to another cluster than this client's session"
                    );
                    core.report(SessionEvent::OtherCluster { server, cluster });
                }
                if server == last_server {
                    // The member has been replaced, by a cluster that may know nothing of this lease.
                    core.give_up_lease(self.now());
                }
                // Clients on two unrelated clusters would each hold the same lock.
                let own = wanted.cluster.unwrap_or(ClusterId::ZOOKEEPER);
                let may_follow =
                    link.predecessors.contains(&own) || self.session.settings.follows_any_cluster;
                // A copy that was restored elsewhere must not lure it from a cluster that still works.
                let is_own_gone = dialer.passes() >= 2 && self.now().since(since) >= wanted.timeout;
                if !(may_follow && is_own_gone) {
                    continue;
                }
            }
            if session != SessionId(0) && [SessionId(0), session].contains(&wanted.session) {
                return Some(link);
            }
            if core.give_up_at.is_some() {
                return None;
            }
            if wanted.session != SessionId(0) {
                tracing::warn!("session {} has expired; opening a new one", wanted.session);
                core.expired();
                wanted = Grant { session: SessionId(0), cluster, ..wanted };
            }
        }
    }

    /// Carries the session over one connection, until that fails or the session is closed.
    async fn converse(&self, link: Link, dialer: &mut Dialer) -> io::Result<()> {
        let Link { mut stream, mut input, grant, .. } = link;
        let mut frames = wire::frames(MAX_REPLY_BYTES);
        let mut output = Cursor::new(Vec::new());
        let wake = {
            let mut core = self.session.lock();
            core.open_connection(&self.session.settings.credentials, output.get_mut());
            core.calls.wake.clone()
        };
        let interval = grant.timeout / PINGS_PER_TIMEOUT;
        let mut tick = pin!(sleep(interval));
        let mut pulse = Pulse::default();
        let mut is_busy = false;
        loop {
            if !output.has_remaining() {
                output.get_mut().clear();
                output.set_position(0);
                let (mut core, _) = self.session.lock_now();
                core.send(output.get_mut());
                is_busy |= core.calls.has_unanswered();
            }
            if input.capacity() - input.len() < READ_BYTES / 4 {
                input.reserve(READ_BYTES);
            }
            tokio::select! {
                biased;
                written = send_some(&mut stream.writer, &mut output), if output.has_remaining() => written?,
                () = &mut tick => {
                    tick.as_mut().reset(Instant::now() + interval);
                    pulse.tick(self.now(), output.get_mut())?;
                }
                read = stream.reader.read_buf(&mut input) => {
                    if read? == 0 {
                        return Err(io::ErrorKind::UnexpectedEof.into());
                    }
                    let (mut core, _) = self.session.lock_now();
                    let mut replies = 0;
                    while let Some(frame) = frames.decode(&mut input)? {
                        match core.receive(frame.freeze()).map_err(io::Error::other)? {
                            Received::Closed => return Ok(()),
                            Received::Event => continue,
                            Received::Reply => replies += 1,
                            Received::Pong => {
                                pulse.ping_sent_at.take().inspect(|sent| core.confirm_alive(*sent));
                                dialer.reset_backoff();
                            }
                        }
                        pulse.silent_intervals = 0;
                    }
                    if !input.is_empty() {
                        // A long reply is on its way.
                        pulse.silent_intervals = 0;
                    }
                    is_busy = replies > 1;
                }
                () = wake.notified(), if !output.has_remaining() => {
                    if is_busy {
                        // Other callers are about to add calls, which can share one write.
                        tokio::task::yield_now().await;
                    }
                }
            }
        }
    }

    fn now(&self) -> Moment {
        self.session.settings.platform.clock.now()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.session.lock().closed();
        self.session.closed.set(self.result.clone()).ok();
    }
}

/// One connection's pings. Only one is out at a time.
#[derive(Default)]
struct Pulse {
    ping_sent_at: Option<Moment>,
    silent_intervals: u32,
}

impl Pulse {
    fn tick(&mut self, now: Moment, out: &mut Vec<u8>) -> io::Result<()> {
        if self.ping_sent_at.is_none() {
            self.ping_sent_at = Some(now);
            wire::put_frame(out, |out| (Xid::PING, OpCode::PING).encode(out));
            return Ok(());
        }
        self.silent_intervals += 1;
        if self.silent_intervals < SILENT_INTERVALS {
            return Ok(());
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, "it does not answer pings"))
    }
}
