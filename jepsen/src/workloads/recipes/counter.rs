//! Adds to counters and reads them. Each key is a counter, and the first adds to each race to
//! create it.

use paddock_client::Client;

use crate::process::Process;
use crate::workloads::znodes::current_key;

const MAX_DELTA: u64 = 9;

pub async fn count(process: &Process, client: &Client) {
    while process.think().await {
        let key = current_key(process);
        let counter = client.counter(&process.path(format_args!("counters/{key}")));
        if process.one_in(4) {
            let invocation = process.invoke("get", key, ());
            invocation.complete(counter.get().await);
        } else {
            let delta = 1 + process.random_below(MAX_DELTA) as i64;
            let invocation = process.invoke("add", key, delta);
            invocation.complete(counter.add(delta).await);
        }
    }
}
