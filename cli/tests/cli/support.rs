//! Running the command.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

pub use anyhow::Result;
use anyhow::{Context, bail};
pub use nix::sys::signal::Signal;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

pub const BINARY: &str = env!("CARGO_BIN_EXE_paddock");

/// Far longer than anything takes. It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn soon<T>(future: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(PATIENCE, future).await.context("stuck")
}

pub fn paddock(arguments: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments).env_remove("PADDOCK_SERVER").env_remove("PADDOCK_LOG");
    command
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn text(&self) -> &str {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        str::from_utf8(&self.stdout).unwrap()
    }

    #[track_caller]
    pub fn assert_failed(&self, code: i32, message: &str) {
        assert!(self.code == Some(code) && self.stderr.contains(message), "{self:?}");
    }
}

pub async fn finish(command: &mut Command, input: &[u8]) -> Result<Finished> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn()?;
    // A command that refuses its input stops reading it.
    child.stdin.take().context("no input")?.write_all(input).await.ok();
    let output = soon(child.wait_with_output()).await??;
    Ok(Finished {
        code: output.status.code(),
        stdout: output.stdout,
        stderr: String::from_utf8(output.stderr)?,
    })
}

/// A process that is killed when this is dropped.
pub struct Running {
    child: Child,
    stdout: Lines<BufReader<ChildStdout>>,
}

impl Running {
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let stdout = BufReader::new(child.stdout.take().context("no output")?).lines();
        Ok(Self { child, stdout })
    }

    /// Reads up to the next line that holds `marker`, and returns what follows that.
    pub async fn line_after(&mut self, marker: &str) -> Result<String> {
        while let Some(line) = soon(self.stdout.next_line()).await?? {
            if let Some((_, rest)) = line.split_once(marker) {
                return Ok(rest.trim().into());
            }
        }
        bail!("the process ended without printing {marker:?}")
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.child.id().context("it has ended")? as i32), signal)?)
    }

    /// Reads until every process that shares this one's output has ended.
    pub async fn rest(&mut self) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        while let Some(line) = soon(self.stdout.next_line()).await?? {
            lines.push(line);
        }
        Ok(lines)
    }

    pub async fn wait(&mut self) -> Result<ExitStatus> {
        Ok(soon(self.child.wait()).await??)
    }
}

/// Ten ports that stay free while a member is down: they lie below those that the system hands out,
/// and other tests skip a block whose first port is held.
pub struct Ports {
    first: u16,
    _marker: TcpListener,
}

impl Ports {
    pub fn reserve() -> Result<Self> {
        let bind = |port| TcpListener::bind(("127.0.0.1", port)).ok();
        let claim = |first| {
            let _marker = bind(first)?;
            (first + 1..first + 10)
                .all(|port| bind(port).is_some())
                .then_some(Self { first, _marker })
        };
        (21_000..22_000).step_by(10).find_map(claim).context("no free ports")
    }

    pub fn get(&self, index: usize) -> u16 {
        self.first + 1 + index as u16
    }
}

/// The files of three members, as one would write them for ZooKeeper.
pub struct Ensemble {
    dir: TempDir,
    ports: Ports,
}

impl Ensemble {
    pub fn new() -> Result<Self> {
        let ensemble = Self { dir: TempDir::new()?, ports: Ports::reserve()? };
        let server = |index: usize| {
            let (peers, election) = (ensemble.ports.get(3 + index), ensemble.ports.get(6 + index));
            format!("server.{}=127.0.0.1:{peers}:{election}\n", index + 1)
        };
        for index in 0..3 {
            let dir = ensemble.dir.path().join(index.to_string());
            let own =
                format!("dataDir={}\nclientPort={}\n", dir.display(), ensemble.ports.get(index));
            std::fs::create_dir(&dir)?;
            std::fs::write(dir.join("myid"), format!("{}\n", index + 1))?;
            let shared = "tickTime=500\ninitLimit=10\nclientPortAddress=127.0.0.1\n";
            std::fs::write(
                dir.join("zoo.cfg"),
                [shared, &own, &server(0), &server(1), &server(2)].concat(),
            )?;
        }
        Ok(ensemble)
    }

    pub fn config(&self, index: usize) -> PathBuf {
        self.dir.path().join(format!("{index}/zoo.cfg"))
    }

    pub fn data_dir(&self, index: usize) -> PathBuf {
        self.dir.path().join(index.to_string())
    }

    /// Later lines replace earlier ones with the same key.
    pub fn add_lines(&self, index: usize, lines: &str) -> Result<()> {
        let old = std::fs::read_to_string(self.config(index))?;
        Ok(std::fs::write(self.config(index), old + lines)?)
    }

    /// A port that nothing else uses.
    pub fn spare_port(&self, index: usize) -> u16 {
        self.ports.get(6 + index)
    }

    pub fn address(&self, index: usize) -> String {
        format!("127.0.0.1:{}", self.ports.get(index))
    }

    pub fn connect_string(&self) -> String {
        [0, 1, 2].map(|index| self.address(index)).join(",")
    }

    pub async fn start_all(&self) -> Result<Vec<Running>> {
        let mut members = (0..3)
            .map(|index| Running::start(&mut serve(&self.config(index))))
            .collect::<Result<Vec<_>>>()?;
        for member in &mut members {
            member.line_after("Serving clients on").await?;
        }
        Ok(members)
    }
}

pub fn serve(config: &Path) -> Command {
    let mut command = paddock(&["serve", "--config"]);
    command.arg(config).env("PADDOCK_LOG", "error,openraft=off");
    command
}
