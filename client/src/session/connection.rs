//! One connection after its handshake: it carries the core's frames both ways, and pings the
//! server.

use std::io::{self, Cursor};
use std::net::SocketAddr;
use std::pin::pin;

use bytes::{Buf, BytesMut};
use paddock_platform::{Moment, Stream, rare_branch, send_some};
use paddock_proto::{ClusterId, Encode, OpCode, Xid, wire};
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep};
use tokio_util::codec::Decoder;

use super::core::Received;
use super::handle::Session;
use super::settings::Negotiated;

/// Pings go out this often in each session timeout. A busy connection needs them too, since no
/// other reply extends the lease.
const PINGS_PER_TIMEOUT: u32 = 8;

/// The client gives up a server that has not replied for this many ping intervals after a ping.
/// That is three eighths of the timeout after the last confirmed ping, which leaves more than two
/// fifths of the timeout to reach another server before the lease lapses.
const MAX_SILENT_INTERVALS: u32 = 2;

/// The input buffer grows by this much when less than a quarter of it is free.
const READ_BYTES: usize = 32 << 10;

const MAX_REPLY_BYTES: usize = 512 << 20;

/// A connection whose handshake has been answered.
pub struct Connection {
    pub stream: Stream,
    /// The bytes that came after the handshake's response.
    pub input: BytesMut,
    pub negotiated: Negotiated,
    /// When the handshake was sent, which is when its lease starts.
    pub handshake_sent_at: Moment,
    /// The clusters that the server's cluster was restored or imported from.
    pub predecessors: Vec<ClusterId>,
}

impl Connection {
    pub fn server(&self) -> SocketAddr {
        self.stream.peer
    }

    /// Carries the session until its close is answered, or until the connection fails.
    pub async fn run(self, session: &Session, mut on_pong: impl FnMut()) -> io::Result<()> {
        let Self { mut stream, mut input, negotiated, .. } = self;
        let mut frames = wire::frames(MAX_REPLY_BYTES);
        let mut output = Cursor::new(Vec::new());
        let has_queued = {
            let mut core = session.lock();
            core.open_connection(&session.settings.credentials, output.get_mut());
            core.calls.has_queued.clone()
        };
        let ping_interval = negotiated.timeout / PINGS_PER_TIMEOUT;
        let mut ping_timer = pin!(sleep(ping_interval));
        let mut ping = PingState::default();
        // Several calls are under way at once, so more are likely to follow.
        let mut is_busy = false;

        loop {
            rare_branch!(Reconnect => return Err(io::ErrorKind::ConnectionAborted.into()));
            if !output.has_remaining() {
                output.get_mut().clear();
                output.set_position(0);
                // The clock comes first, so that no guarded write is sent under a lease that has
                // lapsed.
                let mut core = session.lock_and_read_clock();
                core.send(output.get_mut());
                is_busy |= core.calls.has_unanswered();
            }
            if input.capacity() - input.len() < READ_BYTES / 4 {
                input.reserve(READ_BYTES);
            }
            tokio::select! {
                biased;
                written = send_some(&mut stream.writer, &mut output), if output.has_remaining() => {
                    written?;
                }
                () = &mut ping_timer => {
                    ping_timer.as_mut().reset(Instant::now() + ping_interval);
                    ping.tick(session.settings.platform.clock.now(), output.get_mut())?;
                }
                read = stream.reader.read_buf(&mut input) => {
                    if read? == 0 {
                        return Err(io::ErrorKind::UnexpectedEof.into());
                    }
                    // The clock comes first, so that a late pong cannot hide a lapse of the lease.
                    let mut core = session.lock_and_read_clock();
                    let mut replies = 0;
                    while let Some(frame) = frames.decode(&mut input)? {
                        match core.receive(frame.freeze()).map_err(io::Error::other)? {
                            Received::Closed => return Ok(()),
                            // A server that sends events may still be unable to answer requests.
                            Received::Event => {}
                            Received::Reply => {
                                replies += 1;
                                ping.heard_reply();
                            }
                            Received::Pong => {
                                if let Some(sent_at) = ping.answered() {
                                    core.extend_lease(sent_at);
                                }
                                on_pong();
                            }
                        }
                    }
                    if !input.is_empty() {
                        // Part of a long reply has come, and the pong may be behind it.
                        ping.heard_reply();
                    }
                    is_busy = replies > 1;
                }
                () = has_queued.notified(), if !output.has_remaining() => {
                    if is_busy {
                        // Let the other callers queue their calls, to share one write to the
                        // socket.
                        tokio::task::yield_now().await;
                    }
                }
            }
        }
    }
}

/// One connection's pings. Only one ping is out at a time, so a pong always tells when its ping was
/// sent.
#[derive(Default)]
struct PingState {
    /// When the unanswered ping was sent, if there is one.
    sent_at: Option<Moment>,
    /// How many intervals have ended with that ping unanswered, since the server last replied.
    silent_intervals: u32,
}

impl PingState {
    /// Ends an interval, and appends a ping unless one is out. Fails if the server is to be given
    /// up.
    fn tick(&mut self, now: Moment, out: &mut Vec<u8>) -> io::Result<()> {
        if self.sent_at.is_none() {
            self.sent_at = Some(now);
            wire::put_frame(out, |out| (Xid::PING, OpCode::PING).encode(out));
            return Ok(());
        }
        self.silent_intervals += 1;
        if self.silent_intervals >= MAX_SILENT_INTERVALS {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "it does not answer pings"));
        }
        Ok(())
    }

    fn heard_reply(&mut self) {
        self.silent_intervals = 0;
    }

    /// Takes in a pong. Returns when its ping was sent, or `None` if the server sent it unasked.
    fn answered(&mut self) -> Option<Moment> {
        self.heard_reply();
        self.sent_at.take()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment::default() + Duration::from_secs(seconds)
    }

    #[test]
    fn a_late_pong_counts_from_when_its_ping_was_sent() {
        let mut ping = PingState::default();
        ping.tick(at(1), &mut Vec::new()).unwrap();

        let mut out = Vec::new();
        ping.tick(at(2), &mut out).unwrap();
        assert!(out.is_empty(), "only one ping is out at a time");
        assert_eq!(ping.answered(), Some(at(1)));
        assert_eq!(ping.answered(), None);
    }

    #[test]
    fn a_server_is_given_up_after_two_intervals_without_any_reply() {
        let mut ping = PingState::default();
        let mut out = Vec::new();
        ping.tick(at(1), &mut out).unwrap();
        ping.tick(at(2), &mut out).unwrap();
        ping.heard_reply();
        ping.tick(at(3), &mut out).unwrap();
        assert!(ping.tick(at(4), &mut out).is_err());
    }
}
