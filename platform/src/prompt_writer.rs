//! A socket's sending half, whose writes end soon after the other end has taken some bytes.
//!
//! Linux reports a full socket writable only when a third of its buffer is free, which can be more
//! than a megabyte. A server could then not tell a slow reader from one that has stopped. The
//! socket takes bytes long before that, so a write that waits is tried again now and then.
//! `TCP_NOTSENT_LOWAT` would also show the progress, but it halves the speed of large writes.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::AsyncWrite;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::time::{Sleep, sleep};

/// A server allows a client half a second to show progress, which is time for two tries.
const RETRY_EVERY: Duration = Duration::from_millis(200);

pub struct PromptWriter {
    half: OwnedWriteHalf,
    /// There is a timer only while a write waits.
    retry: Option<Pin<Box<Sleep>>>,
}

impl PromptWriter {
    pub fn new(half: OwnedWriteHalf) -> Self {
        Self { half, retry: None }
    }

    /// Passes on the result of a write of `slices`, or tries again if that has waited long enough.
    fn or_retry(
        &mut self,
        written: Poll<io::Result<usize>>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.retry = None;
            return written;
        }
        loop {
            let retry = self.retry.get_or_insert_with(|| Box::pin(sleep(RETRY_EVERY)));
            ready!(retry.as_mut().poll(context));
            self.retry = None;
            match SockRef::from(self.half.as_ref()).send_vectored(slices) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => return Poll::Ready(written),
            }
        }
    }
}

impl AsyncWrite for PromptWriter {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.half).poll_write(context, bytes);
        self.or_retry(written, context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.half).poll_write_vectored(context, slices);
        self.or_retry(written, context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.half.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.half).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.half).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpSocket};
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_write_to_a_full_socket_ends_once_the_reader_has_taken_a_little() -> io::Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let reader = TcpSocket::new_v4()?;
        reader.set_recv_buffer_size(64 << 10)?;
        let mut reader = reader.connect(listener.local_addr()?).await?;
        let mut writer = PromptWriter::new(listener.accept().await?.0.into_split().1);

        let mut bytes = vec![0; 256 << 10];
        assert!(writer.write(&bytes).await? > 0);
        while writer.write(&bytes).now_or_never().transpose()?.is_some() {}
        reader.read_exact(&mut bytes).await?;
        assert!(timeout(Duration::from_secs(5), writer.write(&bytes)).await?? > 0);
        Ok(())
    }
}
