//! A tree is copied from ZooKeeper to Paddock, and from there to another ZooKeeper.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use paddock_client::{Acl, Client, CreateMode, Identity, Permissions, Subtree};
use paddock_proto::request::CreateFlags;
use paddock_testkit::RawClient;
use paddock_testkit::requests::create;

use crate::dump::{assert_same, connect_as_super, dump, has_null_data};
use crate::support::*;
use crate::zookeeper::ZooKeeper;

/// What a copy must keep: the data and the ACL of each znode that is not ephemeral.
async fn contents(hosts: &str) -> Result<BTreeMap<String, (Vec<u8>, Vec<Acl>)>> {
    let lasting = dump(hosts).await?.into_iter().filter(|(_, znode)| !znode.stat.is_ephemeral());
    Ok(lasting.map(|(path, znode)| (path, (znode.data, znode.acl))).collect())
}

/// Writing a copy needs no special rights, even where the copied ACLs shut the writer out.
async fn copy_all(from: &str, to: &str) -> Result<()> {
    let subtree = Subtree::read(&connect_as_super(from).await?, "/", |_| {}).await?;
    let stranger = Client::builder().digest("made", "up").connect(to).await?;
    Ok(subtree.write(&stranger, "/", |_| {}).await?)
}

/// Creates the znodes that are hard to copy. The queue has had 6,000 items, and keeps the last ten.
async fn fill(client: &Client, address: &str) -> Result<()> {
    let identity = Identity::new("digest", "owner:hash");
    let read_only = vec![Acl { permissions: Permissions::READ, identity }];
    for path in ["/secret", "/secret/queue"] {
        client.create(path, [0, 255], CreateMode::Persistent.with_acl(read_only.clone())).await?;
    }
    let create_item = |_| client.create("/secret/queue/item-", "x", CreateMode::Sequential);
    let items = try_join_all((0..6000).map(create_item)).await?;
    try_join_all(items[..5990].iter().map(|item| client.delete(&item.path))).await?;

    client.create("/large", vec![1; 1_000_000], CreateMode::Persistent).await?;
    client.create("/mine", "", CreateMode::Ephemeral).await?;
    client.set("/", "root").await?;
    RawClient::open(address).await?.call(create("/null", CreateFlags::PERSISTENT)).await?;
    Ok(())
}

#[tokio::test]
async fn data_acls_and_sequence_numbers_survive_the_way_there_and_back() -> Result<()> {
    let settings = format!("DigestAuthenticationProvider.superDigest={DIGEST_OF_U_P}");
    let (old, new) =
        tokio::try_join!(ZooKeeper::standalone(&settings), ZooKeeper::standalone(&settings))?;
    let cluster = start_with(3, |config| config.super_digest(DIGEST_OF_U_P)).await?;
    let paddock = address_of(&cluster, 1);
    let filler = connect_as_super(&old.address).await?;
    fill(&filler, &old.address).await?;
    let expected = contents(&old.address).await?;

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
