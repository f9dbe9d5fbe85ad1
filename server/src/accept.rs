//! The accept loop, for clients, peers and HTTP.

use std::collections::VecDeque;
use std::fmt::Arguments;
use std::sync::{Arc, Weak};
use std::time::Duration;

use paddock_platform::{Listener, Stream, Tasks};
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;
use tokio::time::Instant;

/// Running out of file descriptors passes as connections close, so it must not end the loop.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

const WARN_EVERY: Duration = Duration::from_secs(1);

/// How much one port may take.
#[derive(Clone, Copy)]
pub struct Room {
    pub connections: usize,
    /// How much it must leave of the file descriptors that the process keeps in reserve.
    pub leaves_percent: u64,
}

impl Room {
    /// For the helpers of a test.
    pub const ALL: Self = Self { connections: 65_536, leaves_percent: 0 };
}

/// Held until a connection has shown what it is. Until then it gives way when the port is full, so
/// that silent sockets keep nobody out.
pub struct Newcomer(#[expect(dead_code, reason = "only its life is watched")] Arc<()>);

/// Serves each connection on a task of its own, for ever.
pub async fn accept_all<F>(
    listener: &dyn Listener,
    room: Room,
    tasks: &Tasks,
    serve: impl Fn(Stream, Newcomer) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let slots = Arc::new(Semaphore::new(room.connections));
    let mut newcomers = VecDeque::<(Weak<()>, AbortHandle)>::new();
    let mut quiet_until = Instant::now();
    let mut warn = |why: Arguments| {
        if Instant::now() >= quiet_until {
            quiet_until = Instant::now() + WARN_EVERY;
            tracing::warn!("refusing connections on {}: {why}", listener.address());
        }
    };
    loop {
        let stream = match listener.accept().await {
            Ok(stream) => stream,
            Err(error) => {
                warn(format_args!("{error}"));
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                continue;
            }
        };
        if newcomers.len() > 2 * (room.connections - slots.available_permits()) {
            newcomers.retain(|(is_new, _)| is_new.strong_count() > 0);
        }
        if stream.reserve_left_percent < room.leaves_percent {
            warn(format_args!("few file descriptors are left; raise `ulimit -n`"));
            continue;
        }
        if slots.available_permits() == 0 {
            let mut oldest_first = std::iter::from_fn(|| newcomers.pop_front());
            let Some((_, oldest)) = oldest_first.find(|(is_new, _)| is_new.strong_count() > 0)
            else {
                warn(format_args!("{} are open already", room.connections));
                continue;
            };
            oldest.abort();
        }
        let (slot, is_new) = (slots.clone().acquire_owned().await, Arc::new(()));
        let (watched, serving) = (Arc::downgrade(&is_new), serve(stream, Newcomer(is_new)));
        let task = tasks.spawn(async {
            serving.await;
            drop(slot);
        });
        newcomers.push_back((watched, task.abort_handle()));
    }
}
