//! Counts of replies and events, and how long the replies took, cheap enough to keep for every one.

use std::net::SocketAddr;
use std::time::Duration;

use paddock_platform::Moment;
use paddock_proto::{OpCode, Xid, Zxid};

/// What one outbox holds. Arrival times are kept in such a way that one reading of the clock, when
/// the outbox is released, gives the latency of all its replies.
#[derive(Default)]
pub struct Tally {
    events: u64,
    replies: u32,
    last_xid: Xid,
    last_zxid: Zxid,
    /// When the request of the first reply arrived.
    first_arrival: Moment,
    /// The latest arrival among the requests.
    latest_arrival: Moment,
    /// The sum, over the replies, of how long after `first_arrival` each request arrived.
    arrived_later: Duration,
}

impl Tally {
    pub fn count_event(&mut self) {
        self.events += 1;
    }

    pub fn count_reply(&mut self, xid: Xid, zxid: Zxid, arrived: Moment) {
        if self.replies == 0 {
            self.first_arrival = arrived;
            self.latest_arrival = arrived;
        } else if arrived != self.first_arrival {
            self.latest_arrival = self.latest_arrival.max(arrived);
            self.arrived_later += arrived.since(self.first_arrival);
        }
        self.replies += 1;
        self.last_xid = xid;
        self.last_zxid = zxid;
    }
}

/// What has been sent to one connection, or to all of a member's.
#[derive(Clone, Default)]
pub struct Traffic {
    pub events: u64,
    pub replies: u64,
    pub total_latency: Duration,
    least_latency: Option<Duration>,
    most_latency: Duration,
    pub last_reply: LastReply,
}

#[derive(Clone, Copy, Default)]
pub struct LastReply {
    pub xid: Xid,
    pub zxid: Zxid,
    pub sent: Moment,
    pub latency: Duration,
}

/// The latency of replies, in milliseconds.
pub struct LatencyMs {
    pub least: u128,
    pub mean: f64,
    pub most: u128,
}

impl Traffic {
    pub fn packets_sent(&self) -> u64 {
        self.replies + self.events
    }

    pub fn latency_ms(&self) -> LatencyMs {
        LatencyMs {
            least: self.least_latency.unwrap_or_default().as_millis(),
            mean: self.total_latency.as_secs_f64() * 1000.0 / self.replies.max(1) as f64,
            most: self.most_latency.as_millis(),
        }
    }

    /// Adds the counts and latencies of another, but not its last reply.
    pub fn merge(&mut self, other: &Self) {
        self.events += other.events;
        self.replies += other.replies;
        self.total_latency += other.total_latency;
        self.least_latency = self.least_latency.into_iter().chain(other.least_latency).min();
        self.most_latency = self.most_latency.max(other.most_latency);
    }

    /// Counts an outbox that is released `now`.
    pub fn add(&mut self, released: &Tally, now: Moment) {
        self.events += released.events;
        if released.replies == 0 {
            return;
        }
        let least = now.since(released.latest_arrival);
        let most = now.since(released.first_arrival);
        self.replies += u64::from(released.replies);
        self.total_latency += (most * released.replies).saturating_sub(released.arrived_later);
        self.least_latency = Some(least.min(self.least_latency.unwrap_or(Duration::MAX)));
        self.most_latency = self.most_latency.max(most);
        self.last_reply = LastReply {
            xid: released.last_xid,
            zxid: released.last_zxid,
            sent: now,
            latency: least,
        };
    }
}

/// What is kept about one connection only so that operators can see it.
#[derive(Clone, Default)]
pub struct Usage {
    /// The client's address. `None` until the handshake is over.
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
