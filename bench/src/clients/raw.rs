//! ZooKeeper's protocol, through the test kit's [`RawClient`]. Paddock and ZooKeeper get the same
//! bytes.
//!
//! Requests are encoded before a measurement begins, and a batch of them costs one write, one read
//! and one look at the clock.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::BytesMut;
use futures_util::{StreamExt, TryStreamExt, stream};
use paddock_platform::{Network, SystemNetwork};
use paddock_proto::request::Write;
use paddock_proto::{ConnectRequest, ConnectResponse, Encode, ErrorCode, OpCode, Xid};
use paddock_testkit::{Encoded, RawClient};

use crate::meter::{Meter, run_all};

/// The longest timeout that ZooKeeper's sample settings allow. The client pings only when
/// it is told to.
pub const SESSION_TIMEOUT: Duration = Duration::from_secs(40);

/// More connection attempts at once could overflow the backlog of a server's listening socket.
const CONCURRENT_CONNECTS: usize = 32;

/// How many requests [`Connection::call_all`] keeps in flight.
const BULK_DEPTH: usize = 1000;

/// A reply's body, or the server's error.
pub type Reply = Result<BytesMut, ErrorCode>;

/// One session. It checks that replies come in the order of their requests.
pub struct Connection {
    client: RawClient,
    last_answered: Xid,
    /// The number of watch events that have arrived and have not been waited for yet.
    unclaimed_events: usize,
}

impl Connection {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        Self::open_with(address, SESSION_TIMEOUT).await
    }

    async fn open_with(address: SocketAddr, session_timeout: Duration) -> Result<Self> {
        let timeout_ms = session_timeout.as_millis().try_into()?;
        Self::connect(address, &ConnectRequest { timeout_ms, ..ConnectRequest::default() }).await
    }

    /// Returns `None` if the session has expired.
    pub async fn resume(address: SocketAddr, session: &ConnectResponse) -> Result<Option<Self>> {
        let ConnectResponse { timeout_ms, session, password, .. } = *session;
        let request = ConnectRequest { timeout_ms, session, password, ..ConnectRequest::default() };
        let connection = Self::connect(address, &request).await?;
        Ok((connection.session().timeout_ms > 0).then_some(connection))
    }

    async fn connect(address: SocketAddr, request: &ConnectRequest) -> Result<Self> {
        let stream = SystemNetwork.connect(address).await?;
        let client = RawClient::handshake(stream, request).await?;
        Ok(Self { client, last_answered: Xid(0), unclaimed_events: 0 })
    }

    pub fn session(&self) -> &ConnectResponse {
        &self.client.session
    }

    /// Opens `count` connections, spread evenly over the addresses.
    pub async fn open_many(addresses: &[SocketAddr], count: usize) -> Result<Vec<Self>> {
        Self::open_many_with(addresses, count, SESSION_TIMEOUT).await
    }

    pub async fn open_many_with(
        addresses: &[SocketAddr],
        count: usize,
        session_timeout: Duration,
    ) -> Result<Vec<Self>> {
        stream::iter(addresses.iter().cycle().take(count))
            .map(|address| Self::open_with(*address, session_timeout))
            .buffered(CONCURRENT_CONNECTS)
            .try_collect()
            .await
    }

    pub async fn close(mut self) -> Result<()> {
        // ZooKeeper sometimes hangs up before it has sent this reply, so only an error code is a
        // failure.
        if let Ok(reply) = self.try_call(Write::CloseSession(())).await {
            reply?;
        }
        Ok(())
    }

    pub async fn close_all(connections: Vec<Self>) -> Result<()> {
        run_all(connections.into_iter().map(Self::close)).await
    }

    /// Sends one request and waits for its reply, which may be an error code.
    pub async fn try_call(&mut self, request: impl Encode) -> Result<Reply> {
        self.client.queue(request);
        loop {
            if let Some(reply) = self.buffered_reply()? {
                return Ok(reply);
            }
            self.flush_and_read().await?;
        }
    }

    /// Sends one request, which must succeed, and returns the body of its reply.
    pub async fn call(&mut self, request: impl Encode) -> Result<BytesMut> {
        Ok(self.try_call(request).await??)
    }

    /// Sends each of the encoded requests once, many at a time. All must succeed.
    pub async fn call_all(&mut self, requests: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<()> {
        let mut requests = requests.into_iter();
        loop {
            while self.client.unanswered() < BULK_DEPTH
                && let Some(request) = requests.next()
            {
                self.client.queue(Encoded(request.as_ref()));
            }
            if self.client.unanswered() == 0 {
                return Ok(());
            }
            self.flush_and_read().await?;
            while let Some(reply) = self.buffered_reply()? {
                reply?;
            }
        }
    }

    /// Sends the encoded requests in one write, and reads nothing.
    pub async fn send_all(&mut self, requests: &[Vec<u8>]) -> Result<()> {
        for request in requests {
            self.client.queue(Encoded(request));
        }
        Ok(self.client.flush().await?)
    }

    /// Waits until all requests have been answered. All must succeed.
    pub async fn wait_for_replies(&mut self) -> Result<()> {
        self.call_all(std::iter::empty::<&[u8]>()).await
    }

    /// No request may be in flight, and no watch may be set.
    pub async fn ping(&mut self) -> Result<()> {
        self.client.queue_with_xid(Xid::PING, OpCode::PING);
        self.client.receive().await?.into_result()?;
        Ok(())
    }

    /// Waits for one watch event. No request may be in flight.
    pub async fn wait_for_event(&mut self) -> Result<()> {
        loop {
            ensure!(self.buffered_reply()?.is_none(), "got a reply to no request");
            if self.unclaimed_events > 0 {
                self.unclaimed_events -= 1;
                return Ok(());
            }
            self.flush_and_read().await?;
        }
    }

    /// Keeps `depth` requests in flight until the meter's time is up, cycling through the encoded
    /// `requests`.
    pub async fn pipeline(
        &mut self,
        requests: &[Vec<u8>],
        depth: usize,
        meter: &Meter,
    ) -> Result<()> {
        let mut requests = requests.iter().cycle();
        // The times at which the requests in flight were sent, oldest first.
        let mut sent_at = VecDeque::with_capacity(depth);
        for request in requests.by_ref().take(depth) {
            self.client.queue(Encoded(request));
            sent_at.push_back(Instant::now());
        }
        while !sent_at.is_empty() {
            self.flush_and_read().await?;
            let now = Instant::now();
            while let Some(began) = sent_at.front().copied()
                && let Some(reply) = self.buffered_reply()?
            {
                reply?;
                sent_at.pop_front();
                if meter.record(began, now) {
                    self.client.queue(Encoded(requests.next().expect("a cycle has no end")));
                    sent_at.push_back(now);
                }
            }
        }
        Ok(())
    }

    async fn flush_and_read(&mut self) -> Result<()> {
        self.client.flush().await?;
        Ok(self.client.read_more().await?)
    }

    /// The next reply, if it has been read already. Watch events ahead of it are counted.
    fn buffered_reply(&mut self) -> Result<Option<Reply>> {
        while let Some(frame) = self.client.buffered_frame()? {
            if frame.is_event() {
                self.unclaimed_events += 1;
                continue;
            }
            let xid = frame.header.xid;
            let expected = Xid(self.last_answered.0 + 1);
            ensure!(xid == expected, "got the reply to {xid:?} in place of {expected:?}");
            self.last_answered = xid;
            return Ok(Some(frame.into_result()));
        }
        Ok(None)
    }
}
