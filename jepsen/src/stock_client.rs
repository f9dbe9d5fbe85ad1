//! A client that behaves as ZooKeeper's own do. It uses no extensions, reads locally, and never
//! sends a write twice. After a lost connection it resumes its session at a random member, to which
//! it shows the last zxid that it saw.

use std::io;
use std::time::Duration;

use paddock_proto::{ConnectRequest, ConnectResponse, SessionId, Xid, Zxid};
use paddock_testkit::{Encoded, Frame, RawClient};
use tokio::time::timeout;

use crate::process::Process;

#[derive(Default)]
pub struct StockClient {
    /// The last handshake's response. The default asks for a new session.
    session: ConnectResponse,
    last_zxid: Zxid,
    connection: Option<RawClient>,
}

#[derive(Debug, strum::Display)]
pub enum Failure {
    /// Nothing was sent.
    NotConnected,
    /// The server says that the session is over. The next [`StockClient::connect`] opens another.
    Expired,
    /// Any of the requests may have taken effect.
    ConnectionLost,
}

impl StockClient {
    pub fn session(&self) -> SessionId {
        self.session.session
    }

    /// The timeout that the server last granted. A resume may have lengthened it.
    pub fn session_timeout(&self) -> Duration {
        Duration::from_millis(self.session.timeout_ms as u64)
    }

    /// Tries one member, unless there is a connection already.
    pub async fn connect(&mut self, process: &Process) -> Result<(), Failure> {
        if self.connection.is_some() {
            return Ok(());
        }
        let is_resume = self.session.timeout_ms > 0;
        let wanted = if is_resume && process.world.resumes_change_timeout {
            process.random_session_timeout()
        } else {
            process.session_timeout
        };
        let handshake = self.handshake(process, wanted);
        let Ok(Ok(connection)) = timeout(connect_timeout(process, wanted), handshake).await else {
            return Err(Failure::NotConnected);
        };
        if connection.session.timeout_ms <= 0 {
            self.session = ConnectResponse::default();
            return Err(Failure::Expired);
        }
        self.session = connection.session.clone();
        self.connection = Some(connection);
        Ok(())
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    /// Drops the connection, so that the next [`StockClient::connect`] resumes the session.
    pub fn disconnect(&mut self) {
        self.connection = None;
    }

    /// Sends encoded requests together, with xids from 1. Returns every frame that arrives up to
    /// the last request's reply.
    pub async fn call(&mut self, requests: &[Vec<u8>]) -> Result<Vec<Frame>, Failure> {
        let mut connection = self.connection.take().ok_or(Failure::NotConnected)?;
        let patience = read_timeout(self.session_timeout());
        let exchange = self.exchange(&mut connection, requests);
        let Ok(Ok(frames)) = timeout(patience, exchange).await else {
            return Err(Failure::ConnectionLost);
        };
        self.connection = Some(connection);
        Ok(frames)
    }

    async fn handshake(&self, process: &Process, wanted: Duration) -> io::Result<RawClient> {
        let host = &process.hosts[process.random_index(process.hosts.len())];
        let stream = process.platform.network.dial(host).await?;
        let request = ConnectRequest {
            last_zxid_seen: self.last_zxid,
            timeout_ms: wanted.as_millis() as i32,
            session: self.session.session,
            password: self.session.password,
            ..ConnectRequest::default()
        };
        RawClient::handshake(stream, &request).await
    }

    async fn exchange(
        &mut self,
        connection: &mut RawClient,
        requests: &[Vec<u8>],
    ) -> io::Result<Vec<Frame>> {
        for (xid, request) in (1..).zip(requests) {
            connection.queue_with_xid(Xid(xid), Encoded(request));
        }
        let mut frames = Vec::new();
        while connection.unanswered() > 0 {
            let frame = connection.receive().await?;
            // Frames with special xids, such as events, do not advance a stock client's zxid.
            if frame.header.xid.0 > 0 && frame.header.zxid.0.cast_signed() > 0 {
                self.last_zxid = frame.header.zxid;
            }
            frames.push(frame);
        }
        Ok(frames)
    }
}

/// The Java client shares its timeout among the servers that it knows, which may be only one.
fn connect_timeout(process: &Process, session_timeout: Duration) -> Duration {
    if process.one_in(3) { session_timeout } else { session_timeout / 3 }
}

/// The Java client drops a connection that has been silent for this long.
fn read_timeout(session_timeout: Duration) -> Duration {
    session_timeout * 2 / 3
}
