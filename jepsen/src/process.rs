//! One sequential actor in a run, and how it records what it does.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use paddock_client::{Client, Error, Outcome};
use paddock_platform::Platform;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::history::{Event, Kind, Point};

/// Short, so that faults outlast it and sessions really expire.
pub const SESSION_TIMEOUT: Duration = Duration::from_secs(2);

/// Short, so that some outcomes are unknown.
const DEADLINE: Duration = Duration::from_millis(1500);

/// Collects a run's events. All processes run on one thread, so the order is exact.
pub struct Recorder {
    began: Instant,
    pub events: RefCell<Vec<Event>>,
    pub is_running: Cell<bool>,
}

impl Recorder {
    pub fn new() -> Rc<Self> {
        Rc::new(Self { began: Instant::now(), events: RefCell::default(), is_running: true.into() })
    }

    /// The place of the last event, and the time now.
    pub fn now(&self) -> Point {
        Point { line: self.events.borrow().len(), micros: self.began.elapsed().as_micros() as u64 }
    }
}

pub struct Process {
    pub id: u64,
    /// Which of its workload's processes it is, from zero.
    pub index: u64,
    pub workload: &'static str,
    pub recorder: Rc<Recorder>,
    pub platform: Platform,
    pub hosts: Vec<String>,
    /// The mean pause between operations.
    pub pace: Duration,
    pub rng: RefCell<SmallRng>,
}

/// An operation that has been invoked.
#[must_use]
pub struct Call<'a> {
    process: &'a Process,
    f: &'a str,
    key: u64,
}

impl Process {
    pub fn seeded(seed: u64, id: u64) -> RefCell<SmallRng> {
        SmallRng::seed_from_u64(seed ^ (id << 40)).into()
    }

    /// The path of one of this workload's nodes.
    pub fn path(&self, name: impl std::fmt::Display) -> String {
        format!("{}/{name}", self.root())
    }

    pub fn root(&self) -> String {
        format!("/{}", self.workload)
    }

    /// Pauses for a random while, and says whether to go on.
    pub async fn think(&self) -> bool {
        sleep(self.up_to(2 * self.pace)).await;
        self.recorder.is_running.get()
    }

    pub fn below(&self, limit: u64) -> u64 {
        self.rng.borrow_mut().random_range(0..limit)
    }

    pub fn up_to(&self, limit: Duration) -> Duration {
        limit.mul_f64(self.rng.borrow_mut().random())
    }

    /// Keeps trying for as long as it takes.
    pub async fn connect(&self) -> Client {
        let builder = Client::builder().platform(self.platform.clone()).label(self.id.to_string());
        let builder = builder.session_timeout(SESSION_TIMEOUT).deadline(DEADLINE);
        self.persist(async || builder.clone().connect(&self.hosts.join(",")).await).await
    }

    /// Repeats a step that is safe to repeat, until it works.
    pub async fn persist<T, E>(&self, mut step: impl AsyncFnMut() -> Result<T, E>) -> T {
        loop {
            match step().await {
                Ok(done) => return done,
                Err(_) => sleep(Duration::from_millis(50)).await,
            }
        }
    }

    pub fn invoke<'a>(&'a self, f: &'a str, key: u64, value: impl Serialize) -> Call<'a> {
        let call = Call { process: self, f, key };
        call.record(Kind::Invoke, json!(value), None);
        call
    }
}

impl Call<'_> {
    pub fn ok(self, value: impl Serialize) {
        self.record(Kind::Ok, json!(value), None);
    }

    pub fn fail(self, error: impl ToString) {
        self.record(Kind::Fail, Value::Null, Some(error.to_string()));
    }

    pub fn info(self, error: impl ToString) {
        self.record(Kind::Info, Value::Null, Some(error.to_string()));
    }

    /// Records the client's result. What an error says of its outcome is taken at its word, and so checked.
    pub fn finish(self, result: Result<impl Serialize, Error>) {
        match result {
            Ok(value) => self.ok(value),
            Err(error) if error.outcome() == Outcome::NoEffect => self.fail(error),
            Err(error) => self.info(error),
        }
    }

    fn record(&self, kind: Kind, value: Value, error: Option<String>) {
        let Process { id, workload, recorder, .. } = self.process;
        let (f, workload, micros) =
            (self.f.into(), Some((*workload).into()), recorder.now().micros);
        recorder.events.borrow_mut().push(Event {
            process: *id,
            kind,
            f,
            value,
            error,
            key: self.key,
            workload,
            micros,
        });
    }
}
