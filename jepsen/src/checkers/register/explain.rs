//! Picks the few operations that show why a register's history is not linearizable.
//!
//! The search has given the verdict already, so nothing here can change it.

use std::time::Instant;

use porcupine_rs::CheckResult;

use super::{Entry, NEVER, Segment, Step, Value, search, split_at_known_values};
use crate::verdict::{Verdict, violation};

const MAX_EVIDENCE: usize = 30;

/// Finds the first line at which `segment` stops being linearizable, and shows what led up to it.
/// `whole` is the history of its key.
///
/// A binary search finds that line, because every prefix of a linearizable history is linearizable.
pub fn explain(whole: &[Entry<'_>], segment: Segment<'_>, deadline: Instant) -> Verdict {
    let Segment { initial, entries } = segment;
    let prefix = |line| entries.iter().filter_map(|entry| entry.as_of(line)).collect::<Vec<_>>();
    let is_legal_at = |entry: &&Entry<'_>| {
        let entries = &prefix(entry.returned);
        search(Segment { initial, entries }, deadline) != CheckResult::Illegal
    };
    let mut returned: Vec<_> = entries.iter().filter(|entry| entry.returned != NEVER).collect();
    returned.sort_by_key(|entry| entry.returned);
    // If those searches run out of time, the whole segment is all that is known to be illegal.
    let culprit = *returned
        .get(returned.partition_point(is_legal_at))
        .or(returned.last())
        .expect("only an operation that has returned can be illegal");

    let whole = &whole[..whole.partition_point(|entry| entry.invoked < culprit.returned)];
    check_value_could_be_there(whole, culprit)?;

    let illegal_prefix = prefix(culprit.returned);
    let tail = split_at_known_values(Segment { initial, entries: &illegal_prefix }, 1)
        .pop()
        .expect("a split gives at least one segment");
    let needed = without_idle_reads(tail, deadline);
    let shown = &needed[needed.len().saturating_sub(MAX_EVIDENCE)..];
    let mut reason = format!(
        "no order of these operations explains the result of process {} on line {}",
        culprit.operation.process, culprit.returned
    );
    let mut source = None;
    if shown.len() < needed.len() {
        reason += &format!("; the last {} of {} are shown", shown.len(), needed.len());
    } else {
        reason += &format!("; the register held {} before", name(tail.initial));
        source = last_write_of(whole, tail.initial, tail.entries[0].invoked);
    }
    violation(reason, shown.iter().chain(source).map(|entry| entry.operation))
}

/// Reports the two commonest violations: the culprit found a value that nobody had written, or one
/// that had certainly been overwritten.
fn check_value_could_be_there(whole: &[Entry<'_>], culprit: &Entry<'_>) -> Verdict {
    let (Step::Read(found) | Step::Cas { expected: found, .. }) = culprit.step else {
        return Ok(());
    };
    let finding = format!("process {} found {}", culprit.operation.process, name(found));
    let others = || whole.iter().filter(|entry| entry.invoked != culprit.invoked);
    let source = others().filter(|entry| writes(entry, found)).max_by_key(|entry| entry.returned);
    if source.is_none() && found.is_some() {
        return violation(format!("{finding}, which nobody had written"), [culprit.operation]);
    }
    // A witness lies wholly between every write of the value and the culprit.
    let witness = others()
        .filter(|entry| source.is_none_or(|source| source.returned < entry.invoked))
        .filter(|entry| entry.returned < culprit.invoked)
        .find_map(|entry| Some((entry, entry.value_after().filter(|value| *value != found)?)));
    let Some((witness, newer)) = witness else { return Ok(()) };
    let overwrite =
        last_write_of(whole, newer, witness.returned).filter(|_| !writes(witness, newer));
    violation(
        format!("{finding}, though the register had already changed to {}", name(newer)),
        source.into_iter().chain(overwrite).chain([witness, culprit]).map(|entry| entry.operation),
    )
}

/// Leaves out the reads without which the segment is still illegal. A read changes nothing, so
/// leaving it out cannot make a legal history illegal.
fn without_idle_reads<'a>(segment: Segment<'a>, deadline: Instant) -> Vec<Entry<'a>> {
    let mut needed = segment.entries.to_vec();
    for index in (0..needed.len()).rev().take(4 * MAX_EVIDENCE) {
        if matches!(needed[index].step, Step::Read(_) | Step::CasMismatch { .. }) {
            let read = needed.remove(index);
            if search(Segment { entries: &needed, ..segment }, deadline) != CheckResult::Illegal {
                needed.insert(index, read);
            }
        }
    }
    needed
}

/// The last entry that was invoked before `line` and may have written `value`.
fn last_write_of<'s, 'a>(
    entries: &'s [Entry<'a>],
    value: Value,
    line: usize,
) -> Option<&'s Entry<'a>> {
    entries.iter().rfind(|entry| entry.invoked < line && writes(entry, value))
}

fn writes(entry: &Entry<'_>, value: Value) -> bool {
    match entry.step {
        Step::Write(new) | Step::Cas { new, .. } | Step::MaybeCas { new, .. } => new == value,
        Step::Read(_) | Step::CasMismatch { .. } => false,
    }
}

fn name(value: Value) -> String {
    value.map_or("no value".into(), |value| value.to_string())
}
