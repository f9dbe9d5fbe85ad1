//! A ReadIndex for an operator, who would rather be refused than wait for a quorum.

use std::time::Duration;

use paddock_proto::admin::Refusal;
use tokio::time::timeout;

use crate::cluster::ReadIndex;

/// On a fast cluster, this is time for several elections.
const QUORUM_WITHIN: Duration = Duration::from_secs(3);

/// Waits until this member's state holds every write that has been acknowledged so far.
pub async fn catch_up(read_index: &ReadIndex) -> Result<(), Refusal> {
    let limit = QUORUM_WITHIN + 2 * read_index.node.timing.commit_time();
    match timeout(limit, read_index.run(&[])).await {
        Ok(_) => Ok(()),
        Err(_) => Err(Refusal::NoQuorum),
    }
}
