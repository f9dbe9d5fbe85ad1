//! The wait for something that may lag behind the cluster, such as a cache or an observer.

use futures_util::{FutureExt, Stream, StreamExt};
use paddock_client::Error;
use serde::Serialize;
use tokio::time::sleep;

use crate::checkers::catch_up::{Comparison, POLL_INTERVAL, POLLS};
use crate::history::NO_KEY;
use crate::process::{Process, retry};

/// Performs a `catch-up`, which compares until the two sides agree. `compare` must make a
/// linearizable read with the client that is to catch up, so that an outage does not count.
pub async fn catch_up<T: PartialEq + Serialize>(
    process: &Process,
    goal: &str,
    mut compare: impl AsyncFnMut() -> Result<Comparison<T>, Error>,
) {
    let invocation = process.invoke("catch-up", NO_KEY, goal);
    let mut last = retry(&mut compare).await;
    let mut polls = 0;
    while last.seen != last.expected && polls < POLLS {
        sleep(POLL_INTERVAL).await;
        let next = retry(&mut compare).await;
        polls = if next.expected == last.expected { polls + 1 } else { 0 };
        last = next;
    }
    invocation.ok(last);
}

/// The last of the items that an observer has ready.
pub fn latest<T>(observer: &mut (impl Stream<Item = T> + Unpin)) -> Option<T> {
    std::iter::from_fn(|| observer.next().now_or_never().flatten()).last()
}
