//! Adds unique elements as sequential nodes, and reads them all at the end.

use futures_util::{StreamExt, TryStreamExt, stream};
use paddock_client::{CreateMode, Error};

use super::{ensure_nodes, number};
use crate::process::Process;

fn sequence_number(path: &str) -> Option<u64> {
    paddock_proto::path::Contender::parse(path.as_bytes()).map(|place| place.number)
}

pub async fn work(process: &Process) {
    let client = process.connect().await;
    ensure_nodes(process, &client, &[], "").await;
    let mut elements = process.id * 1_000_000_000..;
    while process.think().await
        && let Some(element) = elements.next()
    {
        let call = process.invoke("add", 0, element);
        let created =
            client.create(&process.path(""), element.to_string(), CreateMode::Sequential).await;
        call.finish(created.map(|created| sequence_number(&created.path)));
    }
}

/// Records every node's number and element.
pub async fn conclude(process: &Process) {
    let client = process.connect().await;
    let (call, local) = (process.invoke("final", 0, ()), client.local_reads());
    let read_all = async || {
        let reads = stream::iter(client.children(&process.root()).await?).map(async |name| {
            Ok::<_, Error>((
                sequence_number(&name),
                number::<u64>(&local.get(&process.path(&name)).await?.0),
            ))
        });
        reads.buffered(256).try_collect::<Vec<_>>().await
    };
    call.ok(process.persist(read_all).await);
}
