//! How soon the client's locks answer. The simulated clock makes that exact.

use std::time::Duration;

use futures_util::future::join_all;
use paddock_client::{Error, LockError, Outcome, Owner};
use tokio::time::{Instant, sleep};

use super::scenario::{self, client_of, patient_client};
use crate::cluster::Cluster;

const SESSION_TIMEOUT: Duration = Duration::from_secs(10);
const LEASE: Duration = Duration::from_secs(8);

/// Timers fire on whole milliseconds.
const SLACK: Duration = Duration::from_millis(10);

#[test]
fn a_deadlock_is_reported_within_two_seconds_although_its_first_wait_predates_an_election() {
    scenario::run(3, async |cluster| {
        let mut parties = Vec::new();
        for (member, own, wanted) in [(0, "/a", "/b"), (1, "/b", "/a")] {
            let client = patient_client(cluster, member).await;
            let owner = Owner::new();
            let guard = client.unfair_lock(own).owned_by(&owner).lock().await.unwrap();
            parties.push((guard, client.unfair_lock(wanted).owned_by(&owner)));
        }
        let (second_guard, second_wants) = parties.pop().unwrap();
        let (_first_guard, first_wants) = parties.pop().unwrap();

        let close_ring = async {
            sleep(Duration::from_secs(2)).await;
            join_all((0..3).map(|member| cluster.kill(member))).await;
            join_all((0..3).map(|member| cluster.start(member))).await;
            second_guard.client().sync().await.unwrap();

            let began = Instant::now();
            let error = second_wants.lock().await.unwrap_err();
            assert!(matches!(&error, LockError::Deadlock(ring) if ring.length == 2), "{error}");
            assert!(began.elapsed() < Duration::from_secs(2));
            drop(second_guard);
        };
        let (first, ()) = tokio::join!(biased; first_wants.lock(), close_ring);
        assert!(first.unwrap().is_held());
    });
}

#[test]
fn a_client_whose_tasks_wait_only_briefly_gets_its_turns_at_a_busy_unfair_lock() {
    const REQUESTS: u32 = 400;
    scenario::run(1, async |cluster| {
        let hog = async |_| {
            let lock = patient_client(cluster, 0).await.unfair_lock("/lock");
            while let Ok(_guard) = lock.lock().await {
                sleep(Duration::from_millis(10)).await;
            }
        };
        // Each request has time for a whole round of the queue, but not for two.
        let lock = patient_client(cluster, 0).await.unfair_lock("/lock");
        let request = async |number| {
            sleep(number * Duration::from_millis(5)).await;
            let guard = lock.lock_within(Duration::from_millis(90)).await;
            // The hold outlasts a slice, so the other requests pile up.
            sleep(Duration::from_millis(2)).await;
            guard.is_ok()
        };
        let granted = tokio::select! {
            biased;
            granted = join_all((0..REQUESTS).map(request)) => granted,
            _ = join_all((0..3).map(hog)) => panic!("the lock has failed"),
        };
        let count = granted.into_iter().filter(|granted| *granted).count();
        // That is one turn in each 100 ms.
        assert!(count >= 20, "{count}");
    });
}

#[test]
fn with_the_cluster_down_run_and_close_wait_no_longer_than_the_lease() {
    scenario::run(1, async |cluster| {
        let client = client_of(cluster, 0, SESSION_TIMEOUT).await;
        let lock = client.fair_lock("/lock");
        let work_ended = lock.run(async |_| {
            cluster.kill(0).await;
            Instant::now()
        });
        assert!(work_ended.await.unwrap().elapsed() <= LEASE + SLACK);

        let began = Instant::now();
        assert_eq!(client.close().await, Err(Error::Deadline(Outcome::Unknown)));
        assert!(began.elapsed() <= Duration::from_secs(1) + SLACK);
    });
}
