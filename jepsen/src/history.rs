//! A history: the events of a run in real-time order, stored as one JSON object on each line.
//!
//! As in Jepsen, an operation is two events of one process, an invocation and a completion. A
//! process has at most one operation open. An operation that never completes counts as
//! [`EventType::Info`].

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The name under which faults are recorded, in place of a workload's.
pub const NEMESIS: &str = "nemesis";

/// The name under which the probes and the periods of expected service are recorded.
pub const SERVICE: &str = "service";

/// The key of an operation that does not concern one of several objects.
pub const NO_KEY: u64 = 0;

/// The type of an event. An operation's outcome is the type of its completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum EventType {
    /// The operation begins.
    Invoke,
    /// The operation took effect.
    Ok,
    /// The operation had no effect, and never will.
    Fail,
    /// The outcome is unknown: the operation may take effect at any time after its invocation, or
    /// never.
    Info,
}

/// One line of a history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub process: u64,
    #[serde(rename = "type")]
    pub event_type: EventType,
    /// The operation's function, such as `read`.
    pub f: String,
    /// The argument of an invocation, or the result of a completion.
    #[serde(default)]
    pub value: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Which of several independent objects the operation concerns.
    #[serde(default)]
    pub key: u64,
    /// An event that names no workload belongs to whichever one is being checked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
    /// The time since the run began.
    #[serde(default)]
    pub micros: u64,
}

impl Event {
    pub fn is_fault(&self) -> bool {
        self.workload.as_deref() == Some(NEMESIS)
    }
}

/// A place in a history. Points are ordered by their lines, because times can tie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Point {
    /// The line of the history's file, from one.
    pub line: usize,
    /// The time since the run began.
    pub micros: u64,
}

impl Point {
    /// The completion of an operation that is still open when the history ends.
    pub const NEVER: Self = Self { line: usize::MAX, micros: u64::MAX };

    /// The time since the run began.
    pub fn time(self) -> Duration {
        Duration::from_micros(self.micros)
    }
}

/// An invocation together with its completion.
#[derive(Clone, Debug)]
pub struct Operation {
    pub(crate) workload: Option<String>,
    /// The id of the process that performed the operation.
    pub process: u64,
    /// The operation's name, such as `read`.
    pub f: String,
    /// Which of several independent objects the operation concerns.
    pub key: u64,
    pub(crate) input: Value,
    pub(crate) output: Value,
    /// The type of the completion.
    pub outcome: EventType,
    /// Why the operation did not succeed.
    pub error: Option<String>,
    /// Where the operation began.
    pub invoked: Point,
    /// Where it ended, or [`Point::NEVER`].
    pub completed: Point,
}

impl Operation {
    fn open(invocation: Event, invoked: Point) -> Self {
        Self {
            workload: invocation.workload,
            process: invocation.process,
            f: invocation.f,
            key: invocation.key,
            input: invocation.value,
            output: Value::Null,
            outcome: EventType::Info,
            error: invocation.error,
            invoked,
            completed: Point::NEVER,
        }
    }

    fn complete(&mut self, completion: Event, completed: Point) {
        self.outcome = completion.event_type;
        self.output = completion.value;
        self.error = completion.error;
        self.completed = completed;
    }

    /// Whether this operation was over before `other` began. One with an unknown outcome never is.
    pub fn precedes(&self, other: &Self) -> bool {
        self.outcome != EventType::Info && self.completed < other.invoked
    }

    /// Whether the operation is known to have taken effect.
    pub fn is_ok(&self) -> bool {
        self.outcome == EventType::Ok
    }

    pub(crate) fn is_open(&self) -> bool {
        self.completed == Point::NEVER
    }

    pub(crate) fn is_fault(&self) -> bool {
        self.is_of(NEMESIS)
    }

    pub(crate) fn is_of(&self, workload: &str) -> bool {
        self.workload.as_deref() == Some(workload)
    }

    /// The value of the invocation. If it is no `T`, then `?` makes the checker give no verdict.
    pub fn input<T: DeserializeOwned>(&self) -> Result<T> {
        parse_value(&self.input, self.invoked)
    }

    /// The value of the completion, which is null unless the operation succeeded.
    pub fn output<T: DeserializeOwned>(&self) -> Result<T> {
        parse_value(&self.output, self.completed)
    }
}

fn parse_value<T: DeserializeOwned>(value: &Value, point: Point) -> Result<T> {
    T::deserialize(value).with_context(|| format!("line {}: bad value", point.line))
}

/// Reads a history's operations from its text. Blank lines are counted, and otherwise skipped.
pub fn parse(text: &str) -> Result<Vec<Operation>> {
    const BYTE_ORDER_MARK: char = '\u{feff}';
    let mut events = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches(BYTE_ORDER_MARK).lines()) {
        if !line.trim().is_empty() {
            let event = serde_json::from_str(line).with_context(|| format!("line {number}"))?;
            events.push((number, event));
        }
    }
    pair(events)
}

/// The operations of recorded events, with the line numbers that [`write()`] gives them.
pub fn operations(events: &[Event]) -> Vec<Operation> {
    pair((1..).zip(events.iter().cloned())).expect("a process performs one operation at a time")
}

/// Joins each invocation with its completion. The operations are in the order of their invocations.
fn pair(numbered_events: impl IntoIterator<Item = (usize, Event)>) -> Result<Vec<Operation>> {
    let mut operations = Vec::<Operation>::new();
    let mut open_by_process = BTreeMap::new();
    for (line, event) in numbered_events {
        let point = Point { line, micros: event.micros };
        let process = event.process;
        if event.event_type == EventType::Invoke {
            let earlier = open_by_process.insert(process, operations.len());
            ensure!(
                earlier.is_none(),
                "line {line}: process {process} has an operation open already"
            );
            operations.push(Operation::open(event, point));
        } else if let Some(index) = open_by_process.remove(&process)
            && operations[index].f == event.f
        {
            operations[index].complete(event, point);
        } else {
            bail!("line {line}: process {process} has not invoked {:?}", event.f);
        }
    }
    Ok(operations)
}

pub fn write(events: &[Event], mut out: impl Write) -> io::Result<()> {
    for event in events {
        serde_json::to_writer(&mut out, event)?;
        writeln!(out)?;
    }
    out.flush()
}
