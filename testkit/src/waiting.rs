//! Waiting in tests: wait for a condition, never for a time, and turn a hang into a failure.

use std::panic::Location;
use std::time::Duration;

/// This is far longer than anything takes, so that only a hang reaches it.
const STUCK_AFTER: Duration = Duration::from_secs(60);

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Awaits `future`.
///
/// # Panics
/// If that takes a minute. The message names the caller's line.
#[track_caller]
pub fn soon<F: IntoFuture>(future: F) -> impl Future<Output = F::Output> {
    let caller = Location::caller();
    async move {
        match tokio::time::timeout(STUCK_AFTER, future).await {
            Ok(output) => output,
            Err(_) => panic!("stuck at {caller}"),
        }
    }
}

/// Checks `condition` again and again until it holds.
///
/// # Panics
/// If that takes a minute. The message names the caller's line.
#[track_caller]
pub fn until(mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    soon(async move {
        while !condition().await {
            // The pause follows each check, so a slow check cannot starve servers on this thread.
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    })
}
