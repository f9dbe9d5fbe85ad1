//! Recipes other than locks. None retries a lost reply, since the session does that for all.

mod barrier;
mod cache;
mod counter;
mod election;
mod group;

use std::time::Duration;

pub use barrier::Barrier;
pub use cache::{CachedNode, SubtreeCache};
pub use counter::Counter;
pub use election::Election;
pub use group::{Group, Member, Membership};

use crate::Client;

/// How long background work rests after a failure other than an expiry.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Whether background work that failed should begin again, as it does in each new session.
async fn should_resume(
    client: &Client,
    work: &str,
    path: &str,
    error: impl Into<crate::LockError>,
) -> bool {
    let error = error.into();
    if client.is_open() && error != crate::LockError::SessionEnded {
        tracing::warn!("{work} at {path:?} failed, and will be tried again: {error}");
        tokio::time::sleep(REST_AFTER_FAILURE).await;
    }
    client.is_open()
}
