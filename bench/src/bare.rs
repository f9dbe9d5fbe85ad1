//! A bare socket client. It costs little and is the same for every server, so it measures them.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::{Buf, BytesMut};
use futures_util::{StreamExt, TryStreamExt, stream};
use paddock_proto::reply::ReplyHeader;
use paddock_proto::request::Write;
use paddock_proto::{ConnectRequest, Decode, Encode, ErrorCode, Xid, wire};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

use crate::measure::{Meter, together};

const READ_BYTES: usize = 64 << 10;
const IN_FLIGHT: usize = 1000;

pub type Answer = Result<BytesMut, ErrorCode>;

pub struct Connection {
    socket: TcpStream,
    frames: LengthDelimitedCodec,
    input: BytesMut,
    output: Vec<u8>,
    last_xid: i32,
    sent_at: VecDeque<Instant>,
    /// Watch events that nobody has waited for yet.
    events: usize,
}

impl Connection {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let (input, output, sent_at) = Default::default();
        let mut connection = Self {
            socket,
            frames: wire::frames(16 << 20),
            input,
            output,
            last_xid: 0,
            sent_at,
            events: 0,
        };
        let request = ConnectRequest { timeout_ms: 40_000, ..ConnectRequest::default() };
        wire::put_frame(&mut connection.output, |out| request.encode(out));
        while connection.frames.decode(&mut connection.input)?.is_none() {
            connection.exchange().await?;
        }
        Ok(connection)
    }

    /// Gives the connections a member each, in turn.
    pub async fn open_many(addresses: &[SocketAddr], count: usize) -> Result<Vec<Self>> {
        // Any more at once could overflow the queue of a server's listening socket.
        stream::iter(addresses.iter().cycle().take(count))
            .map(|at| Self::open(*at))
            .buffered(32)
            .try_collect()
            .await
    }

    pub async fn close_all(connections: Vec<Self>) -> Result<()> {
        let close = async |mut one: Self| {
            // ZooKeeper sometimes hangs up before it has sent this reply. A refusal still counts.
            one.ask(&Write::CloseSession(()).to_bytes()).await.ok().transpose()?;
            Ok(())
        };
        together(connections.into_iter().map(close)).await
    }

    /// Sends one request, an opcode and its body, and waits for its answer.
    pub async fn ask(&mut self, request: &[u8]) -> Result<Answer> {
        self.queue(request, Instant::now());
        loop {
            match self.next_reply()? {
                Some((_, answer)) => return Ok(answer),
                None => self.exchange().await?,
            }
        }
    }

    pub async fn call(&mut self, request: &[u8]) -> Result<BytesMut> {
        Ok(self.ask(request).await??)
    }

    /// Sends each of the requests once, many at a time.
    pub async fn call_all(&mut self, mut requests: impl Iterator<Item = Vec<u8>>) -> Result<()> {
        loop {
            let room = IN_FLIGHT - self.sent_at.len();
            requests.by_ref().take(room).for_each(|request| self.queue(&request, Instant::now()));
            if self.sent_at.is_empty() {
                return Ok(());
            }
            self.exchange().await?;
            while self.next_reply()?.map(|(_, answer)| answer).transpose()?.is_some() {}
        }
    }

    pub async fn event(&mut self) -> Result<()> {
        while self.next_reply()?.is_none() && self.events == 0 {
            self.exchange().await?;
        }
        self.events -= 1;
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
            while let Some((sent_at, answer)) = self.next_reply()? {
                answer?;
                if meter.record(sent_at, now)
                    && let Some(request) = requests.next()
                {
                    self.queue(request, now);
                }
            }
        }
        Ok(())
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
        // Thousands of quiet connections would take much memory otherwise.
        self.input.reserve(READ_BYTES.min(1024 * (1 + self.sent_at.len())));
        ensure!(
            self.socket.read_buf(&mut self.input).await? > 0,
            "the server closed the connection"
        );
        Ok(())
    }

    /// The next reply, if it has come, and when its request was sent.
    fn next_reply(&mut self) -> Result<Option<(Instant, Answer)>> {
        while let Some(mut frame) = self.frames.decode(&mut self.input)? {
            let mut body = &frame[..];
            let header = ReplyHeader::decode(&mut body)?;
            if header.xid == Xid::NOTIFICATION {
                self.events += 1;
                continue;
            }
            let expected = Xid(self.last_xid + 1 - self.sent_at.len() as i32);
            ensure!(
                header.xid == expected,
                "got the reply to {:?} in place of {expected:?}",
                header.xid
            );
            frame.advance(frame.len() - body.len());
            return Ok(self
                .sent_at
                .pop_front()
                .zip(Some(ErrorCode::check(header.code).map(|()| frame))));
        }
        Ok(None)
    }
}
