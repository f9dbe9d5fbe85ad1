//! An operator's work, on real processes.

use std::os::unix::fs::PermissionsExt;

use paddock_client::{Client, CreateMode};
use serde_json::Value;

use crate::support::*;

async fn operate(ensemble: &Ensemble, line: &str) -> Result<Finished> {
    let mut command = paddock(&Vec::from_iter(line.split(' ')));
    command.env("PADDOCK_ADMIN_TOKEN_FILE", ensemble.data_dir(0).join("paddock/admin-token"));
    finish(
        command.env("PADDOCK_SERVER", ensemble.connect_string()).current_dir(ensemble.data_dir(0)),
        b"",
    )
    .await
}

#[tokio::test]
async fn a_rolling_restart_under_load_loses_no_session_and_fails_no_call() -> Result<()> {
    let ensemble = Ensemble::new()?;
    let mut members = ensemble.start_all().await?;
    let (go_on, mut workers) = (tokio::sync::watch::Sender::new(true), tokio::task::JoinSet::new());
    let counter = Client::connect(&ensemble.connect_string()).await?;
    counter.create("/count", "", CreateMode::Persistent).await?;
    for _ in 0..6 {
        let (client, go_on) =
            (Client::connect(&ensemble.connect_string()).await?, go_on.subscribe());
        workers.spawn(async move {
            let (session, mut writes) = (client.session_id(), 0);
            while *go_on.borrow() {
                client.fair_lock("/lock").run(async |_| client.set("/count", "").await).await??;
                writes += 1;
            }
            assert_eq!(client.session_id(), session);
            anyhow::Ok(writes)
        });
    }
    for index in [0, 1, 2, 0] {
        let before = counter.get("/count").await?.1.version;
        members[index].signal(Signal::SIGTERM)?;
        assert!(members[index].wait().await?.success());
        members[index] = Running::start(&mut serve(&ensemble.config(index)))?;
        members[index].line_after("Serving clients on").await?;
        soon(async { while counter.get("/count").await.unwrap().1.version < before + 20 {} })
            .await?;
    }
    go_on.send_replace(false);
    let writes = soon(workers.join_all()).await?.into_iter().sum::<Result<i32>>()?;
    assert_eq!(counter.get("/count").await?.1.version, writes);
    Ok(())
}

#[tokio::test]
async fn members_are_listed_removed_added_and_made_leader() -> Result<()> {
    let ensemble = Ensemble::new()?;
    let mut members = ensemble.start_all().await?;
    let run = async |line: &str| operate(&ensemble, line).await;
    let anonymous =
        finish(&mut paddock(&["member", "remove", "3", "--server", &ensemble.address(0)]), b"")
            .await?;
    anonymous.assert_failed(1, "--admin-token-file");

    run("leader transfer 3").await?.text();
    let status: Value = serde_json::from_str(run("status --json").await?.text())?;
    assert_eq!((&status["leader"], &status["digests_agree"]), (&3.into(), &true.into()));
    assert!(run("member remove 3").await?.text().starts_with("Server 3 is no longer a member."));
    assert_eq!(run("member list").await?.text().lines().count(), 3);
    assert!(run("member add 3 --observer").await?.text().contains(" no     observer "));
    run("member promote 3").await?.text();
    run("member promote 3").await?.assert_failed(1, "server 3 is not an observer");

    members[2].signal(Signal::SIGKILL)?;
    members[2].wait().await?;
    let degraded = run("status").await?;
    assert!(
        degraded.code == Some(5)
            && String::from_utf8(degraded.stdout)?.contains(" yes    no answer ")
    );
    Ok(())
}

#[tokio::test]
async fn a_backup_is_private_and_it_or_a_survivor_makes_a_new_cluster() -> Result<()> {
    let ensemble = Ensemble::new()?;
    (0..3).try_for_each(|index| ensemble.add_lines(index, "maxSessionTimeout=1000\n"))?;
    let mut members = ensemble.start_all().await?;
    let run = async |line: &str| operate(&ensemble, line).await;
    run("create /kept one").await?.text();
    assert!(run("backup saved").await?.text().starts_with("Saved 5 nodes as of zxid "));
    run("backup saved").await?.assert_failed(1, "add --force");
    for file in ["saved", "paddock", "paddock/admin-token", "paddock/identity", "paddock/log"] {
        assert_eq!(
            ensemble.data_dir(0).join(file).metadata()?.permissions().mode() & 0o077,
            0,
            "{file}"
        );
    }
    run("restore zoo.cfg --data-dir new").await?.assert_failed(1, "\"zoo.cfg\" is no whole backup");

    for (command, warning) in [
        ("restore saved", "Every later write is missing"),
        ("recover --from old", "may never have been acknowledged"),
    ] {
        for member in &mut members {
            member.signal(Signal::SIGKILL)?;
            member.wait().await?;
        }
        let old = ensemble.data_dir(0).join("old");
        std::fs::remove_dir_all(&old).ok();
        std::fs::create_dir(&old)?;
        std::fs::rename(ensemble.data_dir(0).join("paddock"), old.join("paddock"))?;
        (1..3).try_for_each(|index| {
            std::fs::remove_dir_all(ensemble.data_dir(index).join("paddock"))
        })?;
        assert!(run(&format!("{command} --data-dir ../1")).await?.text().contains(warning));
        members = ensemble.start_all().await?;
        assert_eq!(run("get /kept").await?.text(), "one");
    }
    Ok(())
}

#[tokio::test]
async fn a_cluster_from_several_survivors_is_closed_for_the_time_asked_and_says_so() -> Result<()> {
    let ensemble = Ensemble::new()?;
    let mut members = ensemble.start_all().await?;
    let run = async |line: &str| operate(&ensemble, line).await;
    for index in [2, 1, 0] {
        if index == 1 {
            run("create /kept one").await?.text();
        }
        members[index].signal(Signal::SIGKILL)?;
        members[index].wait().await?;
        let old = ensemble.data_dir(0).join(format!("old-{index}"));
        std::fs::create_dir(&old)?;
        std::fs::rename(ensemble.data_dir(index).join("paddock"), old.join("paddock"))?;
    }
    let recover = "recover --from old-1 --from old-2 --data-dir . --lease-wait 1h";
    run(&format!("{recover} --from-logs old-1"))
        .await?
        .assert_failed(1, "one --from-logs for each");
    assert!(run(recover).await?.text().contains("They are from \"old-1\""));

    for (index, member) in members.iter_mut().enumerate() {
        *member = Running::start(&mut serve(&ensemble.config(index)))?;
    }
    let status = soon(async {
        loop {
            let status = run("status").await?;
            if String::from_utf8_lossy(&status.stdout).matches(" closed for 3").count() == 3 {
                return anyhow::Ok(status);
            }
        }
    });
    assert_eq!(status.await??.code, Some(5));
    run("get /kept --timeout 1s").await?.assert_failed(3, "the cluster is closed for 3");
    Ok(())
}
