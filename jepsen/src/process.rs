//! A process in Jepsen's sense: a sequential actor that performs one operation at a time.
//!
//! A workload or a nemesis takes all its randomness and I/O from its [`Process`], so that a
//! simulated run is a function of its seed. Adding, removing or reordering a random draw changes
//! what every seed means.

use std::cell::RefCell;
use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use paddock_client::{Client, ClientBuilder, CreateMode, Error, ErrorCode, Outcome};
use paddock_platform::Platform;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::history::{Event, EventType};
use crate::recorder::Recorder;
use crate::timing::OPERATION_DEADLINE;
use crate::world::World;

const RETRY_DELAY: Duration = Duration::from_millis(50);

/// No run has this many processes, apart from [tasks](Process::tasks).
const TASK_NUMBER_STEP: u64 = 1000;

/// One of a workload's actors, which performs one operation at a time and records each.
pub struct Process {
    /// The process's number in the history, which is unique in the run.
    pub(crate) id: u64,
    /// The process's place among those of its workload, from zero.
    pub(crate) index: u64,
    pub(crate) workload: &'static str,
    pub(crate) recorder: Rc<Recorder>,
    /// A machine whose network and scheduler the nemesis can disturb.
    pub(crate) platform: Platform,
    /// Each member's client address.
    pub(crate) hosts: Vec<String>,
    /// The znode that holds the whole run, if the cluster is one that the user runs.
    pub(crate) run_root: Option<String>,
    /// The operation that has not completed yet: the line of its invocation, its name and its key.
    pub(crate) open: RefCell<Option<(usize, String, u64)>>,
    /// The mean think time between operations.
    pub(crate) pace: Duration,
    pub(crate) world: World,
    /// The timeout with which this process opens its sessions. Other processes may have others, up
    /// to [`World::longest_session_timeout`].
    pub(crate) session_timeout: Duration,
    /// The factor on the session timeout and the deadline of this process's Rust client.
    pub(crate) patience: u32,
    pub(crate) rng: RefCell<SmallRng>,
}

impl Process {
    /// The process's number in the history and the report, which is unique in the run.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The process's place among those of its workload, from zero.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// Opens a session that the nemesis can disturb, however long that takes.
    ///
    /// The client's `/` is a znode of the workload's own, which is empty at the start. So the code
    /// under test can keep its usual paths, and cannot reach anyone else's znodes. The session
    /// timeout is a few seconds and a call's deadline is 1.5 s, so that faults outlast them.
    pub async fn client(&self) -> Client {
        let client = self.connect().await;
        let root = self.root();
        retry(async || match client.create(&root, "", CreateMode::Persistent).await {
            Err(error) if error.code() != Some(ErrorCode::NodeExists) => Err(error),
            _ => Ok(()),
        })
        .await;
        client.chroot(&root).expect("a workload's name makes a valid path")
    }

    /// Processes that share this one's machine, for tasks that share its client. Task 2 of process
    /// 7 has the number 2007.
    pub(crate) fn tasks(&self, count: u64) -> Vec<Self> {
        let task = |number| Self {
            id: TASK_NUMBER_STEP * number + self.id,
            recorder: self.recorder.clone(),
            platform: self.platform.clone(),
            hosts: self.hosts.clone(),
            run_root: self.run_root.clone(),
            open: RefCell::default(),
            world: self.world.clone(),
            rng: RefCell::new(SmallRng::from_rng(&mut self.rng.borrow_mut())),
            ..*self
        };
        (1..=count).map(task).collect()
    }

    /// Whether some member says that this cluster version is in force.
    pub(crate) async fn cluster_has_version(&self, version: u32) -> bool {
        let builder = Client::builder().platform(self.platform.clone());
        let Ok(admin) = builder.admin(&self.hosts.join(",")) else { return false };
        let Ok(cluster) = admin.members().await else { return false };
        let mut statuses = cluster.members.into_iter().filter_map(|member| member.status);
        statuses.any(|status| status.cluster_version >= version)
    }

    /// Whether members may fail without the harness knowing, as those that the user runs may.
    pub(crate) fn is_on_users_cluster(&self) -> bool {
        self.run_root.is_some()
    }

    /// The znode under which this workload keeps all its others.
    pub(crate) fn root(&self) -> String {
        format!("{}/{}", self.run_root.as_deref().unwrap_or_default(), self.workload)
    }

    /// The path of a child of [`Process::root`].
    pub(crate) fn path(&self, name: impl Display) -> String {
        format!("{}/{name}", self.root())
    }

    /// Sleeps for a random think time. Returns whether to begin another operation.
    pub async fn think(&self) -> bool {
        sleep(self.random_time(2 * self.pace)).await;
        self.recorder.is_running()
    }

    /// A random number below `limit`, which the seed decides.
    ///
    /// # Panics
    /// If `limit` is zero.
    pub fn random_below(&self, limit: u64) -> u64 {
        self.rng.borrow_mut().random_range(0..limit)
    }

    pub(crate) fn random_index(&self, len: usize) -> usize {
        self.random_below(len as u64) as usize
    }

    /// A random time of up to `limit`, which the seed decides.
    pub fn random_time(&self, limit: Duration) -> Duration {
        limit.mul_f64(self.rng.borrow_mut().random())
    }

    /// One of the world's session timeouts.
    pub(crate) fn random_session_timeout(&self) -> Duration {
        self.world.session_timeouts[self.random_index(self.world.session_timeouts.len())]
    }

    /// True with a probability of 1/`n`.
    pub fn one_in(&self, n: u64) -> bool {
        self.random_below(n) == 0
    }

    /// Opens a session with Paddock's Rust client, however long that takes.
    pub(crate) async fn connect(&self) -> Client {
        self.connect_with(|builder| builder).await
    }

    /// Does the same with further settings, such as credentials.
    pub(crate) async fn connect_with(
        &self,
        adjust: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> Client {
        let builder = Client::builder()
            .platform(self.platform.clone())
            .label(self.id.to_string())
            .session_timeout(self.patience * self.session_timeout)
            .deadline(self.patience * OPERATION_DEADLINE);
        let builder = adjust(builder);
        let hosts = self.hosts.join(",");
        retry(async || builder.clone().connect(&hosts).await).await
    }

    /// Records an invocation. Call this before sending anything that belongs to the operation.
    ///
    /// `f` names the operation, and `value` is its argument. `key` tells which of several objects
    /// it concerns, or is [`NO_KEY`](crate::NO_KEY). If the process's last operation is still
    /// open, that one is recorded as having an unknown outcome, whatever is said of it later.
    pub fn invoke(&self, f: &str, key: u64, value: impl Serialize) -> Invocation<'_> {
        if let Some((_, f, key)) = self.open.take() {
            self.record(EventType::Info, &f, key, Value::Null, Some("it was abandoned".into()));
        }
        self.record(EventType::Invoke, f, key, json!(value), None);
        let line = self.recorder.now().line;
        self.open.replace(Some((line, f.into(), key)));
        Invocation { process: self, line }
    }

    fn record(
        &self,
        event_type: EventType,
        f: &str,
        key: u64,
        value: Value,
        error: Option<String>,
    ) {
        self.recorder.record(Event {
            process: self.id,
            event_type,
            f: f.into(),
            value,
            error,
            key,
            workload: Some(self.workload.into()),
            micros: self.recorder.now().micros,
        });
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

/// An open operation. Each method records its completion. If it is dropped, its outcome is unknown.
#[must_use]
pub struct Invocation<'a> {
    process: &'a Process,
    line: usize,
}

impl Invocation<'_> {
    /// Records that the operation took effect, with its result.
    pub fn ok(self, value: impl Serialize) {
        self.record(EventType::Ok, json!(value), None);
    }

    /// Records that the operation had no effect, and never will. If in doubt, use [`Self::info`].
    pub fn fail(self, error: impl ToString) {
        self.record(EventType::Fail, Value::Null, Some(error.to_string()));
    }

    /// Records that the outcome is unknown: the operation may take effect at any time, or never.
    pub fn info(self, error: impl ToString) {
        self.record(EventType::Info, Value::Null, Some(error.to_string()));
    }

    /// Records a result of the Rust client. An error that claims to have had no effect is recorded
    /// as `fail`, so the checkers test that claim too.
    ///
    /// The error speaks only for its own call. So do not use this for an operation that may have
    /// written something in an earlier call.
    pub fn complete(self, result: Result<impl Serialize, Error>) {
        match result {
            Ok(value) => self.ok(value),
            Err(error) if error.outcome() == Outcome::NoEffect => self.fail(error),
            Err(error) => self.info(error),
        }
    }

    fn record(self, event_type: EventType, value: Value, error: Option<String>) {
        let own = self.process.open.borrow_mut().take_if(|(line, ..)| *line == self.line);
        if let Some((_, f, key)) = own {
            self.process.record(event_type, &f, key, value, error);
        }
    }
}
