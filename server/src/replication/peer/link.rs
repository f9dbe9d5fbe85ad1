//! One connection between members, carrying framed values.

use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use paddock_platform::{Reader, Stream, Writer};
use paddock_proto::wire;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use crate::encoding;

/// Until the other end has named itself, it cannot make this one allocate more.
const MAX_HANDSHAKE_BYTES: usize = 64 << 10;

pub struct Link {
    pub sender: Sender,
    pub receiver: Receiver,
}

impl Link {
    pub fn new(Stream { reader, writer, .. }: Stream) -> Self {
        Self {
            sender: Sender { writer, buffer: Vec::new() },
            receiver: Receiver(FramedRead::new(reader, wire::frames(MAX_HANDSHAKE_BYTES))),
        }
    }

    /// Allows messages of any length that a member sends.
    pub fn trusted(mut self) -> Self {
        self.receiver.0.decoder_mut().set_max_frame_length(encoding::MAX_VALUE_BYTES);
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
}

impl Sender {
    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.send_all(std::slice::from_ref(message)).await
    }

    /// Sends the messages in one write.
    pub async fn send_all(&mut self, messages: &[impl Serialize]) -> io::Result<()> {
        self.buffer.clear();
        for message in messages {
            wire::put_frame(&mut self.buffer, |out| encoding::encode_into(out, message));
        }
        self.writer.write_all(&self.buffer).await
    }
}

pub struct Receiver(FramedRead<Reader, LengthDelimitedCodec>);

impl Receiver {
    /// Cancel safe.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let frame = self.0.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        encoding::decode(&frame).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}

pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    tokio::time::timeout(limit, work).await?
}
