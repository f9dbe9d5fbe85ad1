//! One connection between members, carrying framed values.
//!
//! After the handshake, each frame also says how far its sender's log is durable.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::StreamExt;
use paddock_platform::{Reader, Stream, Writer};
use paddock_proto::wire;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use crate::encoding;
use crate::replication::watermarks::Watermarks;
use crate::storage::{MemberId, Watermark};

/// Until the other end has named itself, it cannot make this one allocate more.
const MAX_HANDSHAKE_BYTES: usize = 64 << 10;

pub struct Link {
    pub sender: Sender,
    pub receiver: Receiver,
}

impl Link {
    pub fn new(Stream { reader, writer, .. }: Stream) -> Self {
        Self {
            sender: Sender { writer, buffer: Vec::new(), watermarks: None },
            receiver: Receiver {
                frames: FramedRead::new(reader, wire::frames(MAX_HANDSHAKE_BYTES)),
                other: None,
            },
        }
    }

    /// Ends the handshake with `member`, which was at `watermark`. It may now send messages of any length.
    pub fn established(
        mut self,
        watermarks: &Arc<Watermarks>,
        member: MemberId,
        watermark: Watermark,
    ) -> Self {
        self.receiver.frames.decoder_mut().set_max_frame_length(encoding::MAX_VALUE_BYTES);
        self.receiver.other = Some((watermarks.clone(), member, watermark));
        self.sender.watermarks = Some(watermarks.clone());
        self
    }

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
    watermarks: Option<Arc<Watermarks>>,
}

impl Sender {
    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.send_all(std::slice::from_ref(message)).await
    }

    /// Sends the messages in one write.
    pub async fn send_all(&mut self, messages: &[impl Serialize]) -> io::Result<()> {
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
    other: Option<(Arc<Watermarks>, MemberId, Watermark)>,
}

impl Receiver {
    /// Cancel safe.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let frame = self.receive_frame().await?;
        let Some((watermarks, member, at_handshake)) = &self.other else { return decode(&frame) };
        let (log_offset, message) = decode(&frame)?;
        watermarks.observe(*member, Watermark { log_offset, ..*at_handshake });
        Ok(message)
    }

    pub async fn receive_frame(&mut self) -> io::Result<BytesMut> {
        self.frames.next().await.ok_or(io::ErrorKind::UnexpectedEof)?
    }
}

pub fn decode<T: DeserializeOwned>(frame: &[u8]) -> io::Result<T> {
    encoding::decode(frame).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    tokio::time::timeout(limit, work).await?
}
