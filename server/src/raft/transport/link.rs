//! One connection between members, which carries framed values.
//!
//! After the handshake, each frame also says how far its sender's WAL is durable.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::StreamExt;
use paddock_platform::{Network, Reader, Stream, Tls, Writer, rare_branch};
use paddock_proto::wire;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use crate::encoding;
use crate::raft::watermarks::Watermarks;
use crate::storage::{MemberId, Watermark};

/// The limit on one step that can wait behind much else, such as entries or a piece of a snapshot.
pub const PROGRESS_WITHIN: Duration = Duration::from_secs(5);

/// The limit on each round trip of a dial. So a far member is reached before anything has been
/// measured, and a silent one is soon given up.
pub const STEP_WITHIN: Duration = Duration::from_secs(1);

/// A link whose caller has vanished would otherwise stay for ever. A live caller dials again.
const IDLE_LIMIT: Duration = Duration::from_secs(600);

/// Until the other end has proved itself, it cannot make this end allocate more.
const MAX_HANDSHAKE_BYTES: usize = 64 << 10;

pub struct Link {
    pub sender: Sender,
    pub receiver: Receiver,
    peer: SocketAddr,
}

impl Link {
    pub fn new(Stream { reader, writer, peer, .. }: Stream) -> Self {
        let frames = FramedRead::new(reader, wire::frames(MAX_HANDSHAKE_BYTES));
        Self {
            sender: Sender { writer, buffer: Vec::new(), watermarks: None },
            receiver: Receiver { frames, other_end: None },
            peer,
        }
    }

    /// Connects, and makes any TLS handshake.
    pub(super) async fn dial(
        network: &Arc<dyn Network>,
        tls: Option<&Tls>,
        address: &str,
    ) -> io::Result<Self> {
        let stream = within(STEP_WITHIN, network.dial(address)).await?;
        Ok(Self::new(match tls {
            Some(tls) => within(STEP_WITHIN, tls.connect(stream, address)).await?,
            None => stream,
        }))
    }

    /// Gives up the framing. The other end must have sent nothing that has not been received.
    pub(super) fn into_stream(self) -> Stream {
        let reader = self.receiver.frames.into_inner();
        Stream { reader, writer: self.sender.writer, peer: self.peer, reserve_left_percent: 100 }
    }

    /// Ends the handshake with `member`, which was at `watermark`. It may now send long messages.
    pub(super) fn establish(
        &mut self,
        watermarks: &Arc<Watermarks>,
        member: MemberId,
        watermark: Watermark,
    ) {
        self.receiver.frames.decoder_mut().set_max_frame_length(encoding::MAX_VALUE_BYTES);
        self.receiver.other_end =
            Some(OtherEnd { member, at_handshake: watermark, watermarks: watermarks.clone() });
        self.sender.watermarks = Some(watermarks.clone());
    }

    /// Sends a message and waits for its answer.
    pub async fn exchange<T: DeserializeOwned>(
        &mut self,
        message: &impl Serialize,
    ) -> io::Result<T> {
        self.sender.send(message).await?;
        self.receiver.receive().await
    }
}

pub struct Sender {
    writer: Writer,
    buffer: Vec<u8>,
    /// Set once the handshake is over.
    watermarks: Option<Arc<Watermarks>>,
}

impl Sender {
    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.send_all(std::slice::from_ref(message)).await
    }

    /// Sends the messages in one write.
    pub async fn send_all(&mut self, messages: &[impl Serialize]) -> io::Result<()> {
        rare_branch!(BreakLink => return Err(io::ErrorKind::ConnectionAborted.into()));
        self.buffer.clear();
        for message in messages {
            wire::put_frame(&mut self.buffer, |out| match &self.watermarks {
                Some(watermarks) => encoding::encode_into(out, &(watermarks.log_offset(), message)),
                None => encoding::encode_into(out, message),
            });
        }
        self.writer.write_all(&self.buffer).await
    }
}

pub struct Receiver {
    frames: FramedRead<Reader, LengthDelimitedCodec>,
    /// Set once the handshake is over.
    other_end: Option<OtherEnd>,
}

struct OtherEnd {
    member: MemberId,
    /// Only the offset of its watermark changes while a link lasts, so frames carry only that.
    at_handshake: Watermark,
    watermarks: Arc<Watermarks>,
}

impl Receiver {
    /// Cancel safe.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let frame = self.receive_frame().await?;
        let Some(other) = &self.other_end else { return decode(&frame) };
        let (log_offset, message) = decode(&frame)?;
        other.watermarks.observe(other.member, Watermark { log_offset, ..other.at_handshake });
        Ok(message)
    }

    /// The callee's [`Receiver::receive`]. It gives up on a caller that has long been silent.
    pub async fn next_request<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        within(IDLE_LIMIT, self.receive()).await
    }

    /// Watches a link on which no answers come, and fails when it breaks. Cancel safe.
    pub async fn until_broken(&mut self) -> io::Result<Infallible> {
        loop {
            self.receive::<()>().await?;
        }
    }

    pub(super) async fn receive_frame(&mut self) -> io::Result<BytesMut> {
        self.frames.next().await.ok_or(io::ErrorKind::UnexpectedEof)?
    }
}

pub fn decode<T: DeserializeOwned>(frame: &[u8]) -> io::Result<T> {
    encoding::decode(frame).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// Gives `work` a time limit, past which it fails with [`io::ErrorKind::TimedOut`].
pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    tokio::time::timeout(limit, work).await?
}
