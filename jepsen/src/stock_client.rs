//! A client that behaves as ZooKeeper's own do. It uses no extensions, reads locally, and never
//! sends a write twice. After a lost connection it resumes its session at a random member, to which
//! it shows the last zxid that it saw.

use std::io;
use std::time::Duration;

use paddock_proto::{ConnectRequest, ConnectResponse, SessionId, Xid, Zxid};
use paddock_testkit::{Encoded, Frame, RawClient};
use tokio::time::timeout;

use crate::process::Process;
use crate::timing::SESSION_TIMEOUT;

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

    /// Tries one member, unless there is a connection already.
    pub async fn connect(&mut self, process: &Process) -> Result<(), Failure> {
        if self.connection.is_some() {
            return Ok(());
        }
        let Ok(Ok(connection)) = timeout(connect_timeout(), self.handshake(process)).await else {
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

    /// Sends encoded requests together, with xids from 1. Returns every frame that arrives up to
    /// the last request's reply.
    pub async fn call(&mut self, requests: &[Vec<u8>]) -> Result<Vec<Frame>, Failure> {
        let mut connection = self.connection.take().ok_or(Failure::NotConnected)?;
        let exchange = self.exchange(&mut connection, requests);
        let Ok(Ok(frames)) = timeout(read_timeout(), exchange).await else {
            return Err(Failure::ConnectionLost);
        };
        self.connection = Some(connection);
        Ok(frames)
    }

    async fn handshake(&self, process: &Process) -> io::Result<RawClient> {
        let host = &process.hosts[process.random_index(process.hosts.len())];
        let stream = process.platform.network.dial(host).await?;
        let request = ConnectRequest {
            last_zxid_seen: self.last_zxid,
            timeout_ms: SESSION_TIMEOUT.as_millis() as i32,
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

/// The Java client gives each of three servers this long.
fn connect_timeout() -> Duration {
    SESSION_TIMEOUT / 3
}

/// The Java client drops a connection that has been silent for this long.
fn read_timeout() -> Duration {
    SESSION_TIMEOUT * 2 / 3
}
