//! The rules of each write that a client can make.
//!
//! A write takes effect as a whole or not at all. The first check that fails decides the error
//! code, so the checks come in ZooKeeper's order; `stories/order_of_checks` pins that order.
//!
//! Each operation is a function of a [`Transaction`] and a request. [`step`] chooses the function,
//! [`run`] decides whether it needs a rollback, and [`first_version_with`] keeps it out of clusters
//! that still have older members.

mod checks;
mod contend;
mod create;
mod implicit_parents;
mod take_job;
mod transaction;
mod unfair;
mod update;

use paddock_proto::reply::{MultiReply, Written};
use paddock_proto::request::{ANY_VERSION, Multi, Versioned, Write};
use paddock_proto::{ErrorCode, MAX_MULTI_STEPS, Malformed, Permissions};

use super::acl::AclCache;
use super::locks::Locks;
use super::outcome::Outcome;
use super::tree::{Kind, NodeId, Tree};
use super::version::ClusterVersion;
pub use transaction::Context;
use transaction::Transaction;

/// Applies a write to the tree, and puts its reply and its changes in `outcome`.
pub fn apply(
    write: &Write<'_>,
    context: Context<'_>,
    tree: &mut Tree,
    locks: &mut Locks,
    outcome: &mut Outcome,
) {
    // An older build cannot decode a request that has a newer write in it, and every member must
    // give the answer that such a build gives.
    if first_version_with(write) > context.cluster_version {
        return outcome.answer::<()>(Err(ErrorCode::from(Malformed)));
    }
    let mut txn = Transaction::new(context, tree, outcome);
    run(&mut txn, write, locks);
    implicit_parents::keep_if_reported(&mut txn);
}

/// The first cluster version that has a write, and all of its steps.
fn first_version_with(write: &Write<'_>) -> ClusterVersion {
    match write {
        Write::Multi(Multi(steps)) => {
            steps.iter().map(first_version_with).max().unwrap_or(ClusterVersion::V1)
        }
        Write::ContendUnfair(_)
        | Write::DeclareWait(_)
        | Write::TakeJob(_)
        | Write::CreateTtlWithParents(_) => ClusterVersion::V2,
        // Release 0.1.0 had these. A new write must not be added to this arm.
        Write::Create(_)
        | Write::Create2(_)
        | Write::CreateContainer(_)
        | Write::CreateTtl(_)
        | Write::CreateWithParents(_)
        | Write::Contend(_)
        | Write::Delete(_)
        | Write::SetData(_)
        | Write::SetAcl(_)
        | Write::Add(_)
        | Write::Check(_)
        | Write::CheckCzxid(_)
        | Write::Fence(_)
        | Write::HandOff(_)
        | Write::CloseSession(()) => ClusterVersion::V1,
    }
}

/// Runs a whole request, and answers it.
fn run(txn: &mut Transaction<'_>, write: &Write<'_>, locks: &mut Locks) {
    let result = match write {
        // These make all of their checks before their first change, so they need no rollback.
        Write::Create(_)
        | Write::Create2(_)
        | Write::CreateContainer(_)
        | Write::CreateTtl(_)
        | Write::Delete(_)
        | Write::SetData(_)
        | Write::SetAcl(_)
        | Write::Add(_)
        | Write::TakeJob(_) => step(txn, write),
        // These can fail after they have created znodes.
        Write::CreateWithParents(_)
        | Write::CreateTtlWithParents(_)
        | Write::Contend(_)
        | Write::ContendUnfair(_) => txn.atomically(|txn| step(txn, write)),
        // These are valid only as steps of a multi.
        Write::Check(_) | Write::CheckCzxid(_) | Write::Fence(_) => Err(ErrorCode::Unimplemented),
        Write::Multi(Multi(steps)) if steps.len() > MAX_MULTI_STEPS => Err(ErrorCode::BadArguments),
        Write::Multi(Multi(steps)) => return run_multi(txn, steps),
        // To the state, a hand-off is an ordinary release. Its early grant happens outside the log.
        Write::HandOff(node) => {
            let delete = Versioned { path: node.path.clone(), version: ANY_VERSION };
            return run_multi(txn, &[Write::Fence(node.clone()), Write::Delete(delete)]);
        }
        Write::DeclareWait(request) => {
            let Context { session, identities, .. } = txn.context;
            let tree = &*txn.tree;
            let mut cache = AclCache::default();
            let may_read = |id: NodeId| {
                cache.check(&tree[id].acl, session, identities, Permissions::READ).is_ok()
            };
            return txn.outcome.answer(locks.declare_wait(tree, session, request, may_read));
        }
        Write::CloseSession(()) => unreachable!("the caller ends sessions"),
    };
    txn.outcome.answer(result);
}

/// Runs the steps of a multi, and answers it. As in ZooKeeper, the reply's header reports success
/// even if a step fails.
fn run_multi(txn: &mut Transaction<'_>, steps: &[Write<'_>]) {
    let committed = txn.atomically(|txn| {
        let mut results = Vec::new();
        for (index, write) in steps.iter().enumerate() {
            let aborted = |code| MultiReply::Aborted { steps: steps.len(), failed: index, code };
            results.push(step(txn, write).map_err(aborted)?);
        }
        Ok(MultiReply::Committed(results))
    });
    let (Ok(reply) | Err(reply)) = committed;
    txn.outcome.answer(Ok(reply));
}

/// Runs one operation, which stands alone or is a step of a multi.
fn step<'w>(txn: &mut Transaction<'_>, write: &'w Write<'_>) -> Result<Written<'w>, ErrorCode> {
    match write {
        Write::Create(request) => Ok(Written::Created(create::plain(txn, request)?.path)),
        Write::Create2(request) => Ok(create::plain(txn, request)?.with_stat(txn.tree)),
        Write::CreateContainer(request) => Ok(create::container(txn, request)?.with_stat(txn.tree)),
        Write::CreateTtl(request) => Ok(create::with_ttl(txn, request, None)?.with_stat(txn.tree)),
        Write::CreateTtlWithParents(request) => {
            Ok(create::with_ttl(txn, request, Some(Kind::Persistent))?.with_stat(txn.tree))
        }
        Write::CreateWithParents(request) => {
            Ok(create::with_parents(txn, request)?.with_stat(txn.tree))
        }
        Write::Contend(request) => Ok(contend::contend(txn, request)?.with_stat(txn.tree)),
        Write::ContendUnfair(request) => Ok(unfair::contend(txn, request)?.with_stat(txn.tree)),
        Write::TakeJob(request) => Ok(take_job::take_job(txn, request)?.with_stat(txn.tree)),
        Write::Delete(request) => update::delete(txn, request).map(|()| Written::Deleted),
        Write::SetData(request) => update::set_data(txn, request).map(Written::Updated),
        Write::SetAcl(request) => update::set_acl(txn, request).map(Written::Updated),
        Write::Add(request) => update::add(txn, request).map(Written::Sum),
        Write::Check(request) => checks::version(txn, request).map(|()| Written::Checked),
        Write::CheckCzxid(request) => checks::czxid(txn, request).map(|()| Written::Checked),
        Write::Fence(request) => checks::fence(txn, request).map(|()| Written::Checked),
        Write::Multi(_) | Write::HandOff(_) | Write::DeclareWait(_) | Write::CloseSession(()) => {
            unreachable!("a multi with such a step does not decode")
        }
    }
}
