//! What the nemesis does with a simulation's observer: it strikes when the server or a client has
//! just entered a rare state, and it lets them take rare branches while its faults go on.

use std::time::Duration;

use tokio::time::sleep;

use super::kind::FaultKind;
use super::monitor::Monitor;
use crate::cluster::Cluster;
use crate::observer::Sighting;
use crate::process::Process;

/// A lane waits this much longer than its quiet time for a rare state, and then strikes unaimed.
const MAX_WAIT_FOR_STATE: Duration = Duration::from_secs(3);

/// Half of the aimed faults come up to this late, to meet the steps that follow the state.
const MAX_LAG: Duration = Duration::from_millis(40);

const CHECK_SERVICE_EVERY: Duration = Duration::from_millis(250);

/// Waits until a lane's next fault is due. Returns its kind, and the state at which it is aimed.
///
/// Many states are entered in the recovery from the lane's last fault, so an aimed fault cuts the
/// quiet time short. The other faults do not, which leaves the workloads time to get things done.
pub async fn next_strike(
    process: &Process,
    kinds: &[FaultKind],
    quiet_time: Duration,
) -> (FaultKind, Option<Sighting>) {
    // All draws come before the wait, so that what is sighted changes none of them.
    let aims = !process.one_in(3) && !process.world.aims.is_empty() && !quiet_time.is_zero();
    let kind = draw_kind(process, kinds, aims);
    let lag = process.random_time(2 * MAX_LAG).saturating_sub(MAX_LAG);

    let recorder = &process.recorder;
    let Some(observer) = recorder.observer.as_ref().filter(|_| aims) else {
        recorder.sleep_while_running(quiet_time).await;
        return (kind, None);
    };
    let sighting = tokio::select! {
        biased;
        sighting = observer.next_aimed() => sighting,
        _ = recorder.sleep_while_running(quiet_time + MAX_WAIT_FOR_STATE) => return (kind, None),
    };
    if !lag.is_zero() {
        sleep(lag).await;
    }
    (kind, Some(sighting))
}

/// Half of the aimed faults are kills if the lane has any, since only a kill is sure to keep a
/// member from its next step.
fn draw_kind(process: &Process, kinds: &[FaultKind], aims: bool) -> FaultKind {
    use FaultKind::{KillAll, KillMajority, KillOne};
    let is_kill = |kind: &FaultKind| matches!(kind, KillOne | KillMajority | KillAll);
    let kills: Vec<_> = kinds.iter().copied().filter(is_kill).collect();
    let choices = if aims && !kills.is_empty() && process.one_in(2) { &kills } else { kinds };
    choices[process.random_index(choices.len())]
}

/// Allows rare branches and small limits for as long as faults begin. They pause while service is
/// overdue, since a cluster that keeps dropping its proposals can promise no bound.
pub async fn allow_branches<C: Cluster>(process: &Process, monitor: &Monitor<'_, C>) {
    let Some(observer) = &process.recorder.observer else { return };
    while process.recorder.wants_faults() {
        observer.allow_branches(true);
        sleep(CHECK_SERVICE_EVERY).await;
        observer.allow_branches(false);
        monitor.hold_branches_while_overdue().await;
    }
}
