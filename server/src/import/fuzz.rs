//! The importer's decoders, as targets for `crate::fuzz`.

use std::path::Path;

use paddock_proto::Decode;

use super::log::{self, Record};
use super::nodes::Nodes;
use super::report::Imported;
use super::transaction::Transaction;
use super::{convert, snapshot};
use crate::state::State;

const SNAPSHOT: &[u8] = include_bytes!("samples/snapshot");
const SNAPPY_SNAPSHOT: &[u8] = include_bytes!("samples/snapshot.snappy");
const LOG: &[u8] = include_bytes!("samples/log");
const HEADER_BYTES: usize = 16;

pub fn file_samples() -> Vec<Vec<u8>> {
    vec![SNAPSHOT.into(), SNAPPY_SNAPSHOT.into(), LOG.into()]
}

/// Reads the bytes as each kind of whole file. Damaged files rarely get past their checksums.
pub fn files(bytes: &[u8]) {
    for name in ["snapshot.1", "snapshot.1.snappy"] {
        _ = snapshot::read(Path::new(name), bytes.into());
    }
    let path = Path::new("log.1");
    let mut nodes = Nodes::default();
    _ = log::read(path, bytes, |transaction| transaction.replay(path, &mut nodes).map(drop));
}

pub fn content_samples() -> Vec<Vec<u8>> {
    let mut samples = payloads(LOG);
    samples.push(SNAPSHOT[HEADER_BYTES..].into());
    samples
}

/// Reads the bytes as what lies behind the checksums: a snapshot's znodes, or else one transaction
/// to replay over the sample snapshot. Returns the state that results, if any does.
pub fn contents(bytes: &[u8]) -> Option<State> {
    let snapshot = snapshot::parse(bytes).or_else(|_| snapshot::parse(&SNAPSHOT[HEADER_BYTES..]));
    let mut nodes = snapshot.expect("the sample is whole").nodes;
    if let Ok(transaction) = Transaction::parse(bytes) {
        _ = transaction.replay(Path::new("log.1"), &mut nodes);
    }
    convert::into_state(nodes, Path::new("snapshot.1"), &mut Imported::default()).ok()
}

/// The payload of each record in a sound log.
pub(super) fn payloads(log: &[u8]) -> Vec<Vec<u8>> {
    let mut records = &log[HEADER_BYTES..];
    let mut payloads = Vec::new();
    // The padding decodes as empty records.
    while let Ok(record) = Record::decode(&mut records)
        && !record.payload.is_empty()
    {
        payloads.push(record.payload.into());
    }
    payloads
}
