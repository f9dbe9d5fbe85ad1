//! Shrinks a run that has a violation: it looks for a smaller run of the same seed that has the
//! same violation.
//!
//! The search is greedy. It tries a shorter time, fewer faults and fewer workloads, and goes on
//! from the first smaller run that still fails. A fault that is left out changes nothing before it,
//! and no other fault's random draws. But it does change the order of all later tasks, so a race
//! may need faults that had no part in it, and the result need not be the smallest there is.
//!
//! The result does not depend on the number of threads.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::thread;
use std::time::Duration;

use crate::analysis::Analysis;
use crate::nemesis::{FaultId, Selection};
use crate::plan::Plan;
use crate::verdict::{NamedVerdict, Validity};

/// A shorter time is a multiple of this.
const TIME_STEP: Duration = Duration::from_millis(500);

/// Each makes the plans to try in place of a run, the boldest first.
const REDUCTIONS: [fn(&Plan, &Analysis) -> Vec<Plan>; 3] =
    [fewer_faults, fewer_workloads, shorter_times];

pub struct Shrinker {
    /// Runs a plan, and judges it.
    pub simulate: fn(&Plan) -> Analysis,
    pub jobs: NonZeroUsize,
    pub max_runs: usize,
}

impl Shrinker {
    /// Returns the smallest plan that was found, after printing how much smaller it is.
    pub fn shrink(&self, plan: &Plan, mut analysis: Analysis) -> Plan {
        let Some(symptom) = symptoms(&analysis).next() else { return plan.clone() };
        let mut best = with_faults(plan, faults(&analysis));
        let first_size = describe_size(&best, &analysis);
        eprintln!("Shrinking seed {}, which has {first_size}.", plan.seed);

        let mut tried = BTreeSet::new();
        let mut has_shrunk = true;
        while std::mem::take(&mut has_shrunk) {
            for reduce in REDUCTIONS {
                while let Some(found) =
                    self.first_with(&symptom, reduce(&best, &analysis), &mut tried)
                {
                    analysis = found.1;
                    best = with_faults(&found.0, faults(&analysis));
                    has_shrunk = true;
                }
            }
        }
        let (runs, size) = (tried.len(), describe_size(&best, &analysis));
        println!("{runs} more run(s) shrank the failure from {first_size} to {size}.");
        best
    }

    /// The first of `plans` that has this symptom. `tried` has the options of each plan that has
    /// been run, apart from those that only kept a thread busy while an earlier one succeeded.
    fn first_with(
        &self,
        symptom: &Symptom,
        mut plans: Vec<Plan>,
        tried: &mut BTreeSet<String>,
    ) -> Option<(Plan, Analysis)> {
        let mut known = tried.clone();
        plans.retain(|plan| known.insert(plan.to_options(None)));
        plans.truncate(self.max_runs - tried.len());
        for batch in plans.chunks(self.jobs.get()) {
            let analyses: Vec<_> = thread::scope(|scope| {
                let runs = batch.iter().map(|plan| scope.spawn(|| (self.simulate)(plan)));
                let runs: Vec<_> = runs.collect();
                runs.into_iter().map(|run| run.join().expect("a run catches its panics")).collect()
            });
            for (plan, analysis) in batch.iter().zip(analyses) {
                tried.insert(plan.to_options(None));
                if symptoms(&analysis).any(|other| other == *symptom) {
                    return Some((plan.clone(), analysis));
                }
            }
        }
        None
    }
}

/// A violated check, and its reason up to the first number. That tells a check's rules apart.
type Symptom = (&'static str, String);

fn violations(analysis: &Analysis) -> impl Iterator<Item = &NamedVerdict> {
    analysis.verdicts.iter().filter(|verdict| verdict.validity() == Validity::Violation)
}

fn symptoms(analysis: &Analysis) -> impl Iterator<Item = Symptom> {
    violations(analysis).map(|verdict| {
        let reason = verdict.reason().unwrap_or_default().chars();
        (verdict.name, reason.take_while(|letter| !letter.is_ascii_digit()).collect())
    })
}

/// The faults that began in a run, in that order.
fn faults(analysis: &Analysis) -> Vec<FaultId> {
    analysis.operations.iter().filter_map(FaultId::of).collect()
}

fn with_faults(plan: &Plan, faults: impl IntoIterator<Item = FaultId>) -> Plan {
    Plan { only: Some(Selection(faults.into_iter().collect())), ..plan.clone() }
}

/// Leaves out all faults, then each half, each kind, and ever smaller groups down to single ones.
/// The last groups go first, because a fault that comes after the violation cannot have caused it.
fn fewer_faults(plan: &Plan, analysis: &Analysis) -> Vec<Plan> {
    let all = faults(analysis);
    let without = |group: &[FaultId]| {
        with_faults(plan, all.iter().copied().filter(|fault| !group.contains(fault)))
    };
    let sizes =
        std::iter::successors(Some(all.len()), |&size| (size > 1).then(|| size.div_ceil(2)));
    let sizes = sizes.filter(|size| *size > 0);
    let mut groups: Vec<_> = sizes.flat_map(|size| all.rchunks(size).map(Vec::from)).collect();
    let kinds = all
        .iter()
        .rev()
        .map(|one| all.iter().copied().filter(|other| other.kind == one.kind).collect::<Vec<_>>());
    groups.extend(kinds);
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    groups.iter().map(|group| without(group)).collect()
}

fn fewer_workloads(plan: &Plan, _: &Analysis) -> Vec<Plan> {
    let without = |index| {
        let mut plan = plan.clone();
        plan.workloads.remove(index);
        plan
    };
    (0..plan.workloads.len()).filter(|_| plan.workloads.len() > 1).map(without).collect()
}

/// Ends the run just after the evidence of its violation, or after some quarters of its time.
fn shorter_times(plan: &Plan, analysis: &Analysis) -> Vec<Plan> {
    let evidence = violations(analysis).flat_map(NamedVerdict::evidence);
    let completed = evidence.filter(|operation| !operation.is_open());
    let end_of_evidence = completed.map(|operation| operation.completed.time()).max();
    let quarters = [1, 2, 3].map(|quarters| plan.time * quarters / 4);
    let mut times: Vec<_> = quarters.into_iter().chain(end_of_evidence).collect();
    times.sort();
    times
        .into_iter()
        .map(|time| TIME_STEP * time.div_duration_f64(TIME_STEP).ceil().max(1.0) as u32)
        .filter(|time| *time < plan.time)
        .map(|time| Plan { time, ..plan.clone() })
        .collect()
}

fn describe_size(plan: &Plan, analysis: &Analysis) -> String {
    let (faults, workloads) = (faults(analysis).len(), plan.workloads.len());
    format!("{faults} fault(s) and {workloads} workload(s) in {:?}", plan.time)
}
