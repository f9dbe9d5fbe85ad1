//! **Property:** an ephemeral znode lasts for a whole session timeout after its session's last
//! answered ping or resume was sent, unless the session is closed. It never outlives its session.
//!
//! Each session creates one znode, which is named after it, and its operations have it as their
//! key. The value of a `ping` is the session's timeout in milliseconds, or null for the usual one.
//! The result of a `resume` is the timeout that it was granted.
//!
//! **Why the check is sound:** a `list` is linearizable, so it shows the znodes at some moment
//! between its invocation and its completion. The checker always takes the moment that favours the
//! server. A znode has outlived its session only if a `list` that *began* after the end shows it.
//! It went early only if a `list` that lacks it *completed* too soon after the ping was *invoked*.
//! One clock times all these events, and the bound allows for a leader whose clock runs fast.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::select::{final_read, successes};
use crate::history::{NO_KEY, Operation};
use crate::prose::length;
use crate::timing::{MAX_CLOCK_DRIFT, USUAL_SESSION_TIMEOUT};
use crate::verdict::{Verdict, violation};

/// A successful `list`.
struct Listing<'a> {
    operation: &'a Operation,
    /// The sessions whose znodes were there.
    sessions: BTreeSet<u64>,
}

struct Session<'a> {
    id: u64,
    operations: Vec<&'a Operation>,
}

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    let mut listings = Vec::new();
    for operation in successes(operations, "list") {
        listings.push(Listing { operation, sessions: operation.output()? });
    }
    let mut operations_by_session = BTreeMap::<_, Vec<_>>::new();
    for &operation in operations.iter().filter(|operation| operation.key != NO_KEY) {
        operations_by_session.entry(operation.key).or_default().push(operation);
    }
    for (id, operations) in operations_by_session {
        let session = Session { id, operations };
        check_znode_goes_with_session(&session, &listings)?;
        check_znode_does_not_go_early(&session, &listings)?;
    }
    check_silent_sessions_expire(operations)
}

fn check_znode_goes_with_session(session: &Session<'_>, listings: &[Listing<'_>]) -> Verdict {
    let end = session
        .operations
        .iter()
        .find(|operation| operation.is_ok() && matches!(&*operation.f, "close" | "expired"));
    // The znode is never created again, so the first listing after the end is enough.
    if let Some(end) = end
        && let Some(listing) = listings_after(end, listings).first()
        && listing.sessions.contains(&session.id)
    {
        let reason = format!("the znode of session {:#x} outlived that session", session.id);
        return violation(reason, [end, listing.operation]);
    }
    Ok(())
}

fn check_znode_does_not_go_early(session: &Session<'_>, listings: &[Listing<'_>]) -> Verdict {
    let Some(create) = successes(&session.operations, "create").next() else { return Ok(()) };
    let is_promise =
        |operation: &&&Operation| operation.is_ok() && matches!(&*operation.f, "ping" | "resume");
    let Some(&promise) = session.operations.iter().rfind(is_promise) else { return Ok(()) };
    let lacks_znode = |listing: &&Listing<'_>| !listing.sessions.contains(&session.id);
    let Some(listing) = listings_after(create, listings).iter().find(lacks_znode) else {
        return Ok(());
    };
    let gone_by = listing.operation.completed;

    let may_have_closed = session
        .operations
        .iter()
        .any(|operation| operation.f == "close" && operation.invoked < gone_by);
    let timeout_ms: Option<u64> =
        if promise.f == "ping" { promise.input()? } else { promise.output()? };
    let timeout = timeout_ms.map_or(USUAL_SESSION_TIMEOUT, Duration::from_millis);
    let shortest_timeout = timeout.div_f64(1.0 + MAX_CLOCK_DRIFT);
    if !may_have_closed && gone_by.time() < promise.invoked.time() + shortest_timeout {
        let (id, timeout, f) = (session.id, length(timeout), &promise.f);
        let reason =
            format!("the znode of session {id:#x} went within {timeout} of an answered {f}");
        return violation(reason, [create, promise, listing.operation]);
    }
    Ok(())
}

/// The final read comes several timeouts after every session has closed or fallen silent.
fn check_silent_sessions_expire(operations: &[&Operation]) -> Verdict {
    let final_read = final_read(operations)?;
    let sessions: Vec<u64> = final_read.output()?;
    if !sessions.is_empty() {
        return violation("znodes are left long after their sessions fell silent", [final_read]);
    }
    Ok(())
}

/// The listings that were invoked after `earlier` had completed.
fn listings_after<'s, 'a>(earlier: &Operation, listings: &'s [Listing<'a>]) -> &'s [Listing<'a>] {
    let first = listings.partition_point(|listing| listing.operation.invoked < earlier.completed);
    &listings[first..]
}
