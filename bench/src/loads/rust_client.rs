//! Calls and recipes of Paddock's Rust client. Each connection is a client with a session of its
//! own, and has `depth` tasks that each repeat the call.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use paddock_client::{Client, CreateMode, Lock};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::exclusion::CriticalSection;
use super::round::Round;
use crate::meter::{Measurement, Meter, run_all};

/// After a round, a long queue of waiters may take this long to drain.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(120);

const WORK: Duration = Duration::from_micros(100);
const PAUSE: Duration = Duration::from_millis(1);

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
    /// All tasks contend for one lock with `Lock::run`, which waits for each release to commit.
    Run(MakeLock),
    /// All tasks contend for one lock, compute for [`WORK`] inside it, and sleep for [`PAUSE`]
    /// outside.
    WorkAndPause(MakeLock),
    /// Every fourth task takes the write lock, and the others the read lock.
    ReadOrWrite,
    /// All tasks contend for the same set of three fair locks.
    SetOfThree,
    /// Each task pushes a job, and takes and completes the oldest, while this many others wait.
    CycleJob {
        backlog: usize,
    },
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
    /// How many calls its tasks have finished in time.
    calls: Rc<Cell<u64>>,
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
    let first_client = &sessions[0].client;
    if let Call::CycleJob { backlog } = call {
        let queue = first_client.work_queue(&round.root);
        run_all((0..backlog).map(async |_| Ok(queue.push(&value).await.map(drop)?))).await?;
    }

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

    if let Call::AddToCounter | Call::CycleJob { .. } = call {
        remove_subtree(first_client, &round.root).await?;
    }
    try_join_all(sessions.iter().map(|session| session.client.close())).await?;
    let is_one_lock = matches!(call, Call::ExclusiveLock(_) | Call::Run(_) | Call::WorkAndPause(_));
    let least_share = (is_one_lock && sessions.len() > 1).then(|| least_share(&sessions));
    Ok(Measurement { least_share, ..load.meter.finish()? })
}

fn least_share(sessions: &[Session]) -> f64 {
    let calls = || sessions.iter().map(|session| session.calls.get() as f64);
    calls().fold(f64::INFINITY, f64::min) * sessions.len() as f64 / calls().sum::<f64>()
}

async fn remove_subtree(client: &Client, root: &str) -> Result<()> {
    let paths = client.descendants(root, |_| {}).await?;
    // The deletes are sent in this order, which has each child before its parent.
    run_all(paths.iter().rev().map(async |path| Ok(client.delete(path).await?))).await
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
    Ok(Session { client, own_path, calls: Rc::default() })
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
        let counted_call = async || {
            self.call_once(&session, task).await?;
            session.calls.update(|calls| calls + u64::from(!self.meter.is_over()));
            Ok(())
        };
        self.meter.repeat(counted_call).await
    }

    /// A guard or a membership that this takes is dropped, and so released, before it returns.
    async fn call_once(
        &self,
        Session { client, own_path, .. }: &Session,
        task: usize,
    ) -> Result<()> {
        let path = &self.recipe_path;
        match self.call {
            Call::Set => _ = client.set(own_path, &self.value).await?,
            Call::LinearizableGet | Call::LocalGet => _ = client.get(own_path).await?,
            Call::ExclusiveLock(make_lock) => {
                let _guard = make_lock(client, path).lock().await?;
                self.critical_section.pass_through().await?;
            }
            Call::WorkAndPause(make_lock) => {
                let guard = make_lock(client, path).lock().await?;
                let began = Instant::now();
                self.critical_section.pass_through().await?;
                while began.elapsed() < WORK {
                    std::hint::spin_loop();
                }
                drop(guard);
                sleep(PAUSE).await;
            }
            Call::ReadOrWrite if task.is_multiple_of(4) => {
                let _guard = client.rw_lock(path).write().lock().await?;
                self.critical_section.pass_through().await?;
            }
            Call::ReadOrWrite => drop(client.rw_lock(path).read().lock().await?),
            Call::SetOfThree => {
                let locks = ["a", "b", "c"].map(|name| client.fair_lock(&format!("{path}/{name}")));
                let _guard = Lock::all(locks).lock().await?;
                self.critical_section.pass_through().await?;
            }
            Call::CycleJob { .. } => {
                let queue = client.work_queue(path);
                queue.push(&self.value).await?;
                queue.take().await?.complete().await?;
            }
            Call::Run(make_lock) => {
                let lock = make_lock(client, path);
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
