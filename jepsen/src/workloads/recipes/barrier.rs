//! Parties keep arriving at a barrier, and some give up waiting.
//!
//! Three mistakes show as a `wait` that is stuck at the end of the run: a whole group that is not
//! let go, a party that is not told that it may pass, and one that leaves its znode behind.

use paddock_client::Client;
use tokio::time::sleep;

use crate::checkers::recipes::barrier::PARTIES;
use crate::history::NO_KEY;
use crate::process::{Process, retry};

pub async fn keep_arriving(process: &Process, client: &Client) {
    let path = process.path("barrier");
    let barrier = client.barrier(&path, PARTIES);
    while process.think().await {
        let invocation = process.invoke("wait", NO_KEY, ());
        let result = tokio::select! {
            biased;
            result = barrier.wait() => result.map_err(|error| error.to_string()),
            () = give_up(process, client, &path) => Err("gave up".into()),
        };
        match result {
            Ok(()) => invocation.ok(()),
            Err(error) => {
                while has_znode(client, &path).await {
                    sleep(process.pace).await;
                }
                // The party's group may have been let go meanwhile.
                invocation.info(error);
            }
        }
    }
}

/// Most parties give up only when the run is over, and the barrier is right to hold them back.
async fn give_up(process: &Process, client: &Client, path: &str) {
    if process.one_in(5) {
        return sleep(process.random_time(2 * process.pace)).await;
    }
    while process.think().await {}
    loop {
        let stat = retry(async || client.exists(path).await).await;
        if stat.is_some_and(|stat| stat.num_children < PARTIES) && has_znode(client, path).await {
            return;
        }
        sleep(process.pace).await;
    }
}

async fn has_znode(client: &Client, path: &str) -> bool {
    !retry(async || client.ephemerals(path).await).await.is_empty()
}
