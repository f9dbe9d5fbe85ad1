//! The election, the barrier, the group, the counter and the cache.

use std::cell::Cell;
use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, poll, try_join};
use paddock_client::{Client, Contender, CreateMode, Error, LockError, Member, Stat, SubtreeCache};

use crate::support::*;

/// The label of the next leader in the stream, or `None` if the election is then left without one.
async fn next_leader(leaders: &mut BoxStream<'static, Option<Contender>>) -> Option<String> {
    soon(leaders.next()).await.unwrap().map(|leader| leader.label)
}

#[tokio::test]
async fn observing_an_election_shows_each_leader_and_outlasts_the_session() -> Result<()> {
    let cluster = start(3).await?;
    let election = connect(&cluster).await?.election("/leader");
    let witness = connect(&cluster).await?;
    let mut leaders = witness.election("/leader").observe();
    assert_eq!(next_leader(&mut leaders).await, None);

    let first = election.candidate("first").lock().await?;
    let second = election.candidate("second");
    let runner_up = begin(second.lock()).await;
    assert_eq!(next_leader(&mut leaders).await.as_deref(), Some("first"));
    assert_eq!(election.leader().await?.unwrap().token, first.fencing_token());

    cluster.expire_session(witness.session_id()).await?;
    first.unlock().await?;
    assert_eq!(next_leader(&mut leaders).await.as_deref(), Some("second"));
    soon(runner_up).await?.unlock().await?;
    assert_eq!(next_leader(&mut leaders).await, None);

    witness.close().await?;
    assert_eq!(soon(leaders.next()).await, None);
    Ok(())
}

#[tokio::test]
async fn a_barrier_waits_for_all_parties_and_does_not_count_those_that_left() -> Result<()> {
    let cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let barrier = client.barrier("/start", 3);
    let mut first = begin(barrier.wait()).await;

    // One party gives up, one loses its session, and one names the wrong size.
    drop(begin(barrier.wait()).await);
    let other_client = connect(&cluster).await?;
    let other_barrier = other_client.barrier("/start", 3);
    let expires = begin(other_barrier.wait()).await;
    until_children(&client, "/start", 2).await;
    cluster.expire_session(other_client.session_id()).await?;
    assert_eq!(soon(expires).await, Err(LockError::SessionEnded));
    let wrong_size = client.barrier("/start", 2).wait().await;
    assert_eq!(wrong_size, Err(LockError::WrongSize { path: "/start".into(), size: 2 }));

    // Each sync lets the waits take one more step.
    let mut second = begin(barrier.wait()).await;
    for _ in 0..5 {
        client.sync().await?;
        assert!(poll!(&mut first).is_pending());
        assert!(poll!(&mut second).is_pending());
    }
    soon(async { try_join!(first, second, other_barrier.wait()) }).await?;
    Ok(())
}

#[tokio::test]
async fn a_barrier_keeps_its_parties_in_step_round_after_round() -> Result<()> {
    const PARTIES: u32 = 5;
    let cluster = start(3).await?;
    let arrivals = Cell::new(0);
    let parties = (0..PARTIES).map(async |_| {
        let barrier = connect(&cluster).await?.barrier("/step", PARTIES);
        for round in 1..=20 {
            arrivals.update(|count| count + 1);
            barrier.wait().await?;
            // Every party has arrived for this round, and this one at least has not for the next.
            assert!((PARTIES * round..PARTIES * (round + 1)).contains(&arrivals.get()));
        }
        anyhow::Ok(())
    });
    soon(try_join_all(parties)).await?;
    Ok(())
}

#[tokio::test]
async fn a_group_shows_its_live_members_and_one_that_expired_comes_back() -> Result<()> {
    let cluster = start(3).await?;
    let service = connect(&cluster).await?;
    let group = service.group("/api");
    let witness = connect(&cluster).await?;
    let mut views = witness.group("/api").observe().await?;
    // Waits for a view that has just these members, all in the service's present session.
    let mut until_view_is = async |addresses: &[&str]| {
        let matches = |view: &[Member]| {
            view.iter().all(|member| member.session == service.session_id())
                && view
                    .iter()
                    .map(|member| &member.data[..])
                    .eq(addresses.iter().map(|a| a.as_bytes()))
        };
        while !matches(&soon(views.next()).await.unwrap()) {}
    };

    until_view_is(&[]).await;
    let a = group.join("a:1").await?;
    let b = group.join("b:1").await?;
    until_view_is(&["a:1", "b:1"]).await;
    assert_eq!(group.members().await?[1].name, b.name());
    drop(a);
    until_view_is(&["b:1"]).await;

    let old_session = group.members().await?[0].session;
    cluster.expire_session(old_session).await?;
    until(async || service.session_id() != old_session).await;
    until_view_is(&["b:1"]).await;

    until(async || group.members().await.unwrap()[0].name == b.name()).await;

    b.leave().await?;
    assert_eq!(group.members().await?, []);
    Ok(())
}

#[tokio::test]
async fn a_counter_gives_each_value_once_while_connections_break() -> Result<()> {
    let cluster = start(3).await?;
    let link = cluster.link().await?;
    let hosts = link.connect_string();
    let clients = try_join_all((0..4).map(|_| Client::connect(&hosts))).await?;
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
    assert_eq!(clients[0].counter("/counters/n").get().await?, 200);
    Ok(())
}

#[tokio::test]
async fn a_counter_starts_at_zero_and_refuses_an_overflow_or_data_that_is_no_number() -> Result<()>
{
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let counter = client.counter("/n");
    assert_eq!(counter.get().await?, 0);

    counter.add(1).await?;
    assert!(matches!(counter.add(i64::MAX).await, Err(Error::BadData { .. })));
    assert_eq!(counter.get().await?, 1);

    client.set("/n", "many").await?;
    assert!(matches!(counter.add(1).await, Err(Error::BadData { .. })));
    Ok(())
}

/// The data and stat of each znode, by path.
type Contents = BTreeMap<String, (Vec<u8>, Stat)>;

async fn read_subtree(client: &Client, root: &str) -> Result<Contents> {
    let mut contents = Contents::new();
    let mut unread = vec![root.to_owned()];
    while let Some(path) = unread.pop() {
        for name in client.children(&path).await? {
            unread.push(format!("{path}/{name}"));
        }
        let node = client.get(&path).await?;
        contents.insert(path, node);
    }
    Ok(contents)
}

fn contents_of(cache: &SubtreeCache) -> Contents {
    cache
        .snapshot()
        .into_iter()
        .map(|(path, node)| (path, (node.data.clone(), node.stat)))
        .collect()
}

/// Waits until the cache of `/c` holds just what `reader` finds there.
async fn until_cache_is_right(cache: &mut SubtreeCache, reader: &Client) -> Result<()> {
    let expected = read_subtree(reader, "/c").await?;
    while contents_of(cache) != expected {
        soon(cache.changed()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_cache_follows_its_subtree_through_a_reconnect_and_an_expiry() -> Result<()> {
    let cluster = start(3).await?;
    let (client, link) = connect_by_link(&cluster).await?;
    let writer = connect(&cluster).await?;
    let mut cache = client.cache("/c").await?;
    put(&writer, "/cousin", "outside the subtree").await?;
    for name in ["connected", "cut-off", "expired"] {
        put(&writer, &format!("/c/{name}/gone"), "").await?;
    }
    until_cache_is_right(&mut cache, &writer).await?;
    let delete_set_and_create = async |name: &str| {
        writer.delete(&format!("/c/{name}/gone")).await?;
        writer.set("/c", name).await?;
        put(&writer, &format!("/c/{name}/deep/er"), "new").await
    };

    delete_set_and_create("connected").await?;
    until_cache_is_right(&mut cache, &writer).await?;

    link.cut();
    delete_set_and_create("cut-off").await?;
    link.reset();
    link.restore();
    until_cache_is_right(&mut cache, &writer).await?;

    link.cut();
    cluster.expire_session(client.session_id()).await?;
    delete_set_and_create("expired").await?;
    link.reset();
    link.restore();
    until_cache_is_right(&mut cache, &writer).await?;
    assert!(cache.children("/c").keys().eq(["connected", "cut-off", "expired"]));
    Ok(())
}

#[tokio::test]
async fn a_cache_is_right_again_after_a_flood_of_changes_and_ends_with_its_client() -> Result<()> {
    let cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let writer = connect(&cluster).await?;
    put(&writer, "/c/busy", "").await?;
    let mut cache = client.cache("/c").await?;

    // These are more events than a persistent watch keeps.
    try_join_all((0..6000).map(|round| writer.set("/c/busy", round.to_string()))).await?;
    writer.create("/c/last", "", CreateMode::Ephemeral).await?;
    until_cache_is_right(&mut cache, &writer).await?;

    client.close().await?;
    until(async || cache.changed().await.is_err()).await;
    Ok(())
}
