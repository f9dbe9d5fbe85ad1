//! Programs in other languages use the cluster while its members are killed. Each checks its own
//! results.

use paddock_testkit::Process;

use crate::kills::kill_each_member;
use crate::programs::{self, ask, finish};
use crate::support::*;

/// Runs a program while each member is killed and restarted.
///
/// The program prints "ready" when it is ready for a kill, and gets a line after each kill. The end
/// of its input means that all members are back. It then makes its last checks and prints "done".
async fn run_through_kills(
    start_program: impl AsyncFnOnce(&str, &str) -> Result<Process>,
    name: &str,
) -> Result<()> {
    let mut cluster = start(3).await?;
    let mut program = start_program(name, &cluster.connect_string()).await?;
    assert_eq!(program.read_line().await?, "ready");
    kill_each_member(&mut cluster, async |_| {
        assert_eq!(ask(&mut program, "killed").await?, "ready");
        Ok(())
    })
    .await?;
    assert_eq!(finish(program).await?, "done");
    Ok(())
}

#[tokio::test]
async fn the_java_client_keeps_its_session_watches_and_identity() -> Result<()> {
    run_through_kills(programs::java, "JavaTree").await
}

#[tokio::test]
async fn the_textbook_locks_exclude_on_the_java_client() -> Result<()> {
    run_through_kills(programs::java, "JavaLocks").await
}

#[tokio::test]
async fn curator_keeps_its_watch_and_its_mutex() -> Result<()> {
    run_through_kills(programs::java, "CuratorTree").await
}

#[tokio::test]
async fn curators_recipes_keep_their_promises() -> Result<()> {
    run_through_kills(programs::java, "CuratorRecipes").await
}

#[tokio::test]
async fn curators_caches_catch_up() -> Result<()> {
    run_through_kills(programs::java, "CuratorCaches").await
}

#[tokio::test]
async fn kazoo_keeps_its_session_watch_and_lock() -> Result<()> {
    run_through_kills(programs::python, "kazoo_tree.py").await
}

#[tokio::test]
async fn kazoos_recipes_keep_their_promises() -> Result<()> {
    run_through_kills(programs::python, "kazoo_recipes.py").await
}

#[tokio::test]
async fn kazoos_caches_catch_up() -> Result<()> {
    run_through_kills(programs::python, "kazoo_caches.py").await
}

#[tokio::test]
async fn the_c_client_keeps_its_session_and_watches() -> Result<()> {
    run_through_kills(programs::c, "c_session").await
}

#[tokio::test]
async fn zookeepers_own_parser_accepts_the_config_znode() -> Result<()> {
    let cluster = start(3).await?;
    let program = programs::java("JavaConfig", &cluster.connect_string()).await?;
    assert_eq!(finish(program).await?, "[1, 2, 3]");
    Ok(())
}
