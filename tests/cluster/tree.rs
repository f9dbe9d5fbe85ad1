//! The tree, through the Rust client.

use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::poll;
use paddock_client::{
    Acl, Client, CreateMode, Error, ErrorCode, Identity, Permissions, StepResult, Update,
};

use crate::support::machine::start_on_machines;
use crate::support::*;

#[tokio::test]
async fn a_znode_is_created_read_changed_and_deleted() -> Result<()> {
    let cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let created = client.create("/a", "one", CreateMode::Persistent).await?;
    assert_eq!(client.get("/a").await?, (b"one".to_vec(), created.stat));
    assert_eq!(client.children("/").await?, ["a", "zookeeper"]);

    let changed = client.set_if("/a", "two", 0).await?;
    assert_eq!(changed.version, 1);
    assert_eq!(changed.czxid, created.stat.czxid);
    assert_refused(client.set_if("/a", "three", 0).await, ErrorCode::BadVersion);

    client.delete_if("/a", 1).await?;
    assert_eq!(client.exists("/a").await?, None);
    let missing = Error::Refused { code: ErrorCode::NoNode, path: "/a".into() };
    assert_eq!(client.get("/a").await, Err(missing));
    Ok(())
}

#[tokio::test]
async fn a_transaction_is_all_or_nothing() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let good =
        client.transaction().create("/a", "", CreateMode::Persistent).set("/a", "x").check("/a", 1);
    assert!(matches!(
        good.commit().await?[..],
        [StepResult::Created(_), StepResult::Set(_), StepResult::Checked]
    ));

    let bad = client.transaction().set("/a", "y").delete("/missing");
    let aborted = Error::Aborted { step: 1, code: ErrorCode::NoNode, path: "/missing".into() };
    assert_eq!(bad.commit().await, Err(aborted));
    assert_eq!(text(&client, "/a").await?, "x");
    Ok(())
}

#[tokio::test]
async fn pipelined_calls_take_effect_in_order() -> Result<()> {
    let cluster = start(3).await?;
    let [_, follower, _] = roles(&cluster).await;
    let client = connect_to(&cluster, follower).await?;
    put(&client, "/n", "").await?;

    // These are more requests than the server reads ahead, so they meet its backpressure too.
    let pairs = (0..5000).map(async |version| {
        let (written, (_, read)) =
            tokio::try_join!(biased; client.set_if("/n", "", version), client.get("/n"))?;
        assert_eq!(written.version, version + 1);
        assert_eq!(read.version, version + 1);
        anyhow::Ok(())
    });
    soon(try_join_all(pairs)).await?;
    Ok(())
}

#[tokio::test]
async fn calls_take_effect_in_the_order_of_their_first_polls() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    // These are far more calls than tokio lets one task make before it must yield. Each expects the
    // version that the one before leaves.
    let mut calls = Vec::new();
    for version in 0..1000 {
        let mut call = Box::pin(client.set_if("/", "", version));
        assert!(poll!(&mut call).is_pending());
        calls.push(call);
    }
    try_join_all(calls).await?;
    Ok(())
}

#[tokio::test]
async fn large_values_pass_in_bulk() -> Result<()> {
    let cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let megabyte = vec![7; 1_000_000];
    put(&client, "/big", "").await?;

    // Together these overfill the client's queue and its window of replies.
    soon(try_join_all((0..40).map(|_| client.set("/big", &megabyte)))).await?;
    let reads = soon(try_join_all((0..80).map(|_| client.get("/big")))).await?;
    assert!(reads.iter().all(|(data, stat)| *data == megabyte && stat.version == 40));
    Ok(())
}

#[tokio::test]
async fn a_read_on_a_deposed_leader_is_never_stale() -> Result<()> {
    let cluster = start(3).await?;
    let [leader, follower, _] = roles(&cluster).await;
    let reader = connect_to(&cluster, leader).await?;
    let writer = connect_to(&cluster, follower).await?;
    put(&reader, "/n", "old").await?;

    cluster.isolate(leader)?;
    writer.set("/n", "new").await?;
    let read = begin(text(&reader, "/n")).await;
    cluster.heal();
    assert_eq!(soon(read).await?, "new");
    Ok(())
}

#[tokio::test]
async fn a_chroot_hides_its_prefix_in_both_directions() -> Result<()> {
    let cluster = start(1).await?;
    let outside = connect(&cluster).await?;
    put(&outside, "/app", "root").await?;
    let inside = Client::connect(&format!("{}/app", cluster.connect_string())).await?;
    assert_eq!(text(&inside, "/").await?, "root");

    let (_, children_changed) = inside.watch_children("/").await?;
    assert_eq!(inside.create("/", "", CreateMode::Sequential).await?.path, "/0000000000");
    assert_eq!(soon(children_changed).await?.path, "/");

    let _guard = inside.chroot("/deeper")?.unfair_lock("/lock").lock().await?;
    assert_eq!(outside.children("/app/deeper").await?, ["lock"]);
    Ok(())
}

#[tokio::test]
async fn several_znodes_are_read_at_once_counted_and_listed_by_owner() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?.chroot("/app")?;
    for path in ["/a/x", "/a/y/z", "/ab"] {
        client.create(path, path, CreateMode::Ephemeral.with_parents()).await?;
    }
    let missing = Err(Error::Refused { code: ErrorCode::NoNode, path: "/no".into() });
    assert_eq!(client.get_many(&["/ab", "/no"]).await?, [client.get("/ab").await, missing]);
    assert_eq!(client.descendant_count("/").await?, 5);
    assert_eq!(client.descendant_count("/a").await?, 3);
    assert_eq!(client.ephemerals("/a").await?, ["/a/x", "/a/y/z"]);

    // A reply of a gigabyte is refused.
    client.set("/ab", vec![0; 1_000_000]).await?;
    assert_refused(client.get_many(&["/ab"; 1000]).await, ErrorCode::BadArguments);
    Ok(())
}

#[tokio::test]
async fn a_ttl_znode_goes_when_its_time_is_up_and_not_before() -> Result<()> {
    const HOUR: Duration = Duration::from_secs(3600);
    let (cluster, machines) = start_on_machines().await?;
    let client = connect(&cluster).await?;
    let brief = client.create("/brief-", "", CreateMode::TtlSequential(HOUR)).await?.path;
    client.create("/lasting", "", CreateMode::Ttl(3 * HOUR)).await?;
    let (_, brief_is_deleted) = client.watch_exists(&brief).await?;

    for machine in &machines.all {
        machine.set_wall_clock_off_by(2 * HOUR.as_millis() as i64);
    }
    soon(brief_is_deleted).await?;
    assert_eq!(client.children("/").await?, ["lasting", "zookeeper"]);
    Ok(())
}

#[tokio::test]
async fn an_acl_keeps_a_stranger_from_reading_or_watching() -> Result<()> {
    let cluster = start(1).await?;
    let owner = Client::builder().digest("u", "p").connect(&cluster.connect_string()).await?;
    let stranger = connect(&cluster).await?;
    let mut strangers_watch = stranger.watch_subtree("/").await?;

    owner.create("/secret", "s", CreateMode::Persistent.with_acl(only_for("auth", ""))).await?;
    assert_refused(stranger.get("/secret").await, ErrorCode::NoAuth);
    assert_refused(stranger.exists("/secret").await, ErrorCode::NoAuth);

    put(&owner, "/public", "").await?;
    let first_seen = soon(strangers_watch.recv()).await?;
    assert!(matches!(first_seen, Update::Event(event) if event.path == "/public"));
    Ok(())
}

#[tokio::test]
async fn an_owner_keeps_its_identity_across_a_reconnect_and_only_it_sees_its_hash() -> Result<()> {
    let cluster = start(1).await?;
    let link = cluster.link().await?;
    let owner = Client::builder().digest("u", "p").connect(&link.connect_string()).await?;
    owner.create("/secret", "s", CreateMode::Persistent.with_acl(only_for("auth", ""))).await?;

    link.reset();
    assert_eq!(text(&owner, "/secret").await?, "s");
    let (mut acl, _) = owner.acl("/secret").await?;
    assert_eq!(acl[0].identity.id, DIGEST_OF_U_P);

    acl.push(Acl::anyone(Permissions::READ));
    owner.set_acl("/secret", acl, Some(0)).await?;
    let (seen_by_stranger, _) = connect(&cluster).await?.acl("/secret").await?;
    assert_eq!(seen_by_stranger[0].identity.id, "u:x");
    Ok(())
}

#[tokio::test]
async fn the_super_user_passes_every_acl() -> Result<()> {
    let cluster = start_with(1, |config| config.super_digest(DIGEST_OF_U_P)).await?;
    let hosts = cluster.connect_string();
    let super_user = Client::builder().digest("u", "p").connect(&hosts).await?;
    let impostor = Client::builder().digest("u", "guess").connect(&hosts).await?;
    let for_nobody = vec![Acl::anyone(Permissions(0))];
    super_user.create("/closed", "", CreateMode::Persistent.with_acl(for_nobody)).await?;

    super_user.get("/closed").await?;
    assert_refused(impostor.get("/closed").await, ErrorCode::NoAuth);
    assert_eq!(
        impostor.identities().await?,
        [Identity::new("ip", "127.0.0.1"), Identity::new("digest", "u")]
    );
    Ok(())
}

#[tokio::test]
async fn the_config_znode_lists_the_members_without_client_addresses() -> Result<()> {
    let cluster = start(3).await?;
    let client = connect(&cluster).await?;
    until(async || text(&client, "/zookeeper/config").await.unwrap().lines().count() == 4).await;
    let config = text(&client, "/zookeeper/config").await?;
    assert!(config.starts_with("server.1=127.0.0.1:"), "{config}");
    assert!(config.ends_with(":participant\nversion=100000000"), "{config}");
    Ok(())
}
