//! The heavy neighbour: a client that does costly things, all of them within the limits.
//!
//! It talks to one member directly, past the fabric. Its znodes are ephemeral, so a load that is
//! cut short ends in a large expiry and leaves nothing behind.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use paddock_platform::Stream;
use paddock_proto::request::{CreateFlags, Read, Write};
use paddock_proto::{ConnectRequest, Encode, ErrorCode};
use paddock_testkit::RawClient;
use paddock_testkit::requests::{create, lookup, set, watching};
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};

use super::monitor::Monitor;
use crate::cluster::Cluster;
use crate::history::NO_KEY;
use crate::process::Process;

const ROOT: &str = "/neighbour";

/// A heavy neighbour gives up after this long, since its member may be paused or cut off.
const LOAD_TIMEOUT: Duration = Duration::from_secs(15);

/// Members that have lost their leader begin an election within this time.
const TIME_TO_ELECT: Duration = Duration::from_secs(1);

/// A busy machine can cause an election by itself, so a load on real processes is blamed only if
/// it causes one this many times in a row.
const REAL_TRIES_OF_A_LOAD: usize = 3;

/// The neighbour sends no pings, so its sessions must outlast a load.
const SESSION_TIMEOUT_MS: i32 = LOAD_TIMEOUT.as_millis() as i32;

/// A member stops reading at 4,096 unanswered requests, and a raw client reads only after writing.
const BATCH: usize = 2000;

/// These writes add up to more than a member lets wait for one fsync.
const VALUE_BYTES: usize = 1_000_000;
const VALUE_WRITES: u32 = 10;

const SLOW_READER_PAUSE: Duration = Duration::from_secs(1);
const DUMP_WORDS: [&str; 5] = ["wchs", "wchc", "wchp", "dump", "cons"];

#[derive(Clone, Copy, Debug, strum::VariantArray)]
pub enum Load {
    /// A crowd lists a wide znode at once.
    Crowd,
    /// A client sets very many watches, and leaves.
    Watches,
    /// A session closes with very many ephemeral znodes, all of which another one watches.
    BigClose,
    /// A client writes large values, and a crowd asks for them but is slow to read the replies.
    SlowReaders,
    /// An operator asks for the four-letter dumps of very many watches and ephemeral znodes.
    Dumps,
    Backup,
}

impl Load {
    pub fn bulk_writes(self) -> u32 {
        if matches!(self, Self::SlowReaders | Self::Backup) { VALUE_WRITES } else { 0 }
    }
}

struct Sizes {
    children: usize,
    watches: usize,
    crowd: usize,
}

/// Work takes no time in simulation, so larger loads would only make each seed slower.
const SIMULATED: Sizes = Sizes { children: 300, watches: 1000, crowd: 4 };
const REAL: Sizes = Sizes { children: 50_000, watches: 1_000_000, crowd: 300 };

pub struct Neighbour<'a, C> {
    pub cluster: &'a C,
    pub member: usize,
}

impl<C: Cluster> Neighbour<'_, C> {
    const SIZES: Sizes = if C::IS_SIMULATED { SIMULATED } else { REAL };

    /// Returns whether the whole load was put on the member. If no other fault is near, `witness`
    /// records whether it causes elections.
    pub async fn put(&self, load: Load, monitor: &Monitor<'_, C>, witness: &Process) -> bool {
        let try_load = async || matches!(timeout(LOAD_TIMEOUT, self.run(load)).await, Ok(Ok(())));
        let Some(calm_since) = monitor.calm_since() else { return try_load().await };

        let invocation = witness.invoke("neighbour", NO_KEY, format!("{load:?}"));
        let tries = if C::IS_SIMULATED { 1 } else { REAL_TRIES_OF_A_LOAD };
        let mut terms = vec![self.cluster.term().await];
        let mut had_effect = false;
        while terms.len() <= tries && terms.is_sorted_by(|before, after| before < after) {
            had_effect |= try_load().await;
            // A member may do some of the work only after the client has gone.
            sleep(TIME_TO_ELECT).await;
            terms.push(self.cluster.term().await);
        }
        match terms.into_iter().collect::<Option<Vec<_>>>() {
            _ if monitor.calm_since() != Some(calm_since) => {
                invocation.fail("another fault struck")
            }
            Some(terms) => invocation.ok(terms),
            None => invocation.fail("no member told its term"),
        }
        had_effect
    }

    /// Fails if a connection does, as it may under other faults.
    async fn run(&self, load: Load) -> Result<()> {
        let mut owner = self.open_session().await?;
        owner.call(create(ROOT, CreateFlags::PERSISTENT)).await?;
        // Another session's znodes may still be waiting for their expiry.
        let prefix = format!("{ROOT}/{:x}-", owner.session.session.0 & 0xffff);
        let children = || (0..Self::SIZES.children).map(|index| format!("{prefix}{index}"));
        let absent = || (0..Self::SIZES.watches).map(|index| format!("{prefix}absent-{index}"));
        match load {
            Load::Crowd => {
                create_all(&mut owner, children()).await?;
                self.read_in_crowd(Read::GetChildren(lookup(ROOT)), Duration::ZERO).await?;
            }
            Load::Watches => drop(self.watch_all(absent()).await?),
            Load::BigClose => {
                create_all(&mut owner, children()).await?;
                let mut watcher = self.watch_all(children()).await?;
                close(owner).await?;
                watcher.call(Read::Exists(lookup(ROOT))).await?;
                return close(watcher).await;
            }
            Load::SlowReaders => {
                write_large_values(&mut owner, &prefix).await?;
                self.read_in_crowd(Read::GetData(lookup(&prefix)), SLOW_READER_PAUSE).await?;
            }
            Load::Dumps => {
                let _watcher = self.watch_all(absent()).await?;
                create_all(&mut owner, children()).await?;
                for word in DUMP_WORDS {
                    let mut stream = self.dial().await?;
                    stream.writer.write_all(word.as_bytes()).await?;
                    tokio::io::copy(&mut stream.reader, &mut tokio::io::sink()).await?;
                }
            }
            Load::Backup => {
                create_all(&mut owner, children()).await?;
                write_large_values(&mut owner, &prefix).await?;
                self.cluster.operator(&[self.address()]).backup(|_, _| Ok(())).await?;
            }
        }
        close(owner).await
    }

    /// Each client of a crowd sends `read` at the same moment, and takes the reply after `pause`.
    async fn read_in_crowd(&self, read: Read<'_>, pause: Duration) -> Result<()> {
        let crowd = try_join_all((0..Self::SIZES.crowd).map(|_| self.open_session())).await?;
        let reads = crowd.into_iter().map(async |mut client| {
            client.queue(read.clone());
            client.flush().await?;
            sleep(pause).await;
            client.receive().await?;
            close(client).await
        });
        try_join_all(reads).await?;
        Ok(())
    }

    /// Returns the connection that has the watches.
    async fn watch_all(&self, paths: impl Iterator<Item = String>) -> Result<RawClient> {
        let mut client = self.open_session().await?;
        for path in paths {
            send_batched(&mut client, Read::Exists(watching(&path))).await?;
        }
        receive_all(&mut client).await?;
        Ok(client)
    }

    async fn open_session(&self) -> Result<RawClient> {
        let request = ConnectRequest { timeout_ms: SESSION_TIMEOUT_MS, ..Default::default() };
        let client = RawClient::handshake(self.dial().await?, &request).await?;
        ensure!(client.session.timeout_ms > 0, "the member opened no session");
        Ok(client)
    }

    async fn dial(&self) -> Result<Stream> {
        Ok(self.cluster.platform(0).network.connect(self.address()).await?)
    }

    fn address(&self) -> SocketAddr {
        self.cluster.addresses()[self.member]
    }
}

async fn create_all(client: &mut RawClient, paths: impl Iterator<Item = String>) -> Result<()> {
    for path in paths {
        send_batched(client, create(&path, CreateFlags::EPHEMERAL)).await?;
    }
    receive_all(client).await
}

async fn write_large_values(client: &mut RawClient, path: &str) -> Result<()> {
    let value = vec![b'v'; VALUE_BYTES];
    client.queue(create(path, CreateFlags::EPHEMERAL));
    for _ in 0..VALUE_WRITES {
        client.queue(set(path, &value));
    }
    receive_all(client).await
}

async fn close(mut client: RawClient) -> Result<()> {
    client.call(Write::CloseSession(())).await?;
    Ok(())
}

async fn send_batched(client: &mut RawClient, request: impl Encode) -> Result<()> {
    client.queue(request);
    if client.unanswered() >= BATCH {
        receive_all(client).await?;
    }
    Ok(())
}

/// Fails for any refusal, because a load that is refused shows nothing.
async fn receive_all(client: &mut RawClient) -> Result<()> {
    while client.unanswered() > 0 {
        match client.receive().await?.into_result() {
            Ok(_) | Err(ErrorCode::NoNode) => {}
            Err(code) => return Err(code.into()),
        }
    }
    Ok(())
}
