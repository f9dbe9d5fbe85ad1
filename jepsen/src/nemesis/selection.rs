//! Names the single faults of a run, so that another run of its seed can leave some out.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result};
use clap::ValueEnum;

use super::kind::FaultKind;
use crate::history::Operation;

/// The text of a selection that has no fault.
const NONE: &str = "none";

/// One fault of a seed, which is written as `kill-one:3`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FaultId {
    pub kind: FaultKind,
    /// The fault's place in its lane, from one. It is the key of the fault's operation.
    pub number: u64,
}

impl FaultId {
    /// Returns `None` for an operation that is no fault.
    pub fn of(operation: &Operation) -> Option<Self> {
        let kind = FaultKind::from_str(&operation.f, false).ok()?;
        operation.is_fault().then_some(Self { kind, number: operation.key })
    }
}

/// The only faults of a seed that are injected.
#[derive(Clone, Debug)]
pub struct Selection(pub Vec<FaultId>);

impl fmt::Display for Selection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ids: Vec<_> = self.0.iter().map(|id| format!("{}:{}", id.kind, id.number)).collect();
        if ids.is_empty() { out.write_str(NONE) } else { out.write_str(&ids.join(",")) }
    }
}

impl FromStr for Selection {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = |id: &str| {
            let (kind, number) = id.split_once(':').context("a fault is named as in kill-one:3")?;
            let kind = FaultKind::from_str(kind, false).map_err(Error::msg)?;
            Ok(FaultId { kind, number: number.parse()? })
        };
        text.split(',').filter(|_| text != NONE).map(parse).collect::<Result<_>>().map(Self)
    }
}
