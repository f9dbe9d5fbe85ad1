//! Builds and runs the Java, C and Python programs beside this file, and ZooKeeper's shell.
//!
//! Each program takes a connect string as its only argument, and talks to the test in lines on its
//! standard input and output.

use anyhow::ensure;
use paddock_testkit::Process;
use paddock_testkit::zookeeper::jar;
use tokio::process::Command;
use tokio::sync::OnceCell;

use crate::support::Result;

const SOURCE_DIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/stock");
const BUILD_DIR: &str = env!("CARGO_TARGET_TMPDIR");

const JARS: [&str; 9] = [
    "zookeeper",
    "curator-client",
    "curator-framework",
    "curator-recipes",
    "guava",
    "slf4j-nop",
    // ZooKeeper's jar leaves these off its class path, and TLS needs them.
    "netty-codec",
    "netty-resolver",
    "netty-transport-native-unix-common",
];

pub async fn java(class: &str, hosts: &str) -> Result<Process> {
    static COMPILED: OnceCell<()> = OnceCell::const_new();
    let jars = JARS.map(jar).join(":");
    let javac = format!(r#"javac -cp {jars} -d "$BUILD_DIR" *.java"#);
    COMPILED.get_or_try_init(|| compile(&javac)).await?;

    // The optimising compiler would take the processor from the members, for no gain here.
    let options = ["-XX:TieredStopAtLevel=1", "-cp", &format!("{BUILD_DIR}:{jars}")];
    Process::spawn_piped(Command::new("java").args(options).args([class, hosts]))
}

pub async fn c(name: &str, hosts: &str) -> Result<Process> {
    compile(&format!(r#"cc -std=gnu2x {name}.c -lzookeeper_mt -o "$BUILD_DIR/{name}""#)).await?;
    Process::spawn_piped(Command::new(format!("{BUILD_DIR}/{name}")).arg(hosts))
}

/// Runs Debian's own Python, because that is the one for which kazoo is installed.
pub async fn python(file: &str, hosts: &str) -> Result<Process> {
    let source = format!("{SOURCE_DIR}/{file}");
    Process::spawn_piped(Command::new("/usr/bin/python3").args(["-Bu", &source, hosts]))
}

pub fn zk_cli(hosts: &str) -> Result<Process> {
    Process::spawn_piped(Command::new("/usr/share/zookeeper/bin/zkCli.sh").args(["-server", hosts]))
}

/// Sends a program one line, and returns the line with which it answers.
pub async fn ask(program: &mut Process, line: &str) -> Result<String> {
    program.write_line(line).await?;
    program.read_line().await
}

/// Ends a program's input, checks that the program succeeds, and returns the rest of its output.
pub async fn finish(mut program: Process) -> Result<String> {
    program.input = None;
    let rest = program.remaining_lines().await?.join("\n");
    ensure!(program.wait().await?.success(), "the program failed after printing:\n{rest}");
    Ok(rest)
}

async fn compile(script: &str) -> Result<()> {
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).current_dir(SOURCE_DIR).env("BUILD_DIR", BUILD_DIR);
    ensure!(shell.status().await?.success(), "`{script}` failed");
    Ok(())
}
