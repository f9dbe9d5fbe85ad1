//! Turns ZooKeeper's znodes, once replay is over, into Paddock's state.

use std::path::Path;

use paddock_proto::path;

use super::error::ImportError;
use super::node_table::Node;
use super::nodes::Nodes;
use super::remarks::shortened;
use super::report::Imported;
use crate::state::{CONFIG_NODE, Kind, State, acl};

/// A znode must fit in one record of a snapshot. ZooKeeper's own limit is 1 MiB unless it was
/// raised.
const MAX_DATA_BYTES: usize = 32 << 20;

/// Makes a state at `report.zxid`, and counts in `report` what was kept and what was dropped. An
/// error names `snapshot` as the source of the znode that it is about.
pub fn into_state(
    nodes: Nodes,
    snapshot: &Path,
    report: &mut Imported,
) -> Result<State, ImportError> {
    report.longest_session_ms = nodes.longest_session_timeout_ms();
    let mut state = State::at(report.zxid);
    for (path, Node { data, acl, meta }) in nodes.into_sorted() {
        // The new cluster publishes its own members.
        if *path == *CONFIG_NODE {
            continue;
        }
        if let Kind::Ephemeral(_) = meta.kind {
            report.dropped_ephemerals += 1;
            continue;
        }
        let bad = |problem: &str| ImportError::BadNode {
            path: snapshot.into(),
            node: shortened(&path),
            problem: problem.into(),
        };
        path::validate(&path).map_err(|error| bad(&error.to_string()))?;
        if data.as_ref().is_some_and(|data| data.len() > MAX_DATA_BYTES) {
            return Err(bad("it holds more than 32 MiB"));
        }
        let acl = acl.ok_or_else(|| bad("its ACL is missing"))?;
        state
            .insert(&path, data.as_deref(), &acl, meta)
            .map_err(|_| bad("its parent is missing"))?;

        if !acl.iter().all(|entry| acl::is_storable(&entry.identity)) {
            report.foreign_acls += 1;
        }
        if path.starts_with("/zookeeper/quota/") && path.ends_with("/zookeeper_limits") {
            report.quotas += 1;
        }
    }
    report.nodes = state.tree().node_count();
    Ok(state)
}
