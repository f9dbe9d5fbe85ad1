//! A process in Jepsen's sense: a sequential actor that performs one operation at a time.
//!
//! A workload or a nemesis takes all its randomness and I/O from its [`Process`], so that a
//! simulated run is a function of its seed. Adding, removing or reordering a random draw changes
//! what every seed means.

use std::cell::RefCell;
use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use paddock_client::{Client, Error, Outcome};
use paddock_platform::Platform;
use rand::RngExt;
use rand::rngs::SmallRng;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::history::{Event, EventType};
use crate::recorder::Recorder;
use crate::timing::OPERATION_DEADLINE;
use crate::world::World;

const RETRY_DELAY: Duration = Duration::from_millis(50);

pub struct Process {
    /// The process's number in the history, which is unique in the run.
    pub id: u64,
    /// The process's place among those of its workload, from zero.
    pub index: u64,
    pub workload: &'static str,
    pub recorder: Rc<Recorder>,
    /// A machine whose network and scheduler the nemesis can disturb.
    pub platform: Platform,
    /// Each member's client address.
    pub hosts: Vec<String>,
    /// The mean think time between operations.
    pub pace: Duration,
    pub world: World,
    /// The timeout with which this process opens its sessions. Other processes may have others, up
    /// to [`World::longest_session_timeout`].
    pub session_timeout: Duration,
    /// The factor on the session timeout and the deadline of this process's Rust client.
    pub patience: u32,
    pub rng: RefCell<SmallRng>,
}

impl Process {
    /// The znode under which this workload keeps all its others.
    pub fn root(&self) -> String {
        format!("/{}", self.workload)
    }

    /// The path of a child of [`Process::root`].
    pub fn path(&self, name: impl Display) -> String {
        format!("{}/{name}", self.root())
    }

    /// Sleeps for a random think time. Returns whether to begin another operation.
    pub async fn think(&self) -> bool {
        sleep(self.random_time(2 * self.pace)).await;
        self.recorder.is_running()
    }

    pub fn random_below(&self, limit: u64) -> u64 {
        self.rng.borrow_mut().random_range(0..limit)
    }

    pub fn random_index(&self, len: usize) -> usize {
        self.random_below(len as u64) as usize
    }

    pub fn random_time(&self, limit: Duration) -> Duration {
        limit.mul_f64(self.rng.borrow_mut().random())
    }

    /// One of the world's session timeouts.
    pub fn random_session_timeout(&self) -> Duration {
        self.world.session_timeouts[self.random_index(self.world.session_timeouts.len())]
    }

    /// True with a probability of 1/`n`.
    pub fn one_in(&self, n: u64) -> bool {
        self.random_below(n) == 0
    }

    /// Opens a session with Paddock's Rust client, however long that takes.
    pub async fn connect(&self) -> Client {
        let builder = Client::builder()
            .platform(self.platform.clone())
            .label(self.id.to_string())
            .session_timeout(self.patience * self.session_timeout)
            .deadline(self.patience * OPERATION_DEADLINE);
        let hosts = self.hosts.join(",");
        retry(async || builder.clone().connect(&hosts).await).await
    }

    /// Records an invocation. Call this before sending anything that belongs to the operation.
    pub fn invoke<'a>(&'a self, f: &'a str, key: u64, value: impl Serialize) -> Invocation<'a> {
        let invocation = Invocation { process: self, f, key };
        invocation.record(EventType::Invoke, json!(value), None);
        invocation
    }
}

/// Repeats an idempotent step until it succeeds.
pub async fn retry<T, E>(mut step: impl AsyncFnMut() -> Result<T, E>) -> T {
    loop {
        match step().await {
            Ok(value) => return value,
            Err(_) => sleep(RETRY_DELAY).await,
        }
    }
}

/// An open operation. Each method records its completion.
#[must_use]
pub struct Invocation<'a> {
    process: &'a Process,
    f: &'a str,
    key: u64,
}

impl Invocation<'_> {
    pub fn ok(self, value: impl Serialize) {
        self.record(EventType::Ok, json!(value), None);
    }

    pub fn fail(self, error: impl ToString) {
        self.record(EventType::Fail, Value::Null, Some(error.to_string()));
    }

    pub fn info(self, error: impl ToString) {
        self.record(EventType::Info, Value::Null, Some(error.to_string()));
    }

    /// Records a result of the Rust client. An error that claims to have had no effect is recorded
    /// as `fail`, so the checkers test that claim too.
    pub fn complete(self, result: Result<impl Serialize, Error>) {
        match result {
            Ok(value) => self.ok(value),
            Err(error) if error.outcome() == Outcome::NoEffect => self.fail(error),
            Err(error) => self.info(error),
        }
    }

    fn record(&self, event_type: EventType, value: Value, error: Option<String>) {
        let recorder = &self.process.recorder;
        recorder.record(Event {
            process: self.process.id,
            event_type,
            f: self.f.into(),
            value,
            error,
            key: self.key,
            workload: Some(self.process.workload.into()),
            micros: recorder.now().micros,
        });
    }
}
