//! The member's side of a connection through memory, which the client's thread helps to run.
//!
//! A task of the member owns the connection and is woken for it, as for any other. But when the
//! client writes, it polls the connection itself instead of waking that task. So a local read is
//! answered with no other thread, and the member still never waits for its host to poll anything.

use std::future::poll_fn;
use std::io;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use paddock_platform::{Tasks, Writer};
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use tokio::runtime::Handle;
use tokio::time::timeout;

/// If the connection yields on the client's thread, tokio leaves its wake-up to that runtime, which
/// may block first. The member's task polls at least this often to make up for that.
const POLL_EVERY: Duration = Duration::from_millis(100);

/// Starts `serving` as one of the member's `tasks`. Returns the client's `writer`, made to help.
pub fn start(
    serving: BoxFuture<'static, ()>,
    writer: Writer,
    tasks: &Tasks,
    runtime: &Handle,
) -> Writer {
    // A panic must end only the connection, as it would in a task, and not the client that polls it.
    let serving = AssertUnwindSafe(serving).catch_unwind().map(drop).boxed();
    let wakes = Arc::new(Wakes::default());
    let waker = wakes.clone().into();
    let connection = Arc::new(Connection { serving: Mutex::new(Some(serving)), wakes, waker });

    // When the task is dropped, the client must be left with nothing of the member.
    let owned = scopeguard::guard(connection.clone(), |it| drop(it.serving.lock().take()));
    tasks.spawn(async move {
        let poll = |cx: &mut Context<'_>| {
            owned.wakes.0.lock().task = Some(cx.waker().clone());
            owned.poll(&mut owned.serving.lock())
        };
        while timeout(POLL_EVERY, poll_fn(poll)).await.is_err() {}
    });
    Box::new(HelpingWriter { inner: writer, connection, runtime: runtime.clone() })
}

struct Connection {
    /// This is `None` once the connection has ended.
    serving: Mutex<Option<BoxFuture<'static, ()>>>,
    wakes: Arc<Wakes>,
    /// The waker of `wakes`, with which `serving` is always polled.
    waker: Waker,
}

impl Connection {
    fn poll(&self, serving: &mut Option<BoxFuture<'static, ()>>) -> Poll<()> {
        if let Some(future) = serving {
            std::task::ready!(future.as_mut().poll(&mut Context::from_waker(&self.waker)));
            *serving = None;
        }
        Poll::Ready(())
    }
}

#[derive(Default)]
struct Wakes(Mutex<WakeState>);

#[derive(Default)]
struct WakeState {
    task: Option<Waker>,
    /// Whether the client is about to poll the connection, so that the task need not.
    is_client_polling: bool,
}

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        let task = match &mut *self.0.lock() {
            WakeState { is_client_polling: true, .. } => None,
            // The task sets its waker again before each poll.
            WakeState { task, .. } => task.take(),
        };
        if let Some(task) = task {
            task.wake();
        }
    }
}

struct HelpingWriter {
    inner: Writer,
    connection: Arc<Connection>,
    /// The member's runtime, to which any timer that the connection sets must belong.
    runtime: Handle,
}

impl AsyncWrite for HelpingWriter {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self { inner, connection, runtime } = &mut *self;
        let Some(mut serving) = connection.serving.try_lock() else {
            return Pin::new(inner).poll_write(cx, bytes);
        };
        connection.wakes.0.lock().is_client_polling = true;
        let written = Pin::new(inner).poll_write(cx, bytes);
        connection.wakes.0.lock().is_client_polling = false;

        let _inside_runtime = runtime.enter();
        // The task notices by itself if this poll is the last.
        _ = connection.poll(&mut serving);
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}
