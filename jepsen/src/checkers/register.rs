//! Is there one order of the operations, true to real time, in which a register gives these results?
//!
//! porcupine does the search. Its cost grows with the square of a history's length, so each key's
//! history is first cut wherever the register's value is certain.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use porcupine_rs::{CheckResult, Model, check_operations_timeout};

use super::{Doubt, Verdict, violation};
use crate::history::{Kind, Operation};

/// The error of a compare-and-set that saw another value.
pub const MISMATCH: &str = "mismatch";

/// Each search starts a thread, so cutting more finely than this gains nothing.
const PIECE: usize = 200;

const MOST_EVIDENCE: usize = 30;

type Value = Option<i64>;

#[derive(Clone, Copy, Debug)]
enum Step {
    Read(Value),
    Write(Value),
    Swap(Value, Value),
    Mismatch(Value),
    /// A compare-and-set whose result is unknown.
    MaybeSwap(Value, Value),
}

#[derive(Clone)]
struct Register;

impl Model for Register {
    type State = Value;
    type Op = Step;
    type Metadata = ();

    fn init() -> Value {
        None
    }

    fn step(&now: &Value, step: &Step) -> (bool, Value) {
        match *step {
            Step::Read(seen) => (seen == now, now),
            Step::Write(new) => (true, new),
            Step::Swap(old, new) => (old == now, new),
            Step::Mismatch(old) => (old != now, now),
            Step::MaybeSwap(old, new) => (true, if old == now { new } else { now }),
        }
    }
}

/// An operation that constrains the register. One whose outcome is unknown never returns.
#[derive(Clone, Copy)]
struct Timed<'a> {
    step: Step,
    returns: usize,
    operation: &'a Operation,
}

impl<'a> Timed<'a> {
    fn of(operation: &'a Operation) -> anyhow::Result<Option<Self>> {
        let pair = || operation.input::<(Value, Value)>();
        let step = match (operation.f.as_str(), operation.kind) {
            ("read", Kind::Ok) => Step::Read(operation.output()?),
            ("write", Kind::Ok | Kind::Info) => Step::Write(operation.input()?),
            ("cas", Kind::Ok) => pair().map(|(old, new)| Step::Swap(old, new))?,
            ("cas", Kind::Info) => pair().map(|(old, new)| Step::MaybeSwap(old, new))?,
            ("cas", _) if operation.error.as_deref() == Some(MISMATCH) => Step::Mismatch(pair()?.0),
            ("read" | "write" | "cas", _) => return Ok(None),
            (other, _) => {
                return Err(anyhow!(
                    "line {}: a register has no {other:?}",
                    operation.invoked.line
                ));
            }
        };
        let returns =
            if operation.kind == Kind::Info { usize::MAX } else { operation.completed.line };
        Ok(Some(Self { step, returns, operation }))
    }

    fn calls(&self) -> usize {
        self.operation.invoked.line
    }

    /// The register's value just after it, if that does not depend on the order.
    fn leaves(&self) -> Option<Value> {
        match self.step {
            Step::Read(value) | Step::Write(value) | Step::Swap(_, value) => Some(value),
            Step::Mismatch(_) | Step::MaybeSwap(..) => None,
        }
    }

    /// How it looked when only the lines up to `line` had been written.
    fn as_of(&self, line: usize) -> Option<Self> {
        let step = match self.step {
            _ if self.calls() > line => return None,
            _ if self.returns <= line => return Some(*self),
            Step::Read(_) | Step::Mismatch(_) => return None,
            Step::Swap(old, new) => Step::MaybeSwap(old, new),
            step => step,
        };
        Some(Self { step, returns: usize::MAX, ..*self })
    }
}

pub fn check(operations: &[&Operation], limit: Duration) -> Verdict {
    let (mut keys, deadline) =
        (BTreeMap::<_, Vec<_>>::new(), Instant::now() + limit.min(Duration::from_secs(1 << 30)));
    for operation in operations {
        keys.entry(operation.key).or_default().extend(Timed::of(operation)?);
    }
    let mut verdict = Ok(());
    for (start, piece) in keys.values().flat_map(|steps| cut(steps, PIECE)) {
        match search(start, piece.iter().copied(), deadline) {
            CheckResult::Ok => {}
            CheckResult::Illegal => return explain(start, piece, deadline),
            CheckResult::Unknown => {
                verdict = Err(Doubt::NoVerdict(format!("the search took more than {limit:?}")))
            }
        }
    }
    verdict
}

/// Cuts after operations that overlap no other and leave a known value. Each piece comes with the
/// value that it starts from.
fn cut<'s, 'a>(steps: &'s [Timed<'a>], least: usize) -> Vec<(Value, &'s [Timed<'a>])> {
    let (mut pieces, mut from, mut start, mut busy_until) = (Vec::new(), 0, None, 0);
    for (index, step) in steps.iter().enumerate() {
        let is_alone = busy_until < step.calls()
            && steps.get(index + 1).is_some_and(|next| step.returns < next.calls());
        busy_until = busy_until.max(step.returns);
        if let Some(value) = step.leaves().filter(|_| is_alone && index + 1 - from >= least) {
            pieces.push((std::mem::replace(&mut start, value), &steps[from..=index]));
            from = index + 1;
        }
    }
    pieces.push((start, &steps[from..]));
    pieces
}

fn search<'a>(
    start: Value,
    steps: impl Iterator<Item = Timed<'a>>,
    deadline: Instant,
) -> CheckResult {
    let time = |line: usize| i64::try_from(line).unwrap_or(i64::MAX);
    let entry = |op, call_time, return_time| porcupine_rs::Operation::<Register> {
        client_id: None,
        call_time,
        return_time,
        op,
        metadata: None,
    };
    let steps = steps.map(|timed| entry(timed.step, time(timed.calls()), time(timed.returns)));
    let history: Vec<_> = [entry(Step::Write(start), -2, -1)].into_iter().chain(steps).collect();
    // The variant that also explains itself reports a time-out as a violation, so it is not used.
    match deadline.checked_duration_since(Instant::now()) {
        Some(time_left) => check_operations_timeout(&history, time_left),
        None => CheckResult::Unknown,
    }
}

/// Finds the first line at which the history went wrong, and shows what led up to it.
fn explain(start: Value, steps: &[Timed<'_>], deadline: Instant) -> Verdict {
    let mut ends: Vec<_> =
        steps.iter().map(|step| step.returns).filter(|line| *line != usize::MAX).collect();
    ends.sort_unstable();
    let prefix = |line| steps.iter().filter_map(move |step| step.as_of(line));
    let first_bad =
        ends.partition_point(|line| search(start, prefix(*line), deadline) != CheckResult::Illegal);
    let line = ends[first_bad.min(ends.len() - 1)];
    let so_far: Vec<_> = prefix(line).collect();
    let (value, last) = cut(&so_far, 1)
        .pop()
        .filter(|(_, last)| last.len() < so_far.len())
        .unwrap_or((start, &so_far));
    let (value, shown) =
        (value.map_or("null".into(), |value| value.to_string()), last.len().min(MOST_EVIDENCE));
    let what = format!(
        "no order explains the result on line {line}; the register held {value} before the last {} operation(s), of which {shown} are shown",
        last.len()
    );
    violation(what, last[last.len() - shown..].iter().map(|step| step.operation))
}
