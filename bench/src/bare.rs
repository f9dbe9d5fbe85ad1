//! A bare socket client. It costs little and is the same for every server, so it measures them.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::BytesMut;
use paddock_proto::reply::ReplyHeader;
use paddock_proto::request::Write;
use paddock_proto::{ConnectRequest, Decode, Encode, ErrorCode, Xid, wire};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

use crate::measure::Meter;

const READ_BYTES: usize = 64 << 10;

pub struct Connection {
    socket: TcpStream,
    frames: LengthDelimitedCodec,
    input: BytesMut,
    output: Vec<u8>,
    last_xid: i32,
    sent_at: VecDeque<Instant>,
}

impl Connection {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let (input, output, sent_at) = Default::default();
        let mut connection =
            Self { socket, frames: wire::frames(16 << 20), input, output, last_xid: 0, sent_at };
        let request = ConnectRequest { timeout_ms: 30_000, ..ConnectRequest::default() };
        wire::put_frame(&mut connection.output, |out| request.encode(out));
        while connection.frames.decode(&mut connection.input)?.is_none() {
            connection.exchange().await?;
        }
        Ok(connection)
    }

    /// Sends one request, an opcode and its body, and waits for it to succeed.
    pub async fn call(&mut self, request: &[u8]) -> Result<()> {
        self.queue(request, Instant::now());
        while self.next_reply()?.is_none() {
            self.exchange().await?;
        }
        Ok(())
    }

    /// Keeps `depth` requests in flight until the meter's time is up, going round `requests`.
    pub async fn pipeline(
        &mut self,
        requests: &[Vec<u8>],
        depth: usize,
        meter: &Meter,
    ) -> Result<()> {
        let mut requests = requests.iter().cycle();
        requests.by_ref().take(depth).for_each(|request| self.queue(request, Instant::now()));
        while !self.sent_at.is_empty() {
            self.exchange().await?;
            let now = Instant::now();
            while let Some(sent_at) = self.next_reply()? {
                if meter.record(sent_at, now)
                    && let Some(request) = requests.next()
                {
                    self.queue(request, now);
                }
            }
        }
        Ok(())
    }

    pub async fn close(mut self) -> Result<()> {
        self.call(&Write::CloseSession(()).to_bytes()).await
    }

    fn queue(&mut self, request: &[u8], now: Instant) {
        self.last_xid += 1;
        self.sent_at.push_back(now);
        wire::put_frame(&mut self.output, |out| {
            self.last_xid.encode(out);
            out.extend_from_slice(request);
        });
    }

    /// Sends what is queued, and waits for more bytes.
    async fn exchange(&mut self) -> Result<()> {
        self.socket.write_all(&self.output).await?;
        self.output.clear();
        self.input.reserve(READ_BYTES);
        ensure!(
            self.socket.read_buf(&mut self.input).await? > 0,
            "the server closed the connection"
        );
        Ok(())
    }

    /// Checks the next reply, if it has come, and says when its request was sent.
    fn next_reply(&mut self) -> Result<Option<Instant>> {
        let Some(frame) = self.frames.decode(&mut self.input)? else { return Ok(None) };
        let header = ReplyHeader::from_bytes(&frame)?;
        ErrorCode::check(header.code)?;
        let expected = Xid(self.last_xid + 1 - self.sent_at.len() as i32);
        ensure!(
            header.xid == expected,
            "got the reply to {:?} in place of {expected:?}",
            header.xid
        );
        Ok(self.sent_at.pop_front())
    }
}
