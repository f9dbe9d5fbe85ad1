//! **Property:** reads, writes and compare-and-sets are linearizable. There is one total order of
//! them, consistent with real time, in which a plain register gives the same results.
//!
//! **Why the check is sound:** Porcupine searches all such orders, and only a search that has ruled
//! them all out is a violation. Running out of time gives no verdict. An `info` operation never
//! returns, so the search may place it anywhere after its invocation, including at the very end,
//! where it does nothing.
//!
//! The search costs at least the square of a history's length, so the history is split in two ways:
//!
//! - Each key is checked alone. Linearizability is local: it holds for all objects if it holds for
//!   each.
//! - A key's history is [split](split_at_known_values) after an operation that overlaps no other
//!   and leaves a known value. Every valid order has the same operations before that one, so the
//!   segments on either side share nothing but the value.

mod explain;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::bail;
use porcupine_rs::{CheckResult, Model, check_operations_timeout};

use crate::history::{EventType, Operation};
use crate::verdict::{Verdict, no_verdict};

/// The error of a compare-and-set that saw another value. Such a failure says something about the
/// register, unlike any other.
pub const MISMATCH: &str = "mismatch";

/// Each search starts a thread, so shorter segments than this gain nothing.
const MIN_SEGMENT_LEN: usize = 200;

/// A longer limit could overflow an [`Instant`].
const MAX_SEARCH_TIME: Duration = Duration::from_secs(1 << 30);

/// The line at which an operation with an unknown outcome returns.
const NEVER: usize = usize::MAX;

/// A register holds `None` until it is first written.
type Value = Option<i64>;

/// An operation together with its result.
#[derive(Clone, Copy, Debug)]
enum Step {
    Read(Value),
    Write(Value),
    Cas {
        expected: Value,
        new: Value,
    },
    CasMismatch {
        expected: Value,
    },
    /// A compare-and-set whose result is unknown.
    MaybeCas {
        expected: Value,
        new: Value,
    },
}

/// The sequential specification.
#[derive(Clone)]
struct Register;

impl Model for Register {
    type State = Value;
    type Op = Step;
    type Metadata = ();

    fn init() -> Value {
        None
    }

    /// Returns whether the step is possible in this state, and the state after it.
    fn step(&current: &Value, step: &Step) -> (bool, Value) {
        match *step {
            Step::Read(seen) => (seen == current, current),
            Step::Write(new) => (true, new),
            Step::Cas { expected, new } => (expected == current, new),
            Step::CasMismatch { expected } => (expected != current, current),
            Step::MaybeCas { expected, new } if expected == current => (true, new),
            Step::MaybeCas { .. } => (true, current),
        }
    }
}

/// A step, and the lines between which it took effect.
#[derive(Clone, Copy)]
struct Entry<'a> {
    step: Step,
    invoked: usize,
    returned: usize,
    operation: &'a Operation,
}

impl<'a> Entry<'a> {
    /// Returns `None` for an operation that neither changed the register nor revealed anything of
    /// it.
    fn new(operation: &'a Operation) -> anyhow::Result<Option<Self>> {
        let invoked = operation.invoked.line;
        let step = match (operation.f.as_str(), operation.outcome) {
            ("read", EventType::Ok) => Step::Read(operation.output()?),
            ("write", EventType::Ok | EventType::Info) => Step::Write(operation.input()?),
            ("cas", EventType::Ok) => {
                let (expected, new) = operation.input()?;
                Step::Cas { expected, new }
            }
            ("cas", EventType::Info) => {
                let (expected, new) = operation.input()?;
                Step::MaybeCas { expected, new }
            }
            ("cas", _) if operation.error.as_deref() == Some(MISMATCH) => {
                let (expected, _new): (Value, Value) = operation.input()?;
                Step::CasMismatch { expected }
            }
            ("read" | "write" | "cas", _) => return Ok(None),
            (other, _) => bail!("line {invoked}: a register has no {other:?}"),
        };
        let returned =
            if operation.outcome == EventType::Info { NEVER } else { operation.completed.line };
        Ok(Some(Self { step, invoked, returned, operation }))
    }

    /// The register's value just after this step, if the step alone determines it.
    fn value_after(&self) -> Option<Value> {
        match self.step {
            Step::Read(value) | Step::Write(value) | Step::Cas { new: value, .. } => Some(value),
            Step::CasMismatch { .. } | Step::MaybeCas { .. } => None,
        }
    }

    /// What was known of this entry when the history ended at `line`.
    fn as_of(&self, line: usize) -> Option<Self> {
        if self.invoked > line {
            return None;
        }
        if self.returned <= line {
            return Some(*self);
        }
        let step = match self.step {
            Step::Read(_) | Step::CasMismatch { .. } => return None,
            Step::Cas { expected, new } => Step::MaybeCas { expected, new },
            Step::Write(_) | Step::MaybeCas { .. } => self.step,
        };
        Some(Self { step, returned: NEVER, ..*self })
    }
}

/// A part of one key's history that can be checked alone.
#[derive(Clone, Copy)]
struct Segment<'a> {
    initial: Value,
    /// The entries, in the order of their invocations.
    entries: &'a [Entry<'a>],
}

pub fn check(operations: &[&Operation], search_time: Duration) -> Verdict {
    let deadline = Instant::now() + search_time.min(MAX_SEARCH_TIME);
    let mut entries_by_key = BTreeMap::<_, Vec<_>>::new();
    for operation in operations {
        if let Some(entry) = Entry::new(operation)? {
            entries_by_key.entry(operation.key).or_default().push(entry);
        }
    }
    let mut verdict = Ok(());
    for entries in entries_by_key.values() {
        for segment in split_at_known_values(Segment { initial: None, entries }, MIN_SEGMENT_LEN) {
            match search(segment, deadline) {
                CheckResult::Ok => {}
                CheckResult::Illegal => return explain::explain(entries, segment, deadline),
                CheckResult::Unknown => {
                    verdict = no_verdict(format!("the search took more than {search_time:?}"));
                }
            }
        }
    }
    verdict
}

/// Splits after entries that overlap no other and leave a known value. Every segment but the last
/// has at least `min_len` entries.
fn split_at_known_values(whole: Segment<'_>, min_len: usize) -> Vec<Segment<'_>> {
    let entries = whole.entries;
    let mut segments = Vec::new();
    let mut start = 0;
    let mut initial = whole.initial;
    let mut latest_return = 0;
    for (index, entry) in entries.iter().enumerate() {
        let end = index + 1;
        let follows_all_earlier = latest_return < entry.invoked;
        let precedes_all_later = entries.get(end).is_some_and(|next| entry.returned < next.invoked);
        latest_return = latest_return.max(entry.returned);
        if follows_all_earlier
            && precedes_all_later
            && end - start >= min_len
            && let Some(value) = entry.value_after()
        {
            segments.push(Segment { initial, entries: &entries[start..end] });
            start = end;
            initial = value;
        }
    }
    segments.push(Segment { initial, entries: &entries[start..] });
    segments
}

fn search(segment: Segment<'_>, deadline: Instant) -> CheckResult {
    let time = |line: usize| i64::try_from(line).unwrap_or(i64::MAX);
    let operation = |op, call_time, return_time| porcupine_rs::Operation::<Register> {
        client_id: None,
        call_time,
        return_time,
        op,
        metadata: None,
    };
    // The model has a fixed initial state, so a write before the first line sets the segment's own.
    let mut history = vec![operation(Step::Write(segment.initial), -2, -1)];
    for entry in segment.entries {
        history.push(operation(entry.step, time(entry.invoked), time(entry.returned)));
    }
    // Porcupine's function that also explains its result is not used, because it reports a time-out
    // as a violation.
    match deadline.checked_duration_since(Instant::now()) {
        Some(time_left) => check_operations_timeout(&history, time_left),
        None => CheckResult::Unknown,
    }
}
