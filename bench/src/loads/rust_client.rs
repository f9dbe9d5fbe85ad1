//! Calls and recipes of Paddock's Rust client. Each connection is a client with a session of its
//! own, and has `depth` tasks that each repeat the call.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use paddock_client::{Client, CreateMode, Lock};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::exclusion::CriticalSection;
use super::round::Round;
use crate::meter::{Measurement, Meter};

/// After a round, a long queue of waiters may take this long to drain.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(120);

/// Makes a lock at a path.
pub type MakeLock = fn(&Client, &str) -> Lock;

#[derive(Clone, Copy)]
pub enum Call {
    Set,
    LinearizableGet,
    LocalGet,
    /// All tasks contend for one exclusive lock. Dropping the guard sends the release without
    /// waiting.
    ExclusiveLock(MakeLock),
    /// All tasks contend for one fair lock with `Lock::run`, which waits for each release to
    /// commit.
    RunUnderFairLock,
    /// All tasks contend for one lock that several can hold at once.
    SharedLock(MakeLock),
    /// Each task takes a fair lock that no other task wants.
    UncontendedLock,
    AddToCounter,
    BarrierOfTwo,
    JoinGroup,
}

#[derive(Clone)]
struct Session {
    client: Client,
    /// An ephemeral znode that only this session uses.
    own_path: String,
}

/// What all the tasks of a round share.
struct Load {
    call: Call,
    value: Vec<u8>,
    /// The path of the lock, counter, barrier or group.
    recipe_path: String,
    critical_section: CriticalSection,
    meter: Meter,
}

pub async fn run(call: Call, round: &Round<'_>) -> Result<Measurement> {
    let value = round.value();
    let opening = round
        .connection_addresses()
        .enumerate()
        .map(|(index, address)| open_session(call, address, round.own_path(index), &value));
    let sessions = try_join_all(opening).await?;

    let load = Rc::new(Load {
        call,
        value,
        recipe_path: round.root.clone(),
        critical_section: CriticalSection::default(),
        meter: Meter::start(round.time),
    });
    let mut tasks = JoinSet::new();
    for session in &sessions {
        for _ in 0..round.shape.depth {
            tasks.spawn_local(load.clone().repeat(session.clone(), tasks.len()));
        }
    }
    if let Call::BarrierOfTwo = call {
        // The last task to come to the barrier would wait for ever, so the tasks are cut off.
        match timeout(round.time, join_all(&mut tasks)).await {
            Ok(outcome) => outcome?,
            Err(_) => tasks.shutdown().await,
        }
    } else {
        timeout(round.time + DRAIN_TIMEOUT, join_all(&mut tasks)).await??;
    }

    if let Call::AddToCounter = call {
        sessions[0].client.delete(&round.root).await?;
    }
    try_join_all(sessions.iter().map(|session| session.client.close())).await?;
    load.meter.finish()
}

async fn open_session(
    call: Call,
    address: SocketAddr,
    own_path: String,
    value: &[u8],
) -> Result<Session> {
    let client = Client::connect(&address.to_string()).await?;
    client.create(&own_path, value, CreateMode::Ephemeral).await?;
    let client = if let Call::LocalGet = call { client.local_reads() } else { client };
    Ok(Session { client, own_path })
}

/// Waits for all the tasks, or for the first that fails.
async fn join_all(tasks: &mut JoinSet<Result<()>>) -> Result<()> {
    while let Some(outcome) = tasks.join_next().await {
        outcome??;
    }
    Ok(())
}

impl Load {
    async fn repeat(self: Rc<Self>, session: Session, task: usize) -> Result<()> {
        self.meter.repeat(async || self.call_once(&session, task).await).await
    }

    /// A guard or a membership that this takes is dropped, and so released, before it returns.
    async fn call_once(&self, Session { client, own_path }: &Session, task: usize) -> Result<()> {
        let path = &self.recipe_path;
        match self.call {
            Call::Set => _ = client.set(own_path, &self.value).await?,
            Call::LinearizableGet | Call::LocalGet => _ = client.get(own_path).await?,
            Call::ExclusiveLock(make_lock) => {
                let _guard = make_lock(client, path).lock().await?;
                self.critical_section.pass_through().await?;
            }
            Call::RunUnderFairLock => {
                let lock = client.fair_lock(path);
                lock.run(async |_| self.critical_section.pass_through().await).await??;
            }
            Call::SharedLock(make_lock) => drop(make_lock(client, path).lock().await?),
            Call::UncontendedLock => {
                drop(client.fair_lock(&format!("{path}/{task}")).lock().await?);
            }
            Call::AddToCounter => _ = client.counter(path).add(1).await?,
            Call::BarrierOfTwo => client.barrier(path, 2).wait().await?,
            Call::JoinGroup => drop(client.group(path).join(self.value.clone()).await?),
        }
        Ok(())
    }
}
