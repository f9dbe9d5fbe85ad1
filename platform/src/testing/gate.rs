//! A switch that holds traffic back, as a network partition does, or tasks, as a pause does.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Scheduler;
use crate::network::{Reader, Stream, Writer};

/// A switch that tests use to stall streams and futures.
///
/// While a gate is shut, the streams behind it go silent: nothing is lost and nothing fails, but
/// nothing moves. A new gate is open. Clones share the switch.
#[derive(Clone, Debug, Default)]
pub struct Gate {
    /// `None` while the gate is open. While it is shut, the tasks to wake when it opens.
    waiting: Arc<Mutex<Option<Vec<Waker>>>>,
    scheduler: Option<Arc<dyn Scheduler>>,
}

impl Gate {
    /// A gate for whole tasks, which run when `scheduler` says so.
    pub fn with_scheduler(scheduler: Arc<dyn Scheduler>) -> Self {
        Self { scheduler: Some(scheduler), ..Self::default() }
    }

    /// Holds traffic back.
    pub fn shut(&self) {
        self.waiting.lock().get_or_insert_default();
    }

    /// Lets traffic through, beginning with what was held back.
    pub fn open(&self) {
        let waiting = self.waiting.lock().take();
        for waker in waiting.unwrap_or_default() {
            waker.wake();
        }
    }

    /// Puts both directions of a stream behind this gate.
    pub fn guard(&self, stream: Stream) -> Stream {
        Stream {
            reader: self.guard_reader(stream.reader),
            writer: Box::new(Gated { gate: self.clone(), inner: stream.writer }),
            ..stream
        }
    }

    /// Puts only the receiving half of a stream behind this gate.
    pub fn guard_reader(&self, reader: Reader) -> Reader {
        Box::new(Gated { gate: self.clone(), inner: reader })
    }

    /// Runs a future only while this gate is open.
    pub fn hold<F: Future + Unpin>(
        &self,
        mut future: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        let gate = self.clone();
        let mut adopted = None;
        std::future::poll_fn(move |cx| {
            let mut waker = cx.waker();
            if let Some(scheduler) = &gate.scheduler {
                waker = adopted.get_or_insert_with(|| scheduler.adopt(waker.clone()));
                scheduler.enter();
            }
            let cx = &mut Context::from_waker(waker);
            ready!(gate.poll_open(cx));
            Pin::new(&mut future).poll(cx)
        })
    }

    /// Whether something is waiting for this gate to open.
    pub fn holds_back(&self) -> bool {
        self.waiting.lock().as_ref().is_some_and(|waiting| !waiting.is_empty())
    }

    fn poll_open(&self, cx: &Context<'_>) -> Poll<()> {
        let Some(waiting) = &mut *self.waiting.lock() else { return Poll::Ready(()) };
        if !waiting.iter().any(|waker| waker.will_wake(cx.waker())) {
            waiting.push(cx.waker().clone());
        }
        Poll::Pending
    }
}

/// One half of a stream, behind a gate.
struct Gated<T> {
    gate: Gate,
    inner: T,
}

impl AsyncRead for Gated<Reader> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.gate.poll_open(cx));
        Pin::new(&mut self.inner).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Gated<Writer> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.gate.poll_open(cx));
        Pin::new(&mut self.inner).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}
