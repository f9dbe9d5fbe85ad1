//! Moves money between accounts in transactions, and reads all the balances.

use futures_util::future::try_join_all;
use paddock_client::{Client, Error};

use super::{ensure_nodes, number};
use crate::checkers::bank::{ACCOUNTS, OPENING_BALANCE};
use crate::process::Process;

enum Op {
    Read,
    Transfer { from: u64, to: u64, amount: i64 },
}

fn generate(process: &Process) -> Op {
    let (from, amount) = (process.below(ACCOUNTS), process.below(9) as i64 + 1);
    match process.below(3) {
        0 => Op::Read,
        _ => Op::Transfer { from, to: (from + 1 + process.below(ACCOUNTS - 1)) % ACCOUNTS, amount },
    }
}

pub async fn work(process: &Process) {
    let client = process.connect().await;
    let accounts = Vec::from_iter((0..ACCOUNTS).map(|account| account.to_string()));
    ensure_nodes(process, &client, &accounts, &OPENING_BALANCE.to_string()).await;
    while process.think().await {
        match generate(process) {
            Op::Read => process.invoke("read", 0, ()).finish(read_all(process, &client).await),
            Op::Transfer { from, to, amount } => {
                let call = process.invoke("transfer", 0, (from, to, amount));
                call.finish(
                    transfer(&client, [(process.path(from), -amount), (process.path(to), amount)])
                        .await,
                );
            }
        }
    }
}

pub async fn conclude(process: &Process) {
    let client = process.connect().await;
    process
        .invoke("read", 0, ())
        .ok(process.persist(async || read_all(process, &client).await).await);
}

async fn transfer(client: &Client, changes: [(String, i64); 2]) -> Result<(), Error> {
    let accounts = try_join_all(changes.iter().map(|(path, _)| client.get(path))).await?;
    let steps = changes.iter().zip(accounts).fold(
        client.transaction(),
        |steps, ((path, change), (data, stat))| {
            steps.set_if(path, (number(&data).unwrap_or(0) + change).to_string(), stat.version)
        },
    );
    steps.commit().await.map(drop)
}

/// The balances at one moment: the transaction proves that none changed while they were read.
async fn read_all(process: &Process, client: &Client) -> Result<Vec<Option<i64>>, Error> {
    let paths = Vec::from_iter((0..ACCOUNTS).map(|account| process.path(account)));
    let accounts = try_join_all(paths.iter().map(|path| client.get(path))).await?;
    let checks = paths
        .iter()
        .zip(&accounts)
        .fold(client.transaction(), |checks, (path, (_, stat))| checks.check(path, stat.version));
    checks.commit().await?;
    Ok(accounts.iter().map(|(data, _)| number(data)).collect())
}
