//! One process keeps changing a node. The others watch it, and read it until they see a change.

use futures_util::FutureExt;
use paddock_client::{Client, Error};

use super::ensure_nodes;
use crate::checkers::watches::Sighting;
use crate::process::Process;

pub async fn work(process: &Process) {
    let (client, path) = (process.connect().await, process.path("node"));
    ensure_nodes(process, &client, &["node".into()], "").await;
    while process.think().await {
        if process.index == 0 {
            tokio::time::sleep(process.up_to(8 * process.pace)).await;
            process
                .invoke("write", 0, ())
                .finish(client.set(&path, "").await.map(|stat| stat.version));
        } else {
            let view = if process.below(2) == 0 { client.local_reads() } else { client.clone() };
            process
                .invoke("watch", 0, ())
                .finish(watch_once(process, &view.this_session(), &path).await);
        }
    }
}

async fn watch_once(process: &Process, client: &Client, path: &str) -> Result<Sighting, Error> {
    let (_, stat, mut watch) = client.watch_data(path).await?;
    let mut has_fired = || {
        tokio::task::unconstrained(&mut watch)
            .now_or_never()
            .transpose()
            .map(|event| event.is_some())
    };
    loop {
        let is_last = !process.think().await;
        let fired_before = has_fired()?;
        let read = match client.get(path).await {
            Err(Error::Deadline(_)) if !fired_before && !is_last => continue,
            read => read?.1.version,
        };
        let fired_after = fired_before || has_fired()?;
        if fired_before || read != stat.version || is_last {
            return Ok(Sighting { watched: stat.version, read, fired_before, fired_after });
        }
        // It fired during the read, for a change that came just after. The next read must show that.
        if fired_after {
            let read = client.get(path).await?.1.version;
            return Ok(Sighting { watched: stat.version, read, fired_before: true, fired_after });
        }
    }
}
