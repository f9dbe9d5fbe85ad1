//! **Property:** every kind of lock gives mutual exclusion, in the order of arrival and with rising
//! fencing tokens. A counter that is written under the lock loses no update, and a contender that
//! has left leaves no znode behind.
//!
//! One rule covers exclusion, order and tokens. At the moment of a grant, fewer than `permits`
//! conflicting contenders with lower tokens may believe that they hold the lock, *then or at any
//! later time*.
//!
//! **Why the check is sound:** a token is the czxid of the contender's znode, or one of a run that
//! was reserved with it. So tokens are in the order of arrival at the cluster. A correct lock is
//! granted only when fewer than `permits` earlier conflicting contenders are left, and one that has
//! left never returns. Its guard must have stopped saying "held" by then, even if its client was
//! paused or cut off. A [`Belief`] ends where the guard last said "held", and a grant is recorded
//! after it happened, so an overlap in the history was an overlap in real time.
//!
//! A forced release takes the lock without the holder's knowledge. So a token that any `force` may
//! have hit is exempt from the rule, and only fencing protects the counter from its holder.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use paddock_proto::request::MAX_RESERVED_TOKENS;
use serde::{Deserialize, Serialize};

use super::select::{final_read, successes};
use crate::history::{EventType, Operation, Point};
use crate::prose::numbered;
use crate::verdict::{NotValid, Verdict, violation};

type Token = u64;

/// The input of an `acquire`.
#[derive(Serialize, Deserialize)]
pub struct Request {
    /// Two shared contenders do not conflict.
    pub shared: bool,
    pub permits: usize,
    /// The token of the last contender that this one saw in the queue before it asked.
    pub behind: Option<Token>,
}

/// The output of an `acquire`.
#[derive(Serialize, Deserialize)]
pub struct Grant {
    pub token: Token,
}

/// The input of a `force`: the holder's token, or the first and last that it may have.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Forced {
    One(Token),
    Run(Token, Token),
}

/// The output of a `hold`, whose input is the token. A downgraded lock has a second, shared hold.
#[derive(Clone, Serialize, Deserialize)]
pub struct Belief {
    /// The last point at which the guard said that the lock was held.
    pub until: Point,
    pub shared: bool,
    /// The guard's reason, if it said that the lock was lost.
    pub loss: Option<String>,
}

struct Hold<'a> {
    belief: Belief,
    operation: &'a Operation,
}

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    check_exclusion(operations)?;
    check_no_znode_is_left(operations)?;
    check_holders_read_their_own_writes(operations)?;
    check_no_write_follows_a_later_grant(operations)?;
    check_no_update_is_lost(operations)
}

/// Applies the module's rule to each grant, in the order of the tokens.
fn check_exclusion(operations: &[&Operation]) -> Verdict {
    let forced = possibly_forced_tokens(operations)?;
    let mut holds = holds_by_token(operations, &forced)?;
    let grants = grants_by_token(operations)?;

    // The holds of all lower tokens, by the line at which their beliefs ended.
    let mut earlier_holds = BTreeMap::<(usize, Token), Hold<'_>>::new();
    for (&token, &acquire) in &grants {
        let request: Request = acquire.input()?;
        if request.behind.is_some_and(|seen_in_queue| seen_in_queue >= token) {
            return violation("a contender got ahead of one that was there before it", [acquire]);
        }

        let mut conflicts = BTreeMap::new();
        for (&(_, holder), hold) in earlier_holds.range((acquire.completed.line, Token::MIN)..) {
            if !(hold.belief.shared && request.shared) {
                conflicts.insert(holder, hold.operation);
            }
        }
        if conflicts.len() >= request.permits && !forced.contains(&token) {
            let holders = conflicts.iter().flat_map(|(holder, &hold)| [grants[holder], hold]);
            let own_hold = holds.get(&token).map(|holds| holds[0].operation);
            let evidence = holders.chain([acquire]).chain(own_hold);
            return violation(describe_conflict(acquire, &request, &conflicts), evidence);
        }

        for hold in holds.remove(&token).unwrap_or_default() {
            earlier_holds.entry((hold.belief.until.line, token)).or_insert(hold);
        }
    }
    Ok(())
}

fn describe_conflict(
    acquire: &Operation,
    request: &Request,
    conflicts: &BTreeMap<Token, &Operation>,
) -> String {
    let holders = numbered("process", "processes", conflicts.values().map(|hold| hold.process));
    let (granted, held) = match request.permits {
        1 => ("the lock", "it".into()),
        permits => ("a permit", format!("all {permits}")),
    };
    let process = acquire.process;
    if conflicts.values().all(|hold| hold.invoked < acquire.completed) {
        format!("process {process} was granted {granted} while {holders} still held {held}")
    } else {
        format!("process {process} was granted {granted} ahead of {holders}, which came earlier")
    }
}

fn possibly_forced_tokens(operations: &[&Operation]) -> anyhow::Result<BTreeSet<Token>> {
    let mut tokens = BTreeSet::new();
    for force in operations.iter().filter(|it| it.f == "force" && it.outcome != EventType::Fail) {
        match force.input()? {
            Forced::One(token) => tokens.extend([token]),
            Forced::Run(first, last) => {
                tokens.extend((first..=last).take(MAX_RESERVED_TOKENS as usize))
            }
        }
    }
    Ok(tokens)
}

/// The holds of the tokens that were not forced. None of those may have lost its znode to a delete.
fn holds_by_token<'a>(
    operations: &[&'a Operation],
    forced: &BTreeSet<Token>,
) -> Result<BTreeMap<Token, Vec<Hold<'a>>>, NotValid> {
    let mut holds = BTreeMap::<_, Vec<_>>::new();
    for operation in successes(operations, "hold") {
        let token: Token = operation.input()?;
        let belief: Belief = operation.output()?;
        if forced.contains(&token) {
            continue;
        }
        if belief.loss.as_deref() == Some("Deleted") {
            return violation(
                "a holder's znode was deleted, though nobody forced that",
                [operation],
            );
        }
        holds.entry(token).or_default().push(Hold { belief, operation });
    }
    Ok(holds)
}

fn grants_by_token<'a>(
    operations: &[&'a Operation],
) -> Result<BTreeMap<Token, &'a Operation>, NotValid> {
    let mut grants = BTreeMap::new();
    for acquire in successes(operations, "acquire") {
        let Grant { token } = acquire.output()?;
        if let Some(other) = grants.insert(token, acquire) {
            return violation("two grants have the same token", [other, acquire]);
        }
    }
    Ok(grants)
}

/// Each contender ends by listing the znodes that its session still has in the queue.
fn check_no_znode_is_left(operations: &[&Operation]) -> Verdict {
    for leftovers in successes(operations, "leftovers") {
        let paths: Vec<String> = leftovers.output()?;
        if !paths.is_empty() {
            return violation("a contender left a znode behind", [leftovers]);
        }
    }
    Ok(())
}

/// A `read-own` is sent before the release, so it must show the count that the holder itself wrote.
fn check_holders_read_their_own_writes(operations: &[&Operation]) -> Verdict {
    for read in successes(operations, "read-own") {
        let seen: u64 = read.output()?;
        let written: u64 = read.input()?;
        if seen != written {
            return violation("a holder's read showed what the next holder wrote", [read]);
        }
    }
    Ok(())
}

/// A `stamp` is a guarded write of its holder's token, and a `read-stamp` begins after its holder's
/// grant. So the read must show every stamp with a lower token that ever commits.
fn check_no_write_follows_a_later_grant(operations: &[&Operation]) -> Verdict {
    let mut stamps = BTreeMap::<Token, _>::new();
    for stamp in successes(operations, "stamp") {
        stamps.insert(stamp.input()?, stamp);
    }
    for read in successes(operations, "read-stamp") {
        if let Some((&token, &stamp)) = stamps.range(..read.input::<Token>()?).next_back()
            && read.output::<Token>()? < token
        {
            return violation("a guarded write committed after the next grant", [stamp, read]);
        }
    }
    Ok(())
}

/// An `increment` writes one more than its holder read. If holders take effect one after another,
/// no two write the same count, and the counter never falls.
fn check_no_update_is_lost(operations: &[&Operation]) -> Verdict {
    let mut increments_by_count = BTreeMap::new();
    for increment in successes(operations, "increment") {
        let count: u64 = increment.input()?;
        if let Some(other) = increments_by_count.insert(count, increment) {
            let reason = format!("two holders both wrote {count}, so an update was lost");
            let holds = [other, increment].map(|write| hold_before(write, operations));
            return violation(reason, holds.into_iter().flatten().chain([other, increment]));
        }
    }
    let final_read = final_read(operations)?;
    if let Some((&highest_count, &increment)) = increments_by_count.last_key_value()
        && final_read.output::<u64>()? < highest_count
    {
        return violation("the counter went back", [increment, final_read]);
    }
    Ok(())
}

/// The hold under which a write was decided on, if its process recorded one.
fn hold_before<'a>(write: &Operation, operations: &[&'a Operation]) -> Option<&'a Operation> {
    let mut holds = successes(operations, "hold");
    holds.rfind(|hold| hold.process == write.process && hold.invoked < write.invoked)
}
