//! ZooKeeper's shell, `zkCli.sh`.

use paddock_server::LocalCluster;

use crate::kills::kill_each_member;
use crate::programs::Program;
use crate::support::*;

#[tokio::test]
async fn zk_cli_works() -> Result<()> {
    let cluster = start(3).await?;
    let mut shell = Program::zk_cli(&cluster.connect_string())?;
    let script = "create /a one\ncreate -s /a/job-\ncreate -e /a/mine\ncreate -c /box\nget -w /a\n\
                  set -v 0 /a two\nls /a\nstat /a\nsync /a\ngetAcl /a\ncreate /b\ncreate /b/c\n\
                  deleteall /b\nget /a\nquit";
    shell.tell(script).await?;
    let output = shell.finish().await?;
    for expected in [
        "\none\n",
        "type:NodeDataChanged path:/a",
        "[job-0000000000, mine]",
        "cversion = 2\ndataVersion = 1\n",
        "'world,'anyone",
        "\ntwo\n",
    ] {
        assert!(output.contains(expected), "no {expected:?} in:\n{output}");
    }
    let client = connect(&cluster).await?;
    assert_eq!(client.children("/").await?, ["a", "box", "zookeeper"]);
    assert_eq!(client.children("/a").await?, ["job-0000000000"]);
    Ok(())
}

/// The shell does not retry, so it is told nothing until some member has its watch.
async fn await_the_watch(cluster: &LocalCluster) {
    let members = || cluster.ids().filter_map(|id| cluster.server(id).ok());
    until(async || members().any(|member| member.status().watches > 0)).await;
}

#[tokio::test]
async fn zk_cli_keeps_its_session_and_watch() -> Result<()> {
    let mut cluster = start(3).await?;
    let client = connect(&cluster).await?;
    let mut shell = Program::zk_cli(&cluster.connect_string())?;
    shell.tell("create /signal\ncreate /mine\ncreate -e /mine/first\nget -w /signal").await?;
    await_the_watch(&cluster).await;

    let mut made = 1;
    kill_each_member(&mut cluster, async |cluster| {
        await_the_watch(cluster).await;
        made += 1;
        shell.tell(&format!("create -e /mine/{made} made-{made}\nget /mine/{made}")).await?;
        while shell.line().await? != format!("made-{made}") {}
        Ok(())
    })
    .await?;

    await_the_watch(&cluster).await;
    client.set("/signal", "go on").await?;
    while !shell.line().await?.contains("type:NodeDataChanged path:/signal") {}
    assert_eq!(count(&client, "/mine").await, made);
    shell.tell("quit").await?;
    shell.finish().await?;
    until(async || count(&client, "/mine").await == 0).await;
    Ok(())
}
