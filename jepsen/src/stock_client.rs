//! A client that behaves as ZooKeeper's own do: no extensions, local reads, and no repeated write.

use std::io;

use futures_util::StreamExt;
use paddock_platform::{Reader, Writer};
use paddock_proto::reply::ReplyHeader;
use paddock_proto::{ConnectRequest, ConnectResponse, Decode, Encode, SessionId, Xid, Zxid, wire};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use crate::process::{Process, SESSION_TIMEOUT};

type Connection = (FramedRead<Reader, LengthDelimitedCodec>, Writer);

#[derive(Default)]
pub struct StockClient {
    session: ConnectResponse,
    last_zxid: Zxid,
    connection: Option<Connection>,
}

#[derive(Debug, strum::Display)]
pub enum Failure {
    /// Nothing was sent.
    NotConnected,
    /// The server says that the session is over. The next call opens another.
    Expired,
    /// Any of the requests may have taken effect.
    ConnectionLost,
}

/// A reply or a watch event.
pub struct Frame {
    pub header: ReplyHeader,
    pub body: Vec<u8>,
}

impl StockClient {
    pub fn session(&self) -> SessionId {
        self.session.session
    }

    /// Tries one server, unless there is a connection already.
    pub async fn connect(&mut self, process: &Process) -> Result<(), Failure> {
        if self.connection.is_none() {
            let attempt = timeout(SESSION_TIMEOUT / 3, self.handshake(process)).await;
            let (connection, response) =
                attempt.ok().and_then(Result::ok).ok_or(Failure::NotConnected)?;
            if response.timeout_ms <= 0 {
                self.session = ConnectResponse::default();
                return Err(Failure::Expired);
            }
            (self.connection, self.session) = (Some(connection), response);
        }
        Ok(())
    }

    /// Sends requests together, and returns all that arrives up to the last one's reply.
    pub async fn call(&mut self, requests: &[Vec<u8>]) -> Result<Vec<Frame>, Failure> {
        let mut connection = self.connection.take().ok_or(Failure::NotConnected)?;
        let exchange =
            timeout(SESSION_TIMEOUT * 2 / 3, self.exchange(&mut connection, requests)).await;
        let frames = exchange.ok().and_then(Result::ok).ok_or(Failure::ConnectionLost)?;
        self.connection = Some(connection);
        Ok(frames)
    }

    async fn handshake(&self, process: &Process) -> io::Result<(Connection, ConnectResponse)> {
        let host = &process.hosts[process.below(process.hosts.len() as u64) as usize];
        let mut stream = process.platform.network.dial(host).await?;
        let request = ConnectRequest {
            last_zxid_seen: self.last_zxid,
            timeout_ms: SESSION_TIMEOUT.as_millis() as i32,
            session: self.session.session,
            password: self.session.password,
            ..ConnectRequest::default()
        };
        let mut frame = Vec::new();
        wire::put_frame(&mut frame, |out| request.encode(out));
        stream.writer.write_all(&frame).await?;
        let mut frames = FramedRead::new(stream.reader, wire::frames(1 << 20));
        let response = frames.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        Ok((
            (frames, stream.writer),
            ConnectResponse::from_bytes(&response).map_err(io::Error::other)?,
        ))
    }

    async fn exchange(
        &mut self,
        (reader, writer): &mut Connection,
        requests: &[Vec<u8>],
    ) -> io::Result<Vec<Frame>> {
        let (mut bytes, mut frames, mut replies) = (Vec::new(), Vec::new(), 0);
        for (xid, request) in (1..).zip(requests) {
            wire::put_frame(&mut bytes, |out| {
                out.extend(Xid(xid).to_bytes().iter().chain(request))
            });
        }
        writer.write_all(&bytes).await?;
        while replies < requests.len() {
            let frame = reader.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
            let mut body = &frame[..];
            let header = ReplyHeader::decode(&mut body).map_err(io::Error::other)?;
            replies += usize::from(header.xid != Xid::NOTIFICATION);
            if header.xid.0 > 0 && header.zxid.0.cast_signed() > 0 {
                self.last_zxid = header.zxid;
            }
            frames.push(Frame { header, body: body.to_vec() });
        }
        Ok(frames)
    }
}
