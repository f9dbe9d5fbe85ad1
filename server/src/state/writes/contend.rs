//! Joining a lock's queue: a create with parents that also checks the lock's number of permits.
//!
//! A semaphore's number of permits is stored nowhere but in the names of its contenders. Contenders
//! that disagreed about it would let too many hold the lock, so one that disagrees is refused.

use paddock_proto::ErrorCode;
use paddock_proto::path::{self, Contender};
use paddock_proto::request::Contend;

use super::create::{self, Created};
use super::implicit_parents;
use super::transaction::Transaction;
use crate::state::tree::NodeId;
use crate::state::version::ClusterVersion;

/// If more contenders than this tie for the head of a queue, a newcomer is refused instead of being
/// compared with each. Only znodes that were named by hand can tie.
const MAX_TIED_CONTENDERS: usize = 16;

pub fn contend<'w>(
    txn: &mut Transaction<'_>,
    request: &'w Contend<'_>,
) -> Result<Created<'w>, ErrorCode> {
    let parent_kind = implicit_parents::temporary_kind(txn.context.cluster_version);
    let created = create::with_parents_of_kind(txn, &request.node, parent_kind)?;
    // With zero permits the znode stands in no queue.
    if request.permits > 0 {
        check_permits(txn, created.id, request.permits)?;
    }
    Ok(created)
}

/// Each contender agreed with an earlier one, so the first blocker speaks for the whole queue. If
/// several tie for first, all of them are asked, because their order differs between members.
fn check_permits(txn: &Transaction<'_>, newcomer: NodeId, permits: u32) -> Result<(), ErrorCode> {
    let tree = &*txn.tree;
    let Some(first) = tree.blockers(newcomer).next() else { return Ok(()) };
    let number_of = |id: NodeId| {
        Contender::parse(tree[id].name()).expect("only a contender can block another").number
    };
    let first_number = number_of(first);
    let tied_for_first = || tree.blockers(newcomer).take_while(|id| number_of(*id) == first_number);

    let limits_ties = txn.context.cluster_version >= ClusterVersion::V2;
    if limits_ties && tied_for_first().nth(MAX_TIED_CONTENDERS).is_some() {
        return Err(ErrorCode::OtherPermits);
    }
    for id in tied_for_first() {
        if path::permits_in(&String::from_utf8_lossy(tree[id].name())) != permits {
            return Err(ErrorCode::OtherPermits);
        }
    }
    Ok(())
}
