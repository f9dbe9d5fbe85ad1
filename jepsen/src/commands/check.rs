//! `check`: judges a stored history, which another tool may have written.

use std::fs;

use anyhow::{Context, Result};

use crate::analysis::{Limits, check_workload};
use crate::options::CheckOptions;
use crate::verdict::Validity;
use crate::{history, report};

pub fn check(CheckOptions { model, timeout, file }: &CheckOptions) -> Result<Validity> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {file:?}"))?;
    let operations = history::parse(&text).with_context(|| format!("{file:?} is not a history"))?;
    let limits = Limits { min_successes: 1, search_time: *timeout };
    let verdict = check_workload(model, &operations, limits);
    print!("{}", report::describe(&verdict));
    Ok(verdict.validity())
}
