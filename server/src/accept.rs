//! The accept loop, for clients and for peers.

use std::sync::Arc;
use std::time::Duration;

use paddock_platform::{Listener, Stream, Tasks};
use tokio::sync::Semaphore;

/// Running out of file descriptors passes as connections close, so it must not end the loop.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Serves each connection on a task of its own, for ever. Beyond `limit`, new ones are closed.
pub async fn accept_all<F>(
    listener: &dyn Listener,
    limit: usize,
    tasks: &Tasks,
    serve: impl Fn(Stream) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let slots = Arc::new(Semaphore::new(limit));
    loop {
        match (listener.accept().await, slots.clone().try_acquire_owned()) {
            (Ok(stream), Ok(slot)) => {
                let serving = serve(stream);
                tasks.spawn(async {
                    serving.await;
                    drop(slot);
                });
            }
            (Ok(stream), Err(_)) => {
                tracing::warn!("refused {}: {limit} connections are open already", stream.peer);
            }
            (Err(error), _) => {
                tracing::warn!("cannot accept a connection on {}: {error}", listener.address());
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}
