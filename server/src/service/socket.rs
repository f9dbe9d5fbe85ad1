//! One connection's task: it moves bytes between the socket and the pipeline, and decides nothing.

use std::collections::hash_map::Entry;
use std::io::{self, Cursor};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use paddock_platform::Stream;
use paddock_proto::request::RequestHeader;
use paddock_proto::{ConnectRequest, Decode, Encode, MAX_REQUEST_BYTES, Malformed, OpCode, wire};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tokio_util::codec::Decoder;

use super::handshake::{Refusal, expired_response};
use super::pipeline::{BadFrame, Connection, Phase};
use super::{Attached, Service, words};
use crate::replication::Replica;

const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);
const MAX_HANDSHAKE_BYTES: usize = 1024;

/// The C client restores all its watches in one frame, and would reconnect for ever if refused.
const MAX_SET_WATCHES_BYTES: usize = 32 << 20;

/// How long a connection that is being closed waits for its client to take the last bytes.
const LINGER: Duration = Duration::from_secs(2);

/// An idle connection holds the least. One whose reads keep filling its buffer grows to the most.
const LEAST_READ_BYTES: usize = 2 << 10;
const MOST_READ_BYTES: usize = 128 << 10;

#[derive(Debug, thiserror::Error)]
enum Ending {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it did not finish its handshake within {HANDSHAKE_WITHIN:?}")]
    Slow,
    #[error("its first bytes are neither ZooKeeper's handshake nor a four-letter word")]
    NotAHandshake,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    BadFrame(#[from] BadFrame),
}

struct Socket {
    stream: Stream,
    input: BytesMut,
    read_bytes: usize,
}

impl Service {
    pub(super) async fn serve_socket(self: Arc<Self>, replica: Arc<Replica>, stream: Stream) {
        let peer = stream.peer;
        if stream.is_scarce {
            return tracing::warn!(
                "refused {peer}: few file descriptors are left; raise `ulimit -n`"
            );
        }
        let Some(_counted) = self.count_socket(peer.ip()) else {
            return tracing::warn!("refused {peer}: its address has `maxClientCnxns` connections");
        };
        let mut socket = Socket { stream, input: BytesMut::new(), read_bytes: LEAST_READ_BYTES };
        let served = match timeout(HANDSHAKE_WITHIN, self.welcome(&replica, &mut socket)).await {
            Ok(Ok(Some(attached))) => self.converse(&attached.connection, &mut socket).await,
            Ok(unattached) => unattached.map(drop),
            Err(_) => Err(Ending::Slow),
        };
        match served {
            Ok(()) => {}
            Err(
                ending @ (Ending::NotAHandshake
                | Ending::BadFrame(_)
                | Ending::Refused(Refusal::FromTheFuture(_))),
            ) => tracing::warn!("closed the connection from {peer}: {ending}"),
            Err(ending) => tracing::debug!("the connection from {peer} has ended: {ending}"),
        }
    }

    /// Counts a socket until the result is dropped, unless its address has too many.
    fn count_socket(&self, address: IpAddr) -> Option<impl Drop> {
        let mut sockets = self.sockets.lock();
        let open = sockets.get(&address).copied().unwrap_or(0);
        if self.config.connections_per_address.is_some_and(|limit| open >= limit) {
            return None;
        }
        sockets.insert(address, open + 1);
        Some(scopeguard::guard((), move |()| {
            if let Entry::Occupied(mut open) = self.sockets.lock().entry(address) {
                *open.get_mut() -= 1;
                if *open.get() == 0 {
                    open.remove();
                }
            }
        }))
    }

    /// Handles the first bytes. Returns nothing if they have had their whole answer.
    async fn welcome(
        self: &Arc<Self>,
        replica: &Replica,
        socket: &mut Socket,
    ) -> Result<Option<Attached>, Ending> {
        while socket.input.len() < 4 {
            socket.read().await?;
        }
        if let Some(answer) = words::answer(&socket.input[..4], self, replica).await {
            return Ok(socket.finish(answer.as_bytes()).await.map(|()| None)?);
        }
        let mut frames = wire::frames(MAX_HANDSHAKE_BYTES);
        let request = loop {
            match frames.decode(&mut socket.input).map_err(|_| Ending::NotAHandshake)? {
                Some(frame) => break ConnectRequest::from_bytes(&frame),
                None => socket.read().await?,
            }
        };
        let request = request.map_err(|Malformed| Ending::NotAHandshake)?;
        let peer = socket.stream.peer;
        let attached = tokio::select! {
            biased;
            // A client that has given up may have resumed elsewhere, and must keep that connection.
            Err(error) = socket.closed() => return Err(error.into()),
            attached = self.attach(&request, peer, || replica.cluster()) => attached,
        };
        match attached {
            Err(Refusal::Expired) => {
                let mut frame = Vec::new();
                wire::put_frame(&mut frame, |out| {
                    expired_response(&request, replica.cluster()).encode(out)
                });
                Ok(socket.finish(&frame).await.map(|()| None)?)
            }
            attached => Ok(Some(attached?)),
        }
    }

    async fn converse(
        &self,
        connection: &Arc<Connection>,
        socket: &mut Socket,
    ) -> Result<(), Ending> {
        let mut frames = wire::frames(MAX_REQUEST_BYTES);
        let mut output = Cursor::new(Vec::new());
        loop {
            let wants_bytes = connection.take_requests(self, || {
                frames.set_max_frame_length(frame_limit(&socket.input));
                frames.decode(&mut socket.input)
            })?;
            let made_room = connection.answer_what_is_ready(self);
            match connection.release_output(self, &mut output) {
                Phase::Open => {}
                Phase::Finishing => return Ok(socket.finish(output.chunk()).await?),
                Phase::Closed => return Ok(()),
            }

            let Socket { stream: Stream { reader, writer, .. }, input, read_bytes } = socket;
            tokio::select! {
                biased;
                written = writer.write_buf(&mut output), if output.has_remaining() => drop(written?),
                read = read_some(reader, input, read_bytes), if wants_bytes => read?,
                () = tokio::task::yield_now(), if !wants_bytes && made_room => {}
                () = connection.wake.notified() => {}
            }
        }
    }
}

impl Socket {
    async fn read(&mut self) -> io::Result<()> {
        read_some(&mut self.stream.reader, &mut self.input, &mut self.read_bytes).await
    }

    /// Fails if the client leaves. It reads only a little, in case requests come early. Cancel safe.
    async fn closed(&mut self) -> io::Result<()> {
        while self.input.len() < MOST_READ_BYTES {
            self.read().await?;
        }
        Ok(())
    }

    /// Sends the last bytes. It then reads to the end, because closing a socket with unread input
    /// resets it, and the client could lose them.
    async fn finish(&mut self, last: &[u8]) -> io::Result<()> {
        timeout(LINGER + HANDSHAKE_WITHIN, self.stream.writer.write_all(last)).await??;
        self.stream.writer.shutdown().await?;
        timeout(LINGER, tokio::io::copy(&mut self.stream.reader, &mut tokio::io::sink())).await??;
        Ok(())
    }
}

/// The limit for the frame that `input` begins with.
fn frame_limit(input: &[u8]) -> usize {
    match <(u32, RequestHeader)>::from_bytes(input).map(|(_, header)| header.opcode) {
        Ok(OpCode::SET_WATCHES | OpCode::SET_WATCHES2) => MAX_SET_WATCHES_BYTES,
        _ => MAX_REQUEST_BYTES,
    }
}

/// Cancel safe.
async fn read_some(
    reader: &mut paddock_platform::Reader,
    input: &mut BytesMut,
    read_bytes: &mut usize,
) -> io::Result<()> {
    if input.capacity() - input.len() < *read_bytes / 2 {
        input.reserve(*read_bytes);
    }
    match reader.read_buf(input).await? {
        0 => return Err(io::ErrorKind::UnexpectedEof.into()),
        read if read >= *read_bytes / 2 => *read_bytes = (*read_bytes * 2).min(MOST_READ_BYTES),
        _ => {}
    }
    Ok(())
}
