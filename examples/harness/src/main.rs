//! Tests the `tickets` example with Paddock's harness: no number may be issued twice.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use paddock_client::{Client, CreateMode};
use paddock_jepsen::{NO_KEY, Operation, Process, Verdict, Workload, successes, violation};

const WORKLOADS: &[Workload] = &[
    Workload::new("tickets", |process| Box::pin(take(process, tickets::next_ticket)), check),
    // A control is wrong on purpose, and shows that the checker can fail.
    Workload::new("no-lock", |process| Box::pin(take(process, without_lock)), check).control(),
];

fn main() -> ExitCode {
    paddock_jepsen::main(WORKLOADS)
}

/// Each process takes one ticket after another, and records each try.
async fn take(process: &Process, next_ticket: impl AsyncFn(&Client) -> Result<u64>) {
    let client = process.client().await;
    while process.think().await {
        let invocation = process.invoke("take", NO_KEY, ());
        match next_ticket(&client).await {
            Ok(ticket) => invocation.ok(ticket),
            // The number may have been used up, so the outcome is unknown.
            Err(error) => invocation.info(error),
        }
    }
}

/// No two tickets have the same number.
fn check(operations: &[&Operation], _search_time: Duration) -> Verdict {
    let mut takers = BTreeMap::new();
    for take in successes(operations, "take") {
        let ticket: u64 = take.output()?;
        if let Some(other) = takers.insert(ticket, take) {
            return violation(format!("ticket {ticket} was issued twice"), [other, take]);
        }
    }
    Ok(())
}

/// This variant is wrong, because two callers can read the same number.
async fn without_lock(client: &Client) -> Result<u64> {
    client.create("/last-ticket", "0", CreateMode::Persistent).await.ok();
    let (data, _stat) = client.get("/last-ticket").await?;
    let ticket = String::from_utf8(data)?.parse::<u64>()? + 1;
    client.set("/last-ticket", ticket.to_string()).await?;
    Ok(ticket)
}
