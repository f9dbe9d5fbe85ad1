//! A client's socket, with a read buffer that grows and shrinks with its traffic.

use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use paddock_platform::{Reader, Stream};
use paddock_proto::wire;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tokio_util::codec::Decoder;

use super::budget::UNIT_BYTES;

/// How long a client has to take its connection's last bytes.
const SEND_LAST_WITHIN: Duration = Duration::from_secs(12);

/// How long it then has to close its own end.
const CLOSE_WITHIN: Duration = Duration::from_secs(2);

/// An idle connection reads the least at a time. One whose reads keep filling its buffer grows to
/// the most.
const LEAST_READ_BYTES: usize = 2 << 10;
pub(super) const MOST_READ_BYTES: usize = 128 << 10;

/// While the member has no memory to spare, reads are so small that their buffers do not count.
const SPARING_READ_BYTES: usize = UNIT_BYTES / 4;

pub struct Socket {
    pub stream: Stream,
    /// The subject of the client's certificate, if it showed one.
    pub subject: Option<String>,
    /// Whether the client is in the process of this member or of another.
    pub(super) is_embedded: bool,
    pub(super) input: Input,
}

pub(super) struct Input {
    /// What has been read and not yet used.
    pub bytes: BytesMut,
    /// How much the next read should be able to take.
    read_size: usize,
    /// The size of the allocation that `bytes` is the end of.
    allocated_bytes: usize,
}

impl Socket {
    pub fn new(stream: Stream, subject: Option<String>) -> Self {
        let input =
            Input { bytes: BytesMut::new(), read_size: LEAST_READ_BYTES, allocated_bytes: 0 };
        Self { stream, subject, is_embedded: false, input }
    }

    pub fn embedded(stream: Stream) -> Self {
        Self { is_embedded: true, ..Self::new(stream, None) }
    }

    /// Waits for the next `N` bytes, and leaves them to be read again.
    pub async fn peek<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        loop {
            if let Some(bytes) = self.input.bytes.first_chunk() {
                return Ok(*bytes);
            }
            self.read().await?;
        }
    }

    /// Passes over bytes that [`Socket::peek`] has shown.
    pub fn skip(&mut self, count: usize) {
        self.input.bytes.advance(count);
    }

    /// Waits for the next frame. It gives `None` if that is longer than `max_bytes`.
    pub async fn frame(&mut self, max_bytes: usize) -> io::Result<Option<BytesMut>> {
        let mut frames = wire::frames(max_bytes);
        loop {
            match frames.decode(&mut self.input.bytes) {
                Ok(Some(frame)) => return Ok(Some(frame)),
                Ok(None) => self.read().await?,
                Err(_) => return Ok(None),
            }
        }
    }

    /// Fails when the client leaves. Any requests that come meanwhile are kept, and if they fill
    /// the buffer it stops watching and succeeds. Cancel safe.
    pub async fn watch_for_departure(&mut self) -> io::Result<()> {
        while self.input.bytes.len() < UNIT_BYTES {
            self.read().await?;
        }
        Ok(())
    }

    /// Sends the last bytes. It then reads to the end, because closing a socket with unread input
    /// resets the connection, and the client could lose those bytes.
    pub async fn finish(&mut self, last: &[u8]) -> io::Result<()> {
        let Stream { reader, writer, .. } = &mut self.stream;
        timeout(SEND_LAST_WITHIN, writer.write_all(last)).await??;
        writer.shutdown().await?;
        timeout(CLOSE_WITHIN, tokio::io::copy(reader, &mut tokio::io::sink())).await??;
        Ok(())
    }

    async fn read(&mut self) -> io::Result<()> {
        // Nothing counts this buffer before the connection has its session.
        self.input.read_size = LEAST_READ_BYTES;
        if let Some(bytes) = self.input.capacity_needed(0) {
            self.input.resize(bytes);
        }
        self.input.read_from(&mut self.stream.reader).await.map(drop)
    }
}

impl Input {
    pub fn allocated_bytes(&self) -> usize {
        self.allocated_bytes
    }

    /// Lets go of memory that the next frame does not need. If the member has none to spare, that
    /// includes any that an earlier frame has used, so that others get their turn for it.
    pub fn trim(&mut self, can_spare_memory: bool) {
        let is_oversized = if can_spare_memory {
            self.bytes.is_empty() && self.allocated_bytes > 8 * self.read_size
        } else {
            self.read_size = self.read_size.min(SPARING_READ_BYTES);
            let is_used = self.bytes.is_empty() || self.bytes.capacity() < self.allocated_bytes / 2;
            is_used && self.allocated_bytes >= UNIT_BYTES
        };
        if is_oversized {
            self.resize(self.bytes.len());
        }
    }

    /// The size that the buffer must be given before the next read, unless it will do as it is. A
    /// long frame gets all its room at once, so that connections never hold parts and wait for each
    /// other's.
    pub fn capacity_needed(&mut self, frame_bytes: usize) -> Option<usize> {
        let held_bytes = self.bytes.len();
        let is_long = frame_bytes > self.read_size;
        let missing_bytes = if is_long { frame_bytes - held_bytes } else { self.read_size / 2 };
        if self.bytes.try_reclaim(missing_bytes) {
            return None;
        }
        Some(frame_bytes.max(held_bytes) + self.read_size)
    }

    pub fn resize(&mut self, capacity: usize) {
        let mut bytes = BytesMut::with_capacity(capacity);
        bytes.extend_from_slice(&self.bytes);
        self.bytes = bytes;
        self.allocated_bytes = capacity;
    }

    /// Reads at least one byte, into a buffer that has the [capacity](Input::capacity_needed), and
    /// says how many. It fails at the end of the stream. Cancel safe.
    pub async fn read_from(&mut self, reader: &mut Reader) -> io::Result<usize> {
        let read_bytes = reader.read_buf(&mut (&mut self.bytes).limit(MOST_READ_BYTES)).await?;
        if read_bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if read_bytes >= self.read_size / 2 {
            self.read_size = (self.read_size * 2).min(MOST_READ_BYTES);
        } else if read_bytes < self.read_size / 16 {
            self.read_size = (self.read_size / 2).max(LEAST_READ_BYTES);
        }
        Ok(read_bytes)
    }
}
