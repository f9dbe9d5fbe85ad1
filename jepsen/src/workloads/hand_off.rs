//! Holders hand a lock off with their own requests still on the way, and some clients misuse the hand-off.
//!
//! Each holder reads the counter from its own member, so it must be granted the lock only where the last
//! holder's write has been applied.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use paddock_client::{Client, LockGuard};
use paddock_proto::reply::{MultiReply, Standing};
use paddock_proto::request::*;
use paddock_proto::{Acl, Decode, Encode, OpCode, Stat, Zxid};
use tokio::time::{sleep, timeout};

use super::lock::{acquire, hold};
use super::{ensure_nodes, number};
use crate::checkers::lock::Request;
use crate::process::Process;
use crate::stock_client::StockClient;

/// About one round trip, so that some requests are answered within it and some are not.
const A_MOMENT: Duration = Duration::from_millis(10);

pub async fn work(process: &Process) {
    let client = process.connect().await;
    ensure_nodes(process, &client, &["counter".into()], "0").await;
    let lock = client.fair_lock(&process.path("lock"));
    while process.think().await {
        if process.index == 0 {
            misbehave(process, &client).await;
        } else if let Some(guard) =
            acquire(process, &lock, Request { shared: false, permits: 1, behind: None }, None).await
        {
            increment_and_leave(process, &client, guard).await;
        }
    }
}

async fn increment_and_leave(process: &Process, client: &Client, guard: LockGuard) -> Option<()> {
    let (path, guarded, mut events) = (process.path("counter"), guard.client(), client.events());
    let count = number::<u64>(&client.local_reads().get(&path).await.ok()?.0)? + 1;
    hold(process, &guard, None, process.up_to(2 * A_MOMENT), false).await;
    let call = process.invoke("increment", 0, count);
    let write = guarded.set(&path, count.to_string());
    if process.below(2) == 0 {
        call.finish(leave_during(process, guard, write).await.map(drop));
        return None;
    }
    let written = write.await.map(drop);
    call.finish(written.clone());
    written.ok().filter(|()| guard.is_held())?;
    let call = process.invoke("read-own", 0, count);
    match leave_during(process, guard, client.get(&path)).await {
        // A read that was sent again may see what came after the release.
        Ok((data, _)) if events.recv().now_or_never().is_none() => call.ok(number::<u64>(&data)),
        _ => call.fail("it was disconnected"),
    }
    None
}

async fn leave_during<T>(
    process: &Process,
    guard: LockGuard,
    request: impl Future<Output = T>,
) -> T {
    let mut request = pin!(request);
    let early = timeout(process.up_to(A_MOMENT), &mut request).await;
    drop(guard);
    match early {
        Ok(answer) => answer,
        Err(_) => request.await,
    }
}

/// None of these may let anyone in early.
async fn misbehave(process: &Process, client: &Client) -> Option<()> {
    let (mut rogue, lock) =
        (Rogue { process, socket: StockClient::default() }, process.path("lock"));
    if process.below(3) == 0 {
        // Another's lock.
        let holder = client.contenders(&lock).await.ok()?.into_iter().next()?;
        rogue
            .write(1, Write::HandOff(Owned { path: holder.path.into(), czxid: Zxid(holder.token) }))
            .await?;
        return rogue.send(Write::CloseSession(())).await.map(drop);
    }
    let path = format!("{lock}/lock-").into();
    let node =
        Create { path, data: None, acl: Acl::open(), flags: CreateFlags::EPHEMERAL_SEQUENTIAL };
    let (path, stat) = <(String, Stat)>::from_bytes(
        &rogue.write(1, Write::Contend(Contend { node, permits: 1 })).await?,
    )
    .ok()?;
    let node = Owned { path: path.into(), czxid: stat.czxid };
    sleep(process.up_to(10 * A_MOMENT)).await;
    if process.below(2) == 0 {
        // A lock that it may still be waiting for.
        rogue.write(2, Write::HandOff(node)).await?;
    } else {
        rogue.hand_off_ahead_of_its_write(node).await?;
    }
    rogue.send(Write::CloseSession(())).await.map(drop)
}

struct Rogue<'a> {
    process: &'a Process,
    socket: StockClient,
}

impl Rogue<'_> {
    async fn hand_off_ahead_of_its_write(&mut self, node: Owned<'_>) -> Option<()> {
        let watch = Read::WatchTurn(WatchTurn { node: node.clone(), permits: 1 });
        while Standing::from_bytes(&self.send(watch.clone()).await?).ok()? == Standing::Waiting {
            sleep(A_MOMENT).await;
        }
        let path = self.process.path("counter");
        let read = self.send(Read::GetData(Lookup { path: (&path).into(), watch: false })).await?;
        let count = number::<u64>(Option::<&[u8]>::from_bytes(&read).ok()??)? + 1;
        // The gap in the numbers closes the connection.
        self.write(3, Write::HandOff(node.clone())).await;
        sleep(10 * A_MOMENT).await;

        let (call, text) = (self.process.invoke("increment", 0, count), count.to_string());
        let set = Write::SetData(SetData {
            path: path.into(),
            data: Some(text.as_bytes()),
            version: ANY_VERSION,
        });
        let reply = self.write(2, Write::Multi(Multi(vec![Write::Fence(node), set]))).await;
        match reply.as_deref().map(MultiReply::from_bytes) {
            Some(Ok(MultiReply::Committed(_))) => call.ok(()),
            _ => call.info("it was not confirmed"),
        }
        Some(())
    }

    async fn write(&mut self, number: u64, write: Write<'_>) -> Option<Vec<u8>> {
        self.send(((OpCode::NUMBERED, Numbered { number, acknowledged: 0 }), write)).await
    }

    /// The body of the reply, if it succeeds.
    async fn send(&mut self, request: impl Encode) -> Option<Vec<u8>> {
        self.socket.connect(self.process).await.ok()?;
        let reply = self.socket.call(&[request.to_bytes()]).await.ok()?.pop()?;
        (reply.header.code == 0).then_some(reply.body)
    }
}
