//! Reads, writes and compare-and-sets of small numbers. Each key is a register in a znode of its
//! own.

use paddock_client::Client;

use super::workload::{Category, NO_FINAL_PHASE, Workload};
use super::znodes::{current_key, ensure_children, parse_number};
use crate::checkers::register::{MISMATCH, check};
use crate::process::Process;

pub const REGISTER: Workload = Workload {
    name: "register",
    category: Category::Portable,
    concurrency: 4,
    main_phase: |process| Box::pin(run(process, Reads::Linearizable)),
    final_phase: NO_FINAL_PHASE,
    checker: check,
};

/// Local reads can be stale, so the checker must reject them.
pub const LOCAL_READS: Workload = Workload {
    name: "local-reads",
    category: Category::Control,
    concurrency: 5,
    main_phase: |process| Box::pin(run(process, Reads::Local)),
    ..REGISTER
};

/// There are few values, so that many compare-and-sets succeed.
const VALUES: u64 = 5;

enum Reads {
    Linearizable,
    Local,
}

enum Op {
    Read,
    Write(u64),
    Cas { expected: u64, new: u64 },
}

async fn run(process: &Process, reads: Reads) {
    let client = process.connect().await;
    let client = match reads {
        Reads::Linearizable => client,
        Reads::Local => client.local_reads(),
    };
    let mut previous_key = None;
    while process.think().await {
        let key = current_key(process);
        if previous_key != Some(key) {
            ensure_children(process, &client, [key], "").await;
            previous_key = Some(key);
        }
        perform(process, &client, key, generate(process)).await;
    }
}

fn generate(process: &Process) -> Op {
    // The first process only reads. It is never stuck in a write, so it keeps seeing whatever a
    // partitioned member is willing to show.
    if process.index == 0 {
        return Op::Read;
    }
    let random_value = || process.random_below(VALUES);
    match process.random_below(4) {
        0 => Op::Write(random_value()),
        1 => Op::Cas { expected: random_value(), new: random_value() },
        _ => Op::Read,
    }
}

async fn perform(process: &Process, client: &Client, key: u64, op: Op) {
    let path = process.path(key);
    match op {
        Op::Read => {
            let invocation = process.invoke("read", key, ());
            let result = client.get(&path).await;
            invocation.complete(result.map(|(data, _)| parse_number::<u64>(&data)));
        }
        Op::Write(new) => {
            let invocation = process.invoke("write", key, new);
            let result = client.set(&path, new.to_string()).await;
            invocation.complete(result.map(|_| new));
        }
        // ZooKeeper compares versions, not values, so this takes a read and a conditional write.
        Op::Cas { expected, new } => {
            let invocation = process.invoke("cas", key, [expected, new]);
            match client.get(&path).await {
                Ok((data, stat)) if parse_number(&data) == Some(expected) => {
                    let result = client.set_if(&path, new.to_string(), stat.version).await;
                    invocation.complete(result.map(|_| [expected, new]));
                }
                Ok(_) => invocation.fail(MISMATCH),
                Err(error) => invocation.fail(error),
            }
        }
    }
}
