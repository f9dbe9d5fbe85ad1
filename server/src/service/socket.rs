//! One connection's task: it moves bytes between the socket and the pipeline, and decides nothing.

use std::collections::hash_map::Entry;
use std::io::{self, Cursor};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use paddock_platform::{Acceptor, Stream, send_some};
use paddock_proto::admin::GREETING;
use paddock_proto::request::RequestHeader;
use paddock_proto::{
    ConnectRequest, Decode, Encode, ErrorCode, Extensions, MAX_REQUEST_BYTES, Malformed, OpCode,
    wire,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tokio_util::codec::Decoder;

use super::handshake::Refusal;
use super::pipeline::{BadFrame, Connection, Phase};
use super::{Attached, Service, outbox, words};
use crate::accept::Newcomer;
use crate::replication::Replica;

pub const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);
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
    #[error("its TLS handshake failed: {0}")]
    Tls(io::Error),
    #[error("{0}")]
    PassedLimit(&'static str),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    BadFrame(#[from] BadFrame),
}

/// What a connection turns out to be for.
enum Purpose {
    Session(Attached),
    Operator,
    /// It has had its whole answer.
    Nothing,
}

pub(super) struct Socket {
    pub stream: Stream,
    /// Of the client's certificate.
    pub subject: Option<String>,
    input: BytesMut,
    read_bytes: usize,
}

impl Service {
    pub(super) async fn serve_socket(
        self: Arc<Self>,
        replica: Arc<Replica>,
        stream: Stream,
        newcomer: Newcomer,
        tls: Option<Acceptor>,
    ) {
        let peer = stream.peer;
        let Some(_counted) = self.count_socket(peer.ip()) else {
            return tracing::warn!("refused {peer}: its address has `maxClientCnxns` connections");
        };
        // Boxed, like the operator's part, so that a session's task does not keep room for it.
        let opened = Box::pin(timeout(HANDSHAKE_WITHIN, async {
            let mut socket = Socket::open(stream, tls).await?;
            Ok((self.welcome(&replica, &mut socket).await?, socket))
        }));
        let opened = opened.await.unwrap_or(Err(Ending::Slow));
        drop(newcomer);
        let served = match opened {
            Ok((Purpose::Session(attached), mut socket)) => {
                self.converse(&replica, &attached.connection, &mut socket).await
            }
            Ok((Purpose::Operator, mut socket)) => {
                Box::pin(self.serve_operator(&replica, &mut socket)).await.map_err(Ending::Io)
            }
            other => other.map(drop),
        };
        match served {
            Ok(()) => {}
            Err(
                ending @ (Ending::NotAHandshake
                | Ending::BadFrame(_)
                | Ending::Tls(_)
                | Ending::PassedLimit(_)
                | Ending::Refused(
                    Refusal::FromTheFuture(_) | Refusal::NoCertificate | Refusal::TooManySessions,
                )),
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

    /// Handles the first bytes.
    async fn welcome(
        self: &Arc<Self>,
        replica: &Replica,
        socket: &mut Socket,
    ) -> Result<Purpose, Ending> {
        while socket.input.len() < 4 {
            socket.read().await?;
        }
        if socket.input.starts_with(GREETING) {
            socket.input.advance(GREETING.len());
            return Ok(socket
                .stream
                .writer
                .write_all(GREETING)
                .await
                .map(|()| Purpose::Operator)?);
        }
        if let Some(answer) = words::answer(&socket.input[..4], self, replica).await {
            return Ok(socket.finish(answer.as_bytes()).await.map(|()| Purpose::Nothing)?);
        }
        let frame = socket.frame(MAX_HANDSHAKE_BYTES).await?.ok_or(Ending::NotAHandshake)?;
        let request =
            ConnectRequest::from_bytes(&frame).map_err(|Malformed| Ending::NotAHandshake)?;
        let caller = (socket.stream.peer, socket.subject.clone());
        let attached = tokio::select! {
            biased;
            // A client that has given up may have resumed elsewhere, and must keep that connection.
            Err(error) = socket.closed() => return Err(error.into()),
            attached = self.attach(&request, caller, replica) => attached,
        };
        let mut response = self.expired_response(&request, replica);
        // ZooKeeper's protocol can only say "expired". Other refusals just close its connections.
        let ending = match attached {
            Err(Refusal::Expired) => Ok(Purpose::Nothing),
            Err(refusal @ Refusal::NoCertificate) if request.extensions >= Extensions::V1 => {
                response.timeout_ms = ErrorCode::AuthRequired as i32;
                Err(refusal.into())
            }
            Err(refusal @ Refusal::Closed(time_left)) if request.extensions >= Extensions::V2 => {
                response.closed_for_ms = time_left.as_millis().try_into().unwrap_or(u32::MAX);
                Err(refusal.into())
            }
            attached => return Ok(Purpose::Session(attached?)),
        };
        let mut frame = Vec::new();
        wire::put_frame(&mut frame, |out| response.encode(out));
        socket.finish(&frame).await?;
        ending
    }

    async fn converse(
        &self,
        replica: &Replica,
        connection: &Arc<Connection>,
        socket: &mut Socket,
    ) -> Result<(), Ending> {
        let mut output = Cursor::new(Vec::new());
        loop {
            let haste = self.offer_hand_off(replica, connection, &socket.input);
            let is_restoring = connection.may_be_restoring();
            let wants_bytes = connection
                .take_requests(self, haste, || next_request(&mut socket.input, is_restoring))?;
            let made_room = connection.answer_what_is_ready(self);
            if connection.pipeline.lock().has_done_much() && !output.has_remaining() {
                tokio::task::yield_now().await;
            }
            let phase = connection.release_output(self, &mut output);
            let queued_bytes = connection.pipeline.lock().buffered_bytes();
            self.count_buffered(
                connection,
                queued_bytes + output.get_ref().capacity() + socket.input.capacity(),
            );
            if phase != Phase::Open {
                tokio::select! {
                    biased;
                    () = closed(connection) => {}
                    finished = socket.finish(output.chunk()) => finished?,
                }
                return connection
                    .pipeline
                    .lock()
                    .passed_limit
                    .map_or(Ok(()), |limit| Err(Ending::PassedLimit(limit)));
            }

            let Socket { stream: Stream { reader, writer, .. }, input, read_bytes, .. } = socket;
            tokio::select! {
                biased;
                written = send_some(writer, &mut output), if output.has_remaining() => {
                    written?;
                    if !output.has_remaining() {
                        outbox::empty(output.get_mut());
                        output.set_position(0);
                    }
                }
                read = read_some(reader, input, read_bytes), if wants_bytes => read?,
                () = tokio::task::yield_now(), if !wants_bytes && made_room => {}
                () = connection.wake.notified() => {}
            }
        }
    }
}

impl Socket {
    async fn open(stream: Stream, tls: Option<Acceptor>) -> Result<Self, Ending> {
        let (stream, certificate) = match tls {
            // A probe that only connects is no cause for a warning.
            Some(tls) => tls.accept(stream).await.map_err(|error| match error.kind() {
                io::ErrorKind::InvalidData => Ending::Tls(error),
                _ => Ending::Io(error),
            })?,
            None => (stream, None),
        };
        let subject = certificate.and_then(|certificate| certificate.subject());
        Ok(Self { stream, subject, input: BytesMut::new(), read_bytes: LEAST_READ_BYTES })
    }

    /// The next frame, unless it is longer than `limit`.
    pub async fn frame(&mut self, limit: usize) -> io::Result<Option<BytesMut>> {
        let mut frames = wire::frames(limit);
        loop {
            match frames.decode(&mut self.input) {
                Ok(None) => self.read().await?,
                frame => return Ok(frame.ok().flatten()),
            }
        }
    }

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
    pub async fn finish(&mut self, last: &[u8]) -> io::Result<()> {
        timeout(LINGER + HANDSHAKE_WITHIN, self.stream.writer.write_all(last)).await??;
        self.stream.writer.shutdown().await?;
        timeout(LINGER, tokio::io::copy(&mut self.stream.reader, &mut tokio::io::sink())).await??;
        Ok(())
    }
}

async fn closed(connection: &Connection) {
    while connection.pipeline.lock().phase() != Phase::Closed {
        connection.wake.notified().await;
    }
}

/// Takes the first frame, if it is whole. Its limit depends on its opcode, which a client that is
/// restoring its watches may send apart from the length.
fn next_request(input: &mut BytesMut, is_restoring: bool) -> Result<Option<BytesMut>, BadFrame> {
    let Ok(length) = u32::from_bytes(input).map(|length| length as usize) else { return Ok(None) };
    if length > MAX_REQUEST_BYTES {
        let opcode = <(u32, RequestHeader)>::from_bytes(input).map(|(_, header)| header.opcode);
        let may_be_long = opcode.map_or(is_restoring, |opcode| {
            [OpCode::SET_WATCHES, OpCode::SET_WATCHES2].contains(&opcode)
        });
        if !may_be_long || length > MAX_SET_WATCHES_BYTES {
            return Err(BadFrame::TooLong);
        }
    }
    if input.len() - size_of::<u32>() < length {
        return Ok(None);
    }
    input.advance(size_of::<u32>());
    Ok(Some(input.split_to(length)))
}

/// Cancel safe.
async fn read_some(
    reader: &mut paddock_platform::Reader,
    input: &mut BytesMut,
    read_bytes: &mut usize,
) -> io::Result<()> {
    if input.is_empty() && input.capacity() > 8 * *read_bytes {
        *input = BytesMut::new();
    }
    if input.capacity() - input.len() < *read_bytes / 2 {
        input.reserve(*read_bytes);
    }
    match reader.read_buf(input).await? {
        0 => return Err(io::ErrorKind::UnexpectedEof.into()),
        read if read >= *read_bytes / 2 => *read_bytes = (*read_bytes * 2).min(MOST_READ_BYTES),
        read if read < *read_bytes / 16 => *read_bytes = (*read_bytes / 2).max(LEAST_READ_BYTES),
        _ => {}
    }
    Ok(())
}
