//! Candidates lead for a while, increment a counter, and resign. The first process keeps asking who
//! leads, and the second follows the election with an observer.

use std::time::Duration;

use futures_util::StreamExt;
use paddock_client::{Contender, Election};
use tokio::time::timeout;

use super::catch_up::{catch_up, latest};
use super::holder::{
    Access, LOCK, acquire, ensure_counter, final_read, generate_times, hold, list_leftovers,
};
use super::workload::{Category, Workload};
use crate::checkers::catch_up::Comparison;
use crate::checkers::election::check;
use crate::checkers::lock::Request;
use crate::history::NO_KEY;
use crate::process::{Process, retry};

pub const ELECTION: Workload = Workload {
    name: "election",
    category: Category::PaddockOnly,
    concurrency: 5,
    main_phase: |process| Box::pin(run(process)),
    final_phase: |process| Box::pin(final_read(process)),
    checker: check,
};

async fn run(process: &Process) {
    let client = process.connect().await;
    ensure_counter(process, &client).await;
    let election = client.election(&process.path(LOCK));
    if process.index == 1 {
        return observe(process, &election).await;
    }
    while process.think().await {
        if process.index == 0 {
            let invocation = process.invoke("leader", NO_KEY, ());
            invocation.complete(election.leader().await.map(token));
        } else {
            let (max_wait, term) = generate_times(process);
            stand(process, &election, max_wait, term).await;
        }
    }
    list_leftovers(process, &client).await;
}

async fn stand(process: &Process, election: &Election, max_wait: Duration, term: Duration) {
    let candidate = election.candidate(&process.id.to_string());
    let request = Request { shared: false, permits: 1, behind: None };
    let Some(guard) = acquire(process, &candidate, request, max_wait).await else { return };
    hold(process, &guard, Access::Increment(guard.client()), term).await;
    if process.one_in(2) {
        let invocation = process.invoke("resign", NO_KEY, guard.fencing_token());
        match guard.unlock().await {
            Ok(()) => invocation.ok(()),
            Err(error) => invocation.info(error),
        }
    }
}

async fn observe(process: &Process, election: &Election) {
    let mut leaders = election.observe().map(token);
    let mut seen = None;
    while process.recorder.is_running() {
        if let Ok(Some(leader)) = timeout(process.pace, leaders.next()).await {
            process.invoke("observe", NO_KEY, ()).ok(leader);
            seen = leader;
        }
    }
    // Without a last leader, an observer that shows nothing would seem to have caught up.
    let _last_leader = retry(async || election.candidate("observer").lock().await).await;
    catch_up(process, "an observer to see the leader", async || {
        let expected = token(election.leader().await?);
        seen = latest(&mut leaders).unwrap_or(seen);
        Ok(Comparison { expected, seen })
    })
    .await;
}

fn token(leader: Option<Contender>) -> Option<u64> {
    Some(leader?.token)
}
