//! Writes and reads large values. Each is an id, random bytes, and a checksum of the two.

use paddock_client::{Client, Error, Stat};
use paddock_proto::MAX_REQUEST_BYTES;
use rand::Rng;

use super::workload::{Category, Workload};
use super::znodes::{ensure_children, unique_ids};
use crate::checkers::large_values::{Sighting, Write, check};
use crate::process::{Process, retry};

pub const LARGE_VALUES: Workload = Workload {
    name: "large-values",
    category: Category::Portable,
    concurrency: 3,
    main_phase: |process| Box::pin(run(process)),
    final_phase: |process| Box::pin(final_read(process)),
    checker: check,
};

const ZNODES: u64 = 3;

/// Most values have one of these sizes, since a server overwrites one of the same size in place.
const USUAL_BYTES: [usize; 2] = [10_000, 40_000];

/// A write needs fewer bytes than this beside its path and its value.
const REQUEST_OVERHEAD_BYTES: usize = 64;

/// A multiRead asks for this many copies of a value.
const COPIES: usize = 3;

async fn run(process: &Process) {
    let client = process.connect().await;
    ensure_children(process, &client, 0..ZNODES, "").await;
    let mut ids = unique_ids(process);
    while process.think().await {
        let key = process.random_below(ZNODES);
        let path = process.path(key);
        if process.one_in(10) {
            let write = Write { id: ids(), bytes: generate_size(process, &path) };
            let invocation = process.invoke("write", key, &write);
            let result = client.set(&path, generate_value(process, &write)).await;
            invocation.complete(result.map(|stat| stat.version));
        } else if process.one_in(3) {
            let invocation = process.invoke("read", key, ());
            invocation.complete(read(process, &client, &path).await);
        }
    }
}

async fn final_read(process: &Process) {
    let client = process.connect().await;
    for key in 0..ZNODES {
        let invocation = process.invoke("read", key, ());
        invocation.ok(retry(async || read(process, &client, &process.path(key)).await).await);
    }
}

fn generate_size(process: &Process, path: &str) -> usize {
    let limit = MAX_REQUEST_BYTES - REQUEST_OVERHEAD_BYTES - path.len();
    let usual = USUAL_BYTES[process.random_index(USUAL_BYTES.len())];
    match process.random_below(100) {
        0 => limit,
        1..10 => usual + process.random_index(limit / 8),
        _ => usual,
    }
}

fn generate_value(process: &Process, write: &Write) -> Vec<u8> {
    let mut value = vec![0; write.bytes];
    process.rng.borrow_mut().fill_bytes(&mut value);
    let (body, checksum) = value.split_last_chunk_mut().expect("the value is large");
    *body.first_chunk_mut().expect("the value is large") = write.id.to_be_bytes();
    *checksum = crc32fast::hash(body).to_be_bytes();
    value
}

async fn read(process: &Process, client: &Client, path: &str) -> Result<Vec<Sighting>, Error> {
    let copies = if process.one_in(5) {
        client.get_many(&[path; COPIES]).await?
    } else {
        vec![client.get(path).await]
    };
    let summarise = |(value, stat): (Vec<u8>, Stat)| Sighting {
        version: stat.version as u64,
        id: id_if_whole(&value),
    };
    copies.into_iter().map(|copy| copy.map(summarise)).collect()
}

fn id_if_whole(value: &[u8]) -> Option<u64> {
    let (body, checksum) = value.split_last_chunk()?;
    let id = u64::from_be_bytes(*body.first_chunk()?);
    (*checksum == crc32fast::hash(body).to_be_bytes()).then_some(id)
}
