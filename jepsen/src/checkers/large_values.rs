//! **Property:** a read shows the whole of one value that was written to its znode, and no older
//! one than an earlier operation wrote or read.
//!
//! **Why the check is sound:** each value has a unique id and a checksum, and each write gives its
//! znode the next version. So versions and ids pair off one to one, whatever became of the writes
//! whose outcomes are unknown. Reads are linearizable, so versions never fall in real time.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::select::{Highest, by_key};
use crate::history::{EventType, Operation};
use crate::verdict::{NotValid, Verdict, violation};

/// The input of a `write`, whose output is the znode's new version.
#[derive(Serialize, Deserialize)]
pub struct Write {
    pub id: u64,
    pub bytes: usize,
}

/// A znode's value. The output of a `read` has one for each copy that it asked for.
#[derive(Serialize, Deserialize)]
pub struct Sighting {
    pub version: u64,
    /// There is no id if the checksum is wrong, or in the empty value of version zero.
    pub id: Option<u64>,
}

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    by_key(operations).try_for_each(|operations| check_znode(&operations))
}

fn check_znode(operations: &[&Operation]) -> Verdict {
    let mut writes = BTreeMap::new();
    for &write in operations.iter().filter(|operation| operation.f == "write") {
        writes.insert(write.input::<Write>()?.id, write);
    }
    let sightings = sightings(operations)?;
    let versions = sightings.iter().map(|(seen, operation)| (seen.version, *operation));
    let highest = Highest::new(versions.collect());

    let mut ids_by_version = BTreeMap::new();
    let mut versions_by_id = BTreeMap::new();
    for (Sighting { version, id }, operation) in sightings {
        if let Some((floor, earlier)) = highest.before(operation)
            && version < floor
        {
            return violation("a value was lost", [earlier, operation]);
        }
        let id = match id {
            Some(id) => id,
            None if version == 0 => continue,
            None => return violation("a value was torn, or mixed with another", [operation]),
        };
        let write = writes.get(&id).copied();
        if write.is_none_or(|write| {
            write.outcome == EventType::Fail || operation.completed < write.invoked
        }) {
            let reason = "a read showed a value that had not been written there";
            return violation(reason, write.into_iter().chain([operation]));
        }
        let (first_id, other) = *ids_by_version.entry(version).or_insert((id, operation));
        if first_id != id {
            return violation("one version had two values", [other, operation]);
        }
        let (first_version, other) = *versions_by_id.entry(id).or_insert((version, operation));
        if first_version != version {
            return violation("one value had two versions", [other, operation]);
        }
    }
    Ok(())
}

/// What each successful operation showed of the znode.
fn sightings<'a>(operations: &[&'a Operation]) -> Result<Vec<(Sighting, &'a Operation)>, NotValid> {
    let mut sightings = Vec::new();
    for &operation in operations.iter().filter(|operation| operation.is_ok()) {
        let shown = if operation.f == "write" {
            let Write { id, .. } = operation.input()?;
            vec![Sighting { version: operation.output()?, id: Some(id) }]
        } else {
            operation.output()?
        };
        sightings.extend(shown.into_iter().map(|seen| (seen, operation)));
    }
    Ok(sightings)
}
