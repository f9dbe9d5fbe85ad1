//! `paddock copy`.

use paddock_client::{Acl, Client, CreateMode, Identity, Permissions};
use paddock_server::LocalCluster;

use crate::support::*;

#[tokio::test]
async fn a_subtree_is_copied_whole_or_refused_before_anything_changes() -> Result<()> {
    let (old, new) = tokio::try_join!(LocalCluster::start(1), LocalCluster::start(1))?;
    let from = old.connect_string() + "/app";
    let to = new.connect_string() + "/moved/here";
    let copy = async |arguments: &str| run(&mut paddock(&format!("copy {arguments}"))).await;

    let owner = Client::builder().digest("u", "p").connect(&old.connect_string()).await?;
    let for_owner = Acl { permissions: Permissions::ALL, identity: Identity::new("auth", "") };
    let readable = vec![for_owner.clone(), Acl::anyone(Permissions::READ)];
    owner.create("/app", "top", CreateMode::Persistent.with_acl(readable)).await?;
    owner.create("/app/mine", "", CreateMode::Ephemeral).await?;

    // Anyone may read `/app`, but not the hash in its ACL.
    copy(&format!("{from} {to}")).await?.assert_failed(1, "cannot read the source: \"/app\"");
    owner.create("/app/key", "secret", CreateMode::Persistent.with_acl(vec![for_owner])).await?;
    copy(&format!("{from}/key {to}")).await?.assert_failed(1, "\"/app/key\"");
    copy(&format!("{from}/none {to}")).await?.assert_failed(1, "does not exist");
    let new_owner = Client::builder().digest("u", "p").connect(&new.connect_string()).await?;
    assert_eq!(new_owner.children("/").await?, ["zookeeper"]);

    let copied = copy(&format!("{from} {to} --auth u:p --json")).await?;
    assert_eq!(copied.text(), "{\"nodes\":2,\"skipped_ephemerals\":1}\n");
    let (key, _) = new_owner.get("/moved/here/key").await?;
    assert_eq!(key, b"secret");
    let (old_acl, _) = owner.acl("/app").await?;
    let (new_acl, _) = new_owner.acl("/moved/here").await?;
    assert_eq!(new_acl, old_acl);

    copy(&format!("{from} {to} --auth u:p")).await?.assert_failed(1, "already exists");
    Ok(())
}
