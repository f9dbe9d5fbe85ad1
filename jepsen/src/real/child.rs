//! One member as a child process, across its kills and restarts.

use std::cell::RefCell;
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;
use paddock_testkit::Process;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::program::Program;
use crate::cluster::{AdminReply, AdminRequest, server_id};

const ADMIN_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Child {
    member: usize,
    program: Program,
    config: PathBuf,
    /// The file to which every run of the member appends its standard error.
    log: PathBuf,
    process: RefCell<Option<Process>>,
    unexpected_stops: RefCell<Vec<String>>,
}

impl Child {
    /// Starts the member for the first time, with an empty log file.
    pub fn launch(member: usize, program: Program, config: PathBuf, log: PathBuf) -> Result<Self> {
        File::create(&log)?;
        let child = Self {
            member,
            program,
            config,
            log,
            process: RefCell::default(),
            unexpected_stops: RefCell::default(),
        };
        child.spawn()?;
        Ok(child)
    }

    /// Starts the member again, unless it is running.
    pub fn start(&self) {
        self.notice_exit();
        let is_running = self.process.borrow().is_some();
        if !is_running && let Err(error) = self.spawn() {
            self.unexpected_stops.borrow_mut().push(format!("{error:#}"));
        }
    }

    /// Returns whether the member was running.
    pub async fn kill(&self) -> bool {
        self.notice_exit();
        let Some(mut process) = self.process.take() else { return false };
        process.kill().await.is_ok()
    }

    /// Returns whether the member was running.
    pub fn signal(&self, signal: Signal) -> bool {
        self.process.borrow().as_ref().is_some_and(|process| process.signal(signal).is_ok())
    }

    /// Sends one request at a time. The pipes are taken out of the process while they are in use,
    /// because a `RefCell` cannot stay borrowed across an await.
    pub async fn admin(&self, request: AdminRequest) -> Option<AdminReply> {
        let mut output = self.process.borrow_mut().as_mut()?.output.take()?;
        let mut input = self.process.borrow_mut().as_mut()?.input.take()?;
        let line = serde_json::to_string(&request).expect("a request is plain data") + "\n";
        let written = input.write_all(line.as_bytes()).await;
        // The input goes back whatever happens, because a member exits when its input ends.
        self.process.borrow_mut().as_mut()?.input = Some(input);
        written.ok()?;

        // The output goes back only with the reply, so a late reply is never taken for the next
        // one.
        let Ok(Ok(Some(reply))) = timeout(ADMIN_TIMEOUT, output.next_line()).await else {
            return None;
        };
        self.process.borrow_mut().as_mut()?.output = Some(output);
        serde_json::from_str(&reply).ok()
    }

    pub fn unexpected_stops(&self) -> Vec<String> {
        self.notice_exit();
        self.unexpected_stops.borrow().clone()
    }

    fn spawn(&self) -> Result<()> {
        let mut command = self.program.command(&self.config)?;
        command.stderr(File::options().append(true).open(&self.log)?);
        self.process.replace(Some(Process::spawn_piped(&mut command)?));
        Ok(())
    }

    /// Records an unexpected stop if the process has exited. [`Child::kill`] leaves no process to
    /// find.
    fn notice_exit(&self) {
        let mut slot = self.process.borrow_mut();
        if let Some(process) = slot.as_mut()
            && let Ok(Some(status)) = process.try_wait()
        {
            let id = server_id(self.member);
            let stop = format!("server {id} ended with {status}; see {:?}", self.log);
            self.unexpected_stops.borrow_mut().push(stop);
            *slot = None;
        }
    }
}
