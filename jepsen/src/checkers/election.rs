//! **Property:** an election is a [fair lock](super::lock), and other clients see who leads. They
//! never see a later candidate than the leader, or a leader that has resigned. An observer sees
//! leaders in their order, and catches up.
//!
//! **Why the check is sound:** a `leader` is a linearizable read of the first candidate's token.
//! While a guard says "held", its znode exists, so the first is that candidate or an earlier one.
//! An earlier one is allowed because a hand-off comes before its release has committed. A `resign`
//! succeeds only when it has committed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::catch_up;
use super::lock::{self, Belief};
use super::select::successes;
use crate::history::Operation;
use crate::verdict::{Verdict, violation};

type Token = u64;

pub fn check(operations: &[&Operation], search_time: Duration) -> Verdict {
    check_leader_is_shown(operations)?;
    check_resigned_leader_is_not_shown(operations)?;
    check_observed_tokens_rise(operations)?;
    catch_up::check(operations)?;
    lock::check(operations, search_time)
}

fn check_leader_is_shown(operations: &[&Operation]) -> Verdict {
    let reads: Vec<_> = successes(operations, "leader").collect();
    for hold in successes(operations, "hold") {
        let token: Token = hold.input()?;
        let Belief { until, .. } = hold.output()?;
        let later = &reads[reads.partition_point(|read| read.invoked < hold.invoked)..];
        for &read in later.iter().take_while(|read| read.completed.line <= until.line) {
            if read.output::<Option<Token>>()?.is_none_or(|shown| shown > token) {
                return violation("a read did not show the candidate that led", [hold, read]);
            }
        }
    }
    Ok(())
}

fn check_resigned_leader_is_not_shown(operations: &[&Operation]) -> Verdict {
    let mut resignations = BTreeMap::<Token, _>::new();
    for resign in successes(operations, "resign") {
        resignations.insert(resign.input()?, resign);
    }
    for read in successes(operations, "leader") {
        if let Some(shown) = read.output::<Option<Token>>()?
            && let Some(&resign) = resignations.get(&shown)
            && resign.completed < read.invoked
        {
            return violation("a read showed a leader that had resigned", [resign, read]);
        }
    }
    Ok(())
}

/// An `observe` is one item of its process's stream.
fn check_observed_tokens_rise(operations: &[&Operation]) -> Verdict {
    let mut last_by_process = BTreeMap::new();
    for item in successes(operations, "observe") {
        if let Some(token) = item.output::<Option<Token>>()?
            && let Some((last_token, last)) = last_by_process.insert(item.process, (token, item))
            && token <= last_token
        {
            return violation("an observer saw a leader again, or out of order", [last, item]);
        }
    }
    Ok(())
}
