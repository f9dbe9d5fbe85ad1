//! What happened in a run: events in real-time order, one JSON object a line.
//!
//! A process invokes an operation, and then reports `ok`, `fail` (it had no effect) or `info` (it may
//! take effect at any later time, or never). One that never reports counts as `info`.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The workload under which faults are recorded.
pub const NEMESIS: &str = "nemesis";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Invoke,
    Ok,
    Fail,
    Info,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub process: u64,
    #[serde(rename = "type")]
    pub kind: Kind,
    pub f: String,
    #[serde(default)]
    pub value: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Which of several independent objects it concerns.
    #[serde(default)]
    pub key: u64,
    /// An event without one belongs to whichever workload is being checked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
    /// Since the run began.
    #[serde(default)]
    pub micros: u64,
}

/// A place in a history. The line decides the order, since times can tie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Point {
    pub line: usize,
    pub micros: u64,
}

impl Point {
    pub const NEVER: Self = Self { line: usize::MAX, micros: u64::MAX };

    pub fn time(self) -> Duration {
        Duration::from_micros(self.micros)
    }
}

/// An invocation together with its report.
#[derive(Clone, Debug)]
pub struct Operation {
    pub workload: Option<String>,
    pub process: u64,
    pub f: String,
    pub key: u64,
    pub input: Value,
    pub output: Value,
    pub kind: Kind,
    pub error: Option<String>,
    pub invoked: Point,
    pub completed: Point,
}

impl Operation {
    pub fn is_ok(&self, f: &str) -> bool {
        self.kind == Kind::Ok && self.f == f
    }

    pub fn input<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.input)
            .with_context(|| format!("line {}: bad value", self.invoked.line))
    }

    pub fn output<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.output)
            .with_context(|| format!("line {}: bad value", self.completed.line))
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = if self.completed == Point::NEVER {
            String::new()
        } else {
            self.completed.line.to_string()
        };
        let result =
            self.error.as_ref().map_or(self.output.to_string(), |error| format!("{error:?}"));
        let Self { process, key, input, kind, invoked, .. } = self;
        let name = self.f.escape_debug();
        write!(
            f,
            "lines {}-{end}: process {process}, key {key}: {name} {input} → {kind} {result:.300}",
            invoked.line
        )
    }
}

/// Reads a history. Blank lines keep their numbers and are otherwise skipped.
pub fn parse(text: &str) -> Result<Vec<Operation>> {
    let lines = (1..)
        .zip(text.trim_start_matches('\u{feff}').lines())
        .filter(|(_, line)| !line.trim().is_empty());
    let events = lines.map(|(number, line)| {
        Ok((number, serde_json::from_str(line).with_context(|| format!("line {number}"))?))
    });
    pair(events.collect::<Result<Vec<_>>>()?)
}

/// Joins each invocation with its report, in the order of invocation.
pub fn pair(events: impl IntoIterator<Item = (usize, Event)>) -> Result<Vec<Operation>> {
    let (mut operations, mut open) = (Vec::<Operation>::new(), BTreeMap::new());
    for (line, Event { process, kind, f, value, error, key, workload, micros }) in events {
        let point = Point { line, micros };
        if kind == Kind::Invoke {
            ensure!(
                open.insert(process, operations.len()).is_none(),
                "line {line}: process {process} has an operation open already"
            );
            let (output, kind) = (Value::Null, Kind::Info);
            operations.push(Operation {
                workload,
                process,
                f,
                key,
                input: value,
                output,
                kind,
                error,
                invoked: point,
                completed: Point::NEVER,
            });
        } else if let Some(operation) =
            open.remove(&process).map(|index| &mut operations[index]).filter(|open| open.f == f)
        {
            (operation.kind, operation.output, operation.error, operation.completed) =
                (kind, value, error, point);
        } else {
            bail!("line {line}: process {process} has not invoked {f:?}");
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
