//! Runs the programs beside this file, and ZooKeeper's shell.

use std::process::Stdio;

use anyhow::{Context, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::OnceCell;

use crate::support::{Result, soon};

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/stock");
const BUILT: &str = env!("CARGO_TARGET_TMPDIR");

/// A program that talks in lines, on its standard input and output.
pub struct Program {
    child: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Program {
    pub async fn java(class: &str, hosts: &str) -> Result<Self> {
        static COMPILED: OnceCell<()> = OnceCell::const_new();
        let jars = [
            "zookeeper",
            "curator-client",
            "curator-framework",
            "curator-recipes",
            "guava",
            // ZooKeeper's jar leaves these off its class path, and TLS needs them.
            "netty-codec",
            "netty-resolver",
            "netty-transport-native-unix-common",
            "slf4j-nop",
        ];
        let jars = jars.map(|jar| format!("/usr/share/java/{jar}.jar")).join(":");
        COMPILED
            .get_or_try_init(|| compile(format!(r#"javac -cp {jars} -d "$BUILT" *.java"#)))
            .await?;
        // The optimising compiler would take the processor from the members, for no gain here.
        let options = ["-XX:TieredStopAtLevel=1", "-cp", &format!("{BUILT}:{jars}")];
        Self::start(Command::new("java").args(options).args([class, hosts]))
    }

    pub async fn c(name: &str, hosts: &str) -> Result<Self> {
        compile(format!(r#"cc -std=gnu2x {name}.c -lzookeeper_mt -o "$BUILT/{name}""#)).await?;
        Self::start(Command::new(format!("{BUILT}/{name}")).arg(hosts))
    }

    /// Debian's kazoo is installed for Debian's own Python.
    pub async fn python(source: &str, hosts: &str) -> Result<Self> {
        Self::start(Command::new("/usr/bin/python3").args([
            "-Bu",
            &format!("{HERE}/{source}"),
            hosts,
        ]))
    }

    pub fn zk_cli(hosts: &str) -> Result<Self> {
        Self::start(Command::new("/usr/share/zookeeper/bin/zkCli.sh").args(["-server", hosts]))
    }

    fn start(command: &mut Command) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().with_context(|| format!("cannot run {command:?}"))?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        Ok(Self { child, input, output: BufReader::new(output).lines() })
    }

    pub async fn tell(&mut self, line: &str) -> Result<()> {
        Ok(self.input.write_all(format!("{line}\n").as_bytes()).await?)
    }

    pub async fn line(&mut self) -> Result<String> {
        soon(self.output.next_line()).await?.context("the program has ended")
    }

    pub async fn ask(&mut self, line: &str) -> Result<String> {
        self.tell(line).await?;
        self.line().await
    }

    /// Waits for the program to succeed, and returns the rest of its output.
    pub async fn finish(mut self) -> Result<String> {
        drop(self.input);
        let mut rest = String::new();
        while let Some(line) = soon(self.output.next_line()).await? {
            rest += &(line + "\n");
        }
        ensure!(self.child.wait().await?.success(), "the program failed after printing:\n{rest}");
        Ok(rest)
    }
}

async fn compile(script: String) -> Result<()> {
    let mut shell = Command::new("sh");
    shell.args(["-c", &script]).current_dir(HERE).env("BUILT", BUILT);
    ensure!(shell.status().await?.success(), "`{script}` failed");
    Ok(())
}
