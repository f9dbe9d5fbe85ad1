//! Heavy neighbours: clients and operators that stay within the limits, but ask a lot of one member
//! at once.
//!
//! A neighbour is first prepared, which is not measured, and then acts once.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use paddock_platform::{Network, SystemNetwork};
use paddock_proto::Encode;
use paddock_proto::request::{AddWatch, CreateFlags, Multi, Read, SetWatches, WatchMode, Write};
use paddock_testkit::requests::{create, create_with_data, lookup, set};
use paddock_testkit::words;
use tokio::process::Command;
use tokio::time::sleep;

use crate::clients::raw::Connection;
use crate::meter::run_all;

/// The name is short, because ZooKeeper closes a session with one transaction that lists the paths
/// of its ephemeral znodes, and cannot read a transaction of over 2 MB.
const ROOT: &str = "/n";

const BIG_VALUE_BYTES: usize = 1_000_000;
const WATCHES_PER_REQUEST: usize = 1000;

/// The watches that a four-letter word reports are spread over this many sessions.
const WATCHERS: usize = 100;

/// The sessions that are to expire must last until all of them have been set up.
const EXPIRING_SESSION_TIMEOUT: Duration = Duration::from_secs(12);
const EXPIRY_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A slow reader asks for more than the kernel's buffers hold, and then reads nothing for a while.
const SLOW_READS: usize = 8;
const SLOW_READER_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Neighbour {
    /// Each client lists the children of one znode.
    List { clients: usize, children: usize },
    /// An operator sends a four-letter word that reports on watches.
    Word { word: &'static str, watches: usize },
    /// One client closes its session.
    Leave { watches: usize, ephemerals: usize },
    /// One write changes a znode that all the clients watch. A multi can change it many times.
    FanOut { clients: usize, changes: usize },
    /// All the sessions lose their connections at once, and expire.
    Expire { sessions: usize, ephemerals_each: usize },
    /// Each client reads a znode of 1 MB.
    ReadBigValue { clients: usize },
    /// Each client asks for a znode of 1 MB several times, and is slow to take the replies.
    ReadSlowly { clients: usize },
    /// An operator takes a backup of a tree of big znodes. ZooKeeper 3.8 has no such command.
    Backup { megabytes: usize },
}

impl Neighbour {
    /// Makes the neighbour's znodes and watches. Returns its clients, which are all at `address`.
    pub async fn prepare(self, address: SocketAddr) -> Result<Vec<Connection>> {
        let addresses = &[address];
        let mut owner = Connection::open(address).await?;
        owner.call(create(ROOT, CreateFlags::PERSISTENT)).await?;
        match self {
            Self::List { clients, children } => {
                create_children(&mut owner, 0..children, b"", CreateFlags::PERSISTENT).await?;
                Connection::open_many(addresses, clients).await
            }
            Self::Word { watches, .. } => {
                let mut watchers = Connection::open_many(addresses, WATCHERS).await?;
                run_all(watchers.iter_mut().enumerate().map(|(index, watcher)| {
                    watch_missing_znodes(watcher, index, watches / WATCHERS)
                }))
                .await?;
                Ok(watchers)
            }
            Self::Leave { watches, ephemerals } => {
                watch_missing_znodes(&mut owner, 0, watches).await?;
                create_children(&mut owner, 0..ephemerals, b"", CreateFlags::EPHEMERAL).await?;
                Ok(vec![owner])
            }
            Self::FanOut { clients, .. } => {
                let watch =
                    Read::AddWatch(AddWatch { path: ROOT.into(), mode: WatchMode::Recursive });
                let watch = [watch.to_bytes()];
                let mut watchers = Connection::open_many(addresses, clients).await?;
                run_all(watchers.iter_mut().map(|watcher| watcher.call_all(&watch))).await?;
                Ok(watchers)
            }
            Self::Expire { sessions, ephemerals_each } => {
                let mut doomed =
                    Connection::open_many_with(addresses, sessions, EXPIRING_SESSION_TIMEOUT)
                        .await?;
                run_all(doomed.iter_mut().enumerate().map(|(index, session)| {
                    let numbers = index * ephemerals_each..(index + 1) * ephemerals_each;
                    create_children(session, numbers, b"", CreateFlags::EPHEMERAL)
                }))
                .await?;
                // The pings give all the sessions nearly the same deadline.
                run_all(doomed.iter_mut().map(Connection::ping)).await?;
                Ok(doomed)
            }
            Self::ReadBigValue { clients } | Self::ReadSlowly { clients } => {
                owner.call(set(ROOT, &vec![b'x'; BIG_VALUE_BYTES])).await?;
                Connection::open_many(addresses, clients).await
            }
            Self::Backup { megabytes } => {
                let value = vec![b'x'; BIG_VALUE_BYTES];
                for number in 0..megabytes {
                    create_children(&mut owner, [number], &value, CreateFlags::PERSISTENT).await?;
                }
                Ok(Vec::new())
            }
        }
    }

    /// Does the heavy thing. Returns how many of its clients were refused or cut off, since a
    /// server can also spare a bystander by not doing the work.
    ///
    /// Clients that are left in `clients` stay connected until the measurement is over. `backup` is
    /// the system's command for a backup, if it has one.
    pub async fn act(
        self,
        address: SocketAddr,
        clients: &mut Vec<Connection>,
        backup: Option<Command>,
    ) -> Result<usize> {
        Ok(match self {
            Self::List { .. } => read_once(clients, Read::GetChildren(lookup(ROOT))).await,
            Self::ReadBigValue { .. } => read_once(clients, Read::GetData(lookup(ROOT))).await,
            Self::ReadSlowly { .. } => {
                let reads = vec![Read::GetData(lookup(ROOT)).to_bytes(); SLOW_READS];
                count_failures(clients.iter_mut().map(async |client| {
                    client.send_all(&reads).await?;
                    sleep(SLOW_READER_PAUSE).await;
                    client.wait_for_replies().await
                }))
                .await
            }
            Self::Word { word, .. } => {
                // A server that does not serve the word says so in one line.
                let answer = ask(address, word).await;
                usize::from(!answer.is_ok_and(|answer| answer.lines().nth(1).is_some()))
            }
            Self::Leave { .. } => count_failures(clients.drain(..).map(Connection::close)).await,
            Self::FanOut { changes, .. } => {
                let mut writer = Connection::open(address).await?;
                let change = writer.call(Write::Multi(Multi(vec![set(ROOT, b""); changes])));
                let events = count_failures(clients.iter_mut().map(async |watcher| {
                    for _ in 0..changes {
                        watcher.wait_for_event().await?;
                    }
                    Ok(())
                }));
                let (reply, failures) = tokio::join!(change, events);
                failures + usize::from(reply.is_err())
            }
            Self::Expire { sessions, ephemerals_each } => {
                let znodes = count_znodes(address).await?;
                ensure!(znodes > sessions * ephemerals_each, "sessions expired during the set-up");
                let remaining = znodes - sessions * ephemerals_each;
                clients.clear();
                while !count_znodes(address).await.is_ok_and(|znodes| znodes <= remaining) {
                    sleep(EXPIRY_POLL_INTERVAL).await;
                }
                0
            }
            Self::Backup { .. } => {
                let mut backup = backup.context("only Paddock takes backups")?;
                usize::from(!backup.kill_on_drop(true).output().await?.status.success())
            }
        })
    }
}

async fn create_children(
    client: &mut Connection,
    numbers: impl IntoIterator<Item = usize>,
    value: &[u8],
    flags: CreateFlags,
) -> Result<()> {
    let create = |number| create_with_data(&format!("{ROOT}/{number}"), value, flags).to_bytes();
    client.call_all(numbers.into_iter().map(create)).await
}

/// Watches `count` znodes that do not exist, and that no watcher with another `index` watches.
async fn watch_missing_znodes(client: &mut Connection, index: usize, count: usize) -> Result<()> {
    // `setWatches` can watch a missing znode and still succeed, whereas `exists` would answer with
    // an error.
    for first in (0..count).step_by(WATCHES_PER_REQUEST) {
        let numbers = first..count.min(first + WATCHES_PER_REQUEST);
        let missing = numbers.map(|number| format!("/services/{index}/{number}").into()).collect();
        client.call(Read::SetWatches(SetWatches { missing, ..Default::default() })).await?;
    }
    Ok(())
}

/// Each client hangs up once it has its reply, which frees its buffer.
async fn read_once(clients: &mut Vec<Connection>, read: Read<'_>) -> usize {
    let read = [read.to_bytes()];
    count_failures(clients.drain(..).map(async |mut client| client.call_all(&read).await)).await
}

/// Like [`run_all`], but goes on after a failure.
async fn count_failures(futures: impl IntoIterator<Item: Future<Output = Result<()>>>) -> usize {
    let failures = FuturesUnordered::from_iter(futures).filter_map(async |result| result.err());
    tokio::task::unconstrained(failures.count()).await
}

async fn count_znodes(address: SocketAddr) -> Result<usize> {
    let summary = ask(address, "srvr").await?;
    let count = summary.lines().find_map(|line| line.strip_prefix("Node count: "));
    Ok(count.context("the member does not serve")?.parse()?)
}

async fn ask(address: SocketAddr, word: &str) -> Result<String> {
    Ok(words::ask_over(SystemNetwork.connect(address).await?, word).await?)
}
