//! **Property:** no operation is allowed that every ACL which may have been in force forbids, and
//! none is refused that they all allow.
//!
//! **Why the check is sound:** a `set-acl` names the version that it replaces, so each version of
//! a znode's ACL comes from one `set-acl`. If none of the attempts at a version is known to have
//! succeeded, any that did not fail may have. An operation meets a version no older than the last
//! that was acknowledged before it began, and one that was asked for before it completed. A client
//! keeps its users for the whole run, so a lost identity shows as a wrong refusal.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::select::{Highest, by_key};
use crate::history::{EventType, Operation};
use crate::verdict::{NotValid, Verdict, violation};

/// The error of an operation that an ACL refused.
pub const FORBIDDEN: &str = "forbidden";

/// The error of an operation that an ACL allowed, and that then had nothing to do.
pub const ALLOWED: &str = "allowed, with no effect";

/// The user whose entry applies to every client.
pub const ANYONE: &str = "anyone";

/// An operation's function, which needs one permission.
#[derive(
    Clone,
    Copy,
    PartialEq,
    Serialize,
    Deserialize,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    Read,
    Write,
    Create,
    Delete,
    SetAcl,
}

/// What each user may do. A znode begins with an ACL that lets anyone do anything.
pub type Grants = BTreeMap<String, Vec<Action>>;

/// The input of every operation.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    /// The users whose credentials the client has.
    pub users: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<Change>,
    /// Whether the server may judge the operation by an ACL that has been replaced.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_exempt: bool,
}

/// What a `set-acl` asks for.
#[derive(Serialize, Deserialize)]
pub struct Change {
    /// The version that the ACL gets, which is one more than the version that it must have.
    pub version: u64,
    pub grants: Grants,
}

/// For each version, the ACLs that it may be and the operations that asked for them.
type Versions<'a> = BTreeMap<u64, Vec<(Grants, &'a Operation)>>;

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    by_key(operations).try_for_each(|operations| check_znode(&operations))
}

fn check_znode(operations: &[&Operation]) -> Verdict {
    let (versions, acknowledged) = versions(operations)?;
    for &operation in operations {
        let was_allowed = match (operation.outcome, operation.error.as_deref()) {
            (EventType::Ok, _) | (EventType::Fail, Some(ALLOWED)) => true,
            (EventType::Fail, Some(FORBIDDEN)) => false,
            _ => continue,
        };
        let Attempt { users, is_exempt: false, .. } = operation.input()? else { continue };
        let oldest = acknowledged.before(operation).map_or(0, |(version, _)| version);
        let is_early_enough = |change: &Operation| change.invoked < operation.completed;
        let candidates: Vec<_> = versions
            .range(oldest..)
            .map(|(_, attempts)| attempts)
            .take_while(|attempts| attempts.iter().any(|(_, change)| is_early_enough(change)))
            .flatten()
            .filter(|(_, change)| is_early_enough(change) && change.invoked != operation.invoked)
            .collect();

        let action: Action = operation.f.parse().context("an ACL has no such action")?;
        let explains = |grants: &Grants| allows(grants, &users, action) == was_allowed;
        let is_explained =
            (oldest == 0 && was_allowed) || candidates.iter().any(|(grants, _)| explains(grants));
        if !is_explained {
            let reason = if was_allowed {
                "an operation was allowed although its ACL forbade it"
            } else {
                "an operation was refused although its ACL allowed it"
            };
            let changes = candidates.iter().map(|(_, change)| *change);
            return violation(reason, changes.chain([operation]));
        }
    }
    Ok(())
}

/// The versions that the ACL may have had, and when each was acknowledged.
fn versions<'a>(operations: &[&'a Operation]) -> Result<(Versions<'a>, Highest<'a>), NotValid> {
    let mut versions = Versions::new();
    let mut acknowledged = Vec::new();
    for &operation in operations.iter().filter(|operation| operation.outcome != EventType::Fail) {
        if let Some(Change { version, grants }) = operation.input::<Attempt>()?.change {
            versions.entry(version).or_default().push((grants, operation));
            acknowledged.extend(operation.is_ok().then_some((version, operation)));
        }
    }
    for attempts in versions.values_mut() {
        if attempts.iter().any(|(_, change)| change.is_ok()) {
            attempts.retain(|(_, change)| change.is_ok());
            if let [(_, first), (_, second), ..] = attempts[..] {
                return violation("two changes replaced the same ACL", [first, second]);
            }
        }
    }
    Ok((versions, Highest::new(acknowledged)))
}

fn allows(grants: &Grants, users: &[String], action: Action) -> bool {
    grants.iter().any(|(user, actions)| {
        (user == ANYONE || users.contains(user)) && actions.contains(&action)
    })
}
