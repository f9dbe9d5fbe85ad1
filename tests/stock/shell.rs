//! ZooKeeper's shell, `zkCli.sh`.

use paddock_server::LocalCluster;

use crate::kills::kill_each_member;
use crate::programs::{finish, zk_cli};
use crate::support::*;

const EVERYDAY_COMMANDS: &str = "\
create /a one
create -s /a/job-
create -e /a/mine
create -c /box
get -w /a
set -v 0 /a two
ls /a
stat /a
sync /a
getAcl /a
create /b
create /b/c
deleteall /b
get /a
quit";

#[tokio::test]
async fn zk_cli_runs_the_everyday_commands() -> Result<()> {
    let cluster = start(3).await?;
    let mut shell = zk_cli(&cluster.connect_string())?;
    shell.write_line(EVERYDAY_COMMANDS).await?;
    let output = finish(shell).await? + "\n";
    for expected in [
        "\none\n",
        "type:NodeDataChanged path:/a",
        "[job-0000000000, mine]",
        "cversion = 2\ndataVersion = 1\n",
        "'world,'anyone",
        "\ntwo\n",
    ] {
        assert_contains(&output, expected);
    }

    let client = connect(&cluster).await?;
    assert_eq!(client.children("/").await?, ["a", "box", "zookeeper"]);
    assert_eq!(client.children("/a").await?, ["job-0000000000"]);
    Ok(())
}

/// Waits until some member has the shell's watch. The shell does not retry a command, so it must
/// not be given one while it is between members.
async fn until_shell_is_connected(cluster: &LocalCluster) {
    let members = || cluster.ids().filter_map(|id| cluster.server(id).ok());
    until(async || members().any(|member| member.status().watches > 0)).await;
}

#[tokio::test]
async fn zk_cli_keeps_its_session_and_watch() -> Result<()> {
    let mut cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let mut shell = zk_cli(&cluster.connect_string())?;
    shell.write_line("create /signal\ncreate /mine\ncreate -e /mine/first\nget -w /signal").await?;
    until_shell_is_connected(&cluster).await;

    let mut made = 1;
    kill_each_member(&mut cluster, async |cluster| {
        until_shell_is_connected(cluster).await;
        made += 1;
        shell.write_line(&format!("create -e /mine/{made} made-{made}\nget /mine/{made}")).await?;
        while shell.read_line().await? != format!("made-{made}") {}
        Ok(())
    })
    .await?;

    until_shell_is_connected(&cluster).await;
    client.set("/signal", "go on").await?;
    shell.line_after("type:NodeDataChanged path:/signal").await?;
    assert_eq!(child_count(&client, "/mine").await, made);

    shell.write_line("quit").await?;
    finish(shell).await?;
    until_children(&client, "/mine", 0).await;
    Ok(())
}
