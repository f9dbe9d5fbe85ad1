//! Stock clients each create an ephemeral znode, ping for a while, and then close their session or
//! fall silent. The first process keeps listing the znodes.

use std::time::Duration;

use paddock_client::{Client, Error};
use paddock_proto::request::{CreateFlags, Write};
use paddock_proto::{Encode, OpCode};
use paddock_testkit::requests::create;
use tokio::time::sleep;

use super::workload::{Category, Workload};
use super::znodes::ensure_root;
use crate::checkers;
use crate::history::NO_KEY;
use crate::process::{Process, retry};
use crate::stock_client::{Failure, StockClient};

pub const SESSIONS: Workload = Workload {
    name: "sessions",
    category: Category::Portable,
    concurrency: 12,
    main_phase: |process| Box::pin(run(process)),
    final_phase: |process| Box::pin(final_read(process)),
    checker: checkers::sessions::check,
};

/// A session sends fewer pings than this.
const PING_LIMIT: usize = 30;

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
enum Op {
    Create,
    Ping,
    /// A ping to ZooKeeper. A follower answers it before the leader has heard of it, and may die
    /// without passing it on, so the answer promises nothing.
    KeepAlive,
    Close,
}

async fn run(process: &Process) {
    let client = process.connect().await;
    ensure_root(process, &client).await;
    // ZooKeeper takes only 60 connections from one address by default, and the user needs some.
    if process.index != 0 && process.is_on_users_cluster() {
        client.close().await.ok();
    }
    while process.think().await {
        if process.index == 0 {
            let invocation = process.invoke("list", NO_KEY, ());
            invocation.complete(list_sessions(process, &client).await);
        } else {
            // Only Paddock has a cluster id.
            let ping = if client.cluster_id().is_some() { Op::Ping } else { Op::KeepAlive };
            run_one_session(process, ping).await;
        }
    }
}

/// Every session has closed or fallen silent by now, so after a few timeouts every znode must be
/// gone.
async fn final_read(process: &Process) {
    let client = process.connect().await;
    if process.is_on_users_cluster() {
        // Each election restarts the timeouts, and the user may cause one at any time.
        while !list_sessions(process, &client).await.is_ok_and(|sessions| sessions.is_empty()) {
            sleep(process.session_timeout / 10).await;
        }
    } else {
        sleep(3 * process.world.longest_session_timeout()).await;
    }
    let invocation = process.invoke("final", NO_KEY, ());
    invocation.ok(retry(async || list_sessions(process, &client).await).await);
}

/// The ids of the sessions whose znodes exist.
async fn list_sessions(process: &Process, client: &Client) -> Result<Vec<u64>, Error> {
    let names = client.children(&process.root()).await?;
    Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
}

async fn run_one_session(process: &Process, ping: Op) {
    let mut client = StockClient::default();
    if client.connect(process).await.is_err() {
        return;
    }
    let session = client.session().0;
    for op in generate_session(process, ping) {
        if let Err(Failure::Expired) = resume(process, &mut client, ping).await {
            // ZooKeeper says so before the expiry is committed, and a new leader may undo it.
            if matches!(ping, Op::Ping) {
                process.invoke("expired", session, ()).ok(());
            }
            return;
        }
        perform(process, &mut client, session, op).await;
        // The resume then races with the expiry, as a late ping does.
        if process.one_in(3) {
            client.disconnect();
        }
        sleep(generate_silence(process, client.session_timeout())).await;
        if !process.recorder.is_running() {
            return;
        }
    }
}

/// Resumes the session if it has no connection. Paddock's answer promises as much as a ping's.
async fn resume(process: &Process, client: &mut StockClient, ping: Op) -> Result<(), Failure> {
    if client.is_connected() || matches!(ping, Op::KeepAlive) {
        return client.connect(process).await;
    }
    let invocation = process.invoke("resume", client.session().0, ());
    let result = client.connect(process).await;
    match &result {
        Ok(()) => invocation.ok(client.session_timeout().as_millis()),
        Err(failure) => invocation.info(failure),
    }
    result
}

/// All the operations of one session. Half of the sessions are never closed, and must expire.
fn generate_session(process: &Process, ping: Op) -> Vec<Op> {
    let mut ops = vec![Op::Create];
    ops.extend(std::iter::repeat_n(ping, process.random_index(PING_LIMIT)));
    if process.one_in(2) {
        ops.push(Op::Close);
    }
    ops
}

/// Some pings come about a whole timeout after the last, and so race with the expiry.
fn generate_silence(process: &Process, timeout: Duration) -> Duration {
    let jitter = process.random_time(timeout / 4);
    if process.one_in(4) { timeout * 7 / 8 + jitter } else { jitter }
}

async fn perform(process: &Process, client: &mut StockClient, session: u64, op: Op) {
    let request = match op {
        Op::Create => create(&process.path(session), CreateFlags::EPHEMERAL).to_bytes(),
        Op::Ping | Op::KeepAlive => OpCode::PING.to_bytes(),
        Op::Close => Write::CloseSession(()).to_bytes(),
    };
    let invocation = process.invoke(op.into(), session, client.session_timeout().as_millis());
    match client.call(&[request]).await {
        Ok(frames) if frames.iter().all(|frame| frame.header.code == 0) => invocation.ok(()),
        Ok(_) => invocation.fail("refused"),
        Err(failure) => invocation.info(failure),
    }
}
