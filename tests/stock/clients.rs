//! Programs in other languages use the cluster while its members are killed. Each checks itself.

use crate::kills::kill_each_member;
use crate::programs::Program;
use crate::support::*;

/// The program says when it is ready for a kill, and hears of each. The end of its input means that
/// all members are back.
async fn run_through_kills(
    start_program: impl AsyncFnOnce(&str, &str) -> Result<Program>,
    name: &str,
) -> Result<()> {
    let mut cluster = start(3).await?;
    let mut program = start_program(name, &cluster.connect_string()).await?;
    assert_eq!(program.line().await?, "ready");
    kill_each_member(&mut cluster, async |_| {
        assert_eq!(program.ask("killed").await?, "ready");
        Ok(())
    })
    .await?;
    assert_eq!(program.finish().await?, "done\n");
    Ok(())
}

#[tokio::test]
async fn java_works() -> Result<()> {
    run_through_kills(Program::java, "JavaTree").await
}

#[tokio::test]
async fn javas_textbook_locks_exclude() -> Result<()> {
    run_through_kills(Program::java, "JavaLocks").await
}

#[tokio::test]
async fn curator_works() -> Result<()> {
    run_through_kills(Program::java, "CuratorTree").await
}

#[tokio::test]
async fn curators_recipes_work() -> Result<()> {
    run_through_kills(Program::java, "CuratorRecipes").await
}

#[tokio::test]
async fn curators_caches_catch_up() -> Result<()> {
    run_through_kills(Program::java, "CuratorCaches").await
}

#[tokio::test]
async fn kazoo_works() -> Result<()> {
    run_through_kills(Program::python, "kazoo_tree.py").await
}

#[tokio::test]
async fn kazoos_recipes_work() -> Result<()> {
    run_through_kills(Program::python, "kazoo_recipes.py").await
}

#[tokio::test]
async fn kazoos_caches_catch_up() -> Result<()> {
    run_through_kills(Program::python, "kazoo_caches.py").await
}

#[tokio::test]
async fn c_works() -> Result<()> {
    run_through_kills(Program::c, "c_session").await
}

#[tokio::test]
async fn javas_parser_accepts_the_member_list() -> Result<()> {
    let cluster = start(3).await?;
    let program = Program::java("JavaConfig", &cluster.connect_string()).await?;
    assert_eq!(program.finish().await?, "[1, 2, 3]\n");
    Ok(())
}
