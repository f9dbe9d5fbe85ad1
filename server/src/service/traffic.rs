//! Counts of requests and how long they took, cheap enough to keep for every one.

use std::net::SocketAddr;
use std::time::Duration;

use paddock_platform::Moment;
use paddock_proto::{OpCode, Xid, Zxid};

/// What one outbox holds. Latency is worked out when it is released, with one look at the clock.
#[derive(Default)]
pub struct Tally {
    events: u64,
    replies: u32,
    last_reply: (Xid, Zxid),
    first_and_last_asked: Option<(Moment, Moment)>,
    /// The sum, over the replies, of how long after the first each was asked for.
    asked_later: Duration,
}

impl Tally {
    pub fn count_event(&mut self) {
        self.events += 1;
    }

    pub fn count_reply(&mut self, xid: Xid, zxid: Zxid, asked: Moment) {
        self.last_reply = (xid, zxid);
        let (first, last) = self.first_and_last_asked.get_or_insert((asked, asked));
        self.replies += 1;
        if asked != *first {
            *last = asked.max(*last);
            self.asked_later += asked.since(*first);
        }
    }
}

#[derive(Clone, Default)]
pub struct Traffic {
    pub events: u64,
    pub replies: u64,
    pub shortest: Option<Duration>,
    pub longest: Duration,
    pub total: Duration,
    pub last: LastReply,
}

#[derive(Clone, Copy, Default)]
pub struct LastReply {
    pub xid: Xid,
    pub zxid: Zxid,
    pub sent: Moment,
    pub latency: Duration,
}

/// What is reported about one connection.
#[derive(Clone, Default)]
pub struct Usage {
    /// `None` until the handshake is over.
    pub peer: Option<SocketAddr>,
    pub since_unix_ms: i64,
    pub last_opcode: OpCode,
    pub traffic: Traffic,
}

impl Usage {
    pub fn new(peer: SocketAddr, since_unix_ms: i64) -> Self {
        Self { peer: Some(peer), since_unix_ms, ..Self::default() }
    }
}

impl Traffic {
    pub fn packets_sent(&self) -> u64 {
        self.replies + self.events
    }

    /// The least, mean and greatest latency.
    pub fn latency_ms(&self) -> (u128, f64, u128) {
        let mean = self.total.as_secs_f64() * 1000.0 / self.replies.max(1) as f64;
        (self.shortest.unwrap_or_default().as_millis(), mean, self.longest.as_millis())
    }

    pub fn add(&mut self, sent: &Tally, now: Moment) {
        self.events += sent.events;
        let Some((first, last)) = sent.first_and_last_asked else { return };
        let (xid, zxid) = sent.last_reply;
        self.last = LastReply { xid, zxid, sent: now, latency: now.since(last) };
        self.replies += u64::from(sent.replies);
        self.shortest = Some(now.since(last).min(self.shortest.unwrap_or(Duration::MAX)));
        self.longest = self.longest.max(now.since(first));
        self.total += (now.since(first) * sent.replies).saturating_sub(sent.asked_later);
    }
}
