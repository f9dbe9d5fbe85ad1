//! Taking the first free job of a [work queue](paddock_proto::jobs).

use paddock_platform::planted_bug;
use paddock_proto::jobs::{JOB_PREFIX, MAX_TAKEN_JOBS, TAKEN};
use paddock_proto::path::{self, SEQUENCE_DIGITS};
use paddock_proto::request::{Create, CreateFlags, TakeJob};
use paddock_proto::{ErrorCode, Permissions};

use super::create::{self, Created};
use super::transaction::Transaction;
use crate::state::tree::{Kind, NodeId, Tree};

pub fn take_job<'w>(
    txn: &mut Transaction<'_>,
    request: &TakeJob<'_>,
) -> Result<Created<'w>, ErrorCode> {
    let jobs = txn.find(&request.jobs, Permissions::READ)?;
    let job = first_free_job(txn.tree, jobs)?;
    let mark = Create {
        path: path::join(&txn.tree.path(job), TAKEN).into(),
        data: Some(request.label.as_bytes()),
        acl: request.acl.clone(),
        flags: CreateFlags::EPHEMERAL,
    };
    let id = create::plain(txn, &mark)?.id;
    Ok(Created { path: mark.path.into_owned().into(), id })
}

fn first_free_job(tree: &Tree, jobs: NodeId) -> Result<NodeId, ErrorCode> {
    let mut free = None;
    for (passed, (number, id)) in tree.queue_from(jobs, 0).enumerate() {
        // Members order znodes with the same number differently. So all of those are passed, and
        // every member reaches the limit or none does.
        if free.is_some_and(|(free_number, _)| free_number < number) {
            planted_bug!(JobsOutOfOrder => if is_free_job(tree, id) { return Ok(id) });
            break;
        }
        if passed == MAX_TAKEN_JOBS {
            return Err(ErrorCode::QuotaExceeded);
        }
        if is_free_job(tree, id) {
            free = Some((number, id));
        }
    }
    free.map(|(_, id)| id).ok_or(ErrorCode::NoNode)
}

fn is_free_job(tree: &Tree, id: NodeId) -> bool {
    let number = tree[id].name().strip_prefix(JOB_PREFIX.as_bytes());
    tree.child_count(id) == 0
        && tree[id].meta.kind == Kind::Persistent
        && number.is_some_and(|digits| digits.len() == SEQUENCE_DIGITS)
}
