//! A stock client's requests keep their order, and its view never goes back.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Verdict, violation};
use crate::history::{Kind, Operation};

/// One frame from the server.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Seen {
    Reply { xid: i32, zxid: u64, version: i32 },
    Event,
}

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    // Each process's newest zxid, and its newest version of each node.
    let (mut zxids, mut versions) = (BTreeMap::new(), BTreeMap::new());
    for operation in operations.iter().copied().filter(|operation| operation.kind == Kind::Ok) {
        let frames: Vec<Seen> = operation.output()?;
        if operation.f == "burst" && !is_in_order(&frames) {
            return violation(
                "a watching read, a write, a read, a write and a read were not answered in that order, with one event before the first write's reply",
                [operation],
            );
        }
        for frame in frames {
            let Seen::Reply { zxid, version, .. } = frame else { continue };
            let older_zxid =
                zxids.insert(operation.process, (zxid, operation)).filter(|(seen, _)| zxid < *seen);
            let older_version = versions
                .insert((operation.process, operation.key), (version, operation))
                .filter(|(seen, _)| version < *seen);
            if let Some(earlier) =
                older_zxid.map(|(_, earlier)| earlier).or(older_version.map(|(_, earlier)| earlier))
            {
                return violation("the client's view went back", [earlier, operation]);
            }
        }
    }
    Ok(())
}

/// Only this client writes the node, so each version follows from the first.
fn is_in_order(frames: &[Seen]) -> bool {
    let Some(&Seen::Reply { version: first, .. }) = frames.first() else { return false };
    let steps = frames.iter().map(|frame| match *frame {
        Seen::Reply { xid, version, .. } => Some((xid, version.wrapping_sub(first))),
        Seen::Event => None,
    });
    steps.eq([Some((1, 0)), None, Some((2, 1)), Some((3, 1)), Some((4, 2)), Some((5, 2))])
}
