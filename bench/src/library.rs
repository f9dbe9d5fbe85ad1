//! Work that goes through Paddock's Rust client, or its command.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use paddock_client::{Client, CreateMode, Lock};
use tokio::process::Command;
use tokio::task::JoinSet;

use crate::measure::{Exclusion, Measurement, Meter};
use crate::work::Job;

#[derive(Clone, Copy)]
pub enum Call {
    Set,
    Get,
    GetLocally,
    /// One exclusive lock for all. Dropping its guard sends the release, and goes on.
    Lock(fn(&Client, &str) -> Lock),
    /// The same with the fair lock, waiting for each release to commit.
    LockAndUnlock,
    /// A lock that several hold at once.
    Share(fn(&Client, &str) -> Lock),
    LockOwn,
    Count,
    MeetInPairs,
    JoinGroup,
}

struct Run {
    call: Call,
    value: Vec<u8>,
    shared: String,
    exclusion: Exclusion,
    meter: Meter,
}

pub async fn run(call: Call, job: &Job<'_>, time: Duration) -> Result<Measurement> {
    let (value, Job { root, shape, addresses }) = (vec![b'x'; job.shape.value_bytes], job);
    let members = addresses.iter().cycle().take(shape.connections).enumerate();
    let clients = try_join_all(members.map(async |(index, address)| {
        let (client, path) =
            (Client::connect(&address.to_string()).await?, format!("{root}-{index}"));
        client.create(&path, &value, CreateMode::Ephemeral).await?;
        anyhow::Ok((if let Call::GetLocally = call { client.local_reads() } else { client }, path))
    }));
    let clients = clients.await?;

    let meter = Meter::start(time)?;
    let run =
        Rc::new(Run { call, value, shared: root.clone(), exclusion: Exclusion::default(), meter });
    let mut callers = JoinSet::new();
    for ((client, path), task) in
        clients.iter().flat_map(|client| std::iter::repeat_n(client.clone(), shape.depth)).zip(0..)
    {
        let run = run.clone();
        callers.spawn_local(async move {
            run.meter.repeat(async || run.once(&client, &path, task).await).await
        });
    }
    // The last one to a barrier would wait for ever.
    let last_word =
        if let Call::MeetInPairs = call { time } else { time + Duration::from_secs(120) };
    let all = async {
        while callers.join_next().await.transpose()?.transpose()?.is_some() {}
        anyhow::Ok(())
    };
    match tokio::time::timeout(last_word, all).await {
        Err(_) if last_word == time => callers.shutdown().await,
        finished => finished??,
    }
    if let Call::Count = call {
        clients[0].0.delete(root).await?;
    }
    try_join_all(clients.iter().map(|(client, _)| client.close())).await?;
    run.meter.finish()
}

impl Run {
    async fn once(&self, client: &Client, own: &str, task: u32) -> Result<()> {
        let shared = &self.shared;
        match self.call {
            Call::Set => _ = client.set(own, &self.value).await?,
            Call::Get | Call::GetLocally => _ = client.get(own).await?,
            Call::Lock(lock) => {
                let _guard = lock(client, shared).lock().await?;
                self.exclusion.hold().await?;
            }
            Call::LockAndUnlock => {
                client.fair_lock(shared).run(async |_| self.exclusion.hold().await).await??
            }
            Call::Share(lock) => drop(lock(client, shared).lock().await?),
            Call::LockOwn => drop(client.fair_lock(&format!("{shared}/{task}")).lock().await?),
            Call::Count => _ = client.counter(shared).add(1).await?,
            Call::MeetInPairs => client.barrier(shared, 2).wait().await?,
            Call::JoinGroup => drop(client.group(shared).join(self.value.clone()).await?),
        }
        Ok(())
    }
}

/// A whole process for each call. `words` are its arguments, in which `NODE` is a node of its own.
pub async fn command(
    binary: &Path,
    words: &str,
    job: &Job<'_>,
    time: Duration,
) -> Result<Measurement> {
    let address = job.addresses[0].to_string();
    let client = Client::connect(&address).await?;
    client.create(&job.root, "", CreateMode::Persistent).await?;
    let (words, meter) = (words.replace("NODE", &job.root), Meter::start(time)?);
    let once = async || {
        let output = Command::new(binary)
            .args(words.split(' '))
            .env("PADDOCK_SERVER", &address)
            .output()
            .await?;
        ensure!(output.status.success(), "{output:?}");
        Ok(())
    };
    meter.repeat(once).await?;
    client.delete(&job.root).await?;
    client.close().await?;
    meter.finish()
}
