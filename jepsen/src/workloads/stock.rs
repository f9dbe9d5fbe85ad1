//! Stock clients pipeline requests on a znode of their own, and read each other's znodes with local
//! reads. A znode's name is the index of the process that writes it, and is the key of the
//! operations on it.

use paddock_proto::request::{ANY_VERSION, Read, SetData, Write};
use paddock_proto::{Decode, Encode, Stat};
use paddock_testkit::Frame;
use paddock_testkit::requests::{lookup, watching};

use super::workload::{Category, NO_FINAL_PHASE, Workload};
use super::znodes::ensure_children;
use crate::checkers::stock::{Received, check};
use crate::process::Process;
use crate::stock_client::StockClient;

const PROCESSES: u64 = 3;

pub const STOCK: Workload = Workload {
    name: "stock",
    category: Category::Portable,
    concurrency: PROCESSES,
    main_phase: |process| Box::pin(run(process)),
    final_phase: NO_FINAL_PHASE,
    checker: check,
};

enum Op {
    /// A watching read, a write, a read, a write and a read of the process's own znode, sent
    /// together.
    Burst,
    Read {
        key: u64,
    },
}

async fn run(process: &Process) {
    let setup_client = process.connect().await;
    ensure_children(process, &setup_client, 0..PROCESSES, "").await;
    drop(setup_client);

    let mut client = StockClient::default();
    while process.think().await {
        if client.connect(process).await.is_ok() {
            perform(process, &mut client, generate(process)).await;
        }
    }
}

fn generate(process: &Process) -> Op {
    if process.one_in(3) { Op::Burst } else { Op::Read { key: process.random_below(PROCESSES) } }
}

async fn perform(process: &Process, client: &mut StockClient, op: Op) {
    let (f, key) = match op {
        Op::Burst => ("burst", process.index),
        Op::Read { key } => ("read", key),
    };
    let path = &process.path(key);
    let watching_read = || Read::Exists(watching(path)).to_bytes();
    let read = || Read::Exists(lookup(path)).to_bytes();
    let write = || {
        Write::SetData(SetData { path: path.into(), data: None, version: ANY_VERSION }).to_bytes()
    };
    let requests = match op {
        Op::Burst => vec![watching_read(), write(), read(), write(), read()],
        Op::Read { .. } => vec![read()],
    };

    let invocation = process.invoke(f, key, ());
    match client.call(&requests).await {
        Ok(frames) => match frames.iter().map(summarise).collect::<Option<Vec<_>>>() {
            Some(received) => invocation.ok(received),
            None => invocation.info("refused"),
        },
        Err(failure) => invocation.info(failure),
    }
}

/// Returns `None` for a reply that is an error, and so has no stat.
fn summarise(frame: &Frame) -> Option<Received> {
    if frame.is_event() {
        return Some(Received::Event);
    }
    let Frame { header, body } = frame;
    let stat = Stat::from_bytes(body).ok()?;
    Some(Received::Reply { xid: header.xid.0, zxid: header.zxid.0, version: stat.version })
}
