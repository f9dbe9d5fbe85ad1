//! Getting an unfair lock's znode: from another of the client's tasks, through the cluster's queue,
//! or by a race. `session/cohorts.rs` has the rules for the first.

use paddock_proto::ErrorCode;
use paddock_proto::lock_names::UNFAIR_MARKER;
use paddock_proto::request::{Contend, ContendUnfair, CreateFlags, MAX_RESERVED_TOKENS, Write};

use super::acquire::Mode;
use super::claim_guard::{ClaimGuard, new_node};
use super::error::LockError;
use crate::error::Error;
use crate::session::{ClaimState, CohortKey, FOREVER, Request};

/// Returns once the claim has a znode, or has been lost. The znode may still have to wait for its
/// turn.
pub async fn get_znode(
    claim: &mut ClaimGuard,
    lock: &CohortKey,
    mode: Mode,
) -> Result<(), LockError> {
    if mode == Mode::Try && claim.state() == ClaimState::InCohort {
        return Err(LockError::TimedOut);
    }
    if claim.wait_in_cohort().await != ClaimState::Waiting {
        return Ok(());
    }

    let path = claim.client.user_path(&lock.path);
    loop {
        match ask_cluster(claim, lock, mode).await? {
            Ok(()) => return Ok(()),
            Err(ErrorCode::NodeExists) => {}
            Err(code) => return Err(Error::refused(&path)(code).into()),
        }

        // The race stays in one session, so that a waiter hears of an expiry, as it would in a
        // queue.
        let racer = claim.pinned_client().local_reads().with_deadline(FOREVER);
        let (holder, changed) = racer.watch_exists(&path).await?;
        if holder.is_some_and(|stat| !stat.is_ephemeral()) {
            return Err(LockError::WrongKind { path });
        }
        if mode == Mode::Try {
            return Err(LockError::TimedOut);
        }
        set_racing(claim, true);
        if holder.is_some() {
            changed.await?;
        }
    }
}

/// Asks for the lock's znode, or else for a place in its queue. The server says that the znode
/// exists if the claim can have neither.
async fn ask_cluster(
    claim: &mut ClaimGuard,
    lock: &CohortKey,
    mode: Mode,
) -> Result<Result<(), ErrorCode>, Error> {
    let data = [UNFAIR_MARKER, &lock.label].concat();
    let node = new_node(&claim.client, &lock.path, data.as_bytes(), CreateFlags::EPHEMERAL);
    if mode != Mode::Try {
        let tokens = if is_cohort_busy(claim) { MAX_RESERVED_TOKENS } else { 1 };
        let contend = ContendUnfair { node: node.clone(), tokens };
        match claim.ask(Request::write(&Write::ContendUnfair(contend))).await {
            // The server, or the cluster's version, is too old to have queues.
            Err(Error::NeedsPaddock) | Ok(Err(ErrorCode::Marshalling)) => {}
            Ok(Ok(())) => {
                set_racing(claim, false);
                return Ok(Ok(()));
            }
            refusal => return refusal,
        }
    }
    claim.ask(Request::write(&Write::Contend(Contend { node, permits: 0 }))).await
}

fn set_racing(claim: &ClaimGuard, is_racing: bool) {
    if let Some(cohort) = claim.client.session().lock().claims.cohort(claim.id) {
        cohort.is_racing = is_racing;
    }
}

fn is_cohort_busy(claim: &ClaimGuard) -> bool {
    claim.client.session().lock().claims.cohort(claim.id).is_some_and(|cohort| cohort.is_busy())
}
