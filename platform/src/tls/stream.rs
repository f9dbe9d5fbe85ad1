//! Makes a TLS connection look like a plain [`Stream`].

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite};

use crate::network::{Stream, Writer};

/// Splits a connection that has finished its handshake into the halves of a [`Stream`].
pub fn into_stream(
    secured: impl AsyncRead + AsyncWrite + Send + Sync + 'static,
    peer: SocketAddr,
    reserve_left_percent: u64,
) -> Stream {
    let (reader, writer) = tokio::io::split(secured);
    let writer = Box::new(Flushing { inner: Box::new(writer), accepted: None });
    Stream { reader: Box::new(reader), writer, peer, reserve_left_percent }
}

/// A writer that reports a write only once the socket has it, as a plain TCP stream does.
///
/// rustls buffers what it accepts, so without this wrapper every caller would have to flush. A
/// caller that cancels a write must begin its next write with the same bytes, because they may
/// have been accepted already.
struct Flushing {
    inner: Writer,
    /// How many bytes of the current write rustls has accepted, while their flush is unfinished.
    accepted: Option<usize>,
}

impl AsyncWrite for Flushing {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.accepted.is_none() {
            self.accepted = Some(ready!(Pin::new(&mut self.inner).poll_write(cx, bytes))?);
        }
        ready!(self.as_mut().poll_flush(cx))?;
        Poll::Ready(Ok(self.accepted.take().unwrap_or_default()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}
