//! The parents that Paddock makes by itself go when they are empty, unless someone wants them.

use paddock_client::{Acl, CreateMode};
use paddock_proto::request::CreateFlags;

use crate::support::raw::{self, Raw};
use crate::support::*;

#[tokio::test]
async fn a_locks_parent_stays_once_someone_sets_or_creates_it() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let mut stock = Raw::open(&cluster.connect_string()).await?;
    let mut guards = Vec::new();
    for path in ["/acl", "/created", "/data", "/through", "/untouched"] {
        guards.push(client.fair_lock(path).lock().await?);
    }
    client.set_acl("/acl", Acl::open(), None).await?;
    stock.call(raw::create("/created", CreateFlags::PERSISTENT)).await?;
    client.set("/data", "important").await?;
    client.create("/through/child", "", CreateMode::Persistent.with_parents()).await?;
    client.delete("/through/child").await?;
    for guard in guards {
        guard.unlock().await?;
    }

    // It was the last to empty, so the others have had their chance to go.
    until(async || client.exists("/untouched").await.unwrap().is_none()).await;
    assert_eq!(client.children("/").await?, ["acl", "created", "data", "through", "zookeeper"]);
    Ok(())
}
