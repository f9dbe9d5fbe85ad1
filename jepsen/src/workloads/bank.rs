//! Jepsen's bank test: moves money between accounts in transactions, and reads all the balances.

use futures_util::future::try_join_all;
use paddock_client::{Client, Error};

use super::workload::{Category, Workload};
use super::znodes::{ensure_children, parse_number};
use crate::checkers::bank::{ACCOUNTS, OPENING_BALANCE, check};
use crate::history::NO_KEY;
use crate::process::{Process, retry};

pub const BANK: Workload = Workload {
    name: "bank",
    category: Category::Portable,
    concurrency: 3,
    main_phase: |process| Box::pin(run(process)),
    final_phase: |process| Box::pin(final_read(process)),
    checker: check,
};

const MAX_AMOUNT: u64 = 9;

enum Op {
    Read,
    Transfer(Transfer),
}

struct Transfer {
    from: u64,
    to: u64,
    amount: i64,
}

async fn run(process: &Process) {
    let client = process.connect().await;
    ensure_children(process, &client, 0..ACCOUNTS, &OPENING_BALANCE.to_string()).await;
    while process.think().await {
        perform(process, &client, generate(process)).await;
    }
}

fn generate(process: &Process) -> Op {
    let from = process.random_below(ACCOUNTS);
    let amount = 1 + process.random_below(MAX_AMOUNT) as i64;
    if process.one_in(3) {
        return Op::Read;
    }
    let to = (from + 1 + process.random_below(ACCOUNTS - 1)) % ACCOUNTS;
    Op::Transfer(Transfer { from, to, amount })
}

async fn perform(process: &Process, client: &Client, op: Op) {
    match op {
        Op::Read => {
            let invocation = process.invoke("read", NO_KEY, ());
            invocation.complete(read_balances(process, client).await);
        }
        Op::Transfer(transfer @ Transfer { from, to, amount }) => {
            let invocation = process.invoke("transfer", NO_KEY, (from, to, amount));
            invocation.complete(commit_transfer(process, client, transfer).await);
        }
    }
}

async fn final_read(process: &Process) {
    let client = process.connect().await;
    let invocation = process.invoke("read", NO_KEY, ());
    invocation.ok(retry(async || read_balances(process, &client).await).await);
}

/// Reads both accounts, and writes both in one transaction unless either has changed meanwhile.
async fn commit_transfer(
    process: &Process,
    client: &Client,
    Transfer { from, to, amount }: Transfer,
) -> Result<(), Error> {
    let changes = [(process.path(from), -amount), (process.path(to), amount)];
    let accounts = try_join_all(changes.iter().map(|(path, _)| client.get(path))).await?;
    let mut transaction = client.transaction();
    for ((path, change), (data, stat)) in changes.iter().zip(accounts) {
        let balance = parse_number(&data).unwrap_or(0) + change;
        transaction = transaction.set_if(path, balance.to_string(), stat.version);
    }
    transaction.commit().await?;
    Ok(())
}

/// Returns the balances at one moment. The transaction proves that none changed while they were
/// read.
async fn read_balances(process: &Process, client: &Client) -> Result<Vec<Option<i64>>, Error> {
    let paths: Vec<_> = (0..ACCOUNTS).map(|account| process.path(account)).collect();
    let accounts = try_join_all(paths.iter().map(|path| client.get(path))).await?;
    let mut transaction = client.transaction();
    for (path, (_, stat)) in paths.iter().zip(&accounts) {
        transaction = transaction.check(path, stat.version);
    }
    transaction.commit().await?;
    Ok(accounts.iter().map(|(data, _)| parse_number(data)).collect())
}
