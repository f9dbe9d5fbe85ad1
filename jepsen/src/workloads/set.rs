//! Adds unique elements to a set, each as a sequential znode, and reads the whole set at the end.

use futures_util::{StreamExt, TryStreamExt, stream};
use paddock_client::{Client, CreateMode, Error};
use paddock_proto::path::Contender;

use super::workload::{Category, Workload};
use super::znodes::{ensure_root, parse_number, unique_ids};
use crate::checkers;
use crate::history::NO_KEY;
use crate::process::{Process, retry};

pub const SET: Workload = Workload {
    name: "set",
    category: Category::Portable,
    concurrency: 3,
    main_phase: |process| Box::pin(add_elements(process)),
    final_phase: |process| Box::pin(final_read(process)),
    checker: checkers::set::check,
};

const READS_IN_FLIGHT: usize = 256;

async fn add_elements(process: &Process) {
    let client = process.connect().await;
    ensure_root(process, &client).await;
    let prefix = process.path("");
    let mut elements = unique_ids(process);
    while process.think().await {
        let element = elements();
        let invocation = process.invoke("add", NO_KEY, element);
        let result = client.create(&prefix, element.to_string(), CreateMode::Sequential).await;
        invocation.complete(result.map(|created| sequence_number(&created.path)));
    }
}

async fn final_read(process: &Process) {
    let client = process.connect().await;
    let invocation = process.invoke("final", NO_KEY, ());
    invocation.ok(retry(async || read_set(process, &client).await).await);
}

/// Returns each znode's sequence number and element.
async fn read_set(
    process: &Process,
    client: &Client,
) -> Result<Vec<(Option<u64>, Option<u64>)>, Error> {
    let names = client.children(&process.root()).await?;
    // The listing was linearizable and these znodes never change, so local reads are enough.
    let local = client.local_reads();
    let reads = stream::iter(names).map(async |name| {
        let (data, _) = local.get(&process.path(&name)).await?;
        Ok((sequence_number(&name), parse_number(&data)))
    });
    reads.buffered(READS_IN_FLIGHT).try_collect().await
}

fn sequence_number(path: &str) -> Option<u64> {
    Some(Contender::parse(path.as_bytes())?.number)
}
