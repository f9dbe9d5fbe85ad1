//! `paddock copy`.

use paddock_client::{Acl, Client, CreateMode, Identity, Permissions};
use paddock_server::LocalCluster;

use crate::support::*;

#[tokio::test]
async fn a_subtree_is_copied_whole_or_refused_before_anything_changes() -> Result<()> {
    let (old, new) = tokio::try_join!(LocalCluster::start(1), LocalCluster::start(1))?;
    let (from, to) = (old.connect_string() + "/app", new.connect_string() + "/moved/here");
    let copy = async |from: &str, options: &[&str]| {
        finish(paddock(&["copy", from, &to]).args(options), b"").await
    };
    let owner = Client::builder().digest("u", "p").connect(&old.connect_string()).await?;
    let own = Acl { permissions: Permissions::ALL, identity: Identity::new("auth", "") };
    owner
        .create(
            "/app",
            "top",
            CreateMode::Persistent.with_acl(vec![own.clone(), Acl::anyone(Permissions::READ)]),
        )
        .await?;
    owner.create("/app/mine", "", CreateMode::Ephemeral).await?;

    // Anyone may read this node, but not the hash in its ACL.
    copy(&from, &[]).await?.assert_failed(1, "cannot read the source: \"/app\"");
    owner.create("/app/key", "secret", CreateMode::Persistent.with_acl(vec![own])).await?;
    copy(&format!("{from}/key"), &[]).await?.assert_failed(1, "\"/app/key\"");
    copy(&format!("{from}/none"), &[]).await?.assert_failed(1, "does not exist");
    assert_eq!(new.server(1)?.status().nodes, 4);

    let copied = copy(&from, &["--auth", "u:p", "--json"]).await?;
    assert_eq!(copied.text(), "{\"nodes\":2,\"skipped_ephemerals\":1}\n");
    let there = Client::builder().digest("u", "p").connect(&new.connect_string()).await?;
    assert_eq!(there.get("/moved/here/key").await?.0, b"secret");
    assert_eq!(there.acl("/moved/here").await?.0, owner.acl("/app").await?.0);
    copy(&from, &["--auth", "u:p"]).await?.assert_failed(1, "already exists");
    Ok(())
}
