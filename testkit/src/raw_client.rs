//! A client that sends exactly the frames that it is given, and hands back the frames that arrive.
//!
//! It has no background task, sends no pings, and never reconnects or resends. A test can therefore
//! act as any stock client would, or as none should, and a benchmark measures little but the
//! server.

use std::io;

use bytes::{Buf, BytesMut};
use paddock_platform::Stream;
use paddock_proto::reply::ReplyHeader;
use paddock_proto::{
    ConnectRequest, ConnectResponse, Decode, Encode, ErrorCode, EventKind, Notification, Xid, wire,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

use crate::soon;
use crate::words::dial;

/// The session timeout that [`RawClient::open`] asks for. It outlasts a test that never pings.
const SESSION_TIMEOUT_MS: i32 = 30_000;

const MAX_FRAME_BYTES: usize = 64 << 20;

/// The read buffer grows with the number of unanswered requests, so that a deep pipeline needs few
/// reads while thousands of quiet connections take little memory.
const READ_BYTES_PER_REPLY: usize = 1 << 10;
const MAX_READ_BYTES: usize = 64 << 10;

/// One connection in ZooKeeper's client protocol.
///
/// A request is anything that encodes as an opcode and a body: a `Write`, a `Read`, an
/// `(OpCode, body)` pair, or [`Encoded`] bytes. There are three ways to send one:
///
/// - [`call`](Self::call) sends one request and waits for its reply.
/// - [`queue`](Self::queue) adds a request to a buffer. [`receive`](Self::receive) sends the buffer
///   in one write, and returns the next reply or watch event.
/// - A load generator calls [`flush`](Self::flush) and [`read_more`](Self::read_more) itself, and
///   then drains [`buffered_frame`](Self::buffered_frame). That costs one write and one read for
///   each batch, and no allocation for each request.
///
/// ```no_run
/// # use paddock_platform::Platform;
/// # use paddock_proto::{ConnectRequest, Encode};
/// # use paddock_testkit::{Encoded, RawClient, requests};
/// # async fn example(platform: Platform) -> anyhow::Result<()> {
/// let stream = platform.network.dial("127.0.0.1:2181").await?;
/// let hello = ConnectRequest { timeout_ms: 40_000, ..ConnectRequest::default() };
/// let mut client = RawClient::handshake(stream, &hello).await?;
///
/// // Keep 100 writes in flight.
/// let write = requests::set("/a", b"x").to_bytes();
/// loop {
///     while client.unanswered() < 100 {
///         client.queue(Encoded(&write));
///     }
///     client.flush().await?;
///     client.read_more().await?;
///     while let Some(frame) = client.buffered_frame()? {
///         frame.into_result()?;
///     }
/// }
/// # }
/// ```
///
/// # Time limits
/// A client from [`handshake`](Self::handshake) reads no clock and sets no timer, so it suits the
/// simulator and the benchmark. The other constructors are for tests: their clients panic if the
/// server stays silent for a minute while they wait for it.
///
/// # Cancel safety
/// Reading is cancel safe, but writing is not. Drop a client whose write may have been cancelled.
pub struct RawClient {
    /// The server's answer to the handshake. All zeros say that the session has expired.
    pub session: ConnectResponse,
    stream: Stream,
    codec: LengthDelimitedCodec,
    input: BytesMut,
    output: Vec<u8>,
    last_xid: Xid,
    unanswered: usize,
    panics_if_stuck: bool,
}

/// Bytes that go on the wire as they are, such as a request that is encoded once and sent often.
#[derive(Clone, Copy, Debug)]
pub struct Encoded<'a>(pub &'a [u8]);

impl Encode for Encoded<'_> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.0);
    }
}

/// A reply or a watch event.
#[derive(Debug)]
pub struct Frame {
    /// The xid, the zxid and the error code.
    pub header: ReplyHeader,
    /// The bytes after the header.
    pub body: BytesMut,
}

impl Frame {
    /// Whether this is a watch event, which answers no request.
    #[inline]
    pub fn is_event(&self) -> bool {
        self.header.xid == Xid::NOTIFICATION
    }

    /// The body if the request succeeded, and otherwise the server's error.
    #[inline]
    pub fn into_result(self) -> Result<BytesMut, ErrorCode> {
        ErrorCode::check(self.header.code).map(|()| self.body)
    }
}

/// The outcome of [`RawClient::call`].
#[derive(Debug)]
pub struct Reply {
    /// The watch events that arrived before the reply.
    pub events: Vec<Event>,
    /// The reply's xid, zxid and error code.
    pub header: ReplyHeader,
    /// The bytes after the header.
    pub body: BytesMut,
}

/// A watch event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// The znode to which it happened.
    pub path: String,
}

impl Event {
    /// An event, to compare with those that arrive.
    pub fn new(kind: EventKind, path: impl Into<String>) -> Self {
        Self { kind, path: path.into() }
    }
}

impl RawClient {
    /// Opens a new session at `address`, with no extensions.
    pub async fn open(address: &str) -> io::Result<Self> {
        let request = ConnectRequest { timeout_ms: SESSION_TIMEOUT_MS, ..Default::default() };
        Self::connect(address, &request).await
    }

    /// Asks the server at `address` to resume `session`.
    pub async fn resume(address: &str, session: &ConnectResponse) -> io::Result<Self> {
        let ConnectResponse { timeout_ms, session, password, .. } = *session;
        let request = ConnectRequest { timeout_ms, session, password, ..Default::default() };
        Self::connect(address, &request).await
    }

    /// Connects to `address`, with a handshake of the caller's choosing.
    pub async fn connect(address: &str, request: &ConnectRequest) -> io::Result<Self> {
        let mut client = soon(Self::handshake(dial(address).await?, request)).await?;
        client.panics_if_stuck = true;
        Ok(client)
    }

    /// Sends `request` over a connection from any [`Network`](paddock_platform::Network), and waits
    /// for the response. An expired session is no error here: look at [`Self::session`].
    pub async fn handshake(stream: Stream, request: &ConnectRequest) -> io::Result<Self> {
        let mut client = Self {
            session: ConnectResponse::default(),
            stream,
            codec: wire::frames(MAX_FRAME_BYTES),
            input: BytesMut::new(),
            output: Vec::new(),
            last_xid: Xid(0),
            unanswered: 0,
            panics_if_stuck: false,
        };
        wire::put_frame(&mut client.output, |out| request.encode(out));
        client.flush().await?;
        loop {
            if let Some(response) = client.codec.decode(&mut client.input)? {
                client.session =
                    ConnectResponse::from_bytes(&response).map_err(io::Error::other)?;
                return Ok(client);
            }
            client.read_more().await?;
        }
    }

    /// Sends a request and waits for its reply. An error code in the reply is no error here, but a
    /// reply to some earlier request is.
    pub async fn call(&mut self, request: impl Encode) -> io::Result<Reply> {
        let xid = self.queue(request);
        let mut events = Vec::new();
        loop {
            let Frame { header, body } = self.receive().await?;
            // A ping and a credential are answered under fixed xids, whatever they were sent with.
            if [xid, Xid::PING, Xid::AUTH].contains(&header.xid) {
                return Ok(Reply { events, header, body });
            }
            if header.xid != Xid::NOTIFICATION {
                let message = format!("got the reply to {:?} in place of {xid:?}", header.xid);
                return Err(io::Error::other(message));
            }
            let event = Notification::from_bytes(&body).map_err(io::Error::other)?;
            events.push(Event::new(event.kind, event.path));
        }
    }

    /// Like [`Self::call`], but returns only the reply's error code, which is 0 for success.
    pub async fn code(&mut self, request: impl Encode) -> io::Result<i32> {
        Ok(self.call(request).await?.header.code)
    }

    /// Buffers a request under the next xid, and returns that xid. Xids count up from 1.
    #[inline]
    pub fn queue(&mut self, request: impl Encode) -> Xid {
        self.last_xid.0 += 1;
        self.queue_with_xid(self.last_xid, request);
        self.last_xid
    }

    /// Buffers a request under the given xid, which does not affect the count in [`Self::queue`].
    #[inline]
    pub fn queue_with_xid(&mut self, xid: Xid, request: impl Encode) {
        self.unanswered += 1;
        wire::put_frame(&mut self.output, |out| (xid, request).encode(out));
    }

    /// Sends what is buffered, in one write.
    pub async fn flush(&mut self) -> io::Result<()> {
        self.stream.writer.write_all(&self.output).await?;
        self.output.clear();
        Ok(())
    }

    /// Sends what is buffered and then `bytes`, which need not be a frame.
    pub async fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.output.extend_from_slice(bytes);
        self.flush().await
    }

    /// Sends what is buffered, and waits for the next reply or watch event.
    pub async fn receive(&mut self) -> io::Result<Frame> {
        self.flush().await?;
        loop {
            if let Some(frame) = self.buffered_frame()? {
                return Ok(frame);
            }
            self.read_more().await?;
        }
    }

    /// Waits for more bytes from the server. The end of the connection is an error.
    pub async fn read_more(&mut self) -> io::Result<()> {
        self.input.reserve(MAX_READ_BYTES.min(READ_BYTES_PER_REPLY * (1 + self.unanswered)));
        let read = self.stream.reader.read_buf(&mut self.input);
        let length = if self.panics_if_stuck { soon(read).await? } else { read.await? };
        if length == 0 {
            let message = "the server closed the connection";
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, message));
        }
        Ok(())
    }

    /// The next reply or watch event, if all of it has been read already. This does no I/O.
    #[inline]
    pub fn buffered_frame(&mut self) -> io::Result<Option<Frame>> {
        let Some(mut bytes) = self.codec.decode(&mut self.input)? else { return Ok(None) };
        let mut body = &bytes[..];
        let header = ReplyHeader::decode(&mut body).map_err(io::Error::other)?;
        bytes.advance(bytes.len() - body.len());
        let frame = Frame { header, body: bytes };
        if !frame.is_event() {
            // A request that went out through `send_bytes` was never counted.
            self.unanswered = self.unanswered.saturating_sub(1);
        }
        Ok(Some(frame))
    }

    /// The number of requests that have been queued, and whose replies have not been handed back.
    #[inline]
    pub fn unanswered(&self) -> usize {
        self.unanswered
    }

    /// Sends what is buffered, and tells whether the server then closes the connection without
    /// sending another byte.
    pub async fn is_closed_next(&mut self) -> bool {
        // The server may have hung up already, which the read will show too.
        self.flush().await.ok();
        self.input.is_empty() && self.read_more().await.is_err()
    }

    /// Gives up the connection, for a caller that reads and writes at once. Buffered bytes are
    /// lost.
    pub fn into_stream(self) -> Stream {
        self.stream
    }
}
