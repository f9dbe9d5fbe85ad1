//! The calls that spare users a loop: `put`, `update`, `delete_all` and a cache's `changes`.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use paddock_client::{CacheChange, CachedNode, CreateMode, ErrorCode};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn concurrent_puts_and_updates_of_a_missing_znode_all_take_effect_once() -> Result<()> {
    let cluster = start_in_memory(3).await?;
    let clients = try_join_all((0..8).map(|_| cluster.client())).await?;

    let stats = try_join_all(clients.iter().map(|client| client.put("/a/b/put", "x"))).await?;
    let mut versions = Vec::from_iter(stats.iter().map(|stat| stat.version));
    versions.sort_unstable();
    assert_eq!(versions, Vec::from_iter(0..8));

    let append = |old: Option<&[u8]>| [old.unwrap_or_default(), b"x"].concat();
    try_join_all(clients.iter().map(|client| client.update("/a/c/log", append))).await?;
    assert_eq!(text(&clients[0], "/a/c/log").await?, "x".repeat(8));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_update_notices_a_znode_that_was_replaced_at_the_same_version() -> Result<()> {
    let cluster = start_in_memory(1).await?;
    let client = cluster.client().await?;
    client.put("/n", "first").await?;

    // The session's calls keep their order, so the replacement falls between the read and the write.
    let updating = begin(client.update("/n", |old| [old.unwrap(), b"!"].concat())).await;
    client
        .transaction()
        .delete("/n")
        .create("/n", "second", CreateMode::Persistent)
        .commit()
        .await?;
    assert_eq!(updating.await?.0, b"second!");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_update_writes_nothing_if_its_change_fails_or_its_lock_is_lost() -> Result<()> {
    let cluster = start_in_memory(1).await?;
    let client = cluster.client().await?;
    client.put("/n", "seven").await?;
    let double = |old: Option<&[u8]>| {
        anyhow::Ok((2 * str::from_utf8(old.unwrap())?.parse::<u32>()?).to_string())
    };
    assert_contains(client.try_update("/n", double).await.unwrap_err(), "invalid digit");

    let guard = client.fair_lock("/lock").lock().await?;
    let guarded = guard.client();
    assert_eq!(guarded.update("/n", |_| "7").await?.1.version, 1);
    guard.unlock().await?;
    assert_refused(guarded.update("/n", |_| "8").await, ErrorCode::Fenced);
    assert_refused(guarded.put("/n", "8").await, ErrorCode::Fenced);
    assert_eq!(text(&client, "/n").await?, "7");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn delete_all_takes_a_subtree_but_never_the_root() -> Result<()> {
    let cluster = start_in_memory(1).await?;
    let client = cluster.client().await?;
    for path in ["/a/b/c", "/a/b-c", "/ab"] {
        client.put(path, "").await?;
    }
    assert_refused(client.chroot("/a")?.delete_all("/").await, ErrorCode::BadArguments);
    assert_eq!(client.delete_all("/a").await?, 4);
    assert_eq!(client.children("/").await?, ["ab", "zookeeper"]);
    assert_refused(client.delete_all("/a").await, ErrorCode::NoNode);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_caches_changes_lead_from_nothing_to_the_tree_across_an_expiry() -> Result<()> {
    let cluster = start_in_memory(3).await?;
    let writer = cluster.client().await?;
    let (reader, link) = connect_by_link(&cluster).await?;
    for name in ["changed", "deleted", "same"] {
        writer.put(&format!("/c/{name}"), "old").await?;
    }
    let mut cache = reader.cache("/c").await?;
    let mut copy = BTreeMap::new();
    apply(&mut copy, soon(cache.changes()).await?);
    assert_eq!(copy, cache.snapshot());

    writer.put("/c/changed", "new").await?;
    let changes = cache.changes().await?;
    let data = |node: &Option<Arc<CachedNode>>| node.as_ref().map(|node| node.data.clone());
    let [change] = &changes[..] else { panic!("{changes:?}") };
    assert_eq!(change.path, "/c/changed");
    assert_eq!([data(&change.old), data(&change.new)], [Some("old".into()), Some("new".into())]);
    apply(&mut copy, changes);

    // A znode that comes and goes while nobody asks leaves no trace.
    writer.put("/c/brief", "").await?;
    until(async || cache.get("/c/brief").is_some()).await;
    link.cut();
    cluster.expire_session(reader.session_id()).await?;
    writer.delete("/c/brief").await?;
    writer.delete("/c/deleted").await?;
    writer.put("/c/created", "").await?;
    link.restore();
    until(async || cache.get("/c/created").is_some()).await;

    let changes = cache.changes().await?;
    let paths = Vec::from_iter(changes.iter().map(|change| change.path.as_str()));
    assert_eq!(paths, ["/c", "/c/created", "/c/deleted"]);
    apply(&mut copy, changes);
    assert_eq!(copy, writer.cache("/c").await?.snapshot());
    Ok(())
}

fn apply(copy: &mut BTreeMap<String, Arc<CachedNode>>, changes: Vec<CacheChange>) {
    for CacheChange { path, old, new, .. } in changes {
        assert_eq!(copy.remove(&path), old);
        copy.extend(new.map(|new| (path, new)));
    }
}
