//! Observers, membership changes, and members that come back with an empty disk.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use paddock_client::{Admin, AdminError, Client, Order, Refusal};
use paddock_server::{LocalCluster, Role, Server, ServerId};

use crate::support::machine::{Machine, start_on_machines};
use crate::support::*;

async fn restart_with_empty_disk(cluster: &mut LocalCluster, member: ServerId) -> Result<()> {
    cluster.kill(member).await?;
    fs::remove_dir_all(data_dir_of(cluster, member))?;
    Ok(cluster.restart(member).await?)
}

/// Checks that the cluster refuses `order`, for a reason that holds `cause`.
async fn assert_impossible(admin: &Admin, order: Order, cause: &str) {
    match admin.manage(order).await {
        Err(AdminError::Refused(Refusal::Impossible(why))) => assert_contains(why, cause),
        other => panic!("{other:?}"),
    }
}

async fn voters(admin: &Admin) -> Vec<ServerId> {
    let members = admin.members().await.unwrap().members;
    members.iter().filter(|member| member.votes).map(|member| member.id).collect()
}

#[tokio::test]
async fn observers_serve_clients_and_never_count_towards_a_quorum() -> Result<()> {
    let mut cluster = LocalCluster::builder(5).observers(2).start().await?;
    let client = connect_to(&cluster, 5).await?;
    put(&client, "/a", "through an observer").await?;
    assert_eq!(text(&connect_to(&cluster, 4).await?, "/a").await?, "through an observer");

    let [leader, follower, _] = roles(&cluster).await;
    cluster.stop(leader).await?;
    client.set("/a", "two voters of three").await?;
    assert_eq!(status_of(&cluster, 5).role, Some(Role::Observer));

    cluster.kill(follower).await?;
    let impatient = client.with_deadline(Duration::from_secs(1));
    assert!(impatient.set("/a", "one voter of three").await.is_err());
    Ok(())
}

#[tokio::test]
async fn every_member_can_lose_its_disk_one_after_another() -> Result<()> {
    let mut cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let session = client.session_id();
    let cluster_id = client.cluster_id();
    for member in cluster.ids() {
        put(&client, &format!("/kept/{member}"), "").await?;
        restart_with_empty_disk(&mut cluster, member).await?;
        until_ready(&cluster, member).await?;
    }
    assert_eq!(client.children("/kept").await?, ["1", "2", "3"]);
    assert_eq!(client.session_id(), session);
    assert_eq!(client.cluster_id(), cluster_id);
    converge(&cluster).await;
    Ok(())
}

#[tokio::test]
async fn a_member_that_lost_its_disk_neither_votes_nor_bootstraps_a_second_cluster() -> Result<()> {
    let mut cluster = start(3).await?;
    cluster.kill(3).await?;
    put(&connect(&cluster).await?, "/kept", "").await?;

    // After this, only member 2 has the write. So members 1 and 3 must not make a quorum.
    cluster.kill(2).await?;
    restart_with_empty_disk(&mut cluster, 1).await?;
    cluster.restart(3).await?;
    let impatient = Client::builder().connect_timeout(Duration::from_secs(2));
    assert!(impatient.connect(&cluster.connect_string()).await.is_err());

    cluster.restart(2).await?;
    until_ready(&cluster, 1).await?;
    assert!(connect_to(&cluster, 1).await?.exists("/kept").await?.is_some());
    Ok(())
}

#[tokio::test]
async fn a_standalone_server_grows_into_the_cluster_that_its_configuration_lists() -> Result<()> {
    let data = tempfile::tempdir()?;
    let alone = LocalCluster::builder(1).data_dir(data.path()).start().await?;
    put(&connect(&alone).await?, "/kept", "").await?;
    alone.shutdown().await;

    let mut cluster = soon(LocalCluster::builder(3).data_dir(data.path()).start()).await?;
    until_ready(&cluster, 2).await?;
    until_ready(&cluster, 3).await?;
    put(&connect(&cluster).await?, "/later", "").await?;
    cluster.kill(1).await?;
    assert!(connect(&cluster).await?.exists("/kept").await?.is_some());
    Ok(())
}

#[tokio::test]
async fn a_server_is_added_as_an_observer_promoted_made_leader_and_removed() -> Result<()> {
    let cluster = start(3).await?;
    let admin = admin(&cluster)?;
    let client = connect(&cluster).await?;
    put(&client, "/kept", "").await?;

    let data = tempfile::tempdir()?;
    let machine = Machine::default();
    machine.point("four:2888", "127.0.0.1:0");
    let mut config = machine.config_in(data.path()).id(4).member(4, "four:2888");
    for member in admin.members().await?.members {
        config = config.member(member.id, member.address.unwrap());
    }
    let fourth = Server::start(config).await?;
    let peer_address = machine.last_listened();

    let add = |server, address| Order::Add { server, address, is_observer: true };
    assert_impossible(&admin, add(4, None), "give its address").await;
    assert_impossible(&admin, add(5, Some(peer_address.clone())), "is server 4's").await;
    admin.manage(add(4, Some(peer_address))).await?;
    assert!(Client::connect(&fourth.connect_string()).await?.exists("/kept").await?.is_some());

    assert_impossible(&admin, Order::TransferLeadership(Some(4)), "is not a voter").await;
    admin.manage(Order::Promote(4)).await?;
    assert_eq!(voters(&admin).await, [1, 2, 3, 4]);

    admin.manage(Order::TransferLeadership(Some(4))).await?;
    until(async || text(&client, "/zookeeper/config").await.unwrap().contains("server.4=")).await;
    assert_eq!(admin.members().await?.leader(), Some(4));

    admin.manage(Order::Remove(4)).await?;
    assert_eq!(voters(&admin).await, [1, 2, 3]);
    until(async || fourth.status().role.is_none()).await;
    assert_eq!(admin.status().await?.digests_agree, Some(true));
    Ok(())
}

#[tokio::test]
async fn a_membership_change_that_would_lose_the_quorum_is_refused() -> Result<()> {
    const OBSERVER: ServerId = 4;
    const TIME_TO_MISS_A_MEMBER: Duration = Duration::from_millis(600);
    let mut cluster = LocalCluster::builder(4).observers(1).start().await?;
    let [leader, follower, lost] = roles(&cluster).await;
    let admin = admin(&cluster)?;
    cluster.kill(lost).await?;
    cluster.kill(OBSERVER).await?;
    throughout(TIME_TO_MISS_A_MEMBER, async || assert_eq!(voters(&admin).await, [1, 2, 3])).await;

    for member in [leader, follower] {
        assert_impossible(&admin, Order::Remove(member), "there would be no quorum").await;
    }
    assert_impossible(&admin, Order::Promote(OBSERVER), "out of touch").await;
    assert_impossible(&admin, Order::Remove(9), "is not a member").await;
    let members = admin.status().await?.members;
    let agreeing = members.iter().filter(|member| member.digest_agrees == Some(true));
    assert_eq!(agreeing.count(), 2, "{members:?}");
    assert!(members[3].status.is_none(), "{members:?}");

    // Once the lost voter is removed, the cluster can shrink to one member, but no further.
    for member in [lost, follower] {
        admin.manage(Order::Remove(member)).await?;
    }
    assert_impossible(&admin, Order::Remove(leader), "there would be no quorum").await;
    put(&connect_to(&cluster, leader).await?, "/alone", "").await
}

#[tokio::test]
async fn membership_changes_and_backups_need_the_credential() -> Result<()> {
    // Member 3 has a credential of its own. The others share the one that the cluster generated.
    const SUPPLIED: &str = "a credential that was supplied";
    let builder = LocalCluster::builder(3)
        .configure(|id, config| if id == 3 { config.admin_token(SUPPLIED) } else { config });
    let cluster = builder.start().await?;
    let generated = fs::read_to_string(cluster.admin_token_path())?;
    let at = |member| Client::builder().admin(&address_of(&cluster, member)).unwrap();

    for admin in [at(1), at(1).token(""), at(2).token(SUPPLIED), at(3).token(&generated)] {
        let removal = admin.manage(Order::Remove(2)).await;
        let backup = admin.backup(|_, _| unreachable!()).await;
        for result in [removal, backup] {
            let is_refused = matches!(result, Err(AdminError::Refused(Refusal::NotAuthorized)));
            assert!(is_refused, "{result:?}");
        }
    }
    for admin in [at(2).token(&generated), at(3).token(SUPPLIED)] {
        admin.backup(|_, _| Ok(())).await?;
    }
    assert_eq!(voters(&at(1)).await, [1, 2, 3]);
    Ok(())
}

/// A follower whose connections the leader refuses starts a fast fail-over. That needs a majority.
#[tokio::test]
async fn followers_that_the_leader_seems_to_refuse_one_at_a_time_start_no_election() -> Result<()> {
    let (mut cluster, machines) = start_on_machines().await?;
    let [leader, followers @ ..] = roles(&cluster).await;
    let term = status_of(&cluster, leader).term;
    let members = admin(&cluster)?.members().await?.members;
    let leaders_info = members.into_iter().find(|member| member.id == leader).unwrap();
    let leaders_address = leaders_info.address.unwrap();

    for misled in followers {
        cluster.kill(misled).await?;
        machines.of(misled).be_refused_by(&leaders_address);
        cluster.restart(misled).await?;
        until(async || machines.of(misled).stop_being_refused_after(20)).await;

        connect_to(&cluster, misled).await?.set("/", "").await?;
        let term_is_unchanged = async || assert_eq!(status_of(&cluster, misled).term, term);
        throughout(Duration::from_millis(300), term_is_unchanged).await;
    }
    Ok(())
}

#[tokio::test]
async fn on_loopback_only_a_server_that_can_read_the_members_keys_may_join() -> Result<()> {
    let mut cluster = start(3).await?;
    let [leader, follower, stranger] = roles(&cluster).await;
    // Overwriting the files hides the keys from the stranger, as their mode would from another
    // user.
    let mut hidden = Vec::new();
    for member in [leader, follower] {
        let path = data_dir_of(&cluster, member).join("paddock/peer-key");
        assert_eq!(path.metadata()?.permissions().mode() & 0o077, 0);
        let key = fs::read(&path)?;
        fs::write(&path, [0; 16])?;
        hidden.push((path, key));
    }
    restart_with_empty_disk(&mut cluster, stranger).await?;
    let has_learned_nothing = async || assert_eq!(status_of(&cluster, stranger).zxid.0, 0);
    throughout(Duration::from_secs(1), has_learned_nothing).await;

    for (path, key) in hidden {
        fs::write(path, key)?;
    }
    until_ready(&cluster, stranger).await
}
