//! Stock clients keep an ephemeral node each for a while, and then close or fall silent. One process
//! lists the nodes. An operation's key is its session.

use std::time::Duration;

use paddock_client::Error;
use paddock_proto::request::{Create, CreateFlags, Write};
use paddock_proto::{Acl, Encode, OpCode};
use tokio::time::sleep;

use super::ensure_nodes;
use crate::process::{Process, SESSION_TIMEOUT};
use crate::stock_client::{Failure, StockClient};

pub async fn work(process: &Process) {
    let client = process.connect().await;
    ensure_nodes(process, &client, &[], "").await;
    while process.think().await {
        if process.index == 0 {
            process.invoke("list", 0, ()).finish(list(process, &client).await);
        } else {
            live_once(process, client.cluster_id().is_some()).await;
        }
    }
}

/// Every session has closed or fallen silent by now, so every node must go.
pub async fn conclude(process: &Process) {
    let client = process.connect().await;
    sleep(SESSION_TIMEOUT * 3).await;
    process.invoke("final", 0, ()).ok(process.persist(async || list(process, &client).await).await);
}

async fn list(process: &Process, client: &paddock_client::Client) -> Result<Vec<u64>, Error> {
    Ok(client
        .children(&process.root())
        .await?
        .iter()
        .filter_map(|name| name.parse().ok())
        .collect())
}

async fn live_once(process: &Process, is_paddock: bool) {
    let mut client = StockClient::default();
    if client.connect(process).await.is_err() {
        return;
    }
    let (session, path) = (client.session().0, process.path(client.session().0));
    let node =
        Create { path: path.into(), data: None, acl: Acl::open(), flags: CreateFlags::EPHEMERAL };
    let pings = (0..process.below(30)).map(|_| ("ping", OpCode::PING.to_bytes()));
    let close = (process.below(2) == 0).then(|| ("close", Write::CloseSession(()).to_bytes()));
    for (f, request) in
        [("create", Write::Create(node).to_bytes())].into_iter().chain(pings).chain(close)
    {
        if let Err(Failure::Expired) = client.connect(process).await {
            return process.invoke("expired", session, ()).ok(());
        }
        let call = process.invoke(f, session, ());
        match client.call(&[request]).await {
            Ok(frames) if frames.iter().all(|frame| frame.header.code == 0) => call.ok(()),
            Ok(_) => call.fail("refused"),
            Err(failure) => call.info(failure),
        }
        sleep(silence(process, is_paddock)).await;
        if !process.recorder.is_running.get() {
            return;
        }
    }
}

/// Now and then a client is silent for about its whole timeout, so that it races its expiry.
/// ZooKeeper makes no promise about so late a ping: its followers answer before the leader has heard.
fn silence(process: &Process, is_paddock: bool) -> Duration {
    let jitter = process.up_to(SESSION_TIMEOUT / 4);
    if process.below(4) == 0 && is_paddock { SESSION_TIMEOUT * 7 / 8 + jitter } else { jitter }
}
