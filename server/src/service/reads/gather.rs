//! The two reads whose replies can be far larger than the tree.
//!
//! A multiRead can name one large znode many times, and a list of ephemeral znodes can repeat one
//! long parent. Both are limited in size. Both can also do much work for a short reply, and they
//! add that to `hidden_work`, in bytes, so that the client meets backpressure as if it had been
//! sent as much.

use paddock_proto::reply::{Found, MultiReadReply};
use paddock_proto::request::Read;
use paddock_proto::{Encode, ErrorCode, MAX_MULTI_STEPS, Permissions};

use super::view::View;
use crate::state::Branches;

/// A read that would gather more than this is refused.
const MAX_GATHERED_BYTES: usize = 64 << 20;

/// Appends the list of the session's ephemeral znodes whose paths begin with `prefix`.
pub fn put_ephemerals(
    view: &View<'_>,
    prefix: &str,
    hidden_work: &mut usize,
    out: &mut Vec<u8>,
) -> Result<(), ErrorCode> {
    let tree = view.tree;
    let prefix = if prefix.trim().is_empty() { "" } else { prefix };
    let branches = Branches::to(tree.ephemerals(view.caller.session), tree);

    // The list is measured before any of it is built.
    let mut count = 0u32;
    let mut bytes = 0;
    branches.for_each_leaf(tree, |leaf| {
        *hidden_work += size_of_val(&leaf);
        if leaf.path.starts_with(prefix) {
            count += 1;
            bytes += size_of::<u32>() + leaf.path.len();
        }
    });
    if bytes > MAX_GATHERED_BYTES {
        return Err(ErrorCode::BadArguments);
    }

    count.encode(out);
    branches.for_each_leaf(tree, |leaf| {
        if leaf.path.starts_with(prefix) {
            leaf.path.as_bytes().encode(out);
        }
    });
    Ok(())
}

/// Makes each read of a multiRead. They set no watches, and one that fails does not stop the
/// others.
pub fn multi_read<'a>(
    view: &mut View<'a>,
    steps: &[Read<'_>],
    hidden_work: &mut usize,
) -> Result<MultiReadReply<'a>, ErrorCode> {
    if steps.len() > MAX_MULTI_STEPS {
        return Err(ErrorCode::BadArguments);
    }
    let tree = view.tree;
    let mut results = Vec::new();
    let mut bytes = 0;
    for step in steps {
        let (Read::GetData(lookup) | Read::GetChildren(lookup)) = step else {
            return Err(ErrorCode::Marshalling);
        };
        let found = match view.find(&lookup.path, Permissions::READ) {
            Err(code) => Found::Nothing(code),
            Ok(id) if matches!(step, Read::GetData(_)) => {
                bytes += tree[id].data().map_or(0, <[u8]>::len);
                Found::Data(tree[id].data(), tree.stat(id))
            }
            Ok(id) => {
                let children = tree.children(id);
                let names: Vec<_> =
                    children.map(|child| String::from_utf8_lossy(tree[child].name())).collect();
                bytes += names.iter().map(|name| size_of_val(name) + name.len()).sum::<usize>();
                Found::Children(names)
            }
        };
        results.push(found);
        if bytes > MAX_GATHERED_BYTES {
            *hidden_work += bytes;
            return Err(ErrorCode::BadArguments);
        }
    }
    Ok(MultiReadReply(results))
}
