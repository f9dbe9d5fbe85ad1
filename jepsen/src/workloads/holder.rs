//! The operations that all lock workloads share: acquiring, holding, and the counter that the lock
//! protects.

use std::time::Duration;

use paddock_client::{Client, Contender, Lock, LockError, LockGuard};
use tokio::time::{Instant, sleep};

use super::znodes::{ensure_children, parse_number};
use crate::checkers::lock::{Belief, Forced, Grant, Request};
use crate::history::{NO_KEY, Point};
use crate::process::{Process, retry};

/// The names of a lock workload's two znodes.
pub const LOCK: &str = "lock";
pub const COUNTER: &str = "counter";

/// How often a holder asks its guard whether the lock is still held.
const GUARD_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// What a holder does with the lock.
pub enum Access {
    /// The holder is one of any number of readers.
    Shared,
    /// The holder only occupies one of the lock's permits. A mutex has one.
    Permit,
    /// The holder is alone, and increments the counter through this client.
    Increment(Client),
}

pub async fn ensure_counter(process: &Process, client: &Client) {
    ensure_children(process, client, [COUNTER], "0").await;
}

pub async fn final_read(process: &Process) {
    let client = process.connect().await;
    let path = process.path(COUNTER);
    let invocation = process.invoke("final", NO_KEY, ());
    let (data, _) = retry(async || client.get(&path).await).await;
    invocation.ok(parse_number::<u64>(&data));
}

/// Performs the `leftovers` with which a contender ends.
pub async fn list_leftovers(process: &Process, client: &Client) {
    let invocation = process.invoke("leftovers", NO_KEY, ());
    invocation.ok(own_znodes(client, &process.path(LOCK)).await);
}

/// The paths of the znodes that this client's session has in the lock's queue. The session is still
/// open, so only the client's own cleaning up can have removed any.
pub async fn own_znodes(client: &Client, path: &str) -> Vec<String> {
    retry(async || client.sync().await).await;
    let queue = retry(async || client.contenders(path).await).await;
    let own = queue.into_iter().filter(|contender| contender.session == client.session_id());
    own.map(|contender| contender.path).collect()
}

/// Performs a `force`, which takes the lock from the first contender in `queue`.
pub async fn force_release(process: &Process, client: &Client, queue: &[Contender]) {
    let Some(holder @ &Contender { token, last_token, .. }) = queue.first() else { return };
    let forced =
        if token == last_token { Forced::One(token) } else { Forced::Run(token, last_token) };
    process.invoke("force", NO_KEY, forced).complete(client.force_release(holder).await);
}

/// For how long a contender waits at most, and for how long it then holds the lock.
pub fn generate_times(process: &Process) -> (Duration, Duration) {
    let max_wait =
        if process.one_in(3) { process.random_time(4 * process.pace) } else { Duration::MAX };
    // Some holds outlast a session timeout, so that a holder is still there when a fault strikes.
    let max_hold_time =
        if process.one_in(20) { 2 * process.session_timeout } else { 2 * process.pace };
    (max_wait, process.random_time(max_hold_time))
}

/// Performs an `acquire`. It counts as a grant only if the guard says "held" at least once.
pub async fn acquire(
    process: &Process,
    lock: &Lock,
    request: Request,
    max_wait: Duration,
) -> Option<LockGuard> {
    let invocation = process.invoke("acquire", NO_KEY, request);
    let result = lock.lock_within(max_wait).await.and_then(|guard| {
        guard.renew()?;
        Ok(guard)
    });
    match &result {
        Ok(guard) => invocation.ok(Grant { token: guard.fencing_token() }),
        Err(error) => invocation.fail(error),
    }
    result.ok()
}

/// Performs a `hold`, which records for how long the guard says "held".
///
/// With [`Access::Increment`] the counter is read at the start and written at the end, even if the
/// lock has been lost by then. A holder that was paused would do the same, and only fencing can
/// stop it.
pub async fn hold(process: &Process, guard: &LockGuard, access: Access, time: Duration) {
    let counter = process.path(COUNTER);
    let shared = matches!(access, Access::Shared);
    let granted = process.recorder.now();
    // The caller may have waited since the grant, and a belief needs the guard's word.
    if !guard.is_held() {
        return;
    }
    let invocation = process.invoke("hold", NO_KEY, guard.fencing_token());

    let mut count = None;
    if let Access::Increment(client) = &access
        && let Ok((data, _)) = client.get(&counter).await
    {
        count = parse_number::<u64>(&data);
    }

    let belief = believe(process, granted, time, || guard.renew()).await;
    invocation.ok(Belief { shared, ..belief });

    if let Access::Increment(client) = &access
        && let Some(count) = count
    {
        // If the session has expired, this sync takes the error, and the write goes out in a new
        // session.
        client.sync().await.ok();
        let invocation = process.invoke("increment", NO_KEY, count + 1);
        let result = client.set(&counter, (count + 1).to_string()).await;
        invocation.complete(result.map(drop));
    }
}

/// Performs a `hold` whose work never asks the guard, and so releases the lock. The work counts as
/// protected to its end if `run` succeeds, and in any case for the `time_left` of its beginning.
pub async fn hold_by_run(process: &Process, guard: LockGuard, shared: bool, time: Duration) {
    let mut until = process.recorder.now();
    let invocation = process.invoke("hold", NO_KEY, guard.fencing_token());
    let promised_end = Instant::now() + guard.time_left();
    let work = async |_: &LockGuard| {
        let end = Instant::now() + time;
        while Instant::now() < end {
            sleep(GUARD_POLL_INTERVAL.min(time)).await;
            let point = process.recorder.now();
            if Instant::now() < promised_end {
                until = point;
            }
        }
        process.recorder.now()
    };
    let work_end = guard.run(work).await;
    invocation.ok(Belief { until: work_end.unwrap_or(until), shared, loss: None });
}

/// Keeps asking a guard whether its lock is still held, for `time` or until it is not. The caller
/// says whether the belief is shared.
pub async fn believe(
    process: &Process,
    granted: Point,
    time: Duration,
    ask: impl Fn() -> Result<(), LockError>,
) -> Belief {
    let mut belief = Belief { until: granted, shared: false, loss: None };
    let end = Instant::now() + time;
    loop {
        if let Err(LockError::Lost(reason)) = ask() {
            belief.loss = Some(format!("{reason:?}"));
            break;
        }
        belief.until = process.recorder.now();
        if Instant::now() >= end {
            break;
        }
        sleep(GUARD_POLL_INTERVAL.min(time)).await;
    }
    belief
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::rc::Rc;

    use rand::SeedableRng;
    use rand::rngs::SmallRng;

    use super::*;
    use crate::cluster::{Cluster, OPERATOR};
    use crate::recorder::Recorder;
    use crate::sim::scenario::{self, patient_client};
    use crate::world::World;

    #[test]
    fn a_hold_is_recorded_only_if_the_guard_says_held_when_it_begins() {
        scenario::run(1, async |cluster| {
            let process = Process {
                id: 1,
                index: 0,
                workload: "lock",
                recorder: Rc::new(Recorder::start()),
                platform: cluster.platform(OPERATOR),
                hosts: Vec::new(),
                run_root: None,
                open: RefCell::default(),
                pace: Duration::ZERO,
                world: World::default(),
                session_timeout: Duration::ZERO,
                patience: 1,
                rng: RefCell::new(SmallRng::seed_from_u64(1)),
            };
            let guard = patient_client(cluster, 0).await.fair_lock("/lock").lock().await.unwrap();
            hold(&process, &guard, Access::Permit, Duration::ZERO).await;
            assert_eq!(process.recorder.take_events().len(), 2);

            cluster.kill(0).await;
            guard.lost().await;
            hold(&process, &guard, Access::Permit, Duration::ZERO).await;
            assert_eq!(process.recorder.take_events().len(), 0);
        });
    }
}
