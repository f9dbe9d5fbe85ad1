//! The checkers. Each judges one workload's operations, and knows nothing of how they were run.

pub mod bank;
pub mod lock;
pub mod register;
pub mod sessions;
pub mod set;
pub mod stock;
pub mod watches;

use std::time::Duration;

use crate::history::{Kind, Operation};
use crate::workloads::Workload;

/// How long a checker may search.
pub type Checker = fn(&[&Operation], Duration) -> Result<(), Doubt>;

/// Why a history is not known to be valid.
#[derive(Clone, Debug)]
pub enum Doubt {
    /// The operations are the smallest part found that shows it.
    Violation(String, Vec<Operation>),
    NoVerdict(String),
}

/// `Ok` is the verdict "valid".
pub type Verdict = Result<(), Doubt>;

impl From<anyhow::Error> for Doubt {
    fn from(error: anyhow::Error) -> Self {
        Self::NoVerdict(format!("{error:#}"))
    }
}

pub fn violation<'a>(
    what: impl Into<String>,
    evidence: impl IntoIterator<Item = &'a Operation>,
) -> Verdict {
    let mut evidence: Vec<_> = evidence.into_iter().cloned().collect();
    evidence.sort_by_key(|operation| operation.invoked);
    evidence.dedup_by_key(|operation| operation.invoked);
    Err(Doubt::Violation(what.into(), evidence))
}

/// Judges a workload's part of a history. With fewer than `least` successes, a pass proves nothing.
pub fn judge(workload: &Workload, history: &[Operation], least: usize, limit: Duration) -> Verdict {
    let is_its = |operation: &&Operation| {
        operation.workload.as_ref().is_none_or(|name| name == workload.name)
    };
    let operations: Vec<_> = history.iter().filter(is_its).collect();
    (workload.check)(&operations, limit)?;
    match operations.iter().filter(|operation| operation.kind == Kind::Ok).count() {
        successes if successes < least => {
            Err(Doubt::NoVerdict(format!("only {successes} operations succeeded")))
        }
        _ => Ok(()),
    }
}

fn successes<'a>(
    operations: &[&'a Operation],
    f: &str,
) -> impl DoubleEndedIterator<Item = &'a Operation> {
    operations.iter().copied().filter(move |operation| operation.is_ok(f))
}

fn final_read<'a>(operations: &[&'a Operation]) -> Result<&'a Operation, Doubt> {
    successes(operations, "final")
        .next_back()
        .ok_or(Doubt::NoVerdict("there is no final read".into()))
}
