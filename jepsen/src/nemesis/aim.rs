//! What the nemesis does with a simulation's observer: it strikes when the server or a client has
//! just entered a rare state, and it lets them take rare branches while its faults go on.

use std::time::Duration;

use tokio::time::sleep;

use super::monitor::Monitor;
use crate::cluster::Cluster;
use crate::observer::Sighting;
use crate::process::Process;

/// A lane waits this much longer than its quiet time for a rare state, and then strikes unaimed.
const MAX_WAIT_FOR_STATE: Duration = Duration::from_secs(3);

/// Half of the aimed faults come up to this late, to meet the steps that follow the state.
const MAX_LAG: Duration = Duration::from_millis(40);

const CHECK_SERVICE_EVERY: Duration = Duration::from_millis(250);

/// Waits until a lane's next fault is due, and returns the state at which it is aimed, if any.
///
/// Many states are entered in the recovery from the lane's last fault, so an aimed fault cuts the
/// quiet time short. The other faults do not, which leaves the workloads time to get things done.
pub async fn wait_to_strike(process: &Process, quiet_time: Duration) -> Option<Sighting> {
    let recorder = &process.recorder;
    // Both draws are made in any case, so that the fault's own do not depend on what is sighted.
    let aims = !process.one_in(3) && !process.world.aims.is_empty() && !quiet_time.is_zero();
    let lag = process.random_time(2 * MAX_LAG).saturating_sub(MAX_LAG);
    let Some(observer) = recorder.observer.as_ref().filter(|_| aims) else {
        recorder.sleep_while_running(quiet_time).await;
        return None;
    };
    let sighting = tokio::select! {
        biased;
        sighting = observer.next_aimed() => sighting,
        _ = recorder.sleep_while_running(quiet_time + MAX_WAIT_FOR_STATE) => return None,
    };
    if !lag.is_zero() {
        sleep(lag).await;
    }
    Some(sighting)
}

/// Allows rare branches and small limits until the run's time is up. They pause while service is
/// overdue, since a cluster that keeps dropping its proposals can promise no bound.
pub async fn allow_branches<C: Cluster>(process: &Process, monitor: &Monitor<'_, C>) {
    let Some(observer) = &process.recorder.observer else { return };
    while process.recorder.is_running() {
        observer.allow_branches(true);
        sleep(CHECK_SERVICE_EVERY).await;
        observer.allow_branches(false);
        monitor.hold_while_overdue().await;
    }
}
