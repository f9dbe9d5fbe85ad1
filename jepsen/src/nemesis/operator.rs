//! An operator who does whatever `/readyz` allows, as Kubernetes would.
//!
//! It takes each step as soon as every member that it has left in the cluster says that it is
//! ready. It knows nothing else of the cluster, or of the faults in the other lanes. Each step
//! follows `docs/operations.md`, so none may lose a write or cost the quorum for good.

use std::time::Duration;

use futures_util::future::join_all;
use strum::VariantArray;
use tokio::time::sleep;

use super::impact::Impact;
use super::kind::FaultKind;
use super::monitor::Monitor;
use crate::cluster::{AdminRequest, Cluster};
use crate::process::Process;

/// The smallest cluster that keeps a quorum when one member loses its disk.
pub const MIN_SIZE_TO_LOSE_A_DISK: usize = 3;

const MAX_STEPS: usize = 8;

/// Readiness may be wrong for only a moment, so the operator looks often.
const READINESS_POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum Action {
    /// A clean stop, and a start.
    Restart,
    /// A kill, and a start.
    Kill,
    /// A kill, and a start with an empty disk.
    ReplaceDisk,
    /// The member leaves the membership, and is stopped.
    Remove,
    /// The removed member starts with an empty disk, and is added.
    Add,
}

/// An action, and the member that it is taken on.
pub type Step = (Action, usize);

/// Draws a rolling restart, a rolling replacement of disks, or any steps in any order.
pub fn draw_steps(process: &Process, members: &[usize]) -> Vec<Step> {
    let can_lose_disk = |voters| voters >= MIN_SIZE_TO_LOSE_A_DISK;
    if process.one_in(2) {
        let actions = [Action::Restart, Action::Kill, Action::ReplaceDisk, Action::ReplaceDisk];
        let choices = if can_lose_disk(members.len()) { actions.len() } else { 2 };
        let action = actions[process.random_index(choices)];
        return members.iter().map(|&member| (action, member)).collect();
    }
    let mut present = members.to_vec();
    let mut removed = Vec::new();
    let mut steps = Vec::new();
    for _ in 0..MAX_STEPS {
        let action = Action::VARIANTS[process.random_index(Action::VARIANTS.len())];
        let index = process.random_index(present.len());
        match action {
            Action::Restart | Action::Kill => steps.push((action, present[index])),
            Action::ReplaceDisk | Action::Remove if !can_lose_disk(present.len()) => {}
            Action::ReplaceDisk => steps.push((action, present[index])),
            Action::Remove => {
                steps.push((action, present[index]));
                removed.push(present.remove(index));
            }
            Action::Add => {
                let added = removed.pop();
                steps.extend(added.map(|member| (action, member)));
                present.extend(added);
            }
        }
    }
    steps
}

pub struct Operator<'a, 'm, C> {
    pub cluster: &'a C,
    pub process: &'a Process,
    pub monitor: &'a Monitor<'m, C>,
}

impl<C: Cluster> Operator<'_, '_, C> {
    /// Takes steps until the run wants no more faults, and then adds any member that is still
    /// removed. Returns whether it took any.
    pub async fn take_steps(&self, steps: &[Step]) -> bool {
        let mut removed = Vec::new();
        let mut has_taken_step = false;
        for &(action, member) in steps {
            if !self.until_ready(&removed).await {
                break;
            }
            has_taken_step = true;
            if !self.take_step(action, member, &mut removed).await {
                break;
            }
        }
        while let Some(&member) = removed.last() {
            self.take_step(Action::Add, member, &mut removed).await;
        }
        has_taken_step
    }

    /// Returns false if the run stops wanting faults first.
    async fn until_ready(&self, removed: &[usize]) -> bool {
        while self.process.recorder.wants_faults() {
            let present = (0..self.cluster.size()).filter(|member| !removed.contains(member));
            let probes = present.map(|member| self.cluster.ask(member, AdminRequest::IsReady));
            if !join_all(probes).await.contains(&false) {
                return true;
            }
            sleep(READINESS_POLL_INTERVAL).await;
        }
        false
    }

    /// Returns whether the step went as planned.
    async fn take_step(&self, action: Action, member: usize, removed: &mut Vec<usize>) -> bool {
        let Self { cluster, process, monitor } = *self;
        let down = removed.iter().copied().chain([member]).collect();
        let costs_votes = !matches!(action, Action::Restart | Action::Kill);
        monitor
            .fault_changes(FaultKind::Operator, Impact { down, costs_votes, ..Impact::default() });

        let any_member = || process.random_index(cluster.size());
        match action {
            Action::Restart => cluster.shut_down(member).await,
            Action::Kill | Action::ReplaceDisk => drop(cluster.kill(member).await),
            Action::Remove => {
                if !cluster.ask_until_yes(any_member, AdminRequest::Remove(member)).await {
                    // The removal may only be late.
                    cluster.ask_until_yes(any_member, AdminRequest::Add(member)).await;
                    return false;
                }
                cluster.shut_down(member).await;
                removed.push(member);
                return true;
            }
            Action::Add => removed.retain(|other| *other != member),
        }
        if matches!(action, Action::ReplaceDisk | Action::Add) {
            cluster.erase(member);
        }
        cluster.start(member).await;
        action != Action::Add || cluster.ask_until_yes(any_member, AdminRequest::Add(member)).await
    }
}
