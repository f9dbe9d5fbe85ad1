//! The parents that Paddock creates for a lock are deleted once they are empty, unless someone has
//! shown that they want them.

use paddock_client::{Acl, CreateMode};
use paddock_proto::request::CreateFlags;
use paddock_testkit::{RawClient, requests};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_locks_parent_stays_once_someone_sets_or_creates_it() -> Result<()> {
    let cluster = start_in_memory(1).await?;
    let client = connect(&cluster).await?;
    let mut stock = RawClient::open(&cluster.connect_string()).await?;
    let mut guards = Vec::new();
    for path in ["/acl", "/created", "/data", "/through", "/untouched"] {
        guards.push(client.fair_lock(path).lock().await?);
    }

    client.set_acl("/acl", Acl::open(), None).await?;
    stock.call(requests::create("/created", CreateFlags::PERSISTENT)).await?;
    client.set("/data", "important").await?;
    client.create("/through/child", "", CreateMode::Persistent.with_parents()).await?;
    client.delete("/through/child").await?;
    for guard in guards {
        guard.unlock().await?;
    }

    // `/untouched` was the last to empty, so the reaper has looked at the others by the time it
    // goes.
    until(async || client.exists("/untouched").await.unwrap().is_none()).await;
    assert_eq!(client.children("/").await?, ["acl", "created", "data", "through", "zookeeper"]);
    Ok(())
}
