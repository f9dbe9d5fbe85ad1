//! The tree, through the Rust client.

use std::time::Duration;

use futures_util::future::try_join_all;
use paddock_client::{
    Acl, Client, CreateMode, Error, ErrorCode, Identity, Permissions, StepResult,
};
use paddock_server::LocalCluster;

use crate::support::*;

#[tokio::test]
async fn a_node_is_created_read_changed_and_deleted() -> Result<()> {
    let cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let created = client.create("/a", "one", CreateMode::Persistent).await?;
    assert_eq!(client.get("/a").await?, (b"one".to_vec(), created.stat));

    let changed = client.set_if("/a", "two", 0).await?;
    assert_eq!((changed.version, changed.czxid), (1, created.stat.czxid));
    assert_eq!(
        client.set_if("/a", "three", 0).await.unwrap_err().code(),
        Some(ErrorCode::BadVersion)
    );
    assert_eq!(client.children("/").await?, ["a", "zookeeper"]);

    client.delete_if("/a", 1).await?;
    assert_eq!(client.exists("/a").await?, None);
    assert_eq!(
        client.get("/a").await,
        Err(Error::Refused { code: ErrorCode::NoNode, path: "/a".into() })
    );
    Ok(())
}

#[tokio::test]
async fn a_transaction_is_all_or_nothing() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    let both =
        client.transaction().create("/a", "", CreateMode::Persistent).set("/a", "x").check("/a", 1);
    assert!(matches!(
        both.commit().await?[..],
        [StepResult::Created(_), StepResult::Set(_), StepResult::Checked]
    ));

    let failed = client.transaction().set("/a", "y").delete("/missing").commit().await;
    assert_eq!(
        failed,
        Err(Error::Aborted { step: 1, code: ErrorCode::NoNode, path: "/missing".into() })
    );
    assert_eq!(text(&client, "/a").await?, "x");
    Ok(())
}

#[tokio::test]
async fn pipelined_calls_take_effect_in_order() -> Result<()> {
    let cluster = start(3).await?;
    let client = connect_to(&cluster, roles(&cluster).await[1]).await?;
    put(&client, "/n", "").await?;
    // More than the server reads ahead, so that its limit is crossed too.
    let versions = try_join_all((0..5000).map(async |version| {
        let (set, got) =
            tokio::try_join!(biased; client.set_if("/n", "", version), client.get("/n"))?;
        anyhow::Ok((set.version, got.1.version))
    }));
    assert!(soon(versions).await?.into_iter().eq((1..=5000).map(|version| (version, version))));
    Ok(())
}

#[tokio::test]
async fn large_values_pass_in_bulk() -> Result<()> {
    let cluster = start(3).await?;
    let (client, value) = (connect(&cluster).await?, vec![7; 1_000_000]);
    put(&client, "/big", "").await?;
    // Together they overfill the client's queue and its window of replies.
    soon(try_join_all((0..40).map(|_| client.set("/big", &value)))).await?;
    let reads = soon(try_join_all((0..80).map(|_| client.get("/big")))).await?;
    assert!(reads.iter().all(|(data, stat)| *data == value && stat.version == 40));
    Ok(())
}

#[tokio::test]
async fn a_read_on_a_member_that_is_cut_off_is_never_stale() -> Result<()> {
    let cluster = start(3).await?;
    let [leader, follower, _] = roles(&cluster).await;
    let (reader, writer) =
        (connect_to(&cluster, leader).await?, connect_to(&cluster, follower).await?);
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
async fn an_acl_keeps_others_out_and_its_owner_in_across_a_reconnect() -> Result<()> {
    let cluster = start(1).await?;
    let link = cluster.link().await?;
    let owner = Client::builder().digest("u", "p").connect(&link.connect_string()).await?;
    let stranger = connect(&cluster).await?;
    let private = vec![Acl { permissions: Permissions::ALL, identity: Identity::new("auth", "") }];

    let mut spy = stranger.watch_subtree("/").await?;
    owner.create("/secret", "s", CreateMode::Persistent.with_acl(private)).await?;
    assert_eq!(stranger.get("/secret").await.unwrap_err().code(), Some(ErrorCode::NoAuth));
    assert_eq!(stranger.exists("/secret").await.unwrap_err().code(), Some(ErrorCode::NoAuth));
    put(&owner, "/public", "").await?;
    assert!(
        matches!(soon(spy.recv()).await?, paddock_client::Update::Event(event) if event.path == "/public")
    );

    link.reset();
    assert_eq!(text(&owner, "/secret").await?, "s");
    let (mut acl, _) = owner.acl("/secret").await?;
    assert_eq!(acl[0].identity.id, "u:Jq7wMyA/w2Vd5WIDAKdu4OIIFEQ=");
    acl.push(Acl::anyone(Permissions::READ));
    owner.set_acl("/secret", acl, Some(0)).await?;
    assert_eq!(stranger.acl("/secret").await?.0[0].identity.id, "u:x");
    Ok(())
}

#[tokio::test]
async fn calls_take_effect_in_the_order_of_their_first_polls() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?;
    // Far more than tokio lets one task do before it must yield.
    let mut calls =
        Vec::from_iter((0..1000).map(|version| Box::pin(client.set_if("/", "", version))));
    for call in &mut calls {
        assert!(futures_util::poll!(call).is_pending());
    }
    try_join_all(calls).await?;
    Ok(())
}

#[tokio::test]
async fn several_nodes_are_read_at_once_counted_and_listed_by_owner() -> Result<()> {
    let cluster = start(1).await?;
    let client = connect(&cluster).await?.chroot("/app")?;
    for path in ["/a/x", "/a/y/z", "/ab"] {
        client.create(path, path, CreateMode::Ephemeral.with_parents()).await?;
    }
    let missing = Err(Error::Refused { code: ErrorCode::NoNode, path: "/no".into() });
    assert_eq!(client.get_many(&["/ab", "/no"]).await?, [client.get("/ab").await, missing]);
    assert_eq!((client.descendant_count("/").await?, client.descendant_count("/a").await?), (5, 3));
    assert_eq!(client.ephemerals("/a").await?, ["/a/x", "/a/y/z"]);

    client.set("/ab", vec![0; 1_000_000]).await?;
    assert_eq!(
        client.get_many(&["/ab"; 1000]).await.unwrap_err().code(),
        Some(ErrorCode::BadArguments)
    );
    Ok(())
}

#[tokio::test]
async fn a_ttl_node_goes_when_its_time_is_up_and_not_before() -> Result<()> {
    const HOUR: Duration = Duration::from_secs(3600);
    let (cluster, machines) = faults::start_on_machines().await?;
    let client = connect(&cluster).await?;
    let brief = client.create("/brief-", "", CreateMode::TtlSequential(HOUR)).await?.path;
    client.create("/lasting", "", CreateMode::Ttl(3 * HOUR)).await?;
    let (_, deleted) = client.watch_exists(&brief).await?;
    machines.iter().for_each(|machine| machine.set_wall_clock_off_by(2 * 3_600_000));
    soon(deleted).await?;
    assert_eq!(client.children("/").await?, ["lasting", "zookeeper"]);
    Ok(())
}

#[tokio::test]
async fn the_super_user_passes_every_acl() -> Result<()> {
    let builder = LocalCluster::builder(1)
        .configure(|_, config| config.super_digest("u:Jq7wMyA/w2Vd5WIDAKdu4OIIFEQ="));
    let cluster = builder.start().await?;
    let login = async |password| {
        Client::builder().digest("u", password).connect(&cluster.connect_string()).await
    };
    let (admin, impostor) = (login("p").await?, login("guess").await?);
    admin
        .create("/sealed", "", CreateMode::Persistent.with_acl(vec![Acl::anyone(Permissions(0))]))
        .await?;
    admin.get("/sealed").await?;
    assert_eq!(impostor.get("/sealed").await.unwrap_err().code(), Some(ErrorCode::NoAuth));
    assert_eq!(
        impostor.identities().await?,
        [Identity::new("ip", "127.0.0.1"), Identity::new("digest", "u")]
    );
    Ok(())
}

#[tokio::test]
async fn the_config_node_lists_the_members_without_client_addresses() -> Result<()> {
    let cluster = start(3).await?;
    let client = connect(&cluster).await?;
    until(async || text(&client, "/zookeeper/config").await.unwrap().lines().count() == 4).await;
    let config = text(&client, "/zookeeper/config").await?;
    assert!(
        config.starts_with("server.1=127.0.0.1:")
            && config.ends_with(":participant\nversion=100000000"),
        "{config}"
    );
    Ok(())
}
