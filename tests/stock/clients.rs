//! Each client uses the tree, and keeps its session and watches when the members restart.

use paddock_server::LocalCluster;

use crate::programs::Program;
use crate::support::*;

/// The program asks for the restarts, and then waits for a change to `/signal`.
async fn run_through_restarts(start_program: fn(&str) -> Result<Program>) -> Result<()> {
    let mut cluster: LocalCluster = start(3).await?;
    let mut program = start_program(&cluster.connect_string())?;
    assert_eq!(program.line().await?, "restart the members");
    for id in cluster.ids() {
        cluster.kill(id).await?;
        cluster.restart(id).await?;
        soon(cluster.server(id)?.ready()).await?;
    }
    connect(&cluster).await?.set("/signal", "go on").await?;
    assert_eq!(program.finish().await?, "done\n");
    Ok(())
}

#[tokio::test]
async fn kazoo_works() -> Result<()> {
    run_through_restarts(|hosts| Program::python("kazoo_tree.py", hosts)).await
}

#[tokio::test]
async fn curator_works() -> Result<()> {
    run_through_restarts(|hosts| Program::java("CuratorTree.java", hosts)).await
}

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
