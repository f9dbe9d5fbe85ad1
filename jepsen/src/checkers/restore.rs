//! **Property:** a backup holds every write that was acknowledged before it began. A cluster that
//! is restored from it has exactly the tree of that moment, without the ephemeral znodes. It serves
//! nobody while a lock of the old cluster is held, and its fencing tokens are higher.
//!
//! **Why the check is sound:** a `write` returns its zxid, and a `backup` the zxid of its state.
//! The state at a zxid has just the writes up to it. Each write creates an entry of its own and, in
//! the same multi, sets the entries' parent to that entry's name, so a mix of two states shows.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::lock::Belief;
use super::select::successes;
use crate::history::{EventType, Operation};
use crate::verdict::{Verdict, no_verdict, violation};

type Zxid = u64;

/// The output of a `final`, which reads the restored cluster at one member.
#[derive(Serialize, Deserialize)]
pub struct Ledger {
    /// The parent's data.
    pub last: String,
    /// How often the parent has been set.
    pub version: usize,
    /// Each child's name and czxid.
    pub entries: BTreeMap<String, Zxid>,
}

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    for backup in successes(operations, "backup") {
        check_backup(operations, backup)?;
    }
    let Some(restore) = successes(operations, "restore").next() else {
        return no_verdict("nothing was restored");
    };
    check_locks(operations)?;
    let reads: Vec<_> = operations.iter().filter(|operation| operation.f == "final").collect();
    if reads.is_empty() || reads.iter().any(|read| !read.is_ok()) {
        return violation("the restored cluster does not serve at every member", [restore]);
    }
    reads.into_iter().try_for_each(|read| check_ledger(operations, restore, read))
}

/// A backup that was delivered but cannot be read has no zxid.
fn check_backup(operations: &[&Operation], backup: &Operation) -> Verdict {
    let Some(reach) = backup.output::<Option<Zxid>>()? else {
        return violation("a backup cannot be read", [backup]);
    };
    for write in successes(operations, "write") {
        if write.completed < backup.invoked && write.output::<Zxid>()? > reach {
            return violation("a backup lacks a write acknowledged before it", [write, backup]);
        }
    }
    Ok(())
}

/// A `hold` is of the old cluster, with its token as its input, as in the lock workloads. An
/// `open` and an `acquire` are of the new cluster.
fn check_locks(operations: &[&Operation]) -> Verdict {
    for hold in successes(operations, "hold") {
        let Belief { until, .. } = hold.output()?;
        if let Some(open) = successes(operations, "open").find(|open| open.completed <= until) {
            return violation(
                "the restored cluster served while an old lock was held",
                [hold, open],
            );
        }
        for acquire in successes(operations, "acquire") {
            if acquire.output::<Zxid>()? <= hold.input()? {
                return violation("a fencing token fell across a restore", [hold, acquire]);
            }
        }
    }
    Ok(())
}

fn check_ledger(operations: &[&Operation], restore: &Operation, read: &Operation) -> Verdict {
    let reach: Zxid = restore.output()?;
    let Ledger { last, version, mut entries } = read.output()?;
    let newest = entries.iter().max_by_key(|(_, zxid)| **zxid).map(|(name, _)| name.as_str());
    let is_one_state = version == entries.len() && last == newest.unwrap_or_default();
    for &write in operations.iter().filter(|operation| operation.f == "write") {
        let found = entries.remove(&write.input::<String>()?);
        let is_right = match write.outcome {
            EventType::Ok => found == Some(write.output()?).filter(|zxid| *zxid <= reach),
            EventType::Fail => found.is_none(),
            _ => found.is_none_or(|zxid| zxid <= reach),
        };
        if !is_right {
            return violation("the restored tree differs from the backup's", [write, restore]);
        }
    }
    if let Some(name) = entries.keys().next() {
        return violation(format!("the restored tree has the stray znode {name}"), [restore]);
    }
    if !is_one_state {
        return violation("the restored tree mixes several states", [restore, read]);
    }
    Ok(())
}
