//! **Property:** a persistent or recursive watch reports every change in order, by the time that a
//! read shows it, and reports nothing else. It may miss changes only where it reports a gap, which
//! it does only after a reconnect. A cache catches up with its subtree.
//!
//! **Why the check is sound:** the tree changes only by numbered steps, each of which is one
//! transaction, so the events of every step are known. A `watch` keeps reading how many steps have
//! been made, and takes the watch's updates after each read. Its reads never go back. So between
//! two gaps, the events must be those of the steps from some first one on, which lies between the
//! reads on either side of the earlier gap. The checker tries each such step. A read beside a gap
//! may have been answered on either connection, and is left out.

use std::time::Duration;

use paddock_client::Change;
use serde::{Deserialize, Serialize};

use super::catch_up;
use super::select::successes;
use crate::history::Operation;
use crate::verdict::{Verdict, violation};

/// The znode whose version counts the steps. Step n sets it, creates its child n + 2, sets its
/// child n + 1 and deletes its child n.
pub const STEPS: &str = "/steps";

pub const GAP: &str = "gap";

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// A persistent watch on [`STEPS`].
    Node,
    /// A recursive watch on its parent.
    Subtree,
}

/// The output of a `watch`, whose input is its scope.
#[derive(Serialize, Deserialize)]
pub struct Report {
    /// How many steps a read showed before the watch was set.
    pub steps_before: u32,
    pub polls: Vec<Poll>,
    /// How many times the client reconnected meanwhile.
    pub reconnects: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Poll {
    /// How many steps the read showed.
    pub steps: u32,
    /// The updates that the watch had ready just after the read. Each is [`GAP`] or an [`event`].
    pub updates: Vec<String>,
}

/// What a watch reported between two gaps.
#[derive(Default)]
struct Segment<'a> {
    /// How many steps had certainly been made before it began.
    steps_before: u32,
    events: Vec<&'a str>,
    reads: Vec<Read>,
}

struct Read {
    steps: u32,
    /// How many of the segment's events had been taken before the read, and how many just after.
    events_before: usize,
    events_after: usize,
}

pub fn event(change: Change, path: &str) -> String {
    format!("{} {path}", <&str>::from(change))
}

pub fn child(number: u64) -> String {
    format!("{STEPS}/{number}")
}

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    for watch in successes(operations, "watch") {
        let report: Report = watch.output()?;
        let segments = split_at_gaps(&report);
        if segments.len() - 1 > report.reconnects {
            return violation("a watch reported a gap without a reconnect", [watch]);
        }
        for segment in segments {
            check_segment(&segment, watch)?;
        }
    }
    catch_up::check(operations)
}

fn split_at_gaps(report: &Report) -> Vec<Segment<'_>> {
    let mut segments = Vec::new();
    let mut steps_before = report.steps_before;
    let mut segment = Segment { steps_before, ..Segment::default() };
    for Poll { steps, updates } in &report.polls {
        let events_before = segment.events.len();
        for update in updates {
            if update == GAP {
                segments.push(segment);
                segment = Segment { steps_before, ..Segment::default() };
            } else {
                segment.events.push(update);
            }
        }
        if !updates.iter().any(|update| update == GAP) {
            let events_after = segment.events.len();
            segment.reads.push(Read { steps: *steps, events_before, events_after });
            steps_before = *steps;
        }
    }
    segments.push(segment);
    segments
}

fn check_segment(segment: &Segment<'_>, watch: &Operation) -> Verdict {
    let Segment { steps_before, events, reads } = segment;
    let Some(first_read) = reads.first() else { return Ok(()) };
    let scope: Scope = watch.input()?;
    let events_per_step = events_of_step(scope, 0).len();

    // The watch had reported all the steps from its first up to the first read, which bounds the
    // search.
    let reported_steps = (first_read.events_after / events_per_step) as u32;
    let earliest = first_read.steps.saturating_sub(reported_steps).max(*steps_before);
    let mut reason = "a watch's events were not those of the changes, in their order".to_owned();
    for first_step in earliest..=first_read.steps {
        let expected = (u64::from(first_step)..).flat_map(|step| events_of_step(scope, step));
        if !events.iter().zip(expected).all(|(event, expected)| *event == expected) {
            continue;
        }
        let misfit = reads.iter().find_map(|read| {
            let due = read.steps.saturating_sub(first_step) as usize * events_per_step;
            let fits = (read.events_before..=read.events_after).contains(&due);
            (!fits).then_some((read.steps, due > read.events_after))
        });
        reason = match misfit {
            None => return Ok(()),
            Some((steps, true)) => format!("a read showed {steps} steps, and a watch missed some"),
            Some((steps, false)) => format!("a watch reported more than a read's {steps} steps"),
        };
    }
    violation(reason, [watch])
}

fn events_of_step(scope: Scope, step: u64) -> Vec<String> {
    let counted = event(Change::DataChanged, STEPS);
    match scope {
        Scope::Node => {
            let children_changed = event(Change::ChildrenChanged, STEPS);
            vec![counted, children_changed.clone(), children_changed]
        }
        Scope::Subtree => vec![
            counted,
            event(Change::Created, &child(step + 2)),
            event(Change::DataChanged, &child(step + 1)),
            event(Change::Deleted, &child(step)),
        ],
    }
}
