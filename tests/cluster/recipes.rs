//! The election, the barrier, the group, the counter and the cache.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, poll};
use paddock_client::{Client, Contender, CreateMode, Error, LockError, Member, Stat, SubtreeCache};

use crate::support::*;

async fn next_leader(leaders: &mut BoxStream<'static, Option<Contender>>) -> Option<String> {
    soon(leaders.next()).await.unwrap().map(|leader| leader.label)
}

#[tokio::test]
async fn an_observer_sees_each_leader_and_outlasts_its_own_session() -> Result<()> {
    let cluster = start(3).await?;
    let (client, observer) = (connect(&cluster).await?, connect(&cluster).await?);
    let (election, mut leaders) =
        (client.election("/leader"), observer.election("/leader").observe());
    assert_eq!(next_leader(&mut leaders).await, None);

    let (first, second) = (election.candidate("first").lock().await?, election.candidate("second"));
    let runner_up = begin(second.lock()).await;
    assert_eq!(next_leader(&mut leaders).await.as_deref(), Some("first"));
    assert_eq!(election.leader().await?.unwrap().token, first.fencing_token());

    cluster.expire_session(observer.session_id()).await?;
    first.unlock().await?;
    assert_eq!(next_leader(&mut leaders).await.as_deref(), Some("second"));
    soon(runner_up).await?.unlock().await?;
    assert_eq!(next_leader(&mut leaders).await, None);
    observer.close().await?;
    assert_eq!(soon(leaders.next()).await, None);
    Ok(())
}

#[tokio::test]
async fn a_barrier_waits_for_all_parties_and_not_for_those_that_left() -> Result<()> {
    let cluster = start(3).await?;
    let (client, doomed) = (connect(&cluster).await?, connect(&cluster).await?);
    let (barrier, theirs) = (client.barrier("/start", 3), doomed.barrier("/start", 3));
    let mut first = begin(barrier.wait()).await;
    drop(begin(barrier.wait()).await);
    let expires = begin(theirs.wait()).await;
    until(async || count(&client, "/start").await == 2).await;
    cluster.expire_session(doomed.session_id()).await?;
    assert_eq!(soon(expires).await, Err(LockError::SessionEnded));
    assert_eq!(
        client.barrier("/start", 2).wait().await,
        Err(LockError::WrongSize { path: "/start".into(), size: 2 })
    );

    let mut second = begin(barrier.wait()).await;
    for _ in 0..5 {
        client.sync().await?;
        assert!(poll!(&mut first).is_pending() && poll!(&mut second).is_pending());
    }
    soon(async { tokio::try_join!(first, second, theirs.wait()) }).await?;
    Ok(())
}

#[tokio::test]
async fn a_barrier_keeps_its_parties_in_step_round_after_round() -> Result<()> {
    let cluster = start(3).await?;
    let arrivals = std::cell::Cell::new(0);
    let parties = (0..5).map(async |_| {
        let barrier = connect(&cluster).await?.barrier("/step", 5);
        for round in 1..=20 {
            arrivals.set(arrivals.get() + 1);
            barrier.wait().await?;
            assert!((5 * round..5 * (round + 1)).contains(&arrivals.get()));
        }
        anyhow::Ok(())
    });
    soon(try_join_all(parties)).await.map(drop)
}

#[tokio::test]
async fn a_group_shows_its_live_members_and_one_that_expired_comes_back() -> Result<()> {
    let cluster = start(3).await?;
    let (service, observer) = (connect(&cluster).await?, connect(&cluster).await?);
    let (group, mut views) = (service.group("/api"), observer.group("/api").observe().await?);
    let mut wait_for = async |addresses: &[&str]| {
        let is_it = |view: &[Member]| {
            view.iter()
                .map(|member| (&member.data[..], member.session))
                .eq(addresses.iter().map(|a| (a.as_bytes(), service.session_id())))
        };
        while !is_it(&soon(views.next()).await.unwrap()) {}
    };
    wait_for(&[]).await;
    let (a, b) = (group.join("a:1").await?, group.join("b:1").await?);
    wait_for(&["a:1", "b:1"]).await;
    drop(a);
    wait_for(&["b:1"]).await;

    let old = group.members().await?;
    cluster.expire_session(service.session_id()).await?;
    until(async || service.session_id() != old[0].session).await;
    wait_for(&["b:1"]).await;
    b.leave().await?;
    assert_eq!(group.members().await?, []);
    Ok(())
}

#[tokio::test]
async fn a_counter_gives_each_value_once_while_connections_break() -> Result<()> {
    let cluster = start(3).await?;
    let link = cluster.link().await?;
    let clients =
        try_join_all((0..4).map(async |_| Client::connect(&link.connect_string()).await)).await?;
    let adds = clients.iter().cycle().take(200).map(async |client| {
        let value = client.counter("/counters/n").add(1).await?;
        if value % 25 == 0 {
            link.reset();
        }
        anyhow::Ok(value)
    });
    let mut values = soon(try_join_all(adds)).await?;
    values.sort_unstable();
    assert_eq!(values, Vec::from_iter(1..=200));

    let counter = clients[0].counter("/counters/n");
    assert!(matches!(counter.add(i64::MAX).await, Err(Error::BadData { .. })));
    assert_eq!((counter.get().await?, clients[0].counter("/unused").get().await?), (200, 0));
    clients[0].set("/counters/n", "many").await?;
    assert!(matches!(counter.add(1).await, Err(Error::BadData { .. })));
    Ok(())
}

async fn read_subtree(client: &Client, root: &str) -> Result<BTreeMap<String, (Vec<u8>, Stat)>> {
    let (mut nodes, mut unread) =
        (BTreeMap::new(), Vec::from_iter(client.exists(root).await?.map(|_| root.to_owned())));
    while let Some(path) = unread.pop() {
        unread.extend(client.children(&path).await?.iter().map(|name| format!("{path}/{name}")));
        nodes.insert(path.clone(), client.get(&path).await?);
    }
    Ok(nodes)
}

async fn catch_up(cache: &mut SubtreeCache, truth: &Client) -> Result<()> {
    let expected = read_subtree(truth, "/c").await?;
    while !cache
        .snapshot()
        .into_iter()
        .map(|(path, node)| (path, (node.data.clone(), node.stat)))
        .eq(expected.clone())
    {
        soon(cache.changed()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_cache_is_right_again_after_a_reconnect_an_expiry_and_a_flood() -> Result<()> {
    let cluster = start(3).await?;
    let ((client, link), writer) = (connect_by_link(&cluster).await?, connect(&cluster).await?);
    let mut cache = client.cache("/c").await?;
    put(&writer, "/cousin", "outside").await?;
    for round in 0..3 {
        put(&writer, &format!("/c/{round}/gone"), "").await?;
        catch_up(&mut cache, &writer).await?;
        if round > 0 {
            link.cut();
        }
        if round == 2 {
            cluster.expire_session(client.session_id()).await?;
        }
        writer.delete(&format!("/c/{round}/gone")).await?;
        writer.set("/c", round.to_string()).await?;
        put(&writer, &format!("/c/{round}/deep/er"), "new").await?;
        if round > 0 {
            link.reset();
            link.restore();
        }
        catch_up(&mut cache, &writer).await?;
    }
    assert!(cache.children("/c").keys().eq(["0", "1", "2"]));

    try_join_all((0..6000).map(|round| writer.set("/c/0", round.to_string()))).await?;
    writer.create("/c/last", "", CreateMode::Ephemeral).await?;
    catch_up(&mut cache, &writer).await?;
    client.close().await?;
    until(async || cache.changed().await.is_err()).await;
    Ok(())
}
