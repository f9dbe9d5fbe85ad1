//! The importer's decoders as targets for [`crate::fuzz`].

use std::path::Path;

use paddock_proto::Decode;

use super::log::Transaction;
use super::nodes::Nodes;
use super::snapshot::Snapshot;
use super::{Imported, log, snapshot};

const SNAPSHOT: &[u8] = include_bytes!("samples/snapshot");
const SNAPPY_SNAPSHOT: &[u8] = include_bytes!("samples/snapshot.snappy");
const LOG: &[u8] = include_bytes!("samples/log");
const HEADER_BYTES: usize = 16;

pub fn file_samples() -> Vec<Vec<u8>> {
    vec![SNAPSHOT.into(), SNAPPY_SNAPSHOT.into(), LOG.into()]
}

/// Whole files, which rarely get past their checksums.
pub fn files(bytes: &[u8]) {
    for name in ["snapshot.1", "snapshot.1.snappy"] {
        snapshot::read(Path::new(name), bytes.into()).ok();
    }
    let mut nodes = Nodes::default();
    log::read(Path::new("log.1"), bytes, |_, transaction| transaction.replay(&mut nodes).map(drop))
        .ok();
}

pub fn content_samples() -> Vec<Vec<u8>> {
    let mut records = &LOG[HEADER_BYTES..];
    let payloads =
        std::iter::from_fn(|| <(u64, (Option<&[u8]>, u8))>::decode(&mut records).ok()?.1.0);
    payloads
        .filter(|payload| !payload.is_empty())
        .chain([&SNAPSHOT[HEADER_BYTES..]])
        .map(Vec::from)
        .collect()
}

/// What lies behind the checksums: a snapshot's nodes, or one transaction.
pub fn contents(bytes: &[u8]) {
    let Ok(Snapshot { mut nodes, .. }) =
        snapshot::parse(bytes).or_else(|_| snapshot::parse(&SNAPSHOT[HEADER_BYTES..]))
    else {
        unreachable!("the sample is whole");
    };
    if let Ok(transaction) = Transaction::parse(Path::new("log.1"), bytes) {
        transaction.replay(&mut nodes).ok();
    }
    if let Ok(state) = nodes.into_state(&mut Imported::default()) {
        crate::fuzz::assert_survives_a_snapshot(&state);
    }
}
