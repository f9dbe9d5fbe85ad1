//! A story that would take minutes on a real clock.

use std::time::Duration;

use paddock_client::Client;
use paddock_platform::{Gate, Platform};
use tokio::time::sleep;

use crate::history;
use crate::process::{Process, SESSION_TIMEOUT};
use crate::runner::Plan;
use crate::workloads::{Needs, Workload};

const HOLD: Duration = SESSION_TIMEOUT.saturating_mul(100);

fn dies(index: u64) -> bool {
    index % 4 == 1
}

/// The first process holds the lock, and twenty queue behind it. Five die just before the release.
async fn contend(process: &Process) {
    sleep(Duration::from_millis(300) * process.index as u32).await;
    let life = Gate::default();
    let platform = Platform { scheduler: Some(life.clone()), ..process.platform.clone() };
    let builder = Client::builder().platform(platform).session_timeout(SESSION_TIMEOUT);
    let lock = builder.connect(&process.hosts.join(",")).await.unwrap().fair_lock("/lock");
    let time_left = || HOLD.saturating_sub(process.recorder.now().time());
    if dies(process.index) {
        tokio::select! {
            biased;
            _ = lock.lock() => panic!("it was granted the lock during the hold"),
            () = async { sleep(time_left()).await; life.shut() } => return,
        }
    }
    let call = process.invoke("acquire", process.index, ());
    let guard = lock.lock().await.unwrap();
    call.ok(());
    sleep(time_left()).await;
    guard.unlock().await.unwrap();
}

#[test]
fn waiters_outlast_a_hundred_timeouts_and_the_dead_ones_together_cost_one() {
    static STORY: Workload = Workload {
        name: "long-hold",
        needs: Needs::Paddock,
        processes: 21,
        work: |process| Box::pin(contend(process)),
        conclude: |_| Box::pin(async {}),
        check: |_, _| Ok(()),
    };
    let (workloads, faults) = (vec![&STORY], Vec::new());
    let (record, _) = super::run(&Plan {
        seed: 1,
        members: 1,
        time: HOLD,
        pace: HOLD,
        workloads,
        faults,
        compares_digests: true,
    });
    assert!(record.verdicts.iter().all(|(_, verdict)| verdict.is_ok()), "{:?}", record.verdicts);

    let mut grants = history::pair((1..).zip(record.events)).unwrap();
    grants.sort_by_key(|grant| grant.completed);
    assert!(grants.iter().map(|grant| grant.key).eq((0..21).filter(|index| !dies(*index))));
    let cost = grants[grants.len() - 1].completed.time() - HOLD;
    assert!((SESSION_TIMEOUT / 2..SESSION_TIMEOUT * 3 / 2).contains(&cost), "{cost:?}");
}
