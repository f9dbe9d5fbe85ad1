//! Work that goes through Paddock's Rust client.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use paddock_client::{Client, CreateMode, Lock};
use tokio::task::JoinSet;

use crate::measure::{Measurement, Meter};
use crate::work::Shape;

#[derive(Clone, Copy)]
pub enum Call {
    Set,
    Get,
    Lock(fn(&Client, &str) -> Lock),
}

pub async fn run(
    call: Call,
    shape: Shape,
    addresses: &[SocketAddr],
    root: &str,
    time: Duration,
) -> Result<Measurement> {
    let value = vec![b'x'; shape.value_bytes];
    let clients = try_join_all(shape.spread(addresses).map(async |(index, address)| {
        let (client, path) =
            (Client::connect(&address.to_string()).await?, format!("{root}-{index}"));
        client.create(&path, &value, CreateMode::Ephemeral).await?;
        anyhow::Ok((client, path))
    }));
    let clients = clients.await?;

    let run = Rc::new(Run {
        call,
        value,
        lock: root.into(),
        is_taken: false.into(),
        meter: Meter::start(time)?,
    });
    let mut callers = JoinSet::new();
    for (client, path) in
        clients.iter().flat_map(|client| std::iter::repeat_n(client.clone(), shape.depth))
    {
        let run = run.clone();
        callers.spawn_local(async move {
            run.meter.repeat(async || run.once(&client, &path).await).await
        });
    }
    callers.join_all().await.into_iter().collect::<Result<()>>()?;
    try_join_all(clients.iter().map(|(client, _)| client.close())).await?;
    run.meter.finish()
}

struct Run {
    call: Call,
    value: Vec<u8>,
    lock: String,
    is_taken: Cell<bool>,
    meter: Meter,
}

impl Run {
    async fn once(&self, client: &Client, path: &str) -> Result<()> {
        match self.call {
            Call::Set => _ = client.set(path, &self.value).await?,
            Call::Get => _ = client.get(path).await?,
            Call::Lock(lock) => {
                let guard = lock(client, &self.lock).lock().await?;
                ensure!(!self.is_taken.replace(true), "two contenders held the lock at once");
                // Anyone else who has been granted the lock gets to run here, and is caught.
                tokio::task::yield_now().await;
                self.is_taken.set(false);
                guard.unlock().await?;
            }
        }
        Ok(())
    }
}
