//! A lock that is held for a hundred session timeouts, which would take minutes on a real clock.

use std::time::Duration;

use paddock_client::Client;
use paddock_platform::{Gate, Platform};
use tokio::time::sleep;

use super::driver;
use crate::history;
use crate::plan::{Plan, System};
use crate::process::Process;
use crate::timing::USUAL_SESSION_TIMEOUT;
use crate::workloads::{Category, Workload};
use crate::world::World;

const HOLD_TIME: Duration = USUAL_SESSION_TIMEOUT.saturating_mul(100);
const CONTENDERS: u64 = 21;

/// The contenders arrive this far apart, so that they queue in the order of their indexes.
const ARRIVAL_GAP: Duration = Duration::from_millis(300);

static LONG_HOLD: Workload = Workload {
    name: "long-hold",
    category: Category::PaddockOnly,
    concurrency: CONTENDERS,
    main_phase: |process| Box::pin(contend(process)),
    final_phase: |_| Box::pin(async {}),
    checker: |_, _| Ok(()),
};

fn dies(index: u64) -> bool {
    index % 4 == 1
}

/// The first contender holds the lock, and twenty queue behind it. Five of those die just before
/// the release.
async fn contend(process: &Process) {
    sleep(ARRIVAL_GAP * process.index as u32).await;
    let scheduler = Gate::default();
    let client = Client::builder()
        .platform(Platform { scheduler: Some(scheduler.clone()), ..process.platform.clone() })
        .session_timeout(USUAL_SESSION_TIMEOUT)
        .connect(&process.hosts.join(","))
        .await
        .unwrap();
    let lock = client.fair_lock("/lock");
    let time_until_release = || HOLD_TIME.saturating_sub(process.recorder.now().time());

    if dies(process.index) {
        // A client that is frozen for good can neither leave the queue nor close its session.
        let die = async {
            sleep(time_until_release()).await;
            scheduler.shut();
        };
        tokio::select! {
            biased;
            _ = lock.lock() => panic!("a waiter was granted the lock during the hold"),
            () = die => return,
        }
    }
    let invocation = process.invoke("acquire", process.index, ());
    let guard = lock.lock().await.unwrap();
    invocation.ok(());
    sleep(time_until_release()).await;
    guard.unlock().await.unwrap();
}

#[test]
fn waiters_outlast_a_hundred_timeouts_and_the_dead_ones_together_cost_one() {
    let plan = Plan {
        only: None,
        system: System::Paddock,
        target: None,
        seed: 1,
        members: 1,
        threads: 1,
        time: HOLD_TIME,
        pace: HOLD_TIME,
        workloads: vec![&LONG_HOLD],
        faults: Vec::new(),
        world: World::default(),
    };
    let record = driver::run(&plan).record;
    assert!(record.verdicts.iter().all(|named| named.verdict.is_ok()), "{:?}", record.verdicts);

    let mut grants = history::operations(&record.events);
    grants.sort_by_key(|grant| grant.completed);
    let granted: Vec<_> = grants.iter().map(|grant| grant.key).collect();
    let survivors: Vec<_> = (0..CONTENDERS).filter(|index| !dies(*index)).collect();
    assert_eq!(granted, survivors);

    let delay = grants.last().unwrap().completed.time() - HOLD_TIME;
    assert!(
        (USUAL_SESSION_TIMEOUT / 2..USUAL_SESSION_TIMEOUT * 3 / 2).contains(&delay),
        "{delay:?}"
    );
}
