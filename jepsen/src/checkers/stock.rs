//! **Property:** a client without Paddock's extensions gets ZooKeeper's ordering guarantees. Its
//! requests take effect in FIFO order, a watch event arrives before any reply that shows the
//! change, and its reads are monotonic, even when it moves to another member.
//!
//! **Why the check is sound:** an operation's output is the frames exactly as they arrived. A
//! `burst` uses a znode that only its own client writes, so just one sequence of frames is right
//! for it. Monotonicity is checked within each process, which is sequential and shows every server
//! the last zxid that it saw. Nothing is compared between processes, because local reads may be
//! stale.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::history::Operation;
use crate::verdict::{Verdict, violation};

/// One frame from the server. An operation's output is a list of these.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Received {
    Reply { xid: i32, zxid: u64, version: i32 },
    Event,
}

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    let mut zxid_by_process = Monotonic::default();
    let mut version_by_process_and_znode = Monotonic::default();
    for &operation in operations.iter().filter(|operation| operation.is_ok()) {
        let frames: Vec<Received> = operation.output()?;
        if operation.f == "burst" && !is_correct_burst(&frames) {
            return violation(
                "a watching read, a write, a read, a write and a read were not answered in that order, with one event before the first write's reply",
                [operation],
            );
        }
        let Operation { process, key, .. } = *operation;
        for frame in frames {
            if let Received::Reply { zxid, version, .. } = frame {
                zxid_by_process.observe(process, zxid.into(), operation)?;
                version_by_process_and_znode.observe((process, key), version.into(), operation)?;
            }
        }
    }
    Ok(())
}

fn is_correct_burst(frames: &[Received]) -> bool {
    let Some(&Received::Reply { version: first_version, .. }) = frames.first() else {
        return false;
    };
    let is_reply = |frame: Received, expected_xid, writes_so_far| {
        matches!(frame, Received::Reply { xid, version, .. }
            if xid == expected_xid && version == first_version.wrapping_add(writes_so_far))
    };
    let [watch, Received::Event, first_write, first_read, second_write, second_read] = *frames
    else {
        return false;
    };
    is_reply(watch, 1, 0)
        && is_reply(first_write, 2, 1)
        && is_reply(first_read, 3, 1)
        && is_reply(second_write, 4, 2)
        && is_reply(second_read, 5, 2)
}

/// For each key, the last value of something that must never fall, and the operation that saw it.
#[derive(Default)]
struct Monotonic<'a, K>(BTreeMap<K, (i128, &'a Operation)>);

impl<'a, K: Ord> Monotonic<'a, K> {
    fn observe(&mut self, key: K, value: i128, operation: &'a Operation) -> Verdict {
        match self.0.insert(key, (value, operation)) {
            Some((previous, earlier)) if value < previous => {
                violation("the client's view went back", [earlier, operation])
            }
            _ => Ok(()),
        }
    }
}
