//! A client that asks for hand-offs that the Rust client never would. None may let a waiter in
//! early.
//!
//! The rogue speaks the wire protocol itself, with a new session for each misuse. A misuse that
//! succeeds shows in the other processes' operations, as two holders at once or as a lost update.
//! The functions here return `None` as soon as a request fails, which abandons that misuse.

use paddock_client::Client;
use paddock_proto::reply::{MultiReply, Standing};
use paddock_proto::request::{
    Contend, Create, CreateFlags, Multi, Numbered, Owned, Read, WatchTurn, Write,
};
use paddock_proto::{Acl, Decode, Encode, OpCode, Stat, Zxid};
use paddock_testkit::requests::{lookup, set};
use tokio::time::sleep;

use super::holder::{COUNTER, LOCK};
use super::znodes::parse_number;
use crate::history::NO_KEY;
use crate::process::Process;
use crate::stock_client::StockClient;
use crate::timing::ROUND_TRIP;

/// Tries one misuse. `client` only looks at the lock's queue.
pub async fn misuse_hand_off(process: &Process, client: &Client) -> Option<()> {
    let mut rogue = Rogue { process, wire: StockClient::default() };
    if process.one_in(3) {
        rogue.hand_off_the_holders_znode(client).await?;
    } else {
        let znode = rogue.join_queue().await?;
        sleep(process.random_time(10 * ROUND_TRIP)).await;
        if process.one_in(2) {
            rogue.hand_off_without_waiting(znode).await?;
        } else {
            rogue.hand_off_ahead_of_own_write(znode).await?;
        }
    }
    rogue.send(Write::CloseSession(())).await?;
    Some(())
}

struct Rogue<'a> {
    process: &'a Process,
    wire: StockClient,
}

impl Rogue<'_> {
    /// The server must notice that the znode belongs to another session.
    async fn hand_off_the_holders_znode(&mut self, client: &Client) -> Option<()> {
        let queue = client.contenders(&self.process.path(LOCK)).await.ok()?;
        let holder = queue.into_iter().next()?;
        let znode = Owned { path: holder.path.into(), czxid: Zxid(holder.token) };
        self.send_numbered(1, Write::HandOff(znode)).await?;
        Some(())
    }

    /// Joins the lock's queue with the session's first numbered write.
    async fn join_queue(&mut self) -> Option<Owned<'static>> {
        let node = Create {
            path: format!("{}/lock-", self.process.path(LOCK)).into(),
            data: None,
            acl: Acl::open(),
            flags: CreateFlags::EPHEMERAL_SEQUENTIAL,
        };
        let reply = self.send_numbered(1, Write::Contend(Contend { node, permits: 1 })).await?;
        let (path, stat) = <(String, Stat)>::from_bytes(&reply).ok()?;
        Some(Owned { path: path.into(), czxid: stat.czxid })
    }

    /// The server must notice if the rogue's turn has not come yet.
    async fn hand_off_without_waiting(&mut self, znode: Owned<'_>) -> Option<()> {
        self.send_numbered(2, Write::HandOff(znode)).await?;
        Some(())
    }

    /// Takes the lock properly, but sends the hand-off as write 3 before the increment as write 2.
    /// The server must notice the gap. Otherwise the next holder increments the same count.
    async fn hand_off_ahead_of_own_write(&mut self, znode: Owned<'_>) -> Option<()> {
        let watch_turn = Read::WatchTurn(WatchTurn { node: znode.clone(), permits: 1 });
        while Standing::from_bytes(&self.send(watch_turn.clone()).await?).ok()? == Standing::Waiting
        {
            sleep(ROUND_TRIP).await;
        }
        let counter = self.process.path(COUNTER);
        let reply = self.send(Read::GetData(lookup(&counter))).await?;
        let data = Option::<&[u8]>::from_bytes(&reply).ok()??;
        let count = parse_number::<u64>(data)? + 1;

        // This request is expected to fail, because the gap makes the server close the connection.
        self.send_numbered(3, Write::HandOff(znode.clone())).await;
        sleep(10 * ROUND_TRIP).await;

        let invocation = self.process.invoke("increment", NO_KEY, count);
        let text = count.to_string();
        let fenced_set =
            Write::Multi(Multi(vec![Write::Fence(znode), set(&counter, text.as_bytes())]));
        let reply = self.send_numbered(2, fenced_set).await;
        match reply.as_deref().map(MultiReply::from_bytes) {
            Some(Ok(MultiReply::Committed(_))) => invocation.ok(()),
            _ => invocation.info("it was not confirmed"),
        }
        Some(())
    }

    async fn send_numbered(&mut self, number: u64, write: Write<'_>) -> Option<Vec<u8>> {
        let envelope = (OpCode::NUMBERED, Numbered { number, acknowledged: 0 });
        self.send((envelope, write)).await
    }

    /// Returns the body of the reply, if the request succeeds.
    async fn send(&mut self, request: impl Encode) -> Option<Vec<u8>> {
        self.wire.connect(self.process).await.ok()?;
        let reply = self.wire.call(&[request.to_bytes()]).await.ok()?.pop()?;
        Some(reply.into_result().ok()?.into())
    }
}
