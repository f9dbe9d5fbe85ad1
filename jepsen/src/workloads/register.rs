//! Reads, writes and compare-and-sets of small numbers.

use paddock_client::Client;

use super::{ensure_nodes, number};
use crate::checkers::register::MISMATCH;
use crate::process::Process;

/// All processes move to a fresh register this often, which keeps the checker's search small.
const KEY_LIFE_IN_PACES: u128 = 40;

#[derive(PartialEq, Eq)]
pub enum Reads {
    Linearizable,
    Local,
}

enum Op {
    Read,
    Write(u64),
    Cas(u64, u64),
}

fn generate(process: &Process) -> Op {
    match process.below(4) {
        0 => Op::Write(process.below(5)),
        1 => Op::Cas(process.below(5), process.below(5)),
        _ => Op::Read,
    }
}

pub async fn work(process: &Process, reads: Reads) {
    let client = process.connect().await;
    let client = if reads == Reads::Local { client.local_reads() } else { client };
    // One process only reads. It is never stuck in a write, so it sees what a cut-off member shows.
    let (only_reads, mut known) = (process.index == 0, None);
    while process.think().await {
        let key = (process.recorder.now().time().as_micros()
            / (process.pace.as_micros().max(1000) * KEY_LIFE_IN_PACES)) as u64;
        if known.replace(key) != Some(key) {
            ensure_nodes(process, &client, &[key.to_string()], "").await;
        }
        perform(process, &client, key, if only_reads { Op::Read } else { generate(process) }).await;
    }
}

async fn perform(process: &Process, client: &Client, key: u64, op: Op) {
    let path = process.path(key);
    match op {
        Op::Read => process
            .invoke("read", key, ())
            .finish(client.get(&path).await.map(|(data, _)| number::<u64>(&data))),
        Op::Write(new) => process
            .invoke("write", key, new)
            .finish(client.set(&path, new.to_string()).await.map(|_| new)),
        Op::Cas(old, new) => {
            let call = process.invoke("cas", key, [old, new]);
            match client.get(&path).await {
                Ok((data, _)) if number(&data) != Some(old) => call.fail(MISMATCH),
                Ok((_, stat)) => call.finish(
                    client.set_if(&path, new.to_string(), stat.version).await.map(|_| [old, new]),
                ),
                Err(error) => call.fail(error),
            }
        }
    }
}
