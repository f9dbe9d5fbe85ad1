//! A tree goes from ZooKeeper to Paddock and back.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use paddock_client::{Acl, Client, CreateMode, Identity, Permissions, Subtree};
use paddock_proto::request::CreateFlags;
use paddock_server::LocalCluster;

use crate::dump::*;
use crate::support::raw::{Raw, create};
use crate::support::*;
use crate::zookeeper::ZooKeeper;

async fn contents(hosts: &str) -> Result<BTreeMap<String, (Vec<u8>, Vec<Acl>)>> {
    let lasting = dump(hosts).await?.into_iter().filter(|(_, node)| !node.stat.is_ephemeral());
    Ok(lasting.map(|(path, node)| (path, (node.data, node.acl))).collect())
}

async fn copy_all(from: &str, to: &str) -> Result<()> {
    let subtree = Subtree::read(&connect_as_super(from).await?, "/", |_| {}).await?;
    let stranger = Client::builder().digest("made", "up").connect(to).await?;
    Ok(subtree.write(&stranger, "/", |_| {}).await?)
}

#[tokio::test]
async fn data_acls_and_the_order_of_queues_survive_the_way_there_and_back() -> Result<()> {
    let settings = format!("DigestAuthenticationProvider.superDigest={SUPER_DIGEST}");
    let (old, new) =
        tokio::try_join!(ZooKeeper::start_with(&settings), ZooKeeper::start_with(&settings))?;
    let cluster = LocalCluster::builder(3)
        .configure(|_, config| config.super_digest(SUPER_DIGEST))
        .start()
        .await?;
    let client = connect_as_super(&old.address).await?;
    let private = vec![Acl {
        permissions: Permissions::READ,
        identity: Identity::new("digest", "owner:hash"),
    }];
    for path in ["/secret", "/secret/queue"] {
        client.create(path, [0, 255], CreateMode::Persistent.with_acl(private.clone())).await?;
    }
    let items =
        (0..6000).map(|_| client.create("/secret/queue/item-", "x", CreateMode::Sequential));
    try_join_all(try_join_all(items).await?[..5990].iter().map(|item| client.delete(&item.path)))
        .await?;
    client.create("/large", vec![1; 1_000_000], CreateMode::Persistent).await?;
    client.create("/mine", "", CreateMode::Ephemeral).await?;
    client.set("/", "root").await?;
    Raw::open(&old.address).await?.call(create("/null", CreateFlags::PERSISTENT)).await?;

    let (expected, paddock) = (contents(&old.address).await?, cluster.server(1)?.connect_string());
    copy_all(&old.address, &paddock).await?;
    copy_all(&paddock, &new.address).await?;
    for address in [&paddock, &new.address] {
        assert_same(&contents(address).await?, &expected);
        assert!(has_null_data(address, "/null").await?);
        let client = connect_as_super(address).await?;
        let next = client.create("/secret/queue/item-", "", CreateMode::Sequential).await?;
        assert_eq!(next.path, "/secret/queue/item-0000006000");
    }
    Ok(())
}
