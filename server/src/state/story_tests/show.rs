//! Puts replies and znodes into the words of a story's output.

use paddock_proto::reply::{MultiReply, Ring, RingLink, Written};
use paddock_proto::request::Write;
use paddock_proto::{Acl, Decode, Malformed};

use super::line::Line;
use crate::state::{NodeId, Tree};

/// Shows the body of the successful reply to `write`.
pub fn reply(write: &Write<'_>, body: &[u8]) -> Result<String, Malformed> {
    Ok(match write {
        Write::Multi(_) => match MultiReply::from_bytes(body)? {
            MultiReply::Committed(results) => {
                let results: Vec<_> = results.iter().map(written).collect();
                format!("committed({})", results.join(", "))
            }
            MultiReply::Aborted { failed, code, .. } => format!("step {failed} failed: {code:?}"),
        },
        Write::DeclareWait(_) => {
            let link = |RingLink { lock, waiter, blocker }: &RingLink| {
                format!("{waiter:?} waits for {lock:?} behind {blocker:?}")
            };
            match &Ring::from_bytes(body)?.links[..] {
                [] => "declared".into(),
                links => format!("deadlock: {}", Vec::from_iter(links.iter().map(link)).join(", ")),
            }
        }
        _ => written(&Written::from_reply(write, body)?),
    })
}

/// Shows what the line asks about a znode. Returns `None` for an unknown command.
pub fn node(line: &Line, tree: &Tree, id: NodeId) -> Option<String> {
    Some(match line.name() {
        "get" => format!("{:?}", tree[id].data().map(String::from_utf8_lossy)),
        "ls" => sorted_paths(tree, tree.children(id)),
        "turns" => {
            let permits = line.value("permits").unwrap_or(1);
            sorted_paths(tree, tree.children(id).filter(|child| tree.has_turn(*child, permits)))
        }
        "acl" => {
            let entry = |Acl { permissions, identity }: &Acl| {
                format!("{}:{}:{}", identity.scheme, identity.id, permissions.0)
            };
            tree[id].acl.entries().iter().map(entry).collect::<Vec<_>>().join(" ")
        }
        "stat" => format!("{:?}", tree.stat(id))
            .replace(['(', ')'], "")
            .replace("Stat ", "")
            .replace("Zxid", "")
            .replace("SessionId", ""),
        "kind" => format!("{:?}", tree[id].meta.kind),
        "count" => tree.descendant_count(id).to_string(),
        _ => return None,
    })
}

fn written(written: &Written) -> String {
    match written {
        Written::Created(path) | Written::CreatedWithStat(path, _) => path.to_string(),
        Written::Updated(stat) => format!("version {} aversion {}", stat.version, stat.aversion),
        Written::Sum(sum) => format!("sum {sum}"),
        Written::Deleted | Written::Checked => "ok".into(),
    }
}

fn sorted_paths(tree: &Tree, ids: impl Iterator<Item = NodeId>) -> String {
    let mut paths: Vec<_> = ids.map(|id| tree.path(id)).collect();
    paths.sort();
    format!("{paths:?}")
}
