//! Members and lock holders that die of `kill -9`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use paddock_client::{Client, CreateMode, Error};
use tokio::sync::mpsc;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::support::*;

/// Tasks that create children of `/log` without a break.
struct Writers {
    should_go_on: watch::Sender<bool>,
    results: mpsc::Receiver<Result<String, Error>>,
    acknowledged: BTreeSet<String>,
    _tasks: JoinSet<()>,
}

impl Writers {
    fn start(client: &Client) -> Self {
        let should_go_on = watch::Sender::new(true);
        let (sender, results) = mpsc::channel(1);
        let mut tasks = JoinSet::new();
        for _ in 0..16 {
            let client = client.clone();
            let sender = sender.clone();
            let should_go_on = should_go_on.subscribe();
            tasks.spawn(async move {
                while *should_go_on.borrow() {
                    let result = client.create("/log/", [7; 2000], CreateMode::Sequential).await;
                    sender.send(result.map(|created| created.path)).await.ok();
                }
            });
        }
        Self { should_go_on, results, acknowledged: BTreeSet::new(), _tasks: tasks }
    }

    /// Waits for `count` more writes, or until the tasks have ended. Every write must succeed.
    async fn collect(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            let Some(path) = soon(self.results.recv()).await else { break };
            assert!(self.acknowledged.insert(path?), "two writes got the same path");
        }
        Ok(())
    }

    /// Lets the writes in flight finish, and returns the paths of all that were acknowledged.
    async fn finish(mut self) -> Result<BTreeSet<String>> {
        self.should_go_on.send_replace(false);
        self.collect(usize::MAX).await?;
        Ok(self.acknowledged)
    }
}

#[tokio::test]
async fn every_write_happens_exactly_once_through_kills_of_each_member_and_then_all() -> Result<()>
{
    let mut cluster = Cluster::start().await?;
    let client = Client::connect(&cluster.connect_string()).await?;
    client.create("/log", "", CreateMode::Persistent).await?;
    let mut writers = Writers::start(&client);

    for index in ALL {
        writers.collect(100).await?;
        cluster.kill(&[index]).await?;
        writers.collect(100).await?;
        cluster.start_members(&[index]).await?;
    }
    writers.collect(100).await?;
    cluster.kill(&ALL).await?;
    cluster.start_members(&ALL).await?;

    let acknowledged = writers.finish().await?;
    for index in ALL {
        let names = Client::connect(&cluster.address(index)).await?.children("/log").await?;
        assert!(names.iter().map(|name| format!("/log/{name}")).eq(acknowledged.iter().cloned()));
    }
    Ok(())
}

#[tokio::test]
async fn a_killed_holders_lock_passes_on_after_its_session_timeout_and_not_before() -> Result<()> {
    let cluster = Cluster::start().await?;
    let lock = Client::connect(&cluster.connect_string()).await?.fair_lock("/lock");
    let mut wrapper = paddock("lock /lock --session-timeout 2s -- sh -c");
    wrapper.arg("echo held; exec sleep 60").env("PADDOCK_SERVER", cluster.connect_string());

    let before_last_touch = Instant::now();
    let mut holder = spawn(&mut wrapper)?;
    holder.line_after("held").await?;
    holder.kill().await?;
    assert!(lock.try_lock().await?.is_none());
    let _guard = soon(lock.lock()).await?;
    assert!(before_last_touch.elapsed() >= Duration::from_secs(2));
    Ok(())
}
