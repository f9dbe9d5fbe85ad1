//! Members that observe, join, leave, or come back with an empty disk.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use paddock_client::{Admin, AdminError, Client, Order, Refusal};
use paddock_server::{Config, LocalCluster, Role, Server, ServerId};

use crate::support::faults::{Machine, start_on_machines};
use crate::support::*;

async fn wipe(cluster: &mut LocalCluster, member: ServerId) -> Result<()> {
    cluster.kill(member).await?;
    std::fs::remove_dir_all(cluster.data_dir().join(member.to_string()))?;
    Ok(cluster.restart(member).await?)
}

async fn until_it_votes(cluster: &LocalCluster, member: ServerId) {
    soon(cluster.server(member).unwrap().ready()).await.unwrap();
}

#[tokio::test]
async fn observers_serve_clients_and_never_count_towards_a_quorum() -> Result<()> {
    let mut cluster = LocalCluster::builder(5).observers(2).start().await?;
    let client = connect_to(&cluster, 5).await?;
    put(&client, "/a", "through an observer").await?;
    assert_eq!(text(&connect_to(&cluster, 4).await?, "/a").await?, "through an observer");

    let [leader, follower, _] = roles(&cluster).await;
    cluster.stop(leader).await?;
    client.set("/a", "two of three").await?;
    assert_eq!(cluster.server(5)?.status().role, Some(Role::Observer));
    cluster.kill(follower).await?;
    assert!(client.with_deadline(Duration::from_secs(1)).set("/a", "one of three").await.is_err());
    Ok(())
}

#[tokio::test]
async fn every_member_in_turn_can_lose_its_disk() -> Result<()> {
    let mut cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let (session, id) = (client.session_id(), client.cluster_id());
    for member in cluster.ids() {
        put(&client, &format!("/kept/{member}"), "").await?;
        wipe(&mut cluster, member).await?;
        until_it_votes(&cluster, member).await;
    }
    assert_eq!(client.children("/kept").await?, ["1", "2", "3"]);
    assert_eq!((client.session_id(), client.cluster_id()), (session, id));
    converge(&cluster).await;
    Ok(())
}

#[tokio::test]
async fn a_member_that_lost_its_disk_neither_votes_nor_starts_a_second_cluster() -> Result<()> {
    let mut cluster = start(3).await?;
    cluster.kill(3).await?;
    put(&connect(&cluster).await?, "/kept", "").await?;
    // Only member 2 has the write now, so 1 and 3 must not make a quorum.
    cluster.kill(2).await?;
    wipe(&mut cluster, 1).await?;
    cluster.restart(3).await?;
    let impatient = Client::builder().connect_timeout(Duration::from_secs(2));
    assert!(impatient.connect(&cluster.connect_string()).await.is_err());

    cluster.restart(2).await?;
    until_it_votes(&cluster, 1).await;
    assert!(connect_to(&cluster, 1).await?.exists("/kept").await?.is_some());
    Ok(())
}

#[tokio::test]
async fn a_single_node_grows_into_the_cluster_that_its_configuration_lists() -> Result<()> {
    let data = tempfile::tempdir()?;
    let alone = LocalCluster::builder(1).data_dir(data.path()).start().await?;
    put(&connect(&alone).await?, "/kept", "").await?;
    alone.shutdown().await;

    let mut cluster = soon(LocalCluster::builder(3).data_dir(data.path()).start()).await?;
    until_it_votes(&cluster, 2).await;
    until_it_votes(&cluster, 3).await;
    put(&connect(&cluster).await?, "/later", "").await?;
    cluster.kill(1).await?;
    assert!(connect(&cluster).await?.exists("/kept").await?.is_some());
    Ok(())
}

async fn assert_impossible(admin: &Admin, order: Order, cause: &str) {
    let result = admin.manage(order).await;
    assert!(
        matches!(&result, Err(AdminError::Refused(Refusal::Impossible(why))) if why.contains(cause)),
        "{result:?}"
    );
}

async fn voters(admin: &Admin) -> Vec<ServerId> {
    let members = admin.members().await.unwrap().members;
    members.iter().filter(|member| member.votes).map(|member| member.id).collect()
}

#[tokio::test]
async fn a_server_is_added_as_an_observer_promoted_made_leader_and_removed() -> Result<()> {
    let (cluster, data, machine) = (start(3).await?, tempfile::tempdir()?, Machine::default());
    let (admin, client) = (admin(&cluster)?, connect(&cluster).await?);
    put(&client, "/kept", "").await?;
    let members = admin.members().await?.members;
    let config =
        Config::new(data.path()).id(4).client_address("127.0.0.1:0").platform(machine.platform());
    let config =
        members.into_iter().fold(config, |config, one| config.member(one.id, one.address.unwrap()));
    machine.point("four:2888", "127.0.0.1:0");
    let fourth = Server::start(config.member(4, "four:2888")).await?;
    let add = |server, address| Order::Add { server, address, is_observer: true };
    assert_impossible(&admin, add(4, None), "give its address").await;
    assert_impossible(&admin, add(5, Some(machine.last_listened())), "is server 4's").await;

    admin.manage(add(4, Some(machine.last_listened()))).await?;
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
async fn a_change_that_would_lose_the_quorum_is_refused() -> Result<()> {
    let mut cluster = LocalCluster::builder(4).observers(1).start().await?;
    let ([leader, follower, lost], admin) = (roles(&cluster).await, admin(&cluster)?);
    cluster.kill(lost).await?;
    cluster.kill(4).await?;
    // By then the leader has missed them.
    throughout(Duration::from_millis(600), async || assert_eq!(voters(&admin).await, [1, 2, 3]))
        .await;
    for member in [leader, follower] {
        assert_impossible(&admin, Order::Remove(member), "there would be no quorum").await;
    }
    assert_impossible(&admin, Order::Promote(4), "out of touch").await;
    assert_impossible(&admin, Order::Remove(9), "is not a member").await;
    let status = admin.status().await?;
    let agree = Vec::from_iter(status.members.iter().filter(|one| one.digest_agrees == Some(true)));
    assert!(agree.len() == 2 && status.members[3].status.is_none(), "{status:?}");

    for member in [lost, follower] {
        admin.manage(Order::Remove(member)).await?;
    }
    assert_impossible(&admin, Order::Remove(leader), "there would be no quorum").await;
    put(&connect_to(&cluster, leader).await?, "/alone", "").await
}

#[tokio::test]
async fn orders_and_backups_need_the_credential() -> Result<()> {
    let supplied = "a credential that was supplied";
    let builder = LocalCluster::builder(3)
        .configure(move |id, config| if id == 3 { config.admin_token(supplied) } else { config });
    let cluster = builder.start().await?;
    let drawn = std::fs::read_to_string(cluster.admin_token_path())?;
    let at = |member| {
        Client::builder().admin(&cluster.server(member).unwrap().connect_string()).unwrap()
    };
    for admin in [at(1), at(1).token(""), at(2).token(supplied), at(3).token(&drawn)] {
        for result in
            [admin.manage(Order::Remove(2)).await, admin.backup(|_, _| unreachable!()).await]
        {
            assert!(
                matches!(result, Err(AdminError::Refused(Refusal::NotAuthorized))),
                "{result:?}"
            );
        }
    }
    for admin in [at(2).token(&drawn), at(3).token(supplied)] {
        admin.backup(|_, _| Ok(())).await?;
    }
    assert_eq!(voters(&at(1)).await, [1, 2, 3]);
    Ok(())
}

#[tokio::test]
async fn members_and_clients_follow_names_to_new_addresses() -> Result<()> {
    let (data, machine) = (tempfile::tempdir()?, Machine::default());
    let start = async |id: ServerId| {
        let config =
            Config::new(data.path().join(id.to_string())).id(id).client_address("127.0.0.1:0");
        let config = (1..=3).fold(config, |config, id| config.member(id, format!("m{id}:2888")));
        machine.point(&format!("m{id}:2888"), &format!("127.0.0.{}:0", 1 + id));
        let server = Server::start(config.platform(machine.platform())).await?;
        machine.point(&format!("m{id}:2888"), &machine.last_listened());
        machine.point(&format!("m{id}:2181"), &server.connect_string());
        anyhow::Ok(server)
    };
    let mut servers =
        std::collections::VecDeque::from([start(1).await?, start(2).await?, start(3).await?]);
    let builder = Client::builder().platform(machine.platform());
    let client = builder.connect("unknown:2181,m1:2181,m2:2181,m3:2181").await?;
    let session = client.session_id();
    for id in 1..=3 {
        servers.pop_front().unwrap().shutdown().await;
        servers.push_back(start(id).await?);
        soon(servers[2].ready()).await?;
        put(&client, &format!("/moved/{id}"), "").await?;
    }
    assert_eq!(client.session_id(), session);
    Ok(())
}

#[tokio::test]
async fn followers_that_the_leader_seems_to_refuse_one_at_a_time_start_no_election() -> Result<()> {
    let (mut cluster, machines) = start_on_machines().await?;
    let [leader, followers @ ..] = roles(&cluster).await;
    let term = cluster.server(leader)?.status().term;
    let members = admin(&cluster)?.members().await?.members;
    let address = members.iter().find(|member| member.id == leader).unwrap().address.as_ref();

    for misled in followers {
        let machine = &machines[misled as usize - 1];
        cluster.kill(misled).await?;
        machine.be_refused_by(address.unwrap());
        cluster.restart(misled).await?;
        until(async || machine.stop_refusals_after(20)).await;
        connect_to(&cluster, misled).await?.set("/", "").await?;
        let term_now = || cluster.server(misled).unwrap().status().term;
        throughout(Duration::from_millis(300), async || assert_eq!(term_now(), term)).await;
    }
    Ok(())
}

#[tokio::test]
async fn on_loopback_only_those_that_can_read_the_members_keys_are_let_in() -> Result<()> {
    let mut cluster = start(3).await?;
    let [leader, other, stranger] = roles(&cluster).await;
    // From here on, whoever reads these files does not learn the keys, as another user would not.
    let mut keys = Vec::new();
    for member in [leader, other] {
        let path = cluster.data_dir().join(format!("{member}/paddock/peer-key"));
        assert_eq!(path.metadata()?.permissions().mode() & 0o077, 0);
        keys.push((std::fs::read(&path)?, path.clone()));
        std::fs::write(path, [0; 16])?;
    }
    wipe(&mut cluster, stranger).await?;
    throughout(Duration::from_secs(1), async || {
        assert_eq!(cluster.server(stranger).unwrap().status().zxid.0, 0);
    })
    .await;

    for (key, path) in keys {
        std::fs::write(path, key)?;
    }
    Ok(soon(cluster.server(stranger)?.ready()).await?)
}
