//! When a recipe's background work starts again after a failure.

use std::time::Duration;

use tokio::time::sleep;

use crate::client::Client;
use crate::error::Error;

/// The pause after a failure other than an expiry, which is likely to repeat.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Returns whether work that failed with `error` should start again, which it should until the
/// client closes. An expiry needs no pause, since the next call waits for the new session. Any
/// other failure is logged, with `work` as its description.
pub async fn should_retry(client: &Client, work: &str, path: &str, error: &Error) -> bool {
    if client.is_open() && !matches!(error, Error::SessionEnded(_)) {
        tracing::warn!("{work} at {path:?} failed, and will be tried again: {error}");
        sleep(PAUSE_AFTER_FAILURE).await;
    }
    client.is_open()
}
