//! An operator's work, on real processes.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use paddock_client::{Client, CreateMode};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::support::*;

/// The exit code of `paddock status` when something is wrong with the cluster.
const DEGRADED: i32 = 5;

/// Runs `paddock` as an administrator, in the first member's data directory.
async fn operate(cluster: &Cluster, line: &str) -> Result<Finished> {
    let mut command = paddock(line);
    command
        .env("PADDOCK_SERVER", cluster.connect_string())
        .env("PADDOCK_ADMIN_TOKEN_FILE", cluster.folder(0).join("admin-token"))
        .current_dir(cluster.files.dir(0));
    run(&mut command).await
}

/// Kills a member, and moves its data to the directory `name`, where [`operate`] finds it.
async fn kill_and_set_aside(cluster: &mut Cluster, index: usize, name: &str) -> Result<()> {
    cluster.kill(&[index]).await?;
    let aside = cluster.files.dir(0).join(name);
    fs::create_dir(&aside)?;
    Ok(fs::rename(cluster.folder(index), aside.join("paddock"))?)
}

/// Sets `/count` under a lock until told to stop, and returns how often it did.
async fn write_under_a_lock(client: Client, should_go_on: watch::Receiver<bool>) -> Result<i32> {
    let session = client.session_id();
    let mut writes = 0;
    while *should_go_on.borrow() {
        client.fair_lock("/lock").run(async |_| client.set("/count", "").await).await??;
        writes += 1;
    }
    assert_eq!(client.session_id(), session);
    Ok(writes)
}

#[tokio::test]
async fn a_rolling_restart_under_load_loses_no_session_and_fails_no_call() -> Result<()> {
    let mut cluster = Cluster::start().await?;
    let witness = Client::connect(&cluster.connect_string()).await?;
    witness.create("/count", "", CreateMode::Persistent).await?;
    let writes_so_far = async || witness.exists("/count").await.unwrap().unwrap().version;
    let should_go_on = watch::Sender::new(true);
    let mut workers = JoinSet::new();
    for _ in 0..6 {
        let client = Client::connect(&cluster.connect_string()).await?;
        workers.spawn(write_under_a_lock(client, should_go_on.subscribe()));
    }

    for index in [0, 1, 2, 0] {
        let before = writes_so_far().await;
        cluster.stop(index).await?;
        cluster.start_members(&[index]).await?;
        until(async || writes_so_far().await >= before + 20).await;
    }
    should_go_on.send_replace(false);
    let acknowledged = soon(workers.join_all()).await.into_iter().sum::<Result<i32>>()?;
    assert_eq!(writes_so_far().await, acknowledged);
    Ok(())
}

#[tokio::test]
async fn members_are_listed_removed_added_and_made_leader() -> Result<()> {
    let mut cluster = Cluster::start().await?;
    let anonymous = run_at(&cluster.address(0), "member remove 3").await?;
    anonymous.assert_failed(1, "--admin-token-file");

    operate(&cluster, "leader transfer 3").await?.assert_succeeded();
    let status = operate(&cluster, "status --json").await?.json();
    assert_eq!(status["leader"], 3);
    assert_eq!(status["digests_agree"], true);

    let removed = operate(&cluster, "member remove 3").await?;
    assert!(removed.text().starts_with("Server 3 is no longer a member."));
    // The list has a heading, and a line for each of the two members.
    assert_eq!(operate(&cluster, "member list").await?.text().lines().count(), 3);
    assert_contains(
        operate(&cluster, "member add 3 --observer").await?.text(),
        " no     observer ",
    );
    operate(&cluster, "member promote 3").await?.assert_succeeded();
    operate(&cluster, "member promote 3").await?.assert_failed(1, "server 3 is not an observer");

    cluster.kill(&[2]).await?;
    let status = operate(&cluster, "status").await?;
    assert_eq!(status.code, Some(DEGRADED));
    assert_contains(String::from_utf8(status.stdout)?, " yes    no answer ");
    Ok(())
}

#[tokio::test]
async fn a_backup_and_a_members_files_are_private_and_no_file_is_mistaken_for_a_backup()
-> Result<()> {
    let cluster = Cluster::start().await?;
    operate(&cluster, "create /kept one").await?.assert_succeeded();
    let saved = operate(&cluster, "backup saved").await?;
    assert!(saved.text().starts_with("Saved 5 nodes as of zxid "));
    for file in ["saved", "paddock", "paddock/admin-token", "paddock/identity", "paddock/log"] {
        let mode = cluster.files.dir(0).join(file).metadata()?.permissions().mode();
        assert_eq!(mode & 0o077, 0, "{file}");
    }

    operate(&cluster, "backup saved").await?.assert_failed(1, "add --force");
    let not_a_backup = operate(&cluster, "restore zoo.cfg --data-dir new").await?;
    not_a_backup.assert_failed(1, "\"zoo.cfg\" is no whole backup");
    Ok(())
}

#[tokio::test]
async fn a_backup_or_a_survivor_bootstraps_a_new_cluster_with_a_warning() -> Result<()> {
    let mut cluster = Cluster::configure()?;
    for index in ALL {
        // A new cluster stays closed for the longest session timeout.
        cluster.add_settings(index, "maxSessionTimeout=1000\n")?;
    }
    cluster.start_members(&ALL).await?;
    operate(&cluster, "create /kept one").await?.assert_succeeded();
    operate(&cluster, "backup saved").await?.assert_succeeded();

    for (generation, line, warning) in [
        ("first", "restore saved", "Every later write is missing"),
        ("second", "recover --from second-0", "may never have been acknowledged"),
    ] {
        for index in ALL {
            kill_and_set_aside(&mut cluster, index, &format!("{generation}-{index}")).await?;
        }
        let made = operate(&cluster, &format!("{line} --data-dir ../1")).await?;
        assert_contains(made.text(), warning);
        cluster.start_members(&ALL).await?;
        assert_eq!(operate(&cluster, "get /kept").await?.text(), "one");
    }
    Ok(())
}

#[tokio::test]
async fn a_cluster_from_several_survivors_is_closed_for_the_time_asked_and_says_so() -> Result<()> {
    let mut cluster = Cluster::start().await?;
    kill_and_set_aside(&mut cluster, 2, "behind").await?;
    operate(&cluster, "create /kept one").await?.assert_succeeded();
    kill_and_set_aside(&mut cluster, 1, "ahead").await?;
    kill_and_set_aside(&mut cluster, 0, "unused").await?;

    let recover = "recover --from ahead --from behind --data-dir . --lease-wait 1h";
    let too_few_logs = operate(&cluster, &format!("{recover} --from-logs ahead")).await?;
    too_few_logs.assert_failed(1, "one --from-logs for each");
    assert_contains(operate(&cluster, recover).await?.text(), "They are from \"ahead\"");

    // The time left is shown in seconds, of which there are three thousand and some.
    for index in ALL {
        cluster.spawn_member(index)?;
    }
    until(async || {
        let status = operate(&cluster, "status").await.unwrap();
        let closed_members =
            String::from_utf8_lossy(&status.stdout).matches(" closed for 3").count();
        closed_members == 3 && status.code == Some(DEGRADED)
    })
    .await;
    let read = operate(&cluster, "get /kept --timeout 1s").await?;
    read.assert_failed(3, "the cluster is closed for 3");
    Ok(())
}
